"""The check of a training label. A label is not repaired: whatever a repair would change is a reason."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from ucr.check.by_ink import pictured_text
from ucr.check.claims import Claim
from ucr.check.findings import UNREAD
from ucr.check.page import check_page
from ucr.check.tokens import key_of
from ucr.document.blocks import FURNITURE, Block
from ucr.document.boxes import share_inside
from ucr.document.tables import TAG
from ucr.evidence.layout.lines import Line, rows_of
from ucr.evidence.layout.paragraphs import BULLETS
from ucr.evidence.page import Evidence
from ucr.evidence.text_layer import is_variable

FORMULA_AS_TEXT = "a formula is not written in LaTeX"
FUSED = "numbers are run together"
_PICTURE = "text is labelled as a picture"

# No date, version, address or amount with separators has four digits between two points.
_FUSED_DECIMALS = re.compile(r"(?<![\w/.:-])-?\d++\.\d{4,}+\.\d{3}")
_LATEX = re.compile(r"(?<!\\)\$(?![_^]\{[^${}]*+\}\$)|\\[(\[]")
_HYPHEN = re.compile(r"(?<=[^\W\d])-(?=[^\W\d])")
_SCRIPT = re.compile(r"\$[_^]\{[^${}]*+\}\$")


def disagreements(blocks: Sequence[Block], evidence: Evidence) -> list[str]:
    """List the ways in which a label disagrees with its page, each in a few fixed words.

    The blocks' boxes are on the page as it was given.
    """
    size = evidence.image.size
    blocks = [replace(x, box=x.box and evidence.pose.upright(x.box, size), source=None) for x in blocks]
    if evidence.is_blank:
        return ["the page is blank"] if any(block.text for block in blocks) else []
    found = check_page(blocks, evidence)
    reasons = [doubt.reason.replace("the model", "the labeller") for doubt in found.doubts]
    # The check writes a form's fields anew, whether or not they were right.
    removed, added = (
        {key_of(x.text) for x in part if x.label not in FURNITURE} for part in (found.removed, found.added)
    )
    if removed - added:
        reasons.append("the page does not show a block")
    if added - removed:  # which has no furniture, since many formats leave that out on purpose
        reasons.append(UNREAD)
    for block, mended in found.mended:
        if _HYPHEN.sub("", block.text) == _HYPHEN.sub("", mended.text):
            continue  # no page shows whether the hyphen at the end of a line is the word's own
        kind = {"table": "a table", "equation": "a formula"}.get(block.label, "some text")
        reasons.append(f"{kind} differs from the page")
    reasons += _wrong_forms(found.claims, evidence.height)
    figures = [claim.box for claim in found.claims if claim.is_figure and claim.box and not claim.block.text]
    if any(share_inside(box, figure) > 0.5 for box in pictured_text(evidence) for figure in figures):
        reasons.append(_PICTURE)
    return list(dict.fromkeys(reasons))


def _wrong_forms(claims: Sequence[Claim], height: float) -> Iterator[str]:
    """Yield the faults that repairs let pass, since the words are right, but that no model should learn."""
    for claim in claims:
        if claim.is_figure:
            if not claim.block.text and any(_is_sentence(line, height) for line in claim.lines):
                yield _PICTURE
            continue
        label = claim.block.label
        text = TAG.sub(" ", claim.block.text) if label == "table" else claim.block.text
        if _has_fused_numbers(text, claim):
            yield FUSED
        if label == "table" and _has_merged_cells(claim):
            yield "a table differs from the page"
        is_plain = label not in ("code", "algorithm", "equation") and not _LATEX.search(_SCRIPT.sub("", text))
        if is_plain and _has_formula(claim):
            yield FORMULA_AS_TEXT
        starts = (row[0].text[0] for row in rows_of(claim.lines))
        if label in ("text", "title") and any(start in BULLETS for start in starts):
            yield "a list item is labelled as text"


def _is_sentence(line: Line, height: float) -> bool:
    return line.letters > 45 and line.text[-1] in ".。" and line.height > 0.9 * height


def _has_fused_numbers(text: str, claim: Claim) -> bool:
    rows = [[word for line in row for word in line.words] for row in rows_of(claim.lines)]
    shown = " ".join(word.text for row in rows for word in row)
    fused = [match[0] for match in _FUSED_DECIMALS.finditer(text)]
    for last, word in (pair for row in rows for pair in pairwise(row)):
        are_numbers = last.text[-1].isdigit() and word.text[0].isdigit() and not (last.script or word.script)
        if are_numbers and word.is_after_space and word.source == "text_layer":
            fused.append(last.text + word.text)
    return any(number in text and number not in shown for number in fused)


def _has_merged_cells(claim: Claim) -> bool:
    """Whether one cell holds two numbers that stand far apart on the page."""
    for last, line in (pair for row in rows_of(claim.lines) for pair in pairwise(row)):
        are_numbers = last.text[-1].isdigit() and line.text.lstrip("-−+")[:1].isdigit()
        if (
            are_numbers
            and line.left - last.right > 0.7 * line.height
            and f">{last.text} {line.text}<" in claim.block.text
        ):
            return True
    return False


def _has_formula(claim: Claim) -> bool:
    """Whether the text layer has a variable in a maths font. An arrow or a sign alone may stand in prose."""
    words = (word for word in claim.words if word.glyphs and not word.glyphs[0].angle)
    return any(is_variable(glyph) for word in words if word.is_maths for glyph in word.glyphs)
