"""Which evidence a page gives, and what is learnt from it before a model reads it."""

import io
from importlib import metadata

import numpy as np
import pypdfium2 as pdfium
import pytest
from PIL import Image, ImageDraw
from reportlab.lib.utils import ImageReader
from scipy import ndimage

import ucr
from check.sheets import FIRST, SECOND, Sheet, checked, texts, timetable
from data_synth.label import ocr_files
from ucr.check.page import check_page
from ucr.check.pieces import cut_page, join_pieces
from ucr.evidence import ink, ocr_models
from ucr.evidence.gathering import gather
from ucr.evidence.ocr import Ocr, load_ocr


def ocr():
    assert metadata.version("rapidocr") == ocr_models.RELEASE  # or the models would be downloaded
    return load_ocr(None, 1)


def prose():
    sheet = Sheet((380, 120))
    sheet.paragraph(40, FIRST)
    return sheet


@pytest.mark.parametrize("hiding", ["not painted", "under the picture", "white"])
def test_a_hidden_layer_does_not_win(hiding):
    scan, sheet = prose(), Sheet((380, 120))
    picture = ImageReader(scan.pages()[0])
    if hiding != "under the picture":
        sheet.pen.drawImage(picture, 0, 0, *sheet.size)
    sheet.pen.setFillGray(hiding == "white")
    wrong = [line.replace("38", "83") for line in FIRST]
    sheet.paragraph(90 if hiding == "white" else 40, wrong, mode=3 if hiding == "not painted" else 0)
    if hiding == "under the picture":
        sheet.pen.drawImage(picture, 0, 0, *sheet.size)
    evidence = sheet.evidence()
    assert (evidence.kinds, checked(scan.blocks, evidence)) == (("ink", "ocr"), texts(scan.blocks))


@pytest.mark.parametrize("has_ocr", [True, False])
def test_a_font_with_wrong_codes_does_not_win(has_ocr):
    sheet = prose()
    pages = sheet.pages()
    layer = pages.layer(0)
    shifted = [x._replace(text=chr(ord(x.text) + x.text.isalpha())) for x in layer.glyphs]
    found = check_page(
        sheet.blocks, gather(pages[0], layer._replace(glyphs=shifted), ocr() if has_ocr else None)
    )
    assert (found.blocks, bool(found.doubts)) == (sheet.blocks, not has_ocr)


def test_one_wrong_code_is_outvoted():
    sheet = prose()
    pages = sheet.pages()
    layer = pages.layer(0)
    glyphs = [x._replace(text="5") if x.text == "8" else x for x in layer.glyphs]
    assert checked(sheet.blocks, gather(pages[0], layer._replace(glyphs=glyphs), ocr())) == texts(
        sheet.blocks
    )


def test_text_in_a_picture_is_read_beside_the_layer():
    scan, sheet = prose(), Sheet()
    sheet.paragraph(40, SECOND)
    sheet.pen.drawImage(ImageReader(scan.pages()[0]), 0, 100, *scan.size)
    found = check_page(sheet.blocks, sheet.evidence())
    assert (texts(found.blocks), found.kinds) == (
        texts(sheet.blocks + scan.blocks),
        ("ink", "text_layer", "ocr"),
    )


@pytest.mark.slow
@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_a_turned_page_is_set_upright_by_its_layer_or_by_ocr(turn):
    sheet = prose()
    upright = sheet.pages()[0]
    document = pdfium.PdfDocument(sheet.file.getvalue())
    document[0].set_rotation(turn)
    document.save(file := io.BytesIO())
    pages = ucr.read_pages(file.getvalue())
    for layer in (pages.layer(0), None):
        evidence = gather(pages[0], layer, ocr())
        assert (evidence.pose.turn, evidence.text()) == (turn, " ".join(FIRST))
    assert pages.turned(0, turn).tobytes() == upright.tobytes()


def test_ocr_reads_two_columns_as_running_text():
    sheet = Sheet((420, 120))
    left = [
        "The river runs under the old stone",
        "bridge, where the many paper lan-",
        "terns burn all through the night.",
    ]
    right = [
        "Boats come in from the open sea at",
        "dawn, and their crews sell the catch",
        "on the steps of the market hall.",
    ]
    sheet.paragraph(40, left)
    sheet.paragraph(40, right, x=205)
    assert sheet.evidence("ocr").text() == " ".join(left + right).replace("lan- ", "lan")


