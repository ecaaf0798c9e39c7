"""What the ink alone shows: of figures, of blocks that have no line, and of marks that are in no block."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ucr.check.claims import Claim
from ucr.check.findings import UNREAD, Findings
from ucr.check.prose import NOTABLE
from ucr.document.blocks import Block, to_grid
from ucr.document.boxes import area, iou
from ucr.evidence.ink import Rectangle, clusters_of, grown, line_height_of, shapes_of, window, without
from ucr.evidence.page import INK_OF_A_LETTER, Evidence
from ucr.evidence.words import is_legible

LEAST_TEXT = 0.45  # letters for each one that the ink has room for. A whole page has 0.6 to 0.7.
PROSE = 100  # letters in a figure, from which it may be no figure
PICTURED = 40  # letters, from which a picture may be taken for text


def check_by_ink(claim: Claim, evidence: Evidence, found: Findings, *, is_unfinished: bool) -> Block | None:
    """Check a block that has no lines.

    It stays only if there is enough ink for it that nothing else explains.
    """
    block = claim.block
    if not claim.box:
        if is_unfinished:
            found.doubt(None, "the model did not finish a block")
        if not (claim.key and evidence.lines):
            return block
        if block.label != "equation" and not evidence.unread_text([]):
            return None
        found.doubt(None, "no text was found for a block that has no box")
        return block

    room = evidence.room_in(grown(claim.box, evidence.height / 2))
    is_inkless = len(claim.key) > 8 * room or not evidence.ink[window(claim.box)].any()
    is_stray_bullet = bool(block.text and evidence.lines and not claim.key and not room)
    if is_inkless or is_stray_bullet or any(_repeats(block, other) for other in found.blocks):
        return None
    if not block.text:
        if block.label == "table" or room > 3:
            found.doubt(claim.box, "the model left a block empty", is_unread=True)
    elif is_unfinished:
        found.doubt(claim.box, "the model did not finish a block", is_unread=True)
    elif evidence.ocr and len(claim.key) >= NOTABLE and block.label != "equation":
        found.doubt(claim.box, "no text was found where the model wrote some")
    elif block.label not in ("equation", "table") and not _fits_its_ink(claim, evidence, room):
        found.doubt(claim.box, "a block has too much or too little text for its ink")
    return block


def _fits_its_ink(claim: Claim, evidence: Evidence, room: float) -> bool:
    """Whether a block's length suits its ink.

    The minimum is judged within its own box, and by the size of its own type.
    """
    assert claim.box
    letters = len(claim.key)
    if letters > 0.3 * room - 8:
        return letters < 3 * room + 8
    own = line_height_of(evidence.ink[window(claim.box)]) or claim.box[3] - claim.box[1]
    return letters > 0.3 * evidence.room_in(claim.box) / max(own / evidence.height, 1) ** 2 - 8


def _repeats(block: Block, other: Block) -> bool:
    return block.text == other.text and bool(block.box and other.box and iou(block.box, other.box) > 0.5)


def is_false_figure(claim: Claim, evidence: Evidence) -> bool:
    """Whether a figure is really blank paper, text or a ruled table. A true figure may hold labels."""
    if not claim.box:
        return False
    if evidence.image.crop(grown(claim.box, 1)).convert("L").getextrema() == (255, 255):
        return True
    if claim.block.text or sum(line.letters for line in claim.lines if is_legible(line.words)) < PROSE:
        return False
    place = window(claim.box)
    drawn = without(evidence.ink, (line.box for line in claim.lines), evidence.height / 4)[place]
    if drawn.sum() < 0.02 * evidence.ink[place].sum():
        return True
    return evidence.room_in(claim.box) < 10 and any(iou(x.box, claim.box) > 0.7 for x in evidence.tables)


def unseen_figures(blocks: Sequence[Block], evidence: Evidence) -> list[Block]:
    """Find large drawings that lie in no block, as on a page that the model did not finish."""
    boxes = [box for block in blocks if (box := Claim.of(block, evidence).box)]
    height, size, figures = evidence.height, evidence.image.size, []
    ink = without(evidence.ink, [*boxes, *(x.box for x in evidence.lines + evidence.tables)], height / 2)
    marks = ink & evidence.marks
    for box in clusters_of(ink, (height, height)):
        is_large = min(box[2] - box[0], box[3] - box[1]) > 3 * height and marks[window(box)].mean() > 0.01
        # A frame or a pattern behind the text is no figure.
        text = sum(area(x.box) for x in evidence.lines if x.letters > 30 and iou(x.box, box))
        if is_large and text < 0.05 * area(box):
            figures.append(Block("image", "", to_grid(box, size), source="ink"))
    return figures


def pictured_text(evidence: Evidence) -> list[Rectangle]:
    """Find the places where marks that no line accounts for stand in rows like text.

    That is a scan, text drawn as outlines, or text in a garbled font. It is told by the ink alone.
    """
    height, letter = evidence.height, INK_OF_A_LETTER * evidence.height**2
    if np.count_nonzero(evidence.unread) < PICTURED * letter:
        return []
    places = []
    for box, marks in shapes_of(evidence.unread, (1.5 * height, 2 * height)):
        # Ascenders and descenders may join the rows, but only the letters' bodies fill much of their band.
        filled = ndimage.uniform_filter1d(marks.astype(np.float32), round(3 * height) | 1, axis=1) > 0.3
        bands = [(marks[window(place)] & band, band) for place, band in shapes_of(filled, (0, height))]
        rows = [row for row, band in bands if _is_row_of_letters(row, band, height)]
        is_logo = len(rows) < 6 and all(row.shape[1] < 22 * row.shape[0] for row in rows)
        if not is_logo and sum(map(np.count_nonzero, rows)) > max(PICTURED * letter, 0.55 * marks.sum()):
            places.append(box)
    return places


def _is_row_of_letters(marks: np.ndarray, band: np.ndarray, height: float) -> bool:
    """Whether marks are as thick as type and in many pieces, unlike a curve or a bar."""
    width = band.shape[1]
    thickness = np.count_nonzero(band) / width
    is_band = 0.25 * height < thickness < 3 * height and width > 3 * thickness
    return is_band and len(clusters_of(marks)) >= max(2, width / thickness / 12)


def doubt_bare_ink(evidence: Evidence, found: Findings) -> None:
    """Without OCR, add a doubt for marks that look like text and lie in no block."""
    claims = [Claim.of(block, evidence) for block in found.blocks]
    if evidence.ocr:
        return
    regions = evidence.unread_text([claim.box for claim in claims if claim.box])
    # Text without a box may stand for any of them, so only its amount can be compared.
    unplaced = sum(len(claim.key) for claim in claims if not claim.box)
    if not unplaced or unplaced < LEAST_TEXT * sum(map(evidence.room_in, regions)):
        for box in regions:
            found.doubt(box, UNREAD, is_unread=True)
