"""Lines that no block has, as blocks of their own, and the place of a new block in the reading order."""

from collections.abc import Sequence
from dataclasses import replace

from ucr.check.claims import is_formula
from ucr.document.blocks import FURNITURE, Block
from ucr.evidence.ink import around
from ucr.evidence.layout import arrange, block_of
from ucr.evidence.layout.lines import Line
from ucr.evidence.layout.tables import ruled_tables
from ucr.evidence.page import Evidence
from ucr.evidence.words import SURE, Source, Word


def source_of(words: Sequence[Word]) -> Source:
    return "ocr" if any(word.source == "ocr" for word in words) else "text_layer"


def is_legible(words: Sequence[Word]) -> bool:
    unsure = sum(len(word.text) for word in words if word.confidence < SURE * 2 / 3)
    return unsure <= 0.25 * sum(len(word.text) for word in words)


def is_trifle(line: Line) -> bool:
    """A bullet, an ornament, a turned label, or what OCR makes of a speck."""
    letters = sum(character.isalnum() for x in line.words if x.confidence > 0.5 for character in x.text)
    is_sure = source_of(line.words) == "text_layer" or all(x.confidence > 0.98 for x in line.words)
    return (
        not letters
        or (letters < 3 and not is_sure)
        or (letters == 1 and line.text.isascii() and line.text.isalpha())
    )


def blocks_from(lines: Sequence[Line], evidence: Evidence) -> list[tuple[Block, Line]]:
    """In reading order. A formula has only its box, since the lines cannot spell it."""
    found = []
    for group in arrange(
        ruled_tables(lines, evidence.rules, evidence.height), evidence.body, evidence.image.height
    ):
        block = replace(block_of(group, evidence.body, evidence.image.size), source=source_of(group.words))
        if block.label in FURNITURE and not _is_outermost(group, evidence):
            block = replace(block, label="text")
        if block.label != "table" and group.letters > 3 and is_formula(group):
            block = Block("equation", "", block.box)
        elif block.label != "table" and "$" in "".join(word.text for word in group.words):
            block = replace(block, text=block.text.replace("$", r"\$"))
        found.append((block, group))
    return found


def _is_outermost(group: Line, evidence: Evidence) -> bool:
    _, top, _, bottom = around(line.box for line in evidence.lines)
    return min(group.box[1] - top, bottom - group.box[3]) < evidence.height


def inserted(blocks: Sequence[Block], new: Sequence[Block]) -> list[Block]:
    """Each new block goes after those above it and to its left, and before those below it."""
    merged, first = list(blocks), 0
    for block in new:
        first = max(_place(merged, block), first if _follows(merged, first, block) else 0)
        merged.insert(first, block)
        first += 1
    return merged


def _follows(blocks: Sequence[Block], index: int, block: Block) -> bool:
    """Whether the new block before it ends in the same column, or in one to its left."""
    last = blocks[index - 1].box if index else None
    return bool(last and block.box and (last[1] <= block.box[1] or last[2] <= block.box[0]))


def _place(blocks: Sequence[Block], block: Block) -> int:
    if not block.box or block.label == "footer":
        return len(blocks)
    left, top, right, bottom = block.box
    place = 0
    for index, other in enumerate(blocks):
        if not other.box or (other.label in FURNITURE and other.box[1] > top):
            continue
        shares_column = min(right, other.box[2]) > max(left, other.box[0])
        if shares_column and other.box[1] + other.box[3] > top + bottom:
            break
        if shares_column or other.box[1] < bottom or (other.box[2] <= left and not _is_marginal(block)):
            place = index + 1 if shares_column or other.box[0] < right or other.box[3] <= top else place
    return place


def _is_marginal(block: Block) -> bool:
    return block.label in FURNITURE or (block.box is not None and block.box[2] - block.box[0] < 150)
