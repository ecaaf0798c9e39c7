"""Baidu's models are scored as Baidu scored them."""

import json
from dataclasses import replace

import pytest
from PIL import Image

from eval.benches import sources
from eval.benches.published import OmniDocBenchConfig, PublishedConfig
from eval.inputs import Input
from eval.record import resume
from support import TINY
from ucr import Decoding
from ucr.document import Block, Document, Page
from ucr.store.files import digest_files, write_json, write_text

LABELS = {"text_block": "text", "equation_isolated": "equation", "figure": "image"}


def perfect_output(record):
    """What Unlimited-OCR would write if it made no mistake. It does not join blocks that a column cuts."""
    found = [x for x in record["layout_dets"] if x["category_type"] != "abandon"]
    blocks = []
    for x in sorted(found, key=lambda x: x["order"] or 0):
        label = LABELS.get(x["category_type"], x["category_type"])
        content = x.get({"table": "html", "equation": "latex"}.get(label, "text"), "")
        blocks.append(Block(label, content.strip(), (1, 2, 3, 4)))
    return Document((Page(1, tuple(blocks)),)).to_raw("unlimited-1").removeprefix("<PAGE>")


@pytest.mark.slow
def test_perfect_output_of_v1_scores_almost_no_edits(run, shared_data, tmp_path):
    truth = shared_data / "omnidocbench/OmniDocBench_demo.json"
    for record in json.loads(truth.read_bytes()):
        name = record["page_info"]["image_path"].rpartition("/")[2][:-4]
        write_text(tmp_path / f"raw/{name}.txt", perfect_output(record))
    bench = OmniDocBenchConfig(name="omnidocbench", ground_truth=truth, cdm=False)
    code, metrics = run(bench, predictions=tmp_path / "raw")
    summary = metrics["summary"]
    assert (code, summary["missing_predictions"], summary["table_teds"]) == (0, 0, 1)
    assert summary["text_edit"] < 0.001


def test_a_run_of_mpdocbench_says_where_its_slide_decks_are(run, tmp_path, monkeypatch, caplog):
    block = {"category_type": "text_block", "anno_id": 0, "order": 1, "page_id": 1, "text": "Some text"}
    infos = [{"image_path": f"{name}.pdf", "images_list": [f"{name}/page_1.jpg"]} for name in ("a", "deck")]
    write_json(truth := tmp_path / "truth.json", [{"page_info": x, "layout_dets": [block]} for x in infos])
    monkeypatch.setitem(
        sources.SOURCES, "mpdocbench", replace(sources.SOURCES["mpdocbench"], sha256=digest_files([truth]))
    )
    (tmp_path / "images/a").mkdir(parents=True)
    Image.new("RGB", (64, 64)).save(tmp_path / "images/a/page_1.jpg")
    bench = PublishedConfig(name="mpdocbench", ground_truth=truth)
    code, metrics = run(bench, model=str(TINY), decoding=Decoding(max_page_tokens=3))
    assert (code, metrics["missing"]["documents"]) == (1, ["deck"])
    assert "download_data_from_slidevqa.py" in caplog.text and f"{tmp_path}/images/<document>/" in caplog.text


def test_a_stored_prediction_in_the_superseded_form_is_written_again(tmp_path):
    record = {"model": "", "model_sha256": "", "prompt": {}, "decoding": {}, "bench": {}}
    inputs = [Input("a", ())]
    resume(tmp_path, record, inputs)
    document = Document((Page(1, (Block("text", "One"), Block("text", "Two"))),), dialect="unlimited-1")
    write_json(tmp_path / "a.json", document.to_dict())
    for markdown, pending in (("One\nTwo", inputs), ("One\n\nTwo", [])):
        write_text(tmp_path / "a.md", markdown)
        assert resume(tmp_path, record, inputs) == pending
