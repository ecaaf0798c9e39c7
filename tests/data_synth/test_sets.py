import json
import os
from dataclasses import replace

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from data_synth import merge
from data_synth.dataset import DROPPED
from data_synth.rows import read_dropped
from data_synth.synthesis import Recipe, synthesise
from data_synth.tasks import load_task
from support import ROOT, python
from ucr import InputError
from ucr.dataset.stored import open_dataset
from ucr.runtime.workers import in_order
from ucr.settings import build

JOINING = {"single_share": 0.5, "min_pages": 2, "max_pages": 3}
RECIPE = Recipe(seed=0, style="nano", pages=30, document_pages=(3, 5), eval_share=0.3, **JOINING)


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def joined(inputs, out):
    merge.run(merge.Settings(inputs=inputs, out=out, seed=None, **JOINING))
    return open_dataset(out)


def held_out(data):
    return set(data.pages.column("document")[data.samples["eval"].pages])


def test_merging_keeps_every_page_once_and_in_its_split(tmp_path):
    shards = [tmp_path / "all" / f"shard-{index}-of-2" for index in range(2)]
    synthesise(replace(RECIPE, seed=3, document_pages=(5, 5)), shards[0])
    with pytest.raises(InputError, match="shard=1 has not finished"):
        joined(tmp_path / "all", tmp_path / "out")
    synthesise(
        replace(RECIPE, seed=3, document_pages=(5, 5), pages=60), shards[1]
    )  # begins with the same documents
    data = joined(tmp_path / "all", tmp_path / "out")
    assert len(data.pages) == 60 and held_out(data) == held_out(open_dataset(shards[1]))
    assert [drop.reason for drop in read_dropped(tmp_path / "out" / DROPPED)] == ["in an earlier input"] * 30


def test_a_bad_markdown_file_is_reported_and_the_rest_is_kept(tmp_path):
    text = "# Title\n\nSome words.\n"
    contents = {"a.md": text.encode(), "b.md": b"\xe9t\xe9", "c.md": b"", "d.MD": text.encode("utf-16")}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    assert synthesise(replace(RECIPE, inputs=tmp_path), tmp_path / "out") == 1
    (page,) = open_dataset(tmp_path / "out").pages.rows()
    assert [block["text"] for block in page["blocks"]] == ["Title", "Some words."]
    dropped = [
        (drop.source[-4:], drop.reason, drop.failed) for drop in read_dropped(tmp_path / "out" / DROPPED)
    ]
    assert dropped == [
        ("b.md", "unreadable file", True),
        ("c.md", "empty file", False),
        ("d.MD", "copy of a file", False),
    ]


def test_merging_other_seeds_and_printings_moves_and_splices_nothing(tmp_path):
    recipes = {"a": RECIPE, "b": replace(RECIPE, seed=1), "turned": replace(RECIPE, rotated_share=1)}
    for name, recipe in recipes.items():
        synthesise(replace(recipe, blank_share=0), tmp_path / name)
    data = joined([tmp_path / name for name in recipes], tmp_path / "out")
    assert len({(row["document"], row["number"]) for row in data.pages.rows()}) == 90
    wanted = held_out(open_dataset(tmp_path / "a")) | held_out(open_dataset(tmp_path / "b"))
    assert {name.partition("#")[0] for name in held_out(data)} == wanted != held_out(data)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/recipe/*.yaml")), ids=lambda path: path.stem)
def test_every_recipe_fits_its_task(path):
    with initialize_config_dir(str(ROOT / "configs"), version_base="1.3"):
        config = OmegaConf.to_container(compose("data_synth", [f"+recipe={path.stem}"]))
    assert build(load_task(config.pop("task")).Settings, config, "config").out


@pytest.mark.slow
def test_the_bytes_are_the_same_at_any_worker_count(tmp_path):
    for workers in (0, 3):
        arguments = ["+recipe=a4", "pages=8", "document_pages=[1,2]", f"workers={workers}", f"out={workers}"]
        python("-m", "data_synth", *arguments, cwd=tmp_path)
    assert files(tmp_path / "0") == files(tmp_path / "3")
    assert json.loads((tmp_path / "0/ucr_data.json").read_text())["labellers"] == {"typesetter": 8}


class Fatal:
    """Ends the worker that receives it."""

    def __reduce__(self):
        return os._exit, (1,)


@pytest.mark.slow
def test_an_item_that_kills_its_worker_costs_only_itself():
    results = in_order(abs, [-1, -2, Fatal(), -4, -5, Fatal(), -7], 2, crashed=lambda _: None)
    assert list(results) == [1, 2, None, 4, 5, None, 7]
    with pytest.raises(InputError, match="lower workers="):
        list(in_order(abs, [Fatal()], 1))
