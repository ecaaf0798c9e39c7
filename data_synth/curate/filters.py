"""Signs that a label is wrong, which need no model. Each filter returns what it saw, or None."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from data_synth.curate.look import FAINT, Look
from ucr.document import Block
from ucr.document.blocks import FIGURES, FURNITURE, GRID, Box, to_pixels
from ucr.document.boxes import iou
from ucr.document.cycles import is_cycle, period_at
from ucr.document.tables import read_table

SLACK = 8  # thousandths of the page, by which a box may miss its ink
MAX_UNLABELLED = 0.5  # of the ink
MAX_OVERLAP = 0.8  # intersection over union
MAX_GARBLED = 0.02  # of the characters
MAX_RAGGED = 0.5  # of a table's rows
MAX_BACKWARD = 0.3  # of the steps from one paragraph to the next
LOOP_LENGTH, LOOP_PERIOD = 300, 100  # letters and digits

_GARBLED = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]|\(cid:\d+\)")
_GROUPING = re.compile(r"\\(begin|end)\b|\\.|([{}])", re.S)


class Fault(NamedTuple):
    reason: str
    detail: str


def find_fault(blocks: Sequence[Block], look: Look, names: Iterable[str]) -> Fault | None:
    for name in names:
        if detail := FILTERS[name](blocks, look):
            return Fault(name.replace("_", " "), detail)
    return None


def impossible_box(blocks: Sequence[Block], look: Look) -> str | None:
    for number, block in enumerate(blocks, start=1):
        left, top, right, bottom = block.box or (0, 0, GRID, GRID)
        if not (0 <= left <= right <= GRID and 0 <= top <= bottom <= GRID):
            return f"block {number} is at {[left, top, right, bottom]}"
    return None


def doubled_block(blocks: Sequence[Block], look: Look) -> str | None:
    placed = [(number, x.box) for number, x in enumerate(blocks, start=1) if x.box and x.text]
    for (first, box), (second, other) in combinations(placed, 2):
        if iou(box, other) > MAX_OVERLAP:
            return f"blocks {first} and {second} are in the same place"
    return None


def unlabelled_ink(blocks: Sequence[Block], look: Look) -> str | None:
    left = look.ink.copy()
    for block in blocks:
        if block.text.strip() or block.label in FIGURES | FURNITURE:
            left[_region(block.box, look)] = False
    if not look.is_blank and (share := left.sum() / look.ink.sum()) > MAX_UNLABELLED:
        return f"{share:.0%} of the ink is in no block that was read"
    return None


def text_without_ink(blocks: Sequence[Block], look: Look) -> str | None:
    for number, block in enumerate(blocks, start=1):
        if block.text.strip() and look.contrast[_region(block.box, look)].max(initial=0) < FAINT:
            return f"the page is empty at block {number}: {block.text!r:.60}"
    return None


def garbled_text(blocks: Sequence[Block], look: Look) -> str | None:
    text = "".join(block.text for block in blocks)
    if (count := sum(map(len, _GARBLED.findall(text)))) > MAX_GARBLED * len(text):
        return f"{count:,} of {len(text):,} characters are control, private or replacement codes"
    return None


def repetition_loop(blocks: Sequence[Block], look: Look) -> str | None:
    """Detect a block that ends in a loop. Tables and dotted leaders are exempt, as they really repeat."""
    for number, block in enumerate(blocks, start=1):
        backwards = "".join(filter(str.isalnum, block.text[-4 * LOOP_LENGTH :]))[::-1]
        period = period_at(backwards, 0, LOOP_LENGTH - LOOP_PERIOD, LOOP_PERIOD)
        if block.label != "table" and is_cycle(backwards, 0, LOOP_LENGTH, period):
            return f"block {number} ends by repeating {backwards[:period][::-1]!r:.60}"
    return None


def broken_table(blocks: Sequence[Block], look: Look) -> str | None:
    for number, block in enumerate(blocks, start=1):
        if block.label != "table":
            continue
        if not (rows := [row.cells for row in read_table(block.text).rows]) or not any(rows):
            return f"block {number} has no cells"
        if "</table>" not in block.text.lower():
            return f"block {number} stops inside the table"
        widths = np.zeros(len(rows), int)
        for index, cells in enumerate(rows):
            for cell in cells:
                widths[index : index + cell.rowspan] += cell.colspan
        if (ragged := len(rows) - np.unique(widths, return_counts=True)[1].max()) > MAX_RAGGED * len(rows):
            return f"in block {number}, {ragged} of {len(rows)} rows differ in width from the commonest"
    return None


def broken_equation(blocks: Sequence[Block], look: Look) -> str | None:
    for number, block in enumerate(blocks, start=1):
        if block.label == "equation":
            marks = ["".join(found) for found in _GROUPING.findall(block.text)]
            if marks.count("{") != marks.count("}") or marks.count("begin") != marks.count("end"):
                return f"block {number} has an unmatched brace or environment"
    return None


def backward_order(blocks: Sequence[Block], look: Look) -> str | None:
    """Detect too many paragraphs that step back up within one column. Newspapers have a few."""
    steps = list(pairwise(block.box for block in blocks if block.box and block.label == "text"))
    back = sum(
        b[3] <= a[1] + SLACK and min(a[2], b[2]) - max(a[0], b[0]) > 0.8 * max(a[2] - a[0], b[2] - b[0])
        for a, b in steps
    )
    if back > max(1, MAX_BACKWARD * len(steps)):
        return f"{back} of {len(steps) + 1} paragraphs stand above the one that they follow"
    return None


FILTERS: dict[str, Callable[[Sequence[Block], Look], str | None]] = {
    check.__name__: check
    for check in (
        impossible_box,
        doubled_block,
        text_without_ink,
        unlabelled_ink,
        garbled_text,
        repetition_loop,
        broken_table,
        broken_equation,
        backward_order,
    )
}


def _region(box: Box | None, look: Look) -> tuple[slice, slice]:
    """Return the slices of the ink that a box covers. A block without a box covers the whole page."""
    left, top, right, bottom = box or (0, 0, GRID, GRID)
    height, width = look.ink.shape
    edges = to_pixels((left - SLACK, top - SLACK, right + SLACK, bottom + SLACK), (width, height))
    x0, y0, x1, y1 = (max(0, int(edge)) for edge in edges)
    return slice(y0, y1 + 1), slice(x0, x1 + 1)
