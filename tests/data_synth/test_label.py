import json
import shutil
import socket
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

from benchmarks.labelling import label_text
from data_synth.dataset import read_manifest, stream_rows
from data_synth.label import files, ocr_files, paddle, worker
from data_synth.label.labellers import Labeller, ModelOptions, load_labeller, one_by_one
from data_synth.label.results import Labels
from data_synth.label.task import Settings, run
from data_synth.label.with_model import fill_tables
from data_synth.locations import at_url
from data_synth.rows import read_dropped, row_blocks
from support import NANO, nano_file, python
from ucr.document import Block, read_pages
from ucr.errors import InputError
from ucr.metrics import edit_distance

LINES = ["The river runs under the old stone bridge,", "and the lanterns burn above the water and"]
REST = ["light the way for every boat that comes in", "from the sea before the night is over."]


def scan(lines):
    image = Image.new("RGB", (520, 400), "white")
    ImageDraw.Draw(image).multiline_text(
        (30, 150), "\n".join(lines), "black", ImageFont.load_default(22), spacing=8
    )
    return image


def save_pdf(path, *images):
    path.parent.mkdir(parents=True, exist_ok=True)
    images[0].save(path, save_all=True, append_images=images[1:], resolution=144)


def shade(value):
    return Image.new("RGB", (16, 16), (value,) * 3)


def settings(inputs, out, **more):
    joining = {"seed": 0, "single_share": 0.9, "min_pages": 2, "max_pages": 50, "consecutive_share": 1.0}
    return Settings(inputs=inputs, out=out, **joining | {"workers": 0} | more)


def dropped(out):
    return {item.source: item.reason for item in read_dropped(out / "dropped.jsonl")}


@pytest.fixture
def seen(monkeypatch):
    """A labeller that names a page's shade, and refuses black. This lists the shades that it was shown."""
    shades = []

    def read(image, _):
        shades.append(image.getpixel((1, 1))[0])
        if not shades[-1]:
            raise InputError("too dark")
        return Labels((Block("text", f"shade {shades[-1]}"),))

    monkeypatch.setattr(
        worker,
        "load_labeller",
        lambda *_: Labeller("shades", partial(one_by_one, lambda page: read(page.image, ""))),
    )
    return shades


@pytest.fixture
def papers(tmp_path):
    folder = tmp_path / "papers"
    save_pdf(folder / "a.pdf", shade(40), shade(80))
    save_pdf(folder / "more/b.pdf", shade(120))
    shade(160).save(folder / "more/c.jpg")
    return folder


