"""Faults in a model's blocks, against a text layer and against OCR."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import ucr
from check.sheets import CELLS, FIRST, SECOND, Sheet, checked, edited, table, texts, timetable
from ucr.check.page import check_page
from ucr.document.blocks import STRUCK, to_pixels
from ucr.evidence.gathering import gather
from ucr.evidence.ocr import load_ocr
from ucr.evidence.page import Evidence

BOTH = pytest.mark.parametrize("kind", ["text_layer", "ocr"])
INVENTED = ucr.Block("text", "The committee met again in spring.", (80, 850, 800, 880))
CRAMMED = table([CELLS[0], *([name, " ".join(values), ""] for name, *values in CELLS[1:])])
FAULTS = {
    "a dropped line": lambda b: edited(b, 1, FIRST[1] + " ", ""),
    "a dropped last line": lambda b: [
        b[0],
        replace(edited(b, 1, " " + FIRST[2], "")[1], box=(70, 180, 900, 265)),
        *b[2:],
    ],
    "a dropped block": lambda b: [b[0], *b[2:]],
    "a dropped table": lambda b: [*b[:2], b[3]],
    "an empty table": lambda b: edited(b, 2, b[2].text, ""),
    "an empty paragraph": lambda b: edited(b, 3, b[3].text, ""),
    "a dropped row": lambda b: edited(b, 2, b[2].text, table([*CELLS[:2], CELLS[3]])),
    "a dropped column": lambda b: edited(b, 2, b[2].text, table([row[:2] for row in CELLS])),
    "a dropped cell": lambda b: edited(b, 2, ">7<", "><"),
    "swapped cells": lambda b: edited(edited(b, 2, "2.8", "3.5"), 2, "3.5", "2.8"),
    "values crammed into one cell": lambda b: edited(b, 2, b[2].text, CRAMMED),
    "crammed values, one of them misread": lambda b: edited(b, 2, b[2].text, CRAMMED.replace("2.8", "2.3")),
    "shifted cells, and one misread": lambda b: edited(
        b, 2, b[2].text, table([CELLS[0], ["Alder", "3.5", "12"], CELLS[2], ["Cedar", "7", "4.7"]])
    ),
    "a changed digit": lambda b: edited(b, 1, "38", "33"),
    "a lost decimal point": lambda b: edited(b, 1, "2.6", "26"),
    "a cell that copies its neighbour": lambda b: edited(b, 2, ">7<", ">12<"),
    "a misspelt word": lambda b: edited(b, 3, "board", "beard"),
    "an invented sentence": lambda b: edited(b, 3, "tokens.", "tokens. Dogs must be carried."),
    "an invented block": lambda b: [*b, INVENTED],
    "an invented block on another": lambda b: [replace(INVENTED, box=b[1].box), *b],
    "a repeated block": lambda b: [*b, b[1]],
    "a loop that counts": lambda b: [
        *b[:3],
        *(replace(b[3], text=f"Ticket {n} costs {n} tokens") for n in range(9)),
    ],
    "a table as scraps": lambda b: [*b[:2], *[ucr.Block("text", "Cedar", (88, 540, 170, 575))] * 3, b[3]],
    "nothing": lambda b: [],
}


@cache
def page(kind, ruled=True):
    sheet = timetable(ruled)
    return sheet.blocks, sheet.evidence(kind)


@pytest.mark.parametrize("kind", ["text_layer", "ocr", "ink"])
def test_a_right_page_is_left_alone(kind):
    blocks, evidence = page(kind)
    found = check_page(blocks, evidence)
    assert (found.blocks, found.removed, found.doubts, found.kinds[-1]) == (blocks, [], [], kind)


@BOTH
@pytest.mark.parametrize("ruled", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_repaired_and_its_block_names_the_source(kind, ruled, fault):
    blocks, evidence = page(kind, ruled)
    found = check_page(wrong := FAULTS[fault](blocks), evidence)
    assert " ".join(texts(found.blocks)) == " ".join(texts(blocks))
    assert not found.doubts
    assert [x.source for x in found.blocks] == [None if x in wrong else kind for x in found.blocks]


@BOTH
def test_blocks_with_wrong_boxes_or_none_are_known_by_their_words(kind):
    blocks, evidence = page(kind)
    for box in (None, (0, 0, 1000, 1000), (900, 900, 950, 950)):
        moved = [x if x.label == "table" else replace(x, box=box) for x in blocks]
        assert checked(moved, evidence) == texts(blocks)


def test_ink_alone_drops_what_has_none_and_doubts_what_no_block_covers():
    blocks, evidence = page("ink")
    found = check_page([*blocks[:3], INVENTED], evidence)
    assert (found.blocks, found.removed) == (blocks[:3], [INVENTED])
    assert found.unread == [doubt.box for doubt in found.doubts] == [pytest.approx(blocks[3].box, abs=10)]


def formula_page():
    sheet = Sheet()
    sheet.paragraph(40, SECOND)
    box = sheet.write(120, 90, "α + 25 = β", font="Symbol")
    sheet.write(330, 90, "(4.2)")
    sheet.add("equation", r"$$ \alpha + 25 = \beta $$", box)
    return sheet.blocks, sheet.evidence()


def test_a_formula_gets_its_number_and_is_never_rewritten():
    blocks, evidence = formula_page()
    assert checked(blocks, evidence)[1] == r"$$ \alpha + 25 = \beta \tag{4.2} $$"
    found = check_page(edited(blocks, 1, "25", "26"), evidence)
    assert ("26" in found.blocks[1].text, len(found.doubts)) == (True, 1)
    found = check_page(blocks[:1], evidence)
    assert ([(x.label, x.text) for x in found.blocks[1:]], len(found.unread)) == ([("equation", "")], 1)


def test_a_figure_keeps_its_labels_and_prose_is_no_figure():
    sheet = Sheet()
    sheet.pen.circle(100, 230, 50)
    sheet.add("image", "", (45, 45, 155, 155), sheet.write(80, 100, "Share of the boats"))
    sheet.paragraph(220, FIRST)
    blocks = [sheet.blocks[0], replace(sheet.blocks[1], label="image", text="")]
    assert checked(blocks, sheet.evidence()) == texts(sheet.blocks)


def test_a_figure_after_a_loop_is_not_lost():
    sheet = Sheet()
    sheet.paragraph(40, SECOND)
    sheet.pen.circle(100, 150, 50)
    looped = replace(sheet.blocks[0], text="Tickets are sold are sold are sold")
    text, figure = check_page([looped], sheet.evidence(), unfinished=[looped]).blocks
    assert (text.text, figure.label, figure.box) == (
        " ".join(SECOND),
        "image",
        pytest.approx((131, 393, 395, 697), abs=9),
    )


@BOTH
def test_struck_words_are_marked_and_underlined_ones_are_not(kind):
    sheet = Sheet()
    sheet.paragraph(40, ["The fee is 950 75 tokens a year"])
    left, _, right, _ = sheet.write(
        30 + sheet.pen.stringWidth("The fee is ", "Helvetica", 10), 40, "950", mode=3
    )
    sheet.rule(left, 37, right, 37)
    sheet.rule(right + 20, 42, right + 70, 42)
    assert checked(sheet.blocks, sheet.evidence(kind)) == [
        f"The fee is 9{STRUCK}5{STRUCK}0{STRUCK} 75 tokens a year"
    ]


def test_fields_join_their_labels():
    sheet = Sheet()
    form = sheet.pen.acroForm
    sheet.paragraph(40, ["Vessel:"])
    form.textfield(value="Heron $5", x=90, y=285, width=120, height=18, fontSize=10)
    for x, label in ((30, "Yes"), (130, "No")):
        form.checkbox(checked=label == "No", x=x, y=227, size=12, name=label)
        sheet.paragraph(100, [label], x=x + 18)
    assert checked(sheet.blocks, sheet.evidence()) == [r"Vessel: Heron \$5", "☐ Yes", "☑ No"]


@BOTH
@pytest.mark.parametrize(
    ("old", "new"), [("(400)", "400"), ("-450", "450"), ("<td>–</td><td>35</td>", "<td>35</td><td></td>")]
)
def test_signs_and_dashes_count_in_a_table(kind, old, new):
    sheet = Sheet()
    sheet.table(40, [["Item", "2023", "2024"], ["Costs", "(400)", "-450"], ["Tax", "–", "35"]], ruled=True)
    (text,) = checked(edited(sheet.blocks, 0, old, new), sheet.evidence(kind))
    assert re.sub("[一—-](?=<)", "–", text) == sheet.blocks[0].text


@pytest.mark.slow
@BOTH
def test_a_drop_cap_a_watermark_and_line_numbers_change_nothing(kind):
    sheet = Sheet()
    sheet.pen.setFillGray(0.85)
    sheet.write(60, 190, "DRAFT", size=70)
    sheet.pen.setFillGray(0)
    capital = sheet.write(30, 40, "T", size=24)
    sheet.add("text", FIRST[0], capital, sheet.write(capital[2], 40, FIRST[0][1:]))
    sheet.paragraph(60, FIRST)
    for row in range(3):
        sheet.write(10, 60 + 13 * row, str(11 + row))
    sheet.table(120, CELLS, ruled=True)
    assert checked(sheet.blocks, sheet.evidence(kind)) == texts(sheet.blocks)


def test_a_line_that_was_whited_out_and_typed_over_stays_gone():
    sheet = Sheet()
    sheet.write(30, 40, "The total due is 900 tokens.")
    sheet.pen.setFillGray(1)
    sheet.pen.rect(25, 285, 200, 16, stroke=0, fill=1)
    sheet.pen.setFillGray(0)
    sheet.paragraph(40, ["The total due is 450 tokens."])
    assert checked(sheet.blocks, sheet.evidence()) == texts(sheet.blocks)


@pytest.mark.slow
@pytest.mark.parametrize(("angle", "ruled"), [(1.5, False), (-3, True)])
def test_a_skewed_scan_is_levelled_and_its_boxes_go_back(angle, ruled):
    sheet = timetable(ruled)
    scan = sheet.pages()[0].rotate(angle, Image.Resampling.BICUBIC, fillcolor="white")
    evidence = gather(scan, None, load_ocr(None, 1))
    found = check_page([], evidence)
    assert (texts(found.blocks), evidence.pose.skew) == (texts(sheet.blocks), pytest.approx(-angle, abs=0.3))
    title = scan.crop(to_pixels(evidence.pose.as_given(found.blocks[0].box, found.size), scan.size))
    above = scan.crop((0, 0, scan.width // 2, 98 + 6 * (angle > 0)))
    assert (np.asarray(title) < 99).sum() == pytest.approx((np.asarray(above) < 99).sum(), rel=0.02)


def test_code_that_was_left_empty_keeps_its_lines_and_indents():
    sheet, lines = Sheet(), ["for quay in quays:", "    visit(quay, '$HOME')"]
    sheet.paragraph(40, lines, label="code", font="Courier")
    assert checked([replace(sheet.blocks[0], text="")], sheet.evidence()) == ["\n".join(lines)]


@pytest.mark.parametrize(("right", "wrong"), [("HC0", "HCO"), ("HC1", "HCl"), ("ISO", "IS0")])
def test_ocr_has_no_vote_between_a_digit_and_a_letter_that_look_alike(right, wrong, monkeypatch):
    sheet = Sheet()
    sheet.paragraph(40, [f'vcov(model, type = "{right}")'], label="code", font="Courier")
    monkeypatch.setattr(Evidence, "second_reading", lambda *_: wrong)
    assert checked(edited(sheet.blocks, 0, right, wrong), sheet.evidence()) == texts(sheet.blocks)


def test_missed_lines_in_a_typewriter_font_are_code():
    sheet, lines = Sheet(), ["cd $HOME/quays && ls", "wc -l timetable.txt"]
    sheet.paragraph(40, lines, font="Courier")
    assert [(x.label, x.text) for x in check_page([], sheet.evidence()).blocks] == [
        ("code", "\n".join(lines))
    ]


boxes = st.none() | st.tuples(*[st.integers(0, 1000)] * 4)
pieces = st.sampled_from(
    [*FIRST, *SECOND, table(CELLS), "<table><tr><td rowspan=9>", "$", "$$ x $$", "- ", "中", ""]
)
labels = st.sampled_from(["text", "table", "equation", "image", "code", "list_item", "list", "header"])


@settings(max_examples=60)
@given(st.lists(st.builds(ucr.Block, labels, st.lists(pieces, max_size=3).map("".join), boxes), max_size=5))
def test_whatever_the_model_wrote_an_undoubted_page_has_its_prose(blocks):
    found = check_page(blocks, page("text_layer alone")[1])
    if not found.doubts and not any(block.label == "image" for block in blocks):
        assert all(
            word in " ".join(texts(found.blocks)) for word in ("ferry", "Bicycles", "Children", "Cedar")
        )


def without_boxes(blocks):
    return [replace(block, box=None) for block in blocks]


@BOTH
@pytest.mark.parametrize(
    "fault", ["a dropped block", "a dropped table", "a changed digit", "an invented block"]
)
def test_blocks_without_boxes_are_repaired_in_their_order(kind, fault):
    blocks, evidence = page(kind)
    found = check_page(without_boxes(FAULTS[fault](blocks)), evidence)
    assert ([x.text for x in found.blocks], found.doubts) == ([x.text for x in blocks], [])


def test_ink_alone_doubts_half_a_page_without_boxes():
    blocks, evidence = page("ink")
    assert not check_page(without_boxes(blocks), evidence).doubts
    assert check_page(without_boxes(blocks[:1] + blocks[3:]), evidence).doubts


@BOTH
@pytest.mark.parametrize("shift", [-30, 30])
def test_right_scraps_of_a_row_are_kept_when_their_boxes_are_off_to_the_side(kind, shift):
    sheet = timetable()
    for x, value, off in ((80, "71", shift), (140, "64", 0), (200, "58", 0), (260, "64", shift)):
        left, top, right, bottom = sheet.write(x, 270, value, font="Courier")
        sheet.add("text", value, (left + off, top, right + off, bottom))
    found = check_page(sheet.blocks, sheet.evidence(kind))
    assert texts(found.blocks) == texts(sheet.blocks)
    assert not found.removed + found.added + found.doubts


def test_a_dropped_caption_comes_back_whole_below_a_chart_with_a_rotated_label():
    sheet = Sheet()
    sheet.paragraph(40, FIRST)
    sheet.pen.saveState()
    sheet.pen.rotate(90)
    sheet.pen.drawString(115, -70, "Passengers on each day")
    sheet.pen.restoreState()
    for corners in ((80, 90, 80, 220), (80, 220, 300, 220), (80, 200, 300, 100)):
        sheet.rule(*corners)
    sheet.add("chart", "", (58, 88, 302, 222))
    sheet.write(60, 255, "Figure 3:")
    sheet.write(125, 255, "Passengers of the ferry in the summer months")
    found = checked(sheet.blocks, sheet.evidence())
    assert " ".join(found[2:]) == "Figure 3: Passengers of the ferry in the summer months"
