"""The check of one upright page. It needs no model: what only a model can read, it asks to have cropped."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ucr.check import formulas
from ucr.check.claims import Claim, claim_lines, is_formula
from ucr.check.forms import with_labels
from ucr.check.missed import blocks_from, is_trifle, merged
from ucr.check.prose import NOTABLE, agreement, mend_prose
from ucr.check.running_text import running_text
from ucr.check.tables import check_table
from ucr.check.tokens import key_of
from ucr.document.blocks import GRID, Block, Box, Doubt, to_grid
from ucr.document.boxes import iou
from ucr.document.markdown.words import compounds_in
from ucr.evidence.ink import Rectangle, around, grown, holds_centre, window, without
from ucr.evidence.layout.lines import Line
from ucr.evidence.layout.tables import ruled_tables
from ucr.evidence.page import Evidence
from ucr.evidence.words import Word, is_legible, source_of

UNRELATED = 0.5  # a block that agrees less than this is not mended, but written anew
_BULLET = re.compile(r"\A\s*+(?:[-–*·•∙▪■●◦○‣⁃◆►\ue000-\uf8ff]\s++|[·•∙▪■●◦‣◆►])")
_NUMBER = re.compile(r"\d{1,9}[.)] ")


@dataclass
class Findings:
    blocks: list[Block] = field(default_factory=list)
    removed: list[Block] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    unread: list[Box] = field(default_factory=list)  # the places of those doubts that a crop might settle
    kinds: tuple[str, ...] = ()  # of the evidence that was used


def check_page(blocks: Sequence[Block], evidence: Evidence, unfinished: Sequence[Block] = ()) -> Findings:
    """`unfinished` are those of the blocks in which the model was cut off."""
    return _Check(_with_pictured_text(blocks, evidence), unfinished).run(blocks)


def _with_pictured_text(blocks: Sequence[Block], evidence: Evidence) -> Evidence:
    """A text layer does not have the text in pictures. Outside the figures, OCR reads that."""
    if evidence.is_read_by_ocr or not evidence.lines:
        return evidence
    figures = [claim.box for block in blocks if (claim := Claim.of(block, evidence)).is_figure and claim.box]
    regions = evidence.unread_text(figures)
    return evidence.with_ocr(around(regions), figures) if regions else evidence


class _Check:
    def __init__(self, evidence: Evidence, unfinished: Sequence[Block]) -> None:
        self.evidence, self.unfinished, self.found = evidence, unfinished, Findings(kinds=evidence.kinds)
        self.compounds = compounds_in(line.text for line in evidence.lines)
        self.missed: list[Line] = []

    def run(self, blocks: Sequence[Block]) -> Findings:
        claims, self.missed = claim_lines(blocks, self.evidence)
        # A block that is unrelated to its lines must not keep them from the block that has them.
        if unrelated := [claim for claim in claims if self._is_misplaced(claim)]:
            self.found.removed += [claim.block for claim in unrelated if claim.block.text]
            claims, self.missed = claim_lines([x.block for x in claims if x not in unrelated], self.evidence)
        fields = self._take_fields(claims)
        for claim in claims:
            if checked := self._check(claim):
                # No page shows the language of its code, and models often guess it wrongly.
                self.found.blocks.append(replace(checked, language=None))
            elif claim.block.text:
                self.found.removed.append(claim.block)
        self.found.blocks = merged(merged(self.found.blocks, self._missed_blocks()), fields)
        self._doubt_bare_ink()
        return self.found

    @cached_property
    def _grids(self) -> list[Line]:
        evidence = self.evidence
        return [x for x in ruled_tables(evidence.lines, evidence.rules, evidence.height) if x.label]

    def _is_misplaced(self, claim: Claim) -> bool:
        """Of prose: whether it is a scrap of an unread ruled table, or unrelated to several blocks."""
        if claim.is_figure or claim.block.label in ("table", "equation") or not self.evidence.lines:
            return False
        if claim.block in self.unfinished:  # the rest of a loop, or a scrap, which the lines can replace
            return not claim.lines or self._can_read(claim)
        if not claim.lines:
            return False
        box = around(line.box for line in claim.lines)
        for grid in self._grids if len(self.missed) > 3 else ():
            missed = sum(len(line.words) for line in self.missed if holds_centre(grid.box, line.box))
            if holds_centre(grid.box, box) and missed > 0.3 * len(grid.words):
                return True
        if claim.block.label == "code" or not self._is_unrelated(claim):
            return False
        parts = blocks_from(claim.lines, self.evidence)
        is_in_its_box = claim.box is not None and iou(claim.box, box) > 0.5
        return len(parts) > 1 or parts[0][0].label in ("table", "equation") or not is_in_its_box

    def _can_read(self, claim: Claim) -> bool:
        """Whether the evidence could write this block."""
        ocr, whole = self.evidence.ocr, Line.of(claim.lines)
        is_known = source_of(whole.words) == "text_layer" or (ocr is not None and ocr.knows(claim.key))
        return is_known and is_legible(whole.words) and not is_formula(whole) and claim.block.label != "code"

    def _is_unrelated(self, claim: Claim) -> bool:
        evidence = self.evidence
        if not claim.key:
            return not claim.block.text.strip("- ") or bool(key_of(Line.of(claim.lines).text)[NOTABLE:])
        if len(claim.key) + sum(line.letters for line in claim.lines) < 30 or not self._can_read(claim):
            return False
        page = running_text(claim.lines, claim.key, self.compounds, is_code=False)
        # Without OCR, nothing shows that the layer's characters are those that its fonts draw.
        may_be_scrambled = not evidence.ocr and 0.8 < len(claim.key) / max(len(key_of(page.text)), 1) < 1.25
        return not may_be_scrambled and agreement(claim.key, page) < UNRELATED

    def _doubt(self, box: Rectangle | None, reason: str, *, is_unread: bool = False) -> None:
        place = to_grid(box, self.evidence.image.size) if box else (0, 0, GRID, GRID)
        self.found.doubts.append(Doubt(place, reason))
        if is_unread and box:
            self.found.unread.append(place)

    def _changed(self, claim: Claim, text: str, words: Sequence[Word]) -> Block:
        if text == claim.block.text:
            return claim.block
        box = to_grid(around(line.box for line in claim.lines), self.evidence.image.size)
        is_tight = claim.block.label not in ("table", "equation") or not claim.block.box
        box = box if is_tight else to_grid(around([box, claim.block.box or box]), (GRID, GRID))
        return replace(claim.block, text=text, box=box, source=source_of(words))

    def _take_fields(self, claims: Sequence[Claim]) -> list[Block]:
        """Each field with its label becomes a block, unless it stands in a table or amid a paragraph."""
        free = [claim for claim in claims if claim.block.label != "table" and len(claim.key) < 100]
        groups = with_labels([*self.missed, *(line for claim in free for line in claim.lines)])
        taken = {line for group in groups for line in group}
        self.missed = [line for line in self.missed if line not in taken]
        for claim in free:
            claim.lines = [line for line in claim.lines if line not in taken]
        lines = sorted(
            (Line.of(group) for group in groups), key=lambda x: (round(x.middle / x.height), x.left)
        )
        size = self.evidence.image.size
        return [
            Block("text", x.text.replace("$", r"\$"), to_grid(x.box, size), source="text_layer")
            for x in lines
        ]

    def _check(self, claim: Claim) -> Block | None:
        if claim.is_container:
            return claim.block
        if claim.is_figure:
            return self._check_figure(claim)
        if not claim.lines:
            return self._check_by_ink(claim)
        words = [word for line in claim.lines for word in line.words]
        if claim.block.label == "table":
            text, is_doubted = check_table(claim.block.text, claim.lines, self.evidence)
            if is_doubted:
                self._doubt(claim.box, "a table differs from the page", is_unread=not text)
            return self._changed(claim, text, words)
        if claim.block.label == "equation":
            return self._check_formula(claim)
        return self._check_prose(claim, words)

    def _check_by_ink(self, claim: Claim) -> Block | None:
        """Of a block with no line: whether there is ink enough for it that nothing else explains."""
        block, evidence = claim.block, self.evidence
        if not claim.box:
            if block in self.unfinished:
                self._doubt(None, "the model did not finish a block")
            is_refuted = bool(claim.key) and bool(evidence.lines) and not evidence.unread_text([])
            return None if is_refuted else block
        room = evidence.room_in(grown(claim.box, evidence.height / 2))
        is_repeated = any(_repeats(block, other, bool(evidence.lines)) for other in self.found.blocks)
        is_bullet = bool(block.text and evidence.lines and not claim.key and not room)
        if len(claim.key) > 8 * room or is_repeated or is_bullet or not evidence.ink[window(claim.box)].any():
            return None
        if not block.text:
            if block.label == "table" or room > 3:
                self._doubt(claim.box, "the model left a block empty", is_unread=True)
        elif block in self.unfinished:
            self._doubt(claim.box, "the model did not finish a block", is_unread=True)
        elif evidence.ocr and len(claim.key) >= NOTABLE and block.label != "equation":
            self._doubt(claim.box, "no text was found where the model wrote some")
        elif block.label not in ("equation", "table") and not 0.3 * room - 8 < len(claim.key) < 3 * room + 8:
            self._doubt(claim.box, "a block has too much or too little text for its ink")
        return block

    def _check_figure(self, claim: Claim) -> Block | None:
        """Its labels are part of the picture. But what is only text, or a ruled table, is no picture."""
        evidence = self.evidence
        if not claim.box:
            return claim.block
        if (
            not claim.block.text
            and sum(line.letters for line in claim.lines if is_legible(line.words)) >= 100
        ):
            place = window(claim.box)
            drawn = without(evidence.ink, (line.box for line in claim.lines), evidence.height / 4)[place]
            is_table = evidence.room_in(claim.box) < 10 and any(
                iou(x.box, claim.box) > 0.7 for x in self._grids
            )
            if is_table or drawn.sum() < 0.02 * evidence.ink[place].sum():
                self.missed += claim.lines
                return None
        pixels = evidence.image.crop(grown(claim.box, 1)).convert("L").getextrema()
        return claim.block if pixels[0] != pixels[1] or pixels[0] != 255 else None

    def _check_formula(self, claim: Claim) -> Block | None:
        text, whole = claim.block.text, Line.of(claim.lines)
        numbers, words = formulas.split_numbers(claim.lines)
        if not text or claim.block in self.unfinished or formulas.is_other_length(text, words):
            self._doubt(claim.box or whole.box, "a formula differs from the page", is_unread=True)
        elif formulas.has_other_digits(text, words):
            self._doubt(claim.box, "a formula's digits differ from the page's")
        return self._changed(claim, formulas.with_numbers(text, numbers) if text else text, whole.words)

    def _check_prose(self, claim: Claim, words: list[Word]) -> Block | None:
        block, evidence, is_code = claim.block, self.evidence, claim.block.label == "code"
        marker, said = ("", block.text) if is_code else _split_marker(block)
        page = running_text(claim.lines, key_of(said), self.compounds, is_code)
        page = page.after(bullet.end()) if marker and (bullet := _BULLET.match(page.text)) else page
        box = around(line.box for line in claim.lines)
        if self._is_unrelated(claim):
            if not is_legible(words):
                self._doubt(box, "part of the page was not read", is_unread=True)
                return None
            return self._changed(claim, _with_marker(marker, page.text), words)
        if not evidence.ocr and len(claim.key) > 2 * NOTABLE and agreement(claim.key, page) < UNRELATED:
            self._doubt(box, "the model and the text layer disagree")
            return block

        text, doubted = mend_prose(said, page, evidence, evidence.room_in(claim.box) if claim.box else 0)
        if doubted or (block in self.unfinished and not is_legible(words)):
            places = [word.box for difference in doubted for word in difference.words]
            self._doubt(around(places) if places else box, "some text differs from the page")
        elif any(word.is_maths for word in words) and formulas.has_other_digits(text, words):
            self._doubt(box, "a formula's digits differ from the page's")
        return block if text == said else self._changed(claim, _with_marker(marker, text), words)

    def _missed_blocks(self) -> list[Block]:
        blocks, size = [], self.evidence.image.size
        turned = [
            line for line in self.missed if line.height > 2 * line.width and not line.words[0].confidence
        ]
        for line in sorted(turned, key=lambda line: -line.left):
            if line.letters > 1.8 * len(line.text) > 5:  # Chinese or Japanese, written downwards
                blocks.append(Block("text", line.text, to_grid(line.box, size), source=source_of(line.words)))
        for block, group in blocks_from([line for line in self.missed if line not in turned], self.evidence):
            if is_trifle(group):
                continue
            if block.label == "equation" or not is_legible(group.words):
                if group.letters >= NOTABLE / (1 + (source_of(group.words) == "text_layer")):
                    self._doubt(group.box, "part of the page was not read", is_unread=True)
                    blocks += [block] * (block.label == "equation")
            else:
                blocks.append(block)
        return blocks

    def _doubt_bare_ink(self) -> None:
        """Without OCR, marks that look like text and lie in no block may be text that was missed."""
        evidence = self.evidence
        claims = [Claim.of(block, evidence) for block in self.found.blocks]
        if evidence.ocr or not all(claim.box for claim in claims):
            return
        for box in evidence.unread_text([claim.box for claim in claims if claim.box]):
            self._doubt(box, "part of the page was not read", is_unread=True)


def _repeats(block: Block, other: Block, has_lines: bool) -> bool:
    """Where there are lines, an honest repeat would have had its own."""
    is_in_place = bool(block.box and other.box and iou(block.box, other.box) > 0.5)
    return block.text == other.text and (is_in_place or (has_lines and len(block.text) >= NOTABLE))


def _split_marker(block: Block) -> tuple[str, str]:
    """A bullet, which the page may draw in any way, and the rest."""
    match = _BULLET.match(block.text) if block.label == "list_item" else None
    return (match[0], block.text[match.end() :]) if match else ("", block.text)


def _with_marker(marker: str, text: str) -> str:
    return text if marker and _NUMBER.match(text) else marker + text
