"""Blocks of prose that are too far from the page to be mended word by word."""

from collections.abc import Sequence

from ucr.check.claims import Claim, is_formula
from ucr.check.missed import blocks_from
from ucr.check.prose import NOTABLE, agreement
from ucr.check.running_text import running_text
from ucr.check.tokens import key_of
from ucr.document.boxes import iou
from ucr.evidence.ink import around, holds_centre
from ucr.evidence.layout.lines import Line
from ucr.evidence.page import Evidence
from ucr.evidence.words import is_legible, source_of

UNRELATED = 0.5  # a block that agrees less than this is written anew


def is_unrelated(claim: Claim, evidence: Evidence) -> bool:
    """Whether a block is empty, or says something other than the lines that could replace it."""
    if not claim.key:
        return not claim.block.text.strip("- ") or len(key_of(Line.of(claim.lines).text)) > NOTABLE
    if claim.is_verbatim:
        return False
    if len(claim.key) + sum(line.letters for line in claim.lines) < 30 or not _can_replace(claim, evidence):
        return False
    page = running_text(claim.lines, claim.key, (), is_code=False)
    # Without OCR, nothing shows that the layer's characters are those that its fonts draw.
    may_be_scrambled = not evidence.ocr and 0.8 < len(claim.key) / max(len(key_of(page.text)), 1) < 1.25
    return not may_be_scrambled and agreement(claim.key, page) < UNRELATED


def is_misplaced(claim: Claim, missed: Sequence[Line], evidence: Evidence, *, is_unfinished: bool) -> bool:
    """Whether even a block's box and label are wrong, so that its lines must be laid out anew."""
    if claim.is_figure or claim.block.label in ("table", "equation") or not evidence.lines:
        return False
    if is_unfinished:
        return not claim.lines or _can_replace(claim, evidence)
    if not claim.lines:
        return False
    box = around(line.box for line in claim.lines)
    if len(claim.key) > NOTABLE and all(x.confidence and not key_of(x.text) for x in claim.words):
        return evidence.room_in(claim.box or box) < NOTABLE  # there are only bullets, dashes or holes
    for table in evidence.all_tables if len(missed) > 3 else ():  # it may be a scrap of one that was not read
        unread = sum(len(line.words) for line in missed if holds_centre(table.box, line.box))
        if holds_centre(table.box, box) and unread > 0.3 * len(table.words):
            return True
    if claim.block.label == "code" or not is_unrelated(claim, evidence):
        return False
    parts = [block.label for block, _ in blocks_from(claim.lines, evidence)]
    is_in_its_box = claim.box is not None and iou(claim.box, box) > 0.5
    return len(parts) > 1 or parts[0] in ("table", "equation") or not is_in_its_box


def _can_replace(claim: Claim, evidence: Evidence) -> bool:
    whole = Line.of(claim.lines)
    is_known = source_of(whole.words) == "text_layer" or (
        evidence.ocr is not None and evidence.ocr.knows(claim.key)
    )
    return is_known and is_legible(whole.words) and not is_formula(whole) and claim.block.label != "code"


def is_repeat(claim: Claim, claims: Sequence[Claim]) -> bool:
    """Whether another block has the same text, and the lines that bear it out."""

    def share_shown(other: Claim) -> float:
        return sum(len(key) for line in other.lines if (key := key_of(line.text)) in other.key) / len(
            other.key
        )

    twins = [x for x in claims if x is not claim and len(x.key) >= NOTABLE and x.key == claim.key]
    return bool(twins) and share_shown(claim) < 0.7 * max(map(share_shown, twins))
