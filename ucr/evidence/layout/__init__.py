"""OCR and a text layer give lines and nothing else. Here they become blocks, in reading order."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL.Image import Image

from ucr.document import Block
from ucr.document.blocks import to_grid
from ucr.document.markdown.outline import nest_items
from ucr.evidence.ink import ink_of, rules_of
from ucr.evidence.layout.columns import columns_of
from ucr.evidence.layout.graphics import with_graphics
from ucr.evidence.layout.gutters import Reread, cut_at_gutters
from ucr.evidence.layout.lines import Body, Line, measure, rows_of
from ucr.evidence.layout.overlooked import cut_between_numbers, with_bullets, with_exponents
from ucr.evidence.layout.paragraphs import CAPTION, MARKER, is_prominent, level_of, paragraphs_of
from ucr.evidence.layout.tables import join_cells

_FOOTNOTE = re.compile(r"(?:\d{1,2}|[*†‡¹²³⁴⁵⁶⁷⁸⁹①-⑨]).{10}")
PAGE_NUMBER = re.compile(
    r"[-–—·\s]*+(?:page\s*|第\s*)?(?:\d{1,4}|[ivxl]{1,6})\s*(?:(?:/|of)\s*\d{1,4}|页)?[-–—·\s]*+", re.I
)


def group_lines(
    texts: Sequence[str], quads: np.ndarray, image: Image, aligned: bool = True, reread: Reread | None = None
) -> list[Block]:
    """Group lines of text into blocks in reading order.

    `quads` is [lines, 4, 2], in pixels of the upright image. Unless `aligned`, only the image's size is used.
    """
    grey = np.asarray(image.convert("L")) if aligned else None
    lines = measure(texts, quads, grey)
    body = Body.of(lines) if lines else Body(max(image.size) / 70)
    if grey is not None:
        ink = ink_of(grey)
        rules = rules_of(ink, body.height)
        if lines:
            marks = ink & ~rules
            cut = cut_at_gutters(*cut_between_numbers(texts, quads, grey, reread), marks, reread)
            lines = with_bullets([with_exponents(line, grey) for line in measure(*cut, grey)], marks)
        lines = with_graphics(lines, ink, rules, body.height)
    blocks = [block_of(line, body, image.size) for line in arrange(lines, body, image.height)]
    return nest_items(blocks, [1] * len(blocks))


def arrange(lines: Sequence[Line], body: Body, page_height: int) -> list[Line]:
    """Group a page's lines into labelled paragraphs, tables, headers and footers, in reading order."""
    rows = rows_of(lines)
    header = margin_row(rows, body, page_height, top=True)
    footer = margin_row(rows[bool(header) :], body, page_height, top=False)
    compounds = " ".join(line.text for line in lines).lower()

    found = []
    inner = [line for row in rows[bool(header) : len(rows) - bool(footer)] for line in row]
    for column in columns_of(inner, body.height):
        paragraphs = list(paragraphs_of(list(join_cells(rows_of(column), body.height)), body, compounds))
        found += _with_footnotes(paragraphs, body, page_height)
    return [*header, *found, *footer]


def margin_row(rows: list[list[Line]], body: Body, page_height: int, top: bool) -> list[Line]:
    """Return the first or last row, labelled, if it is a running header or footer or a page number."""
    if not rows:
        return []
    row, *others = rows if top else rows[::-1]
    whole = Line.of(row)
    inset = (whole.box[3] if top else page_height - whole.box[1]) / page_height
    gaps = (line.top - whole.bottom if top else whole.top - line.bottom for other in others for line in other)
    gap = min(gaps, default=np.inf) / body.height
    numbers = [bool(PAGE_NUMBER.fullmatch(line.text)) for line in row]
    if row[0].label or len(row) > 3 or CAPTION.match(whole.text):
        return []
    if all(numbers):
        marginal = inset < 0.25 and gap > 0.2
    elif numbers[0] or numbers[-1]:
        marginal = (
            inset < 0.15
            and gap > 0.4
            and not (
                len(row) == 2 and row[1].left - row[0].right < 2 * body.height and is_prominent(whole, body)
            )
        )
    else:
        prose = whole.text[-1] in ".,:。，：" or (top and whole.text[0].islower())
        marginal = (
            inset < 0.085 and gap > 0.7 and bool(others) and not prose and not is_prominent(whole, body)
        )
    labels = ("page_number" if number else "header" if top else "footer" for number in numbers)
    return [replace(line, label=label) for line, label in zip(row, labels, strict=True)] if marginal else []


def _with_footnotes(paragraphs: list[Line], body: Body, page_height: int) -> list[Line]:
    """Label the footnotes that end a column in small type, so that none is taken for a cut paragraph."""
    for index in range(len(paragraphs) - 1, 0, -1):
        last = paragraphs[index]
        small = last.size < 0.92 * body.size and last.box[1] > 0.65 * page_height
        if not (small and last.label in ("text", "list_item") and _FOOTNOTE.match(last.text)):
            break
        paragraphs[index] = replace(last, label="page_footnote")
    return paragraphs


def block_of(line: Line, body: Body, size: tuple[int, int]) -> Block:
    text, level = line.text, None
    if line.label == "title":
        level = level_of(line, body)
    elif line.label == "list_item":
        marker, level = MARKER.match(text), 1
        text = "- " + text[marker.end() :] if marker and marker["bullet"] else text
    return Block(line.label or "text", text, to_grid(line.box, size), level)
