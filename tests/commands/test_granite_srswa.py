"""The recipe of `make granite-srswa` on two real crops, and the adapter that it shipped on two real pages."""

import json

import pypdfium2 as pdfium
import pytest

import ucr
import warm
from eval.scoring import page_text
from support import read_metrics
from ucr.dataset.stored import open_dataset
from ucr.metrics import edit_distance
from ucr.model.sources import DEFAULT_MODEL, locate

pytestmark = pytest.mark.slow


def test_label_join_train_and_evaluate_on_real_weights(shared_data, tmp_path):
    paper, excerpt = pdfium.PdfDocument(shared_data / "documents/paper_en_36p.pdf"), pdfium.PdfDocument.new()
    excerpt.import_pages(paper, [1, 2])
    # The last lines of one page and the first of the next, which are one paragraph. Each takes five tiles.
    for page, (bottom, top) in zip(excerpt, [(70, 180), (647, 745)], strict=True):
        page.set_cropbox(0, bottom, page.get_width(), top)
    (tmp_path / "pdfs").mkdir()
    excerpt.save(tmp_path / "pdfs/paper.pdf")

    labelling = "inputs=pdfs", "out=labelled", f"labeller={DEFAULT_MODEL}", "feature_cache=features"
    warm.command(
        "data_synth",
        "+recipe=label",
        *labelling,
        "single_share=0",
        "keep_disagreeing=true",
        "workers=0",
        cwd=tmp_path,
    )
    warm.command(
        "data_synth",
        "+recipe=join",
        "inputs=labelled",
        "single_share=0",
        "keep_disagreeing=true",
        "out=joined",
        cwd=tmp_path,
    )
    data = open_dataset(tmp_path / "joined")
    assert list(data.samples["train"]) == [[0, 1]]
    # The reference is what the original model read, which on so odd a page is not quite the text layer.
    labels = "\n\n".join(block["text"] for row in data.pages.rows() for block in row["blocks"])
    assert "unobserved cluster correlations" in labels and "panel data econometrics" in labels
    (tmp_path / "pdfs/paper.md").write_text(labels)

    training = "+exp=granite_srswa", "data=joined", "out=run", "trainer.feature_cache=features"
    training += "trainer.max_steps=2", "trainer.row_tokens=1500", "sieve.distil_steps=40", "attention.top_k=4"
    log = warm.command("train", *training, "wandb.mode=disabled", cwd=tmp_path).stderr
    first, _ = read_metrics(tmp_path / "run")
    assert "distilling the routers" in log and (first["pages"], first["sieve_blocks"]) == (2, 4)
    assert first["loss"] < 0.5

    evaluation = (
        "bench=folder",
        "bench.ground_truth=pdfs",
        "bench.cdm=false",
        "decoding.feature_cache=features",
    )
    warm.command("eval", *evaluation, "model=run/adapter", "out=scores", cwd=tmp_path)
    summary = json.loads((tmp_path / "scores/metrics.json").read_text())["summary"]
    assert summary["pages_out"] == 2 and summary["plain_edit"] < 0.1
    assert len(list(tmp_path.glob("features/*/*/*"))) == 2


def test_the_shipped_adapter_reads_two_real_pages_behind_its_sieve(shared_data):
    assert sum(path.stat().st_size for path in locate("granite-srswa").iterdir()) <= 10e6
    path = shared_data / "documents/paper_en_36p.pdf"
    document, layer = ucr.parse(path, "granite-srswa", pages=[2, 3]), ucr.read_pages(path, pages=[2, 3])
    assert [page.status for page in document.pages] == ["ok", "ok"]
    for index, page in enumerate(document.pages):
        assert edit_distance(page_text(page), layer.text(index)) < 0.02
    stats = document.stats
    assert stats["blocks_selected"] <= stats["blocks_offered"] / 2
    assert stats["decode_steps"] < stats["tokens"] / 3  # the text layer's drafts are accepted
    assert [x["page"] for x in document.to_dict()["joined"][0]] == [2, 3]
