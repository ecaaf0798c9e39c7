"""Every command of docs/guides/, taken from the Markdown and run with the toy model on a few pages."""

import re
import shlex
import shutil
import sys
import time
from contextlib import ExitStack, redirect_stdout
from dataclasses import fields, replace
from io import StringIO
from random import Random

import pytest
import torch
import typer
from reportlab.lib.utils import ImageReader, simpleSplit
from reportlab.pdfgen.canvas import Canvas

import warm
from guide_reader import BLOCK, GUIDES, Reader
from runs import configure
from support import NANO, ROOT, nano_pages, read_metrics
from train.config import TrainConfig
from train.sweeps import trials
from ucr import Document, load_model, read_dataset, read_pages
from ucr.cli import app
from ucr.metrics import edit_distance
from ucr.model.loading import save_model
from ucr.nano import pages as nano
from ucr.nano import prose
from ucr.store.files import read_json, write_text

GRANITE = "ibm-granite/granite-docling-258M"
EVERYWHERE = {"-m data_synth": "workers=0", "bench=folder": "bench.cdm=false"}
QUICK_LEARNING = "trainer.max_steps=3 trainer.row_tokens=2500 optimizer.warmup_steps=0 optimizer.lr=2e-3"
BOOK = nano_pages(2, seed="book")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """What the guides assume that their reader has."""
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    scan(tmp_path / "book.pdf", BOOK)
    unseen = nano_pages(2, seed="unseen")
    scan(tmp_path / "unseen/report.pdf", unseen)
    write_text(tmp_path / "unseen/report.md", markdown(unseen))
    return tmp_path


def markdown(pages):
    return Document(pages=tuple(pages), dialect="unlimited-2").to_markdown()