def scanned_paper():
    grain = np.random.default_rng(0).normal(235, 4, (900, 700)).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(grain).convert("RGB")
    ImageDraw.Draw(image).ellipse((300, 300, 303, 303), "black")
    return image


@pytest.mark.slow
@pytest.mark.parametrize("has_ocr", [True, False])
def test_grain_and_dust_are_blank_and_a_faint_word_or_a_drawing_is_not(has_ocr):
    def is_blank(image):
        return gather(image, None, ocr() if has_ocr else None).is_blank

    assert is_blank(Image.new("RGB", (99, 99), "beige")) and is_blank(scanned_paper())
    punched = scanned_paper()
    ImageDraw.Draw(punched).ellipse((25, 300, 55, 330), "black")
    assert is_blank(punched) == has_ocr  # which shows that the mark in the margin is no text
    faint, drawing = scanned_paper(), scanned_paper()
    ImageDraw.Draw(faint).text((100, 100), "Received", (205,) * 3, font_size=28)
    ImageDraw.Draw(drawing).ellipse((100, 100, 200, 200), outline="black")
    assert not (is_blank(faint) or is_blank(drawing))


def test_a_tall_page_is_cut_between_its_lines_and_an_ordinary_one_is_not():
    def pieces(evidence):
        return cut_page(evidence, lambda size: 1024 / max(size))

    assert len(pieces(timetable().evidence())) == 1
    sheet = Sheet((380, 2400))
    sheet.paragraph(40, [FIRST[0]] * 150)
    evidence = sheet.evidence()
    cuts = pieces(evidence)
    assert len(cuts) > 2 and max(bottom - top for _, top, _, bottom in cuts) < 1600
    assert sum(evidence.ink[top:bottom].sum() for _, top, _, bottom in cuts) == evidence.ink.sum()
    assert not any(evidence.marks[top].any() for _, top, _, _ in cuts)


def test_pieces_are_joined_with_their_boxes_on_the_page():
    start, rest = (ucr.Block("text", text, (0, 0, 1000, 500)) for text in FIRST[:2])
    joined = join_pieces([((0, 0, 100, 200), [start]), ((0, 200, 100, 400), [rest])], (100, 400))
    assert [x.box for x in joined] == [(0, 0, 1000, 250), (0, 500, 1000, 750)]
    assert ucr.Document((ucr.Page(1, joined),)).to_markdown() == " ".join(FIRST[:2]) + "\n"


@pytest.mark.slow
def test_the_models_come_from_a_folder(tmp_path):
    ocr_files.unpack(tmp_path)
    image = prose().pages()[0]
    assert gather(image, None, Ocr(tmp_path, 1)).text() == " ".join(FIRST)
    with pytest.raises(ucr.InputError, match="must hold one folder"):
        load_ocr(tmp_path / "elsewhere")
    weights = tmp_path / ocr_models.RECOGNITION / "inference.onnx"
    assert ocr_models.published_alphabet(weights) == ocr()._classes[1:-1]


@pytest.mark.parametrize("seed", range(5))
def test_the_fast_filters_equal_scipys(seed):
    rng = np.random.default_rng(seed)
    grey = np.where(rng.random((60, 80)) < 0.02, rng.integers(0, 255, (60, 80)), 255).astype(np.uint8)
    grey[20:35] = 255
    for found, smooth, contrast in ((ink.ink_of, 1, 40), (ink.faint_ink_of, 3, 10)):
        edges = ndimage.morphological_gradient(ndimage.uniform_filter(grey, smooth), size=3) > contrast
        marks = ndimage.label(edges)[0]
        assert (found(grey) == edges & (np.bincount(marks.ravel()) > 25)[marks]).all()
    mask, size = grey < 255, tuple(rng.integers(1, 9, 2))
    assert (ink.spread(mask, size) == ndimage.maximum_filter(mask, size)).all()
    labels = ndimage.label(ndimage.maximum_filter(mask, size))[0] * mask
    boxes = [(xs.start, ys.start, xs.stop, ys.stop) for ys, xs in ndimage.find_objects(labels)]
    assert ink.clusters_of(mask, (size[0] - 1, size[1] - 1)) == boxes
