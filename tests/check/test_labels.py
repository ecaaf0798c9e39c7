"""The check of training labels: right ones pass, and each kind of fault is named."""

from dataclasses import replace

import pytest

from check.sheets import FIRST, Sheet, edited, timetable
from data_synth.label.checking import checked
from data_synth.label.page import InputPage
from data_synth.label.results import Labels
from ucr.check.labels import FUSED
from ucr.document import Block, Pages
from ucr.document.boxes import turn_box


def reasons(blocks, page, labeller="a model", tags=()):
    tags = checked(Labels(tuple(blocks), tags), page, labeller).tags
    found = [tag.removeprefix("disagrees: ") for tag in tags if tag.startswith("disagrees: ")]
    assert ("disagrees" in tags) == bool(found)
    return found


@pytest.fixture(scope="module")
def drawn():
    """The blocks of a perfect reader, and their page."""
    sheet = timetable()
    sheet.paragraph(260, ["Depths of 0.2249 0.6034 were measured."])
    end = sheet.write(30, 280, "The counter stops at 2")[2]
    box = sheet.write(end, 276, "12", size=7)
    sheet.add("text", "The counter stops at 2$^{12}$", (30, 272, 40, 283), box)
    sheet.add("list_item", "- Bring a rope", sheet.write(30, 300, "• Bring a rope"))
    return sheet.blocks, InputPage(sheet.pages(), 0)


def test_right_labels_pass_with_and_without_boxes(drawn):
    blocks, page = drawn
    assert not reasons(blocks, page) and not reasons([replace(x, box=None) for x in blocks], page)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda x: edited(x, 1, "38", "83"), "some text differs from the page"),
        (lambda x: edited(x, 1, "north", "nOrth1"), "some text differs from the page"),
        (lambda x: edited(x, 2, "2.8", "28"), "a table differs from the page"),
        (lambda x: edited(x, 2, "12</td><td>3.5", "12 3.5</td><td>"), "a table differs from the page"),
        (lambda x: edited(x, 4, "9 0", "90"), FUSED),
        (lambda x: edited(x, 5, "$^{12}$", "12"), "some text differs from the page"),
        (
            lambda x: [*x[:6], replace(x[6], label="text", text="Bring a rope")],
            "a list item is labelled as text",
        ),
        (lambda x: x[:3] + x[4:], "part of the page was not read"),
        (
            lambda x: [*x, Block("text", "Invented words", (700, 930, 900, 970))],
            "the page does not show a block",
        ),
    ],
)
def test_a_fault_is_named(drawn, fault, reason):
    blocks, page = drawn
    assert reason in reasons(fault(blocks), page, "ppocr")


def test_on_a_scan_ppocr_is_judged_by_ink_confidence_and_sense(drawn):
    blocks, page = drawn
    scan = InputPage(Pages.of([page.image]), 0)
    assert not reasons(blocks, scan, "ppocr")
    assert reasons(edited(blocks, 4, "9 0", "90"), scan, "ppocr") == [FUSED]
    assert reasons(blocks[:3] + blocks[4:], scan, "ppocr") == ["part of the page was not read"]
    assert reasons(blocks, scan, "ppocr", ("doubtful",)) == ["the labeller is unsure of the text"]


@pytest.mark.slow
def test_on_a_turned_scan_ocr_judges_a_model():
    sheet = Sheet((380, 120))
    sheet.paragraph(40, FIRST)
    scan = InputPage(Pages.of([sheet.pages()[0].rotate(90, expand=True)]), 0)
    blocks = [replace(block, box=turn_box(block.box, 90)) for block in sheet.blocks]
    assert not reasons(blocks, scan)
    assert reasons(edited(blocks, 0, "38", "88"), scan) == ["some text differs from the page"]