@pytest.fixture
def offline(monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network in tests")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not attempts


def test_bad_files_are_named_and_the_rest_is_kept(papers, tmp_path, seen):
    shutil.copy(papers / "a.pdf", papers / "more/copy.pdf")
    (papers / "cut.pdf").write_bytes((papers / "a.pdf").read_bytes()[:200])
    (papers / "notes.txt").write_text("x")
    shade(0).save(papers / "dark.png")
    out = papers / "out"
    assert run(settings(papers, out)) == 1
    rows = list(stream_rows(out))
    sources = ["papers/a.pdf#page=1", "papers/a.pdf#page=2", "papers/more/b.pdf#page=1", "papers/more/c.jpg"]
    assert [row["source"] for row in rows] == sources
    assert [row["number"] for row in rows] == [1, 2, 1, 1] and len({row["document"] for row in rows}) == 3
    assert rows[-1]["image"]["bytes"] == (papers / "more/c.jpg").read_bytes()
    assert dropped(out) == {
        "papers/cut.pdf": "unreadable file",
        "papers/dark.png": "not labelled",
        "papers/more/copy.pdf": "copy of another file",
        "papers/notes.txt": "not a PDF or an image",
    }


def test_a_resumed_run_labels_only_what_is_new(papers, tmp_path, seen, monkeypatch):
    run(settings(papers, tmp_path / "unbroken"))
    job, file_row = settings(papers, tmp_path / "out"), worker.file_row
    seen.clear()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(worker, "file_row", lambda *arguments: 1 / (2 - len(seen)) and file_row(*arguments))
        run(job)
    assert run(job) == 0 and len(seen) == 4
    assert read_manifest(job.out) == read_manifest(tmp_path / "unbroken")

    save_pdf(papers / "more/b.pdf", shade(200))
    next(job.out.glob(".work/*/*/*-2.json")).write_text("{")
    run(job)
    assert seen[4:] == [80, 200]
    run(replace(job, dpi=100))
    assert len(seen) == 10


def test_shards_share_out_whole_documents(papers, tmp_path, seen):
    for shard in range(2):
        run(settings(papers, tmp_path / "out", shard=shard, shards=2))
    sources = [[row["source"][7:] for row in stream_rows(tmp_path / f"out/shard-{i}-of-2")] for i in range(2)]
    assert sources == [["a.pdf#page=1", "a.pdf#page=2", "more/c.jpg"], ["more/b.pdf#page=1"]]


def test_a_folder_of_images_can_be_one_document(tmp_path, seen):
    (book := tmp_path / "book").mkdir()
    for number in (1, 10):
        shade(number).save(book / f"{number}.png")
    (book / "2.png").write_bytes(b"damaged")
    assert run(settings(book, tmp_path / "out", image_folders=True)) == 1
    first, second = stream_rows(tmp_path / "out")
    assert first["document"] == second["document"] and (first["number"], second["number"]) == (1, 3)


def test_numbered_scans_are_one_document_and_other_images_are_not(tmp_path, seen):
    (folder := tmp_path / "scans").mkdir()
    for value, name in enumerate(["p1", "p2", "p10", "menu", "receipt"], start=1):
        shade(value).save(folder / f"{name}.png")
    shutil.copy(folder / "p2.png", folder / "a loose copy.png")
    for number in (1, 2):
        shade(10 * number).save(folder / f"fax{number}.tif", save_all=True, append_images=[shade(99)])

    def documents(**keys):
        run(settings(folder, tmp_path / "out", **keys))
        found = {}
        for row in stream_rows(tmp_path / "out"):
            found.setdefault(row["document"], []).append(Path(row["source"]).stem)
        return list(found.values())

    assert documents() == [["fax1"] * 2, ["fax2"] * 2, ["menu"], ["p1", "p2", "p10"], ["receipt"]]
    assert dropped(tmp_path / "out") == {"scans/a loose copy.png": "copy of another file"}
    assert (len(documents(image_folders=False)), len(documents(image_folders=True))) == (7, 1)


def test_a_file_of_many_pages_is_opened_once(tmp_path, seen, monkeypatch):
    shade(1).save(tmp_path / "a.tif", save_all=True, append_images=[shade(x) for x in range(2, 9)])
    monkeypatch.setattr(files, "read_pages", opened := Mock(wraps=read_pages))
    run(settings(tmp_path / "a.tif", tmp_path / "out", task_pages=2))
    assert seen == list(range(1, 9)) and opened.call_count == 1
    assert len(list(tmp_path.glob("out/pages/*"))) == 1  # a document stays in one task, to be linked


def test_inputs_and_out_may_be_urls(papers, tmp_path, seen):
    bucket = at_url(f"memory://{tmp_path.name}")
    bucket.fs.put(str(papers), f"{bucket.path}/papers", recursive=True)
    run(settings(papers, tmp_path / "out"))
    for _ in range(2):
        assert run(settings(bucket / "papers", bucket / "papers/out")) == 0
        bucket.fs.rm(f"{bucket.path}/papers/out/.work/tasks", recursive=True)
    assert read_manifest(bucket / "papers/out")["digest"] == read_manifest(tmp_path / "out")["digest"]
    assert len(seen) == 8


def test_a_password_opens_a_file_and_is_not_stored(shared_data, papers, tmp_path, seen):
    inputs, out = [shared_data / "documents/password_protected.pdf", papers / "a.pdf"], tmp_path / "out"
    assert run(settings(inputs, out, dpi=20)) == 1
    assert dropped(out) == {"password_protected.pdf": "unreadable file"}
    assert run(settings(inputs, out, dpi=20, password="openpassword")) == 0
    assert not any(b"openpassword" in path.read_bytes() for path in out.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"labeller": "ppcor"}, "ppocr, structure, vl"),
        ({"model_files": "nowhere"}, "model_files=nowhere"),
        ({"shard": 2, "shards": 2}, "counts from 0"),
        ({"shards": 4}, "3 documents"),
    ],
)
def test_bad_settings_are_refused_before_any_work(papers, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        run(settings(papers, tmp_path / "out", **keys))
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_command_with_real_paddleocr(tmp_path, offline):
    save_pdf(tmp_path / "scans/story.pdf", scan(LINES), scan(REST), scan([]))
    for angle in (90, 180, 270):
        scan(REST).rotate(angle, expand=True).save(tmp_path / f"scans/turned{angle}.png")
    done = python("-m", "data_synth", "+recipe=label", "inputs=scans", "out=out", "workers=2", cwd=tmp_path)
    assert "rapidocr" in done.stderr and "rapidocr" in read_manifest(tmp_path / "out")["origin"]["labeller"]

    first, second, blank, *turned = stream_rows(tmp_path / "out")
    (start,), (rest,) = row_blocks(first), row_blocks(second)
    assert (start.text, rest.text) == (" ".join(LINES), " ".join(REST)) and start.continues and rest.appends
    assert (blank["blocks"], blank["tags"]) == ([], ["blank"])
    box = rest.box
    for row in turned:
        box = (box[1], 1000 - box[2], box[3], 1000 - box[0])
        (block,) = row_blocks(row)
        assert (block.text, row["tags"]) == (rest.text, ["rotated"]) and block.box == pytest.approx(
            box, abs=15
        )

    assert run(settings(tmp_path / "scans", tmp_path / "alone", workers=0)) == 0
    assert read_manifest(tmp_path / "alone")["digest"] == read_manifest(tmp_path / "out")["digest"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "number"), [("two_column_3p.pdf", 1), ("paper_en_36p.pdf", 1)])
