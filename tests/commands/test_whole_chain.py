"""The example in docs/training.md, on two real pages: label, join, train on two ranks, export, evaluate."""

import json

import pypdfium2 as pdfium
import pytest
import torch

import warm
from runs import torchrun
from support import NANO, read_metrics
from ucr import load_model, read_pages
from ucr.dataset.stored import open_dataset


@pytest.mark.slow
def test_from_a_pdf_to_the_scores_of_an_exported_model(shared_data, tmp_path):
    paper, excerpt = pdfium.PdfDocument(shared_data / "documents/paper_en_36p.pdf"), pdfium.PdfDocument.new()
    excerpt.import_pages(paper, [1, 2])
    for page in excerpt:  # a few lines of each are enough
        page.set_cropbox(0, page.get_height() - 190, page.get_width(), page.get_height())
    (tmp_path / "pdfs").mkdir()
    excerpt.save(tmp_path / "pdfs/paper.pdf")
    (tmp_path / "pdfs/paper.md").write_text("\n\n".join(x.get_textpage().get_text_bounded() for x in excerpt))

    warm.command("data_synth", "+recipe=label", "inputs=pdfs", "out=labelled", "workers=0", cwd=tmp_path)
    joining = ["inputs=labelled", "single_share=0", "separator=<page>", "out=joined"]
    warm.command("data_synth", "+recipe=join", *joining, cwd=tmp_path)
    data = open_dataset(tmp_path / "joined")
    assert list(data.samples["train"]) == [[0, 1]] and "text layer" in data.pages.row(0)["labeller"]

    training = ["+exp=rswa_32k", "+scale=nano", f"model={NANO}", "data=joined", "out=run", "parallel.ep=2"]
    training += ["trainer.rows_per_step=2", "trainer.row_tokens=2500", "trainer.max_steps=3"]
    torchrun(2, "-m", "train", *training, "optimizer.warmup_steps=0", "optimizer.lr=2e-3", cwd=tmp_path)
    steps = read_metrics(tmp_path / "run")
    assert steps[0]["pages"] == 2 * steps[0]["samples"] and steps[-1]["loss"] < steps[0]["loss"]

    base, trained, exported = (
        load_model(x, device="cpu") for x in (NANO, tmp_path / "run", tmp_path / "run/export")
    )
    torch.testing.assert_close(trained.encoder.state_dict(), base.encoder.state_dict(), atol=0, rtol=0)
    pages = list(read_pages(tmp_path / "pdfs/paper.pdf"))
    prompt = trained.prompt([page.size for page in pages])
    logits = [
        x.decoder.score(prompt + [40] * 50, prompt_length=len(prompt), image_features=x.encode(pages, 2))
        for x in (trained, exported)
    ]
    torch.testing.assert_close(*logits, atol=2e-4, rtol=0)

    # Three steps do not teach nano to read a real page, so it may be cut off, which is exit code 1.
    evaluation = [
        "bench=folder",
        "bench.ground_truth=pdfs",
        "bench.cdm=false",
        "model=run/export",
        "out=scores",
    ]
    warm.command("eval", *evaluation, cwd=tmp_path, code=(0, 1))
    summary = json.loads((tmp_path / "scores/metrics.json").read_text())["summary"]
    assert summary["pages_in"] == summary["pages_out"] == 2 and 0.5 < summary["text_edit"] <= 1