def new_pdf(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return Canvas(str(path), pagesize=(128, 128))  # at 144 dpi, the size of nano's pages


def scan(path, pages):
    """A PDF that nano can read."""
    pdf = new_pdf(path)
    for page in pages:
        pdf.drawImage(ImageReader(nano.render(page.blocks)), 0, 0, 128, 128)
        pdf.showPage()
    pdf.save()


def typeset(path):
    """A PDF of two pages with a text layer, in a font that nano has yet to learn. Returns their text."""
    pdf, texts = new_pdf(path), [prose.paragraph(Random(seed), 200) for seed in (1, 2)]
    for text in texts:
        lines = pdf.beginText(12, 100)
        lines.setFont("Times-Roman", 7)
        lines.textLines(simpleSplit(text, "Times-Roman", 7, 104))
        pdf.drawText(lines)
        pdf.showPage()
    pdf.save()
    return texts


def reads_as(path, pages):
    return edit_distance(path.read_text(), markdown(pages)) < 0.3  # another page's text is at about 0.8


def summary(folder):
    return read_json(folder / "metrics.json")["summary"]


def attention_of(model):
    return read_json(model / "config.json")["decoder"]["attention"]


def test_every_guide_has_a_test():
    assert not [path for path in GUIDES.iterdir() if f"test_{path.stem.replace('-', '_')}" not in globals()]


def test_a_command_that_cannot_run_must_be_listed(tmp_path):
    with pytest.raises(AssertionError, match="cannot run sbatch"):
        Reader(tmp_path).run(["sbatch", "job.sh"])


@pytest.mark.slow
def test_the_options_that_the_prose_suggests_exist():
    text = BLOCK.sub("", "".join(path.read_text() for path in GUIDES.iterdir()))
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    assert {*re.findall(r"`(--[\w-]+)", text)} <= flags

    roots = "|".join(field.name for field in fields(TrainConfig))
    suggestions = {*re.findall(rf"`('?(?:\+exp|{roots})[\w.]*=[^`]+)`", text)}
    assert len(suggestions) > 10
    for keys in suggestions:
        configure("dry_run=true", "out=run", *shlex.split(keys))


@pytest.mark.slow
def test_convert_a_book(folder):
    (folder / "scans").mkdir()
    for number, page in zip((9, 10), BOOK, strict=True):
        nano.render(page.blocks).save(folder / f"scans/{number}.png")
    reader = Reader(folder, replace={GRANITE: NANO, "1-3": 1}, add={"parse scans": "--no-check"})
    reader.follow("convert-a-book")

    assert reads_as(folder / "trial/book.md", BOOK[:1]) and len([*folder.glob("trial/book_pages/*")]) == 1
    assert reads_as(folder / "out/book.md", BOOK) and reads_as(folder / "out/scans.md", BOOK)
    in_doubt = sum(page["status"] != "ok" for page in read_json(folder / "out/book.json")["pages"])
    assert f"{in_doubt} of 2 pages" in reader.output_of("import json")


@pytest.mark.slow
def test_fine_tune(folder):
    texts = typeset(folder / "pdfs/paper.pdf")
    small = {"-m train": QUICK_LEARNING, "ucr parse": "--pages 1 --no-check --max-page-tokens 20"}
    reader = Reader(folder, replace={GRANITE: NANO}, add=EVERYWHERE | small).follow("fine-tune")

    labels = [" ".join(block.text for block in page.blocks) for page in read_dataset(folder / "labelled")]
    assert labels == texts and (folder / "labelled/report.html").exists()
    assert "epochs" in reader.output_of("dry_run=true")
    steps = read_metrics(folder / "run")
    assert steps[-1]["loss"] < steps[0]["loss"]
    assert all((folder / "run" / name).exists() for name in ("adapter", "export", "loss.png"))
    before, after = summary(folder / "before"), summary(folder / "after")
    assert before["text_edit"] < 0.3 and before["pages_in"] == after["pages_in"] == 2
    compared = read_json(folder / "comparison/comparison.json")
    assert (compared["before"]["model"], compared["after"]["model"]) == (str(NANO), "run/model")
    assert (folder / "comparison/comparison.html").exists()
    assert len(read_json(folder / "out/book.json")["pages"]) == 1


@pytest.mark.slow
def test_add_srswa(folder):
    scan(folder / "pdfs/paper.pdf", nano_pages(2))
    model = load_model(NANO, device="cpu")
    model.switch_attention(replace(model.config.decoder.attention, rule="rswa"))
    save_model(model, folder / "mine")
    small = {
        "+recipe=label": f"labeller={NANO}",  # `mine` was not trained under its rule, and may loop
        "+recipe=join": "single_share=0",
        # The marks of the recipe's dialect are for granite-docling alone.
        "-m train": "dialect=null link_weight=1 attention.top_k=8 trainer.row_tokens=1500 "
        "sieve.distil_samples=2 sieve.distil_steps=20",
        "out=tuned": "trainer.max_steps=2",
        "=unseen": "decoding.max_page_tokens=50",
        "ucr inspect": "--max-page-tokens 20",
    }
    reader = Reader(folder, replace={GRANITE: "mine"}, add=EVERYWHERE | small).follow("add-srswa")

    shares = re.search(r"get ([\d.]+)% .* \(([\d.]+)% before", reader.output_of("out=distilled"))
    assert float(shares[1]) > float(shares[2])
    assert [attention_of(folder / x / "model")["rule"] for x in ("distilled", "tuned")] == ["srswa"] * 2
    assert any(step["pages"] > step["samples"] for step in read_metrics(folder / "tuned"))
    stats = read_json(folder / "scores/tuned/predictions/report.json")["stats"]
    assert stats["blocks_selected"] <= 8 < stats["blocks_offered"]
    for name in ("original", "distilled", "tuned"):
        assert {"text_edit", "loop_rate"} <= summary(folder / "scores" / name).keys()
    assert (folder / "comparison/comparison.html").exists() and (folder / "book.html").exists()


@pytest.mark.slow
def test_cluster(folder, monkeypatch):
    def without_slurm(words):
        """`make test-slurm` runs the script. It passes these arguments on to `train` under torchrun."""
        arguments = words[words.index("scripts/train.sbatch") + 1 :]
        nodes, gpus = int(words[1].removeprefix("--nodes=")), configure(arguments[0], "out=run").cluster.gpus
        assert 8 * nodes == gpus
        if "parallel.ep=2" not in arguments:
            return reader.run(["python", "-m", "train", *arguments])
        ranks = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={warm.free_port()}"]
        forked = ["--start-method=fork", "--run-path", str(ROOT / "train/__main__.py")]  # to skip the imports
        return reader.run(["python", "-m", "ucr.runtime.torchrun", *ranks, *forked, *arguments])

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    typeset(folder / "corpus/pdfs/paper.pdf")
    write_text(folder / "corpus/texts/notes.md", f"# Notes\n\n{prose.paragraph(Random(3), 200)}")
    alone = "trainer.max_steps=1 trainer.row_tokens=2500 trainer.engine=torch eval.every=0"
    small = {
        "$SLURM": "eval_share=0",
        "+recipe=join": "single_share=0",
        "+recipe=long": "max_tokens=2500",
        "out=runs/trial": f"{alone} synthetic_pages=4 synthetic_mix=short",
        "dry_run=true": "trainer.row_tokens=2500 parallel.ep=4",
        "out=runs/64k": f"+scale=nano {QUICK_LEARNING} parallel.ep=2 trainer.rows_per_step=2 eval.every=0",
        "out=runs/128k": f"+scale=nano {alone}",
        "-m eval": "decoding.max_page_tokens=20",
    }
    # The guide offers an empty SLURM for one machine. `make test-slurm` runs data jobs with these keys.
    stand_ins = {"baidu/Unlimited-OCR": NANO, "executor=slurm slurm.partition=cpu": ""}
    reader = Reader(folder, stand_ins, EVERYWHERE | small, {"sbatch": without_slurm})
    reader.follow("cluster")

    verified = reader.output_of("ucr verify")
    passed = ["config", "tensors", "loading", "one page", "two pages"]
    assert re.findall(r"(?m)^ok +([\w ]+):", verified) == passed
    assert "skipped transformers" in verified and "send us" not in verified
    assert len(read_metrics(folder / "runs/trial")) == 1
    assert len([*read_dataset(folder / "data/curated")]) == 3
    assert "200 rows" in reader.output_of("dry_run=true")
    steps = read_metrics(folder / "runs/64k")
    assert steps[0]["pages"] == 3 * steps[0]["samples"] and steps[-1]["loss"] < steps[0]["loss"]
    (step,) = read_metrics(folder / "runs/128k")
    assert step["pages"] == 3 * step["samples"] and not step["skipped_samples"]

    base, trained, exported = (
        load_model(x, device="cpu") for x in (NANO, folder / "runs/64k", folder / "runs/64k/export")
    )
    torch.testing.assert_close(trained.encoder.state_dict(), base.encoder.state_dict(), atol=0, rtol=0)
    pages = list(read_pages(folder / "corpus/pdfs/paper.pdf"))
    prompt = trained.prompt([page.size for page in pages])
    logits = [
        x.decoder.score(prompt + [40] * 50, prompt_length=len(prompt), image_features=x.encode(pages, 2))
        for x in (trained, exported)
    ]
    torch.testing.assert_close(*logits, atol=2e-4, rtol=0)
    assert summary(folder / "scores")["pages_in"] == summary(folder / "scores")["pages_out"] == 2


@pytest.mark.slow
def test_serve(folder):
    def in_the_background(words):
        server, (_, log) = stack.enter_context(warm.running(*words, cwd=folder))
        deadline = time.monotonic() + 300
        while f"at http://127.0.0.1:{port}/v1" not in log.read_text():
            assert server.is_alive() and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)

    nano.render(BOOK[0].blocks).save(folder / "page.png")
    port = warm.free_port()
    with ExitStack() as stack:
        stand_ins = {"granite-srswa": NANO, "8000": port, "pages=1-2": "pages=2"}
        reader = Reader(folder, stand_ins, {"--server": "--no-check"}, {"ucr serve": in_the_background})
        reader.follow("serve")

    answer = read_json(folder / "answer.json")
    assert edit_distance(answer["markdown"], markdown(BOOK[1:])) < 0.3
    assert [page["number"] for page in answer["document"]["pages"]] == [2]
    assert reads_as(folder / "book.md", BOOK) and "2 of 2 pages" in reader.output_of("import requests")
    raw = read_json(folder / "out/book.json")["pages"][0]["raw"]
    assert edit_distance(reader.output_of("import OpenAI"), raw) < 0.3
    assert reads_as(folder / "out/book.md", BOOK)


