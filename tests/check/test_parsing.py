"""The check within `ucr parse`: what is decoded, what is read again, and what the user is told."""

import json
from dataclasses import replace

import pytest
from PIL import Image
from typer.testing import CliRunner

import ucr
from dictation import changed, dictate
from support import NANO, random_nano
from ucr.cli import app
from ucr.convert import checking
from ucr.nano import pages as nano

TOP = ucr.Block("text", "The ferry leaves at noon.", (31, 62, 812, 125))
BOTTOM = ucr.Block("text", "Tickets are sold on board.", (31, 500, 843, 562))
PAGE, BLANK = nano.render([TOP, BOTTOM]).convert("RGB"), Image.new("RGB", nano.SIZE, "white")
MODELS = {
    "alone": lambda: changed(random_nano("full"), multi_page_instruction=None),
    "in chunks": lambda: random_nano("srswa"),
}


def raw(model, *pages):
    return model.dialect.write(pages)


@pytest.fixture
def no_ocr(monkeypatch):
    monkeypatch.setattr(checking, "load_ocr", lambda *_: None)


def watched(monkeypatch, model):
    shown, encode = [], model.encode
    monkeypatch.setattr(model, "encode", lambda images, pages: shown.extend(images) or encode(images, pages))
    return shown


@pytest.mark.parametrize("kind", MODELS)
def test_a_blank_page_is_not_decoded_and_a_turned_one_is_read_upright(monkeypatch, kind):
    model = MODELS[kind]()
    shown = watched(monkeypatch, model)
    dictate(monkeypatch, model, raw(model, [TOP, BOTTOM]))
    blank, turned = ucr.parse([BLANK, PAGE.rotate(-90)], model).pages
    assert (blank, shown) == (ucr.Page(1, evidence=("ink",)), [PAGE])
    assert (turned.status, turned.turn, turned.blocks[0]) == ("ok", 90, replace(TOP, box=(875, 31, 938, 812)))


@pytest.mark.parametrize("kind", MODELS)
def test_a_tall_page_is_read_in_pieces(monkeypatch, no_ocr, kind):
    tall = Image.new("RGB", (256, 1024), "white")
    tall.paste(PAGE, (0, 0))
    tall.paste(PAGE, (0, 768))
    model = MODELS[kind]()
    shown = watched(monkeypatch, model)
    whole = replace(TOP, text=f"{TOP.text} {BOTTOM.text}", box=(0, 0, 1000, 1000))
    dictate(monkeypatch, model, *[raw(model, [whole])] * 4)
    (page,) = ucr.parse(tall, model).pages
    assert max(image.height for image in shown) < 400
    assert (page.blocks[0].box[1], page.blocks[-1].box[1] > 600, page.raw.count("ferry")) == (
        0,
        True,
        len(shown),
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    ("first", "second", "status"),
    [("", BOTTOM, "ok"), ("", None, "doubtful"), ("lo" * 999, BOTTOM, "ok"), ("lo" * 999, None, "truncated")],
    ids=["missed", "missed twice", "looped", "looped and missed"],
)
def test_without_ocr_what_was_missed_is_read_as_a_crop(monkeypatch, no_ocr, kind, first, second, status):
    model = MODELS[kind]()
    shown = watched(monkeypatch, model)
    written = [TOP, replace(BOTTOM, text=first)] if first else [TOP]
    dictate(monkeypatch, model, raw(model, written), raw(model, [TOP, second] if second else []))
    document = ucr.parse(PAGE, model)
    (page,) = document.pages
    assert (page.status, page.evidence, document.stats["rereads"]) == (status, ("ink",), 1)
    assert [x.crop((0, 0, 256, 100)).getextrema()[0][0] < 255 for x in shown] == [True, False]
    if second:
        assert page.blocks == (TOP, replace(BOTTOM, source="crop"))
    assert ucr.Document.from_dict(document.to_dict()) == document


@pytest.mark.slow
def test_ocr_fills_in_a_page_that_looped_with_no_further_pass(monkeypatch):
    model = MODELS["alone"]()
    dictate(monkeypatch, model, raw(model, [TOP, replace(BOTTOM, text="lo" * 999)]))
    (page,) = ucr.parse(PAGE, model).pages
    assert (page.status, [(x.text, x.source) for x in page.blocks]) == (
        "ok",
        [(TOP.text, None), (BOTTOM.text, "ocr")],
    )
    assert "lolo" in page.raw and "lolo" in page.removed[0].text


def test_a_doubt_is_noted_drawn_and_exits_1_and_no_check_gives_the_model_alone(tmp_path, monkeypatch, no_ocr):
    PAGE.save(tmp_path / "page.png")
    model = ucr.load_model(NANO)
    dictate(
        monkeypatch, model, raw(model, [TOP]), "<PAGE>"
    )  # the first run's page is only checked by the second

    def run(*options):
        arguments = ["parse", tmp_path / "page.png", "--model", NANO, "-o", tmp_path, "--boxes", *options]
        code = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).exit_code
        (page,) = json.loads((tmp_path / "page.json").read_text())["pages"]
        with Image.open(tmp_path / "page_pages/page0001.jpg") as drawn:
            red, green, _ = drawn.getpixel((100, 142))
        return code, page["status"], "in doubt" in (tmp_path / "page.md").read_text(), red - green > 30

    assert run("--no-check") == (0, "ok", False, False)
    assert run() == (1, "doubtful", True, True)
