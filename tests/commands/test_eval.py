import json
import os
import shutil
from dataclasses import replace

import pytest

from eval.config import BenchConfig, EvalConfig
from eval.run import evaluate, newest_model
from eval.scoring import markdown
from support import NANO, python
from ucr import Block, Document, InputError, Page
from ucr.files import write_json, write_text

BENCH = BenchConfig(name="marathon", seed=0, documents=1, min_pages=3, max_pages=3)


def run(out, bench=BENCH, model=None, predictions=None, blank_control=False):
    config = EvalConfig(
        bench=bench, model=model, predictions=predictions, out=out, device=None, blank_control=blank_control
    )
    code = evaluate(config)
    return code, json.loads((out / "metrics.json").read_text())["summary"]


@pytest.mark.slow
def test_nano_meets_the_quickstart_target_and_fails_on_blank_pages(tmp_path):
    # Three documents, as in the quickstart. The first has a page on which nano loops.
    bench = replace(BENCH, seed=7, documents=3, min_pages=20, max_pages=20)
    code, summary = run(tmp_path, bench, model=str(NANO), blank_control=True)
    assert (code, summary["pages_in"], summary["pages_out"]) == (0, 60, 60)
    assert summary["text_edit"] <= 0.05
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
        assert (code, summary["text_edit"], summary["pages_out"]) == (0, pytest.approx(wanted), None)


def test_lost_pages_fail_the_run_and_output_stays_text(tmp_path):
    prediction = Document(
        (Page(1, (Block("text", "<script>alert(1)</script>" * 30),)), Page(2, status="missing"))
    )
    write_json(tmp_path / "marathon-000.json", prediction.to_dict())
    write_text(tmp_path / "marathon-000.md", markdown(prediction))
    code, summary = run(tmp_path, predictions=tmp_path)
    assert (code, summary["pages_out"], summary["pages_incomplete"]) == (1, 1, 2)
    report = (tmp_path / "report.html").read_text()
    assert "&lt;script" in report
    assert "<script" not in report


def test_scoring_needs_no_torch(tmp_path):
    write_text(tmp_path / "marathon-000.md", "text")
    imports = python(
        "-X", "importtime", "-m", "eval", "bench.documents=1", "predictions=.", cwd=tmp_path
    ).stderr
    assert "rapidfuzz" in imports
    assert " torch" not in imports


def test_the_newest_model_is_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="make quickstart"):
        newest_model()
    for name, time in [("a", 1), ("b/c", 3), ("d", 2)]:
        folder = shutil.copytree(NANO, tmp_path / "outputs" / name / "model")
        os.utime(folder / "model.safetensors", (time, time))
    assert newest_model() == "outputs/b/c/model"