@pytest.mark.slow
def test_ablation(folder, monkeypatch):
    def warm_step(command, *_):
        return warm.command(*command[2:], cwd=folder, code=(0, 1)).returncode

    def with_warm_steps(words):
        """A sweep would pay for the imports in each training and each evaluation."""
        monkeypatch.chdir(folder)
        monkeypatch.setattr(trials, "_execute", warm_step)
        monkeypatch.setattr(sys, "argv", ["ucr"])
        with redirect_stdout(StringIO()) as printed, pytest.raises(SystemExit, match="0"):
            app(words[1:])
        return printed.getvalue()

    warm.command("data_synth", "+recipe=smoke", "pages=8", "out=pages", "workers=0", cwd=folder)
    stand_ins = {"outputs/quickstart/model": NANO, "baidu/Unlimited-OCR": NANO}
    stand_ins |= {"outputs/quickstart/data": "pages", "data/joined": "pages"}
    stand_ins |= {"=20,8,4 seed=0,1,2": "=20,4 seed=0", "pages=[8]": "pages=[1]"}
    small = {
        "sweep.margin": "sweep.documents=1 trainer.max_steps=1 bench.cdm=false decoding.max_page_tokens=20",
        # This needs Slurm and GPUs, so its trials are only composed.
        "submitit_slurm": "dry_run=true seed=0",
    }
    reader = Reader(folder, stand_ins, small, {"sweep.margin": with_warm_steps}).follow("ablation")

    out = folder / "outputs/sweeps/top_k"
    assert sorted(attention_of(model)["top_k"] for model in out.glob("*/train/model")) == [4, 20]
    report = (out / "report/results.md").read_text()
    assert all(word in report for word in ("text_edit", "step_ms", "kv_mb", "too few documents"))
    assert (folder / "so_far/results.md").read_text() == report and (out / "report/results.png").exists()
    assert "no_gate_more_blocks-seed2" in reader.output_of("--config-dir")
    assert "srswa-seed0" in reader.output_of("submitit_slurm")


@pytest.mark.slow
def test_extend(folder, monkeypatch):
    # The guide adds a file to the package `eval`, so the commands import a copy of it.
    shutil.copytree(ROOT / "eval", folder / "checkout/eval")
    monkeypatch.syspath_prepend(folder / "checkout")
    (folder / "eval").symlink_to("checkout/eval")
    (folder / "examples").symlink_to(ROOT / "examples")
    small = {
        "+exp=smoke": "synthetic_pages=4 trainer.max_steps=1 trainer.rows_per_step=1 trainer.engine=torch",
        "ucr parse": "--max-page-tokens 4",
    }
    reader = Reader(folder, add=small).follow("extend")

    assert "the rule passes" in reader.output_of("python my_rule.py")
    attention = attention_of(folder / "outputs/sink/model")
    assert (attention["rule"], attention["settings"]) == ("sink", {"sinks": 8})
    assert "sinks 8" in reader.output_of("ucr parse") and (folder / "out/book.json").exists()
    assert summary(folder / "outputs/words")["word_recall"] == 1
    assert "word_recall" in reader.output_of("bench=words")
