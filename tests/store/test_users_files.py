"""The commands, run again over what their user has changed."""

import json
import resource
import shutil
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

import ucr
from data_synth import merge
from data_synth.synthesis import Recipe, synthesise
from model.small_models import small_deepseek
from runs import SMALL, configure, interrupted, train
from support import NANO, TINY, nano_file
from train import loop
from train.dry_run import dry_run
from ucr import InputError
from ucr.cli import app
from ucr.model.export import export_checkpoint
from ucr.model.loading import save_model
from ucr.store.files import read_json, write_json

RECIPE = Recipe(pages=4, single_share=0, max_pages=2)
FAST = (f"model={TINY}", "synthetic_pages=3", "trainer.engine=torch", "trainer.rows_per_step=1")
FAST += ("attention=rswa", "trainer.max_steps=1")


def parse(path, out, *options):
    arguments = ["parse", path, "-o", out, "--model", NANO, *options]
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


@contextmanager
def small_files_only(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.slow
def test_parsing_again_keeps_corrections_pages_and_other_sources(tmp_path):
    old, new, out = tmp_path / "2023/report.tiff", tmp_path / "2024/report.tiff", tmp_path / "out"
    nano_file(old, 2), nano_file(new, 1)
    (out / "report_pages").mkdir(parents=True)
    (out / "report_pages/page001.jpg").write_text("mine")
    assert parse(old, out, "--boxes").exit_code == 0
    whole = (out / "report.json").read_text()
    assert json.loads(whole)["source"] == str(old)
    assert "would lack" in parse(old, out, "--pages=2").stderr
    assert "is the result of" in parse(new, out).stderr
    (out / "report.md").write_text("corrected")
    assert parse(old, out).exit_code == 0
    for other in ("--style=official", "--no-repeat=9"):
        assert "was changed after ucr wrote it" in parse(old, out, other).stderr
    assert [(out / x).read_text() for x in ("report.md", "report.json")] == ["corrected", whole]
    assert len(list(out.glob("report_pages/*"))) == 3

    (out / "report.md").unlink()
    shutil.copy(new, old)
    assert parse(old, out).exit_code == 0 and (out / "replaced-1/report.json").read_text() == whole
    assert [path.name for path in out.glob("report_pages/*")] == ["page001.jpg"]


def test_a_data_set_is_made_again_around_the_users_files(tmp_path):
    synthesise(replace(RECIPE, pages=12, eval_share=0.5), tmp_path)
    for name in ("samples/notes.txt", "pages/mine.parquet"):
        (tmp_path / name).write_text("mine")
    synthesise(RECIPE, tmp_path)
    assert sorted(path.name for path in (tmp_path / "samples").iterdir()) == ["notes.txt", "train.parquet"]
    assert (tmp_path / "pages/mine.parquet").exists() and len(list(tmp_path.glob("pages/*"))) == 2
    (tmp_path / "dropped.jsonl").write_text("my own list")
    with pytest.raises(InputError, match=r"dropped\.jsonl was changed"):
        synthesise(RECIPE, tmp_path)


def test_real_pages_are_not_counted_in_nanos_tokens(tmp_path):
    synthesise(replace(RECIPE, style="a4", pages=1), tmp_path / "a4")
    with pytest.raises(InputError, match="model="):
        merge.run(merge.Settings(inputs=tmp_path / "a4", out=tmp_path / "long", max_tokens=9000))


@pytest.mark.slow
def test_a_run_that_has_gone_on_hands_out_no_older_weights(tmp_path):
    run = tmp_path / "run"
    train(run, *FAST, "export=true", "name='a$_$b'")
    (run / "checkpoints/step-1/notes.txt").write_text("mine")
    with (run / "metrics.jsonl").open("ab") as file:
        file.write(b"\xff damaged\n")
    interrupted(run, *FAST, "trainer.max_steps=9", "trainer.save_every=1", at_step=3)
    for source in (run, run / "model", run / "export"):
        with pytest.raises(InputError, match=r"trainer\.max_steps=2"):
            export_checkpoint(source, tmp_path / "export")
    with pytest.raises(InputError, match="has trained 2 steps"):
        train(run, *FAST, "trainer.max_steps=0")
    loop.train(configure(*SMALL, f"out={run}", *FAST, "trainer.max_steps=2"))
    export_checkpoint(run, tmp_path / "export")
    assert not (run / "export").exists() and (run / "checkpoints/step-1/notes.txt").exists()

    write_json(run / "model/config.json", read_json(run / "model/config.json") | {"max_page_tokens": 7})
    loop.train(configure(*SMALL, f"out={run}", *FAST, "trainer.max_steps=2"))
    assert ucr.load_model(run).config.max_page_tokens == 7
    with pytest.raises(InputError, match=r"config\.json was changed"):
        train(run, *FAST, "trainer.max_steps=3")


@pytest.mark.slow
def test_a_base_models_config_is_part_of_its_identity(tmp_path):
    base = shutil.copytree(TINY, tmp_path / "base")
    train(tmp_path / "run", *FAST, f"model={base}")
    config = read_json(base / "config.json")
    config["decoder"]["rope_theta"] = 10
    write_json(base / "config.json", config)
    with pytest.raises(InputError, match="differs in base model's files"):
        train(tmp_path / "run", *FAST, f"model={base}", "trainer.max_steps=2")
    config["vision"]["sam_config"]["window_sise"] = config["vision"]["sam_config"].pop("window_size")
    write_json(base / "config.json", config)
    with pytest.raises(InputError, match=r"vision\.sam_config\.window_sise.*window_size"):
        ucr.load_model(base)


@pytest.mark.slow
def test_weights_that_are_not_finite_are_never_written(tmp_path):
    with pytest.raises(InputError, match=r"optimizer\.lr=inf"):
        train(tmp_path, *FAST, "optimizer.lr=inf")
    with pytest.raises(InputError, match="not finite after step 1"):
        train(tmp_path, *FAST, "optimizer.lr=1e30", "optimizer.weight_decay=1e30")
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_a_model_of_no_steps_has_its_final_k_and_its_bases_data(tmp_path):
    train(tmp_path, *FAST, f"model={NANO}", "attention=srswa", "trainer.max_steps=0", "sieve.anneal_from=99")
    assert ucr.load_model(tmp_path).config == ucr.load_model(NANO).config
    assert read_json(tmp_path / "model/training_data.json") == read_json(NANO / "training_data.json")


@pytest.mark.slow
def test_a_write_that_fails_is_a_clear_error_and_costs_nothing(tmp_path):
    export_checkpoint(TINY, tmp_path / "export")
    nano_file(tmp_path / "book.tiff", 1)
    before, cached = ucr.load_model(tmp_path / "export"), ucr.Decoding(feature_cache=tmp_path / "features")
    ucr.parse(
        tmp_path / "book.tiff", before, decoding=ucr.Decoding(max_page_tokens=1)
    )  # the kernels are built
    for size in (100, 20_000):
        with small_files_only(size), pytest.raises(InputError, match="cannot be written"):
            export_checkpoint(TINY, tmp_path / "export", torch.bfloat16)
    with small_files_only(100), pytest.raises(InputError, match="cannot be written"):
        ucr.parse(tmp_path / "book.tiff", before, decoding=cached)
    torch.testing.assert_close(ucr.load_model(tmp_path / "export").state_dict(), before.state_dict())


@pytest.mark.slow
def test_a_dry_run_refuses_what_training_would_and_counts_epochs(tmp_path, capsys):
    synthesise(RECIPE, tmp_path / "data")
    save_model(small_deepseek(), tmp_path / "single")
    keys = *SMALL, f"out={tmp_path / 'run'}", f"data={tmp_path / 'data'}", "dry_run=true", "attention=rswa"
    with pytest.raises(InputError, match="one page at a time"):
        dry_run(configure(*keys, f"model={tmp_path / 'single'}"))
    with pytest.raises(InputError, match="every sample is longer"):
        dry_run(configure(*keys, "trainer.row_tokens=100"))
    dry_run(
        configure(*keys, "trainer.row_tokens=1500", "trainer.max_steps=500")
    )  # a row holds one of the two
    assert "epochs 500.00 estimated hours" in " ".join(capsys.readouterr().out.split())
