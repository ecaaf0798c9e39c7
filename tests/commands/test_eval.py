import json
import os
import shutil
from dataclasses import replace

import pytest

from eval.benches.marathon import MarathonConfig
from eval.config import EvalConfig
from eval.run import evaluate, newest_model
from eval.scoring import markdown
from support import NANO, python
from ucr import Block, Document, InputError, Page
from ucr.runtime.tracking import WandbConfig
from ucr.store.files import write_json, write_text

BENCH = MarathonConfig(style="prose", signs=True, documents=1, min_pages=3, max_pages=3)
KEYS = ("predictions=.", "bench.style=prose", "bench.signs=true")


def run(out, bench=BENCH, model=None, predictions=None, blank_control=False):
    config = EvalConfig(
        bench=bench,
        model=model,
        predictions=predictions,
        out=out,
        device=None,
        blank_control=blank_control,
        wandb=WandbConfig(mode="disabled"),
    )
    code = evaluate(config)
    return code, json.loads((out / "metrics.json").read_text())["summary"]


@pytest.mark.slow
def test_nano_meets_the_quickstart_target_and_fails_on_blank_pages(tmp_path):
    # Three documents, as in the quickstart.
    bench = replace(BENCH, seed=7, documents=3, min_pages=20, max_pages=20, signs=False)
    code, summary = run(tmp_path, bench, model=str(NANO), blank_control=True)
    assert (summary["pages_in"], summary["pages_out"], summary["pages_lost"]) == (60, 60, 0)
    # With half of each page dropped, nano loops on one of these pages, and the exit code must say so.
    assert summary["pages_incomplete"] <= 1 and code == summary["pages_incomplete"]
    assert summary["text_edit"] <= 0.05 and summary["plain_edit"] <= 0.05
    assert summary["blank_text_edit"] > 0.7
    assert (
        run(tmp_path / "again", bench, predictions=tmp_path / "predictions")[1]["text_edit"]
        == summary["text_edit"]
    )


def test_scoring_markdown_alone(tmp_path):
    text = " ".join(markdown(BENCH.ground_truth()["marathon-000"]).split())
    with pytest.raises(InputError, match=r"marathon-000\.md: no such file"):
        run(tmp_path, predictions=tmp_path)
    for prediction, wanted in [
        ("\ufeff" + text + "\r\n", 0),
        ("~" * 10 + text[10:], 10 / len(text)),
        ("", 1),
    ]:
        write_text(tmp_path / "marathon-000.md", prediction)
        code, summary = run(tmp_path, predictions=tmp_path)
        assert (code, summary["plain_edit"], summary["pages_out"]) == (0, pytest.approx(wanted), None)


def test_lost_pages_fail_the_run_and_output_stays_text(tmp_path):
    prediction = Document(
        (Page(1, (Block("text", "<script>alert(1)</script>" * 30),)), Page(2, status="unreadable"))
    )
    write_json(tmp_path / "marathon-000.json", prediction.to_dict())
    write_text(tmp_path / "marathon-000.md", markdown(prediction))
    code, summary = run(tmp_path, predictions=tmp_path)
    assert (code, summary["pages_out"], summary["pages_incomplete"]) == (1, 1, 2)
    report = (tmp_path / "report.html").read_text()
    assert "&lt;script" in report
    assert "<script" not in report


@pytest.mark.slow
def test_the_command_scores_without_torch_and_logs_offline(tmp_path):
    truth = BENCH.ground_truth()["marathon-000"]
    write_text(tmp_path / "marathon-000.md", markdown(truth))
    done = python(
        "-X",
        "importtime",
        "-m",
        "eval",
        *KEYS,
        "bench.documents=1",
        "bench.min_pages=3",
        "bench.max_pages=3",
        cwd=tmp_path,
    )
    assert "rapidfuzz" in done.stderr
    assert " torch" not in done.stderr
    assert "generated" in done.stdout
    assert json.loads((tmp_path / "outputs/eval/metrics.json").read_text())["summary"]["text_edit"] == 0
    (history,) = tmp_path.glob("outputs/eval/wandb/offline-run-*/*.wandb")
    assert b"reading_order_edit" in history.read_bytes()


@pytest.mark.slow
def test_several_workers_give_the_same_scores(tmp_path):
    keys = ["bench.min_pages=2", "bench.max_pages=2", *KEYS, "wandb.mode=disabled"]
    bench = replace(BENCH, documents=3, min_pages=2, max_pages=2)
    for name, truth in bench.ground_truth().items():
        write_text(tmp_path / f"{name}.md", markdown(truth).replace("e", "o"))
    python("-m", "eval", *keys, "workers=2", "out=two", cwd=tmp_path)
    summary = json.loads((tmp_path / "two/metrics.json").read_text())["summary"]
    assert summary == run(tmp_path / "one", bench, predictions=tmp_path)[1]
    assert summary["text_edit"] > 0


def test_looping_in_place_of_the_later_pages_loses_them(tmp_path):
    bench = replace(BENCH, min_pages=6, max_pages=6)
    pages = bench.ground_truth()["marathon-000"].pages
    write_text(tmp_path / "marathon-000.md", markdown(Document(pages[:1] + pages[1:2] * 20)))
    summary = run(tmp_path, bench, predictions=tmp_path)[1]
    assert (summary["pages_lost"], summary["early_stop_rate"]) == (4, 1)


def test_predictions_without_a_record_need_the_bench_named(tmp_path):
    with pytest.raises(InputError, match=r"give bench\.style"):
        run(tmp_path, replace(BENCH, style="auto"), predictions=tmp_path)


def test_a_file_of_the_user_is_not_overwritten(tmp_path):
    write_json(tmp_path / "metrics.json", {"mine": 1})
    with pytest.raises(InputError, match=r"metrics\.json is not from an evaluation"):
        run(tmp_path, predictions=tmp_path)


def test_the_newest_model_is_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="make quickstart"):
        newest_model()
    for name, time in [("a", 1), ("b/c", 3), ("d", 2)]:
        folder = shutil.copytree(NANO, tmp_path / "outputs" / name / "model")
        os.utime(folder / "model.safetensors", (time, time))
    assert newest_model() == "outputs/b/c/model"
