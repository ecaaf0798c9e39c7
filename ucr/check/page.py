"""The check of one upright page. It needs no model: what only a model can read, it asks to have cropped."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ucr.check import formulas
from ucr.check.by_ink import check_by_ink, doubt_bare_ink, is_false_figure, unseen_figures
from ucr.check.claims import Claim, claim_lines
from ucr.check.findings import UNREAD, Findings
from ucr.check.forms import take_fields
from ucr.check.missed import merged, missed_blocks
from ucr.check.prose import NOTABLE, agreement, mend_prose
from ucr.check.running_text import running_text
from ucr.check.tables import check_table
from ucr.check.tokens import key_of
from ucr.check.unrelated import UNRELATED, is_misplaced, is_repeat, is_unrelated
from ucr.document.blocks import Block, to_grid
from ucr.evidence.ink import around
from ucr.evidence.layout.lines import Line
from ucr.evidence.page import Evidence
from ucr.evidence.words import is_legible, source_of

_BULLET = re.compile(r"\s*+(?:[-–*·•∙▪■●◦○‣⁃◆►\ue000-\uf8ff]\s++|[·•∙▪■●◦‣◆►])")
_NUMBER = re.compile(r"\d{1,9}[.)] ")
_OTHER_DIGITS = "a formula's digits differ from the page's"


def check_page(blocks: Sequence[Block], evidence: Evidence, unfinished: Sequence[Block] = ()) -> Findings:
    """Check and repair a page's blocks. `unfinished` are the blocks in which the model was cut off."""
    evidence = _with_pictured_text(blocks, evidence)
    found = Findings(evidence.image.size, evidence.kinds)
    claims, missed = claim_lines(blocks, evidence)

    # A block that is beyond repair must not keep its lines from others, which may then be so in their turn.
    while hopeless := [x for x in claims if _is_hopeless(x, claims, missed, evidence, unfinished)]:
        found.removed += [claim.block for claim in hopeless]
        claims, missed = claim_lines([claim.block for claim in claims if claim not in hopeless], evidence)
    kept = [claim.block for claim in claims]
    if evidence.lines and (unfinished or not kept) and (figures := unseen_figures(kept, evidence)):
        claims, missed = claim_lines(merged(kept, figures), evidence)

    fields, missed = take_fields(claims, missed, found.size)
    for claim in claims:
        if checked := _check_block(claim, evidence, found, is_unfinished=claim.block in unfinished):
            # No page shows the language of its code, and models often guess it wrongly.
            found.blocks.append(replace(checked, language=None))
            if checked.text != claim.block.text:
                found.mended.append((claim.block, checked))
        else:
            found.removed.append(claim.block)
    new = missed_blocks(missed, evidence, found)
    found.blocks, found.added, found.claims = merged(merged(found.blocks, new), fields), new + fields, claims
    doubt_bare_ink(evidence, found)
    return found


def _with_pictured_text(blocks: Sequence[Block], evidence: Evidence) -> Evidence:
    """Add OCR lines for text outside the figures that is only pictured, and so not in the text layer."""
    if evidence.is_read_by_ocr or not evidence.lines:
        return evidence
    figures = [claim.box for block in blocks if (claim := Claim.of(block, evidence)).is_figure and claim.box]
    regions = evidence.unread_text(figures)
    return evidence.with_ocr(around(regions), figures) if regions else evidence


def _is_hopeless(
    claim: Claim,
    claims: Sequence[Claim],
    missed: Sequence[Line],
    evidence: Evidence,
    unfinished: Sequence[Block],
) -> bool:
    if claim.is_figure:
        return is_false_figure(claim, evidence)
    return is_repeat(claim, claims) or is_misplaced(
        claim, missed, evidence, is_unfinished=claim.block in unfinished
    )


def _check_block(claim: Claim, evidence: Evidence, found: Findings, *, is_unfinished: bool) -> Block | None:
    """Return the block after any repair, or None if the page does not show it."""
    block = claim.block
    if claim.is_container or claim.is_figure:
        return block
    if not claim.lines:
        return check_by_ink(claim, evidence, found, is_unfinished=is_unfinished)

    text: str | None
    if block.label == "table":
        text, is_doubted = check_table(block.text, claim.lines, evidence)
        if is_doubted:
            found.doubt(claim.box, "a table differs from the page", is_unread=not text)
    elif block.label == "equation":
        text = _check_formula(claim, found, is_unfinished)
    else:
        text = _check_prose(claim, evidence, found, is_unfinished)
    if text is None:
        return None
    if text == block.text and not block.box:  # so that what was missed finds its place beside it
        return replace(block, box=to_grid(around(line.box for line in claim.lines), found.size))
    if text == block.text and claim.box == Claim.of(block, evidence).box:
        return block

    # A table's rules and a formula's brackets reach beyond its words.
    own = [claim.box] if claim.box and block.label in ("table", "equation") else []
    box = to_grid(around([*own, *(line.box for line in claim.lines)]), found.size)
    return replace(block, text=text, box=box, source=source_of(claim.words))


def _check_formula(claim: Claim, found: Findings, is_unfinished: bool) -> str:
    text, box = claim.block.text, claim.box or around(line.box for line in claim.lines)
    numbers, words = formulas.split_numbers(claim.lines)
    if not text or is_unfinished or formulas.is_other_length(text, words):
        found.doubt(box, "a formula differs from the page", is_unread=True)
    elif formulas.has_other_digits(text, words):
        found.doubt(box, _OTHER_DIGITS)
    return text and formulas.with_numbers(text, numbers)


def _check_prose(claim: Claim, evidence: Evidence, found: Findings, is_unfinished: bool) -> str | None:
    block, words, box = claim.block, claim.words, around(line.box for line in claim.lines)
    # A page may draw a bullet in any way, so bullets are not compared.
    bullet = _BULLET.match(block.text) if block.label == "list_item" else None
    said = block.text[bullet.end() :] if bullet else block.text
    page = running_text(claim.lines, key_of(said), evidence.compounds, is_code=block.label == "code")
    if bullet and (drawn := _BULLET.match(page.text)):
        page = page.after(drawn.end())

    if page.text == said and is_legible(words) and not any(word.is_maths for word in words):
        return block.text
    if is_unrelated(claim, evidence):
        if not is_legible(words):
            found.doubt(box, UNREAD, is_unread=True)
            return None
        text = page.text
    elif not evidence.ocr and len(claim.key) > 2 * NOTABLE and agreement(claim.key, page) < UNRELATED:
        found.doubt(box, "the model and the text layer disagree")
        return block.text
    else:
        text, doubted = mend_prose(said, page, evidence, evidence.room_in(claim.box) if claim.box else 0)
        if doubted or (is_unfinished and not is_legible(words)):
            places = [word.box for difference in doubted for word in difference.words]
            found.doubt(around(places) if places else box, "some text differs from the page")
        elif any(word.is_maths for word in words) and formulas.has_other_digits(text, words):
            found.doubt(box, _OTHER_DIGITS)
    if text == said:
        return block.text
    return bullet[0] + text if bullet and not _NUMBER.match(text) else text
