"""Which of the page's lines each block stands for. Its words decide where its box is wrong or shared."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from rapidfuzz import fuzz

from ucr.check.tokens import key_of, letters_of
from ucr.document.blocks import FIGURES, Block, to_pixels
from ucr.document.boxes import area
from ucr.document.tables import TAG
from ucr.evidence.ink import Rectangle, around, grown, holds_centre
from ucr.evidence.layout.lines import Line, rows_of
from ucr.evidence.page import Evidence
from ucr.evidence.words import Word

SAID = 80  # per cent of a line that a block must have
DISTINCT = 12  # characters from which a line is known by its text alone
EQUATION_NUMBER = re.compile(r"[(（\[]((?:[A-Z]{1,4}\.?)?\d[\d.–-]*+[a-z'′*]?|[ivx]{1,4}|[*∗†]{1,3})[)）\]]")


@dataclass(eq=False)
class Claim:
    block: Block
    box: Rectangle | None  # in pixels
    lines: list[Line] = field(default_factory=list)

    @classmethod
    def of(cls, block: Block, evidence: Evidence) -> "Claim":
        if not block.box:
            return cls(block, None)
        left, top, right, bottom = to_pixels(block.box, evidence.image.size)
        return cls(block, (min(left, right), min(top, bottom), max(left, right), max(top, bottom)))

    @cached_property
    def key(self) -> str:
        block = self.block
        if block.label == "equation":
            return letters_of(block.text)
        return key_of(html.unescape(TAG.sub(" ", block.text)) if block.label == "table" else block.text)

    def holds(self, line: Line, margin: float) -> bool:
        return (
            self.box is not None and not self.is_container and holds_centre(grown(self.box, margin), line.box)
        )

    @property
    def words(self) -> list[Word]:
        return [word for line in self.lines for word in line.words]

    @property
    def is_verbatim(self) -> bool:
        """Whether it has the words of its lines, and no others."""
        return self.key == "".join(key_of(line.text) for line in self.lines)

    @property
    def is_figure(self) -> bool:
        return self.block.label in FIGURES

    @property
    def is_container(self) -> bool:
        """Whether its parts are blocks of their own."""
        return self.block.label in ("list", "image_block") and not self.block.text


def claim_lines(blocks: Sequence[Block], evidence: Evidence) -> tuple[list[Claim], list[Line]]:
    """Return a claim for each block, and the lines that are in none."""
    claims, height = [Claim.of(block, evidence) for block in blocks], evidence.height
    pieces = [piece for line in evidence.printed for piece in _pieces(line, claims, height)]
    unsaid = _give_by_words(pieces, claims, height)
    for claim in claims:
        # A box that misses most of the block's own lines says nothing of the others.
        if claim.box and 2 * sum(x.letters for x in claim.lines if claim.holds(x, height)) < sum(
            x.letters for x in claim.lines
        ):
            claim.box = around(line.box for line in claim.lines)
    missed = []
    for line in unsaid:
        if holders := [claim for claim in claims if claim.holds(line, height / 5)]:
            min(holders, key=_precedence).lines.append(line)
        else:
            missed.append(line)
    return claims, _adopt(claims, missed, height)


def _give_by_words(lines: Sequence[Line], claims: Sequence[Claim], height: float) -> list[Line]:
    """Give each line to a block that says it, if possible in its box. Returns the others."""
    spare = {claim: len(claim.key) for claim in claims}  # characters that no line accounts for yet
    elsewhere = []
    for line in lines:
        key = key_of(line.text)
        if sayers := [claim for claim in claims if claim.holds(line, height / 5) and _says(claim, key)]:
            owner = max(sayers, key=lambda claim: spare[claim] >= len(key) / 2)
            owner.lines.append(line)
            spare[owner] -= len(key)
        else:
            elsewhere.append((line, key))

    unsaid = []
    for line, key in sorted(elsewhere, key=lambda pair: -len(pair[1])):
        holders = [claim for claim in claims if claim.holds(line, height / 5)]
        is_in_figure = any(claim.is_figure for claim in holders)  # whose labels the prose may well quote
        sayers = [
            claim
            for claim in claims
            if spare[claim] >= 0.7 * len(key)
            and (
                len(key) >= DISTINCT
                or not claim.box
                or claim.holds(line, 1.5 * height)
                or _touches(claim, line)
                or (key == claim.key and claim.box[1] < line.middle < claim.box[3])  # off to the side
            )
            and (len(key) > 2 or not holders)
            and (len(key) > 0.6 * len(claim.key) or not is_in_figure)
            and _says(claim, key)
        ]
        if sayers:
            owner = min(sayers, key=lambda claim: _distance(claim.box, line.box))
            owner.lines.append(line)
            spare[owner] -= len(key)
        else:
            unsaid.append(line)
    return unsaid


def _touches(claim: Claim, line: Line) -> bool:
    return any(_distance(own.box, line.box) < line.height for own in claim.lines[-50:])


def _precedence(claim: Claim) -> tuple[bool, bool, float]:
    """Rank a claim: first a block that other lines bear out, then a figure, then the smallest."""
    return claim.is_figure or not claim.lines, not claim.is_figure, area(claim.box or (0, 0, 0, 0))


def _says(claim: Claim, key: str) -> bool:
    if claim.block.label == "equation":
        key = "".join(filter(str.isalnum, key))
    if not key or len(claim.key) < 0.7 * len(key):
        return False
    return key in claim.key or (len(key) > 5 and fuzz.partial_ratio(key, claim.key, score_cutoff=SAID) > 0)


def _pieces(line: Line, claims: Sequence[Claim], height: float) -> Iterator[Line]:
    """Cut a line between the blocks that it runs through, as from a heading into its paragraph."""
    left, top, right, bottom = line.box
    boxes = {claim: grown(claim.box, height / 5) for claim in claims if claim.box and claim.key}
    level = [
        x
        for x, box in boxes.items()
        if box[1] <= (top + bottom) / 2 <= box[3] and box[0] < right and box[2] > left
    ]
    first, *rest = line.words
    if rest and first.text.isdigit() and level and all(first.box[2] < boxes[x][0] for x in level):
        yield line.part([first])  # a line's number, in the margin
        line = line.part(rest)
    key = key_of(line.text)
    if len(level) < 2 or any(len(claim.key) >= len(key) and _says(claim, key) for claim in level):
        yield line
        return

    def owner(word: Word) -> Claim:
        return min(level, key=lambda claim: (not holds_centre(boxes[claim], word.box), area(boxes[claim])))

    for _, words in groupby(line.words, owner):
        yield line.part(list(words))


def _distance(box: Rectangle | None, other: Rectangle) -> float:
    if box is None:
        return 0
    return max(box[0] - other[2], other[0] - box[2], 0) + max(box[1] - other[3], other[1] - box[3], 0)


def _adopt(claims: Sequence[Claim], missed: list[Line], height: float) -> list[Line]:
    """Give a block the lines beside it that are plainly its own: a marker, a last line, a table's row."""
    pending = [claim for claim in claims if claim.lines]
    while pending and missed:
        claim = pending.pop(0)
        taken = _labels_beside(claim, missed, height) if claim.is_figure else _neighbours(claim, missed)
        if taken:
            claim.lines += taken
            missed = [line for line in missed if line not in taken]
            pending.insert(0, claim)
    return missed


