"""What the release stored opens whole, and goes on where it stopped."""

import json
import runpy
import sys
import tarfile
from pathlib import Path

import pytest
import torch

import ucr
from data_synth.label.labellers import load_labeller
from data_synth.label.results import Labels
from runs import assert_same_run
from support import ROOT, read_metrics
from train.sweeps import trials
from ucr.convert.journal import Journal
from ucr.engine.scheduler import Engine

pytestmark = pytest.mark.slow


@pytest.fixture
def again(tmp_path, monkeypatch):
    """Runs the command that made a folder, with further arguments, and gives its exit code."""
    with tarfile.open(ROOT / "tests/data/released.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")  # so that it is put back
    for module in ("ucr.cli", "ucr.runtime.command", "train.sweeps.command"):
        monkeypatch.setattr(f"{module}.show_logs", lambda: None)  # it would outlast the test

    def again(name, *more):
        module, *arguments = json.loads(Path("commands.json").read_text())[name].split()
        out = f"--out={name}" if module == "ucr" else f"out={name}"
        monkeypatch.setattr(sys, "argv", [module, *arguments, out, *more])
        with pytest.raises(SystemExit) as ended:
            runpy.run_module(module, run_name="__main__")
        return ended.value.code

    return again


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_a_stopped_run_goes_on_as_it_would_have_and_its_data_set_may_be_made_again(again):
    pages = list(ucr.read_dataset("data"))
    for _ in range(2):
        assert again("data") == 0 and list(ucr.read_dataset("data")) == pages
    assert again("stopped") == 0
    assert_same_run(read_metrics(Path("stopped")), read_metrics(Path("unbroken")), 1e-5)


def test_a_finished_run_keeps_its_model_and_can_be_extended(again):
    before, model = files("finished/model"), ucr.load_model("finished")
    assert ucr.load_model("finished/export").config.decoder.attention == model.config.decoder.attention
    assert again("finished") == 0 and files("finished/model") == before
    assert again("finished", "trainer.max_steps=3", "export=false") == 0
    assert not torch.equal(ucr.load_model("finished").decoder.lm_head.weight, model.decoder.lm_head.weight)
    kept = Path("finished/model/replaced-1/config.json")  # nothing said that it was unedited
    assert kept.read_bytes() == before[Path("finished/model/config.json")]
    assert not Path("finished/export/model.safetensors").exists()
    assert again("finished", "trainer.max_steps=3") == 0 and ucr.load_model("finished/export")


def test_an_extended_run_that_dies_before_its_model_hands_out_no_old_one(again, monkeypatch):
    before = files("finished/model")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("train.loop.write_results", None)
        again("finished", "trainer.max_steps=3")
    for source in ("finished", "finished/export"):
        with pytest.raises(ucr.InputError, match="is not of step 3"):
            ucr.load_model(source)
    assert again("finished", "trainer.max_steps=3") == 0
    weights = Path("finished/model/model.safetensors")
    assert ucr.load_model("finished") and weights.read_bytes() != before[weights]


def test_a_result_that_was_only_looked_at_again_may_still_be_replaced(again):
    before = Path("parsed/book.json").read_bytes()
    assert [again("parsed", "--no-check"), again("parsed", "--no-check", "--no-repeat=3")] == [1, 1]
    assert Path("parsed/replaced-1/book.json").read_bytes() == before


def test_results_predictions_and_trials_are_not_made_again(again, monkeypatch):
    monkeypatch.setattr(Engine, "add", None)
    monkeypatch.setattr(trials, "_execute", None)
    Path("parsed/book.md").write_text("corrected")
    parsed, predictions = files("parsed"), files("scores/predictions")
    scores = json.loads(Path("scores/metrics.json").read_text())["summary"]
    assert [again("parsed", "--no-check"), *map(again, ("comparison", "scores", "sweep"))] == [1, 0, 1, 0]
    assert (files("parsed"), files("scores/predictions")) == (parsed, predictions)
    assert json.loads(Path("scores/metrics.json").read_text())["summary"] == scores
    assert again("parsed", "--no-repeat=3") == 2 and files("parsed") == parsed


def test_labels_that_the_old_rules_made_are_made_again(again, monkeypatch):
    made = []
    monkeypatch.setattr(
        "data_synth.label.paddle.load", lambda *_: lambda image: made.append(image) or Labels(())
    )
    monkeypatch.setattr("data_synth.label.worker.load_labeller", load_labeller.__wrapped__)
    assert again("labelled", "labeller=ppocr") == 0 and len(made) == 1


def test_an_unfinished_parse_goes_on(again, monkeypatch):
    added, add = [], Journal.add
    monkeypatch.setattr(Journal, "add", lambda journal, x: added.append(x.page.number) or add(journal, x))
    assert again("partly", "--no-check") == 1 and 1 not in added
    found, wanted = (json.loads(Path(name, "book.json").read_text()) for name in ("partly", "parsed"))
    assert (found["job"], found["pages"][:2], len(found["pages"])) == (wanted["job"], wanted["pages"][:2], 3)


@pytest.mark.parametrize(("name", "decoded"), [("parsed", 0), ("partly", 1)])
def test_pages_that_were_read_before_the_check_existed_are_only_checked(again, monkeypatch, name, decoded):
    wanted = json.loads(Path("parsed/book.json").read_text())["pages"]
    monkeypatch.setattr("ucr.check.pieces.ILLEGIBLE", 0)  # or so tiny a model would get the pages in pieces
    added, add = [], Engine.add
    monkeypatch.setattr(Engine, "add", lambda engine, x: added.append(x) or add(engine, x))
    assert again(name) in (0, 1)
    found = json.loads(Path(name, "book.json").read_text())["pages"]
    assert all(page["evidence"] for page in found)
    assert [page["raw"] for page in found[:2]] == [page["raw"] for page in wanted[:2]]
    assert len(added) == decoded
