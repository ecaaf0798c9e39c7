"""`ucr parse` into a folder: stopping, resuming, and noticing changes."""

import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
from PIL import Image
from typer.testing import CliRunner

import warm
from dictation import changed, dictate
from engine.prompts import chatty
from support import NANO, nano_file, nano_pages
from ucr.cli import app
from ucr.convert.jobs import Converter, Job
from ucr.convert.journal import Journal
from ucr.document import Pages
from ucr.engine.generation import Generation
from ucr.engine.options import Decoding
from ucr.engine.scheduler import Engine
from ucr.errors import InputError
from ucr.nano import pages as nano

IMAGES = [nano.render(page.blocks) for page in nano_pages(7)]
CHUNKED = Decoding(chunk_pages=3, no_repeat=4, batch=2)


def convert(model, folder, images=IMAGES, digest="weights", decoding=CHUNKED, check=False):
    job = Job("book", lambda: Pages.of(images), len(images), folder, "book")
    Converter(model, digest, decoding, "clean", check=check).run([job])
    result = json.loads((folder / "book.json").read_text())
    return result["pages"], result["stats"]["tokens"], (folder / "book.md").read_text()


def stop_after(monkeypatch, pages):
    """Returns the list to which the numbers of finished pages are added."""
    added, add = [], Journal.add

    def adding(journal, entry):
        add(journal, entry)
        added.append(entry.page.number)
        if len(added) == pages:
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "add", adding)
    return added


MODELS = {
    "horizon": lambda: chatty("srswa"),
    "forks": lambda: chatty("srswa", forks=True),
    "windows": lambda: chatty("rswa"),
    "single pages": lambda: changed(chatty("full"), multi_page_instruction=None),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "stop"), [("horizon", 1), ("horizon", 3), ("horizon", 5), *((kind, 4) for kind in MODELS)]
)
def test_resumed_equals_unbroken(tmp_path, monkeypatch, kind, stop):
    model = MODELS[kind]()
    unbroken, added = convert(model, tmp_path / "unbroken"), stop_after(monkeypatch, stop)
    with pytest.raises(KeyboardInterrupt):
        convert(model, tmp_path / "out")
    assert len([*(tmp_path / "out").glob("book.partial/*/page-*.json")]) == stop
    assert convert(model, tmp_path / "out") == unbroken
    # Only a chunk's last page is read twice, since the next chunk needs its rows.
    assert sorted(added) == sorted([*range(1, 8), *[3] * (stop == 3)])
    assert not (tmp_path / "out/book.partial").exists()
    if kind in ("horizon", "forks"):
        assert any(x["rule"] == "chunk" for page in unbroken[0] for x in page["forced"])


@pytest.mark.parametrize(
    "change", [{"images": IMAGES[1:3]}, {"digest": "other"}, {"decoding": Decoding(chunk_pages=1)}]
)
def test_a_change_is_noticed_and_a_finished_document_is_not_read_again(tmp_path, monkeypatch, change):
    model, added, settings = (
        changed(chatty("swa"), max_page_tokens=5),
        stop_after(monkeypatch, 1),
        {"images": IMAGES[:2]},
    )
    with pytest.raises(KeyboardInterrupt):
        convert(model, tmp_path, **settings)
    result = convert(model, tmp_path, **settings | change)
    assert added == [1, 1, 2]
    assert len([*tmp_path.glob("book.partial/*/page-*.json")]) == 1  # the other run's
    monkeypatch.setattr(Generation, "start", None)
    assert convert(model, tmp_path, **settings | change) == result


