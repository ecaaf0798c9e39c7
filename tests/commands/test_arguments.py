"""Paths and passwords as users type them."""

from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from data_synth.label.task import Settings
from data_synth.tasks import load_task
from eval.config import EvalConfig
from ucr import InputError
from ucr.runtime.arguments import as_overrides, check_config_files
from ucr.settings import CONFIGS, build


def composed(name, *arguments):
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        return OmegaConf.to_container(compose(name, as_overrides(arguments)), resolve=True)


def labelling(*arguments):
    values = composed("data_synth", "+recipe=label", *arguments)
    assert load_task(values.pop("task")).Settings is Settings
    return build(Settings, values, "config")


@pytest.mark.parametrize(
    "name", ["Smith, John", "scans[2024]", "John's", "2024", "a=b (1) {x}", 'a "b"', "a\\"]
)
def test_a_path_stays_as_typed(name):
    assert labelling(f"inputs={name}").inputs == Path(name)


def test_lists_and_the_home_folder():
    assert labelling("inputs=[John's, ~/b c]").inputs == [Path("John's"), Path.home() / "b c"]
    assert labelling("inputs=['a,b',c]").inputs == [Path("a,b"), Path("c")]
    assert labelling("inputs=[2024,données,'a, b']").inputs == [Path("2024"), Path("données"), Path("a, b")]
    assert as_overrides(["data=[{path:~/a,weight:3}, b]", "fonts=[]"]) == [
        "data=[{path:'~/a',weight:3},'b']",
        "fonts=[]",
    ]
    values = composed("eval", "compare=[2024,2025]", "bench=folder", "bench.ground_truth=~/gt")
    config = build(EvalConfig, values, "config")
    assert (config.compare, config.bench.ground_truth) == ((Path("2024"), Path("2025")), Path.home() / "gt")
    assert as_overrides(["-m", "model=a,b"]) == ["-m", "model='a','b'"]


@pytest.mark.parametrize("password", ["hunter,2", "${x}", "007", "[a", "it's", "???"])
def test_a_password_arrives_and_hydra_never_sees_it(password):
    assert labelling("inputs=a", f"password={password}").password == password
    assert password not in as_overrides([f"password={password}"])[0]


@pytest.mark.parametrize(("encoding", "cause"), [("utf-8-sig", "byte order mark"), ("utf-16", "not UTF-8")])
def test_a_recipe_in_another_encoding_is_named(tmp_path, encoding, cause):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/mine.yaml").write_text("# @package _global_\npages: 1\n", encoding=encoding)
    for flag in (["--config-dir", str(tmp_path)], [f"--config-dir={tmp_path}"]):
        with pytest.raises(InputError, match=f"mine.yaml: .*{cause}"):
            check_config_files(["+recipe=mine", *flag])
