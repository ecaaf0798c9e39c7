"""Lines that no block has, as blocks of their own, and the place of a new block in the reading order."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ucr.check.claims import is_formula
from ucr.check.findings import UNREAD, Findings
from ucr.check.prose import NOTABLE
from ucr.check.running_text import running_text
from ucr.document.blocks import FURNITURE, Block, to_grid
from ucr.evidence.ink import around
from ucr.evidence.layout import arrange, block_of
from ucr.evidence.layout.lines import Line
from ucr.evidence.layout.tables import ruled_tables
from ucr.evidence.page import Evidence
from ucr.evidence.text_layer import TYPEWRITER
from ucr.evidence.words import is_legible, source_of

_NEAR = 100  # thousandths of the page


def missed_blocks(lines: Sequence[Line], evidence: Evidence, found: Findings) -> list[Block]:
    """Build blocks from missed lines. A formula, or text that OCR is unsure of, is left to be cropped."""
    turned = [line for line in lines if line.height > 2 * line.width and not line.words[0].confidence]
    blocks = [
        Block("text", line.text, to_grid(line.box, found.size), source=source_of(line.words))
        for line in sorted(turned, key=lambda line: -line.left)
        if line.letters > 1.8 * len(line.text) > 5  # Chinese or Japanese, written downwards
    ]
    left_out = {*turned, *_line_numbers(lines)}
    for block, group in blocks_from([line for line in lines if line not in left_out], evidence):
        if _is_trifle(group):
            continue
        if block.label != "equation" and is_legible(group.words):
            blocks.append(block)
        elif group.letters >= (NOTABLE if source_of(group.words) == "ocr" else NOTABLE / 2):
            found.doubt(group.box, UNREAD, is_unread=True)
            if block.label == "equation":
                blocks.append(block)
    return blocks


def _line_numbers(lines: Sequence[Line]) -> list[Line]:
    """Find the numbers that count down a margin, each beside a line that some block has."""
    numbers = sorted(
        (line for line in lines if line.text.isdecimal() and len(line.text) < 5), key=lambda x: x.top
    )
    alone = [
        x for x in numbers if not any(y is not x and abs(y.middle - x.middle) < x.height / 2 for y in lines)
    ]
    steps = {int(b.text) - int(a.text) for a, b in pairwise(alone)}
    is_column = len(alone) > 2 and max(x.left for x in alone) < min(x.right for x in alone)
    return alone if is_column and len(steps) < 3 and min(steps) > 0 else []


def _is_trifle(line: Line) -> bool:
    """Whether a line is only a bullet, an ornament, a rotated label, or what OCR makes of a speck."""
    letters = sum(character.isalnum() for x in line.words if x.confidence > 0.5 for character in x.text)
    is_sure = source_of(line.words) == "text_layer" or all(x.confidence > 0.98 for x in line.words)
    return (
        not letters
        or (letters < 3 and not is_sure)
        or (letters == 1 and line.text.isascii() and line.text.isalpha())
    )


def blocks_from(lines: Sequence[Line], evidence: Evidence) -> list[tuple[Block, Line]]:
    """Lay out lines as blocks in reading order. A formula gets only its box, as lines cannot spell it."""
    found = []
    for group in arrange(
        ruled_tables(lines, evidence.rules, evidence.height), evidence.body, evidence.image.height
    ):
        block = replace(block_of(group, evidence.body, evidence.image.size), source=source_of(group.words))
        if block.label in FURNITURE and not _is_outermost(group, evidence):
            block = replace(block, label="text")
        if block.label != "table" and group.letters > 3 and is_formula(group):
            block = Block("equation", "", block.box)
        elif block.label in ("text", "list_item") and all(
            TYPEWRITER.search(word.font) for word in group.words
        ):
            lines_of_code = [line for line in lines if line.words[0] in group.words]
            block = replace(
                block, label="code", level=None, text=running_text(lines_of_code, "", (), is_code=True).text
            )
        elif block.label != "table" and "$" in "".join(word.text for word in group.words):
            block = replace(block, text=block.text.replace("$", r"\$"))
        found.append((block, group))
    return found


def _is_outermost(group: Line, evidence: Evidence) -> bool:
    _, top, _, bottom = around(line.box for line in evidence.lines)
    return min(group.box[1] - top, bottom - group.box[3]) < evidence.height


def merged(blocks: Sequence[Block], new: Sequence[Block]) -> list[Block]:
    """Merge two lists in reading order, by placing the blocks of the one with less text by their boxes."""
    is_mostly_new = sum(len(block.text) for block in new) > sum(len(block.text) for block in blocks)
    if is_mostly_new and all(block.box for block in blocks):
        blocks, new = new, blocks
    whole = list(blocks)
    for block in new:
        whole.insert(_place(whole, block), block)
    return whole


def _place(blocks: Sequence[Block], block: Block) -> int:
    if not block.box or block.label == "footer":
        return len(blocks)
    left, top, right, bottom = block.box
    placed = [
        (i, x.box) for i, x in enumerate(blocks) if x.box and not (x.label in FURNITURE and x.box[1] > top)
    ]
    in_column = {index for index, box in placed if min(right, box[2]) > max(left, box[0])}
    below = (found for found in placed if found[0] in in_column and found[1][1] + found[1][3] > top + bottom)
    end, under = next(below, (len(blocks), None))
    # Beside it stands a column that is read first, unless something wider follows at once.
    is_wider = under is not None and under[0] < left - _NEAR
    is_in_row = under is not None and is_wider and under[1] - bottom < _NEAR
    if (
        is_wider
        and end
        and blocks[end - 1].label == "title"
        and (blocks[end - 1].box or block.box)[1] > bottom
    ):
        end -= 1  # the heading of what is below
    is_in_row |= block.label in FURNITURE
    before = [
        index
        for index, box in placed
        if index < end and (index in in_column or (box[2] <= left and (box[1] < bottom or not is_in_row)))
    ]
    # What is above it and to the right comes first too, if the model read it before what is below.
    above = [index for index, box in placed if index < end and box[3] <= top and box[0] >= right]
    return max([*before, *(above if under else [])], default=-1) + 1