@pytest.mark.slow
@pytest.mark.parametrize("name", ["page-000002.json", "page-000004.json", "chunk.safetensors"])
def test_a_damaged_journal_costs_only_time(tmp_path, monkeypatch, name):
    model = changed(chatty("srswa"), max_page_tokens=40)
    unbroken = convert(model, tmp_path / "unbroken")
    stop_after(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        convert(model, tmp_path / "out")
    (path,) = (tmp_path / "out").glob(f"book.partial/*/{name}")
    path.write_bytes(path.read_bytes()[:50])
    assert convert(model, tmp_path / "out") == unbroken


def test_a_blank_page_at_the_end_of_a_chunk_hands_on_no_text(tmp_path, monkeypatch):
    dictate(monkeypatch, model := chatty("srswa"), "<PAGE>", "", "", "three")
    stop_after(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        convert(model, tmp_path, IMAGES[:3], decoding=Decoding(chunk_pages=1))
    pages, *_ = convert(model, tmp_path, IMAGES[:3], decoding=Decoding(chunk_pages=1))
    assert [(page["raw"], len(page["forced"])) for page in pages] == [("", 0), ("", 1), ("three", 1)]


def test_a_resumed_page_that_meets_the_end_of_the_context_is_put_off_too(tmp_path, monkeypatch):
    model, text = changed(chatty("rswa"), {"context": 600}, max_page_tokens=900), "".join(map(str, range(40)))
    dictate(monkeypatch, model, "<PAGE>1<PAGE>", text, f"<PAGE>{text}")
    stop_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        convert(model, tmp_path, IMAGES[:2], decoding=Decoding(chunk_pages=0))
    pages, *_ = convert(model, tmp_path, IMAGES[:2], decoding=Decoding(chunk_pages=0))
    assert [(page["raw"], page["status"]) for page in pages] == [("1", "ok"), (text, "ok")]


def test_an_incomplete_result_exits_1_and_names_its_pages(tmp_path):
    model = shutil.copytree(NANO, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_page_tokens": 9}))
    Image.new("RGB", (256, 256), "white").save(
        tmp_path / "book.tiff", save_all=True, append_images=IMAGES[:1]
    )
    for _ in range(2):  # also when the result was there already
        arguments = ["parse", tmp_path / "book.tiff", "--model", model, "-o", tmp_path, "--no-check"]
        result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
        assert (result.exit_code, "incomplete pages: 2 (truncated)" in result.stderr) == (1, True)
    (forced,) = json.loads((tmp_path / "book.json").read_text())["pages"][1]["forced"]
    assert (forced["at"], forced["token"], forced["rule"]) == (9, "<eos>", "cap")


@pytest.mark.slow
def test_after_a_kill_the_same_command_goes_on(tmp_path):
    nano_file(tmp_path / "book.tiff", 5)
    command = ["ucr", "parse", "book.tiff", "--model", str(NANO), "--chunk-pages=2", "-o"]
    warm.command(*command, "unbroken", cwd=tmp_path)
    with subprocess.Popen([sys.executable, "-m", *command, "out"], cwd=tmp_path) as process:
        while process.poll() is None and not any(tmp_path.glob("out/book.partial/*/page-000003.json")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "resuming, with 3 of 5 pages done" in warm.command(*command, "out", cwd=tmp_path).stderr
    wanted, found = (json.loads((tmp_path / x / "book.json").read_text()) for x in ("unbroken", "out"))
    assert (found["pages"], found["job"]) == (wanted["pages"], wanted["job"])


def test_the_kernels_can_be_chosen_and_those_that_cannot_run_are_refused(tmp_path, monkeypatch):
    Image.new("RGB", (256, 256), "white").save(tmp_path / "page.png")
    arguments = ["parse", tmp_path / "page.png", "--model", NANO, "-o", tmp_path, "--no-check", "--kernels"]
    backends, add = [], Engine.add
    monkeypatch.setattr(
        Engine, "add", lambda engine, x: backends.append(engine.decoder.backend) or add(engine, x)
    )
    assert CliRunner().invoke(app, [*map(str, arguments), "reference"]).exit_code == 0
    assert backends == ["reference"]
    monkeypatch.setitem(sys.modules, "triton", None)
    error = CliRunner().invoke(app, [*map(str, arguments), "triton"]).exception
    assert isinstance(error, InputError) and "needs Triton" in str(error)