def test_prose_agrees_with_the_text_layer(shared_data, name, number, offline):
    path = shared_data / f"documents/{name}"
    blocks = load_labeller("ppocr", paddle.Options())(read_pages(path)[number - 1])
    assert edit_distance(label_text(blocks), read_pages(path).text(number - 1)) <= 0.03


@pytest.mark.slow
def test_models_from_a_folder_and_their_saved_result(tmp_path, offline):
    (folder := tmp_path / "models").mkdir()
    ocr_files.unpack(folder)
    labeller = load_labeller("ppocr", options := paddle.Options(model_files=str(folder)))
    assert "local PP-OCRv6_small_det" in labeller.name
    blocks = labeller(scan(LINES))
    assert [block.text for block in blocks] == [" ".join(LINES)]

    scan(LINES).save(tmp_path / "page.png")
    (result,) = paddle.load("ppocr", options).args[0].predict(str(tmp_path / "page.png"))
    result.save_to_json(str(tmp_path / "saved"))
    (tmp_path / "saved/wrapped.json").write_text(json.dumps(result.json))
    python("-m", "data_synth", "+recipe=import", "inputs=saved", "out=out", cwd=tmp_path)
    assert [row_blocks(row) for row in stream_rows(tmp_path / "out")] == [blocks]
    assert dropped(tmp_path / "out") == {"saved/wrapped.json": "repeats an earlier record"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["structure", "vl"])
def test_the_configuration_that_the_layout_pipelines_get(name, tmp_path, monkeypatch, offline):
    """Their models are not to be had in tests, so this stops where PaddleOCR would load them."""
    load_labeller("ppocr", paddle.Options())  # imports PaddleOCR with its traffic switched off
    configs = []
    monkeypatch.setattr(
        "paddleocr._pipelines.base.create_pipeline", lambda config, **_: configs.append(config)
    )
    paddle.load(name, paddle.Options(model_files=str(tmp_path)))
    (config,) = configs
    assert config["pipeline_name"] == paddle.PIPELINES[name] and not config.get("merge_layout_blocks")
    preprocessor = config["SubPipelines"]["DocPreprocessor"]
    assert config["use_doc_preprocessor"] and not preprocessor["use_doc_unwarping"]
    for stage in [*config["SubModules"].values(), *preprocessor["SubModules"].values()]:
        assert stage["model_dir"] == str(tmp_path / stage["model_name"])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_a_model_is_a_labeller(tmp_path, dtype):
    pages = nano_file(tmp_path / "book.tiff", 3)
    assert run(settings(tmp_path / "book.tiff", tmp_path / "out", labeller=str(NANO), dtype=dtype)) == 0
    rows = list(stream_rows(tmp_path / "out"))
    labelled = " ".join(label_text(row_blocks(row)) for row in rows)
    assert edit_distance(labelled, " ".join(label_text(page.blocks) for page in pages)) < 0.05
    assert {row["labeller"] for row in rows} == {"data/nano"}


def test_only_a_model_takes_a_dtype(tmp_path):
    model = load_labeller(str(NANO), model=ModelOptions(dtype="bfloat16")).read.reader.engine.model
    assert {weight.dtype for weight in model.encoder.parameters()} == {torch.bfloat16}
    with pytest.raises(InputError, match="not for labeller=ppocr"):
        settings(tmp_path, tmp_path / "out", labeller="ppocr", dtype="bfloat16")


def test_a_second_labeller_fills_only_the_empty_table_that_it_found_too():
    cells = "<table><tr><td>1</td></tr></table>"
    empty, elsewhere = Block("table", "", (100, 100, 900, 400)), Block("table", "", (100, 600, 900, 800))
    written = Block("table", "<table><tr><td>own</td></tr></table>", (100, 110, 900, 400))
    others = [Block("text", "words", empty.box), Block("table", cells, (105, 95, 895, 410))]
    filled = fill_tables([empty, elsewhere, written], others)
    assert filled == (Block("table", cells, empty.box), elsewhere, written)