def _labels_beside(figure: Claim, missed: list[Line], height: float) -> list[Line]:
    """Find short lines at a figure's edge, by the page's line height, since its own lines may be rotated."""
    return [x for x in missed if x.letters < 20 and _distance(figure.box, x.box) < height]


def _neighbours(claim: Claim, missed: list[Line]) -> list[Line]:
    left, top, right, bottom = box = around(line.box for line in claim.lines)
    height, label = claim.lines[0].height, claim.block.label
    if label == "equation":
        level = [x for x in missed if top - height / 2 < (x.box[1] + x.box[3]) / 2 < bottom + height / 2]
        numbers = [x for x in level if EQUATION_NUMBER.fullmatch(x.text)]
        numbers = [x for x in numbers if x.box[0] > left] or numbers
        return numbers[:1] or [x for x in missed if _distance(box, x.box) < height and is_formula(x)]
    if label == "table":
        within = [x for x in missed if left - 2 * height < x.box[0] and x.box[2] < right + 2 * height]
        rows = (row for row in rows_of(within) if _distance(box, Line.of(row).box) < height)
        return next((row for row in rows if len(row) > 1 or holds_centre(box, row[0].box)), [])
    first, *_, last = [Line.of(row) for row in rows_of(claim.lines)] * 2
    for line in missed:
        is_level = abs(line.middle - first.middle) < height / 2
        may_be_marker = line.letters <= 8 and (label in ("title", "list_item") or not line.text.isdigit())
        is_marker = is_level and may_be_marker and 0 < first.left - line.right < 2 * height
        is_within = holds_centre(grown(box, height / 4), line.box)
        is_aligned = (
            min(line.right, last.right) > max(line.left, last.left) and 0.8 < line.height / height < 1.25
        )
        is_after = is_aligned and abs(line.top - last.bottom) < 0.45 * height and _goes_on(last, line)
        is_before = is_aligned and abs(first.top - line.bottom) < 0.45 * height and _goes_on(line, first)
        if is_marker or is_within or is_after or is_before:
            return [line]
    return []


def _goes_on(line: Line, following: Line) -> bool:
    return line.letters > 25 and line.right > following.right - line.height and following.text[0].islower()


def is_formula(line: Line) -> bool:
    """Whether it has maths, and hardly any prose."""
    prose = sum(len(x.text) for x in line.words if x.text.isalpha() and len(x.text) > 3 and not x.is_maths)
    prose += 2 * sum(x.text >= "\u4e00" and x.text.isalpha() and not x.is_maths for x in line.words)
    return prose < 0.25 * line.letters and (line.letters <= 3 or any(x.is_maths for x in line.words))
