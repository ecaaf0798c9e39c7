"""Gathering a page's evidence: choosing between its text layer and OCR, and setting it upright."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image

from ucr.document.readers.base import TextLayer
from ucr.evidence import text_layer
from ucr.evidence.fonts import Shape, wrong_fonts
from ucr.evidence.ink import (
    around,
    box_of,
    closed,
    corners_of,
    faint_ink_of,
    line_height_of,
    long_runs,
    page_ink,
    rules_of,
    without,
)
from ucr.evidence.lines import Gaps, lines_of
from ucr.evidence.ocr import Ocr
from ucr.evidence.page import Evidence
from ucr.evidence.pose import Pose, skew_of
from ucr.evidence.words import written

LEVEL = 0.5  # degrees. With more skew, the rows of a wide table run into each other.
SCANT = 200  # characters. A text layer with fewer may be only a stamp on a scan.


def gather(
    image: Image.Image,
    layer: TextLayer | None,
    ocr: Ocr | None,
    turned: Callable[[int], Image.Image] | None = None,
) -> Evidence:
    """Gather a page's evidence from its text layer where that is visible and right, and else from OCR.

    `turned` renders the page again at an angle, so that a rotated scan gives the pixels of an upright one.
    """
    evidence = from_layer(image, layer, ocr, set()) if layer else None
    if layer and evidence and (not ocr or (evidence.lines and not _is_stamp(layer, evidence))):
        return evidence
    evidence = from_ink(image, Pose(), ocr)
    if not ocr or not evidence.ink.any():
        return evidence
    quads = ocr.detect(image, evidence.height)
    if len(quads) and (turn := ocr.turn_of(image, quads)):
        image = turned(turn) if turned else image.rotate(turn, expand=True)
        evidence = from_ink(image, Pose(turn), ocr)
        quads = ocr.detect(image, evidence.height)
    if (
        len(quads) > 2
        and abs(skew := skew_of(evidence.ink & ~without(evidence.ink, map(box_of, quads)))) > LEVEL
    ):
        pose = Pose(evidence.pose.turn, skew, image.size)
        evidence = from_ink(pose.levelled(image), pose, ocr)
        quads = ocr.detect(evidence.image, evidence.height)
    if len(quads):
        height = float(np.median(np.linalg.norm(quads[:, [1, 3]] - quads[:, :1], axis=2).min(axis=1)))
        evidence = replace(evidence, height=height, rules=_rules_among(quads, evidence, height))
    return replace(evidence.with_lines(quads), is_read_by_ocr=True)


def _rules_among(quads: np.ndarray, evidence: Evidence, height: float) -> np.ndarray:
    """Find the rules on a page whose lines OCR detected.

    Between the lines even a faint stroke is a rule. In a line's core, small letters only look like one.
    """
    boxes = [box_of(quad) for quad in quads]
    faint = without(faint_ink_of(np.asarray(evidence.image.convert("L"))), boxes, -height / 10)
    strong = without(rules_of(evidence.ink, height), boxes, -height / 4)
    return rules_of(faint, height) | strong | long_runs(evidence.ink, (round(3 * height), 1))


def from_ink(image: Image.Image, pose: Pose, ocr: Ocr | None) -> Evidence:
    ink = page_ink(image)
    height = line_height_of(ink) or max(min(image.size) / 50, 8)
    return Evidence(image, pose, ink, rules_of(ink, height), height, ocr=ocr)


def from_layer(image: Image.Image, layer: TextLayer, ocr: Ocr | None, proven: set[Shape]) -> Evidence | None:
    """Build evidence from a text layer, or return None if none of its text is visible.

    OCR only tests the fonts, as `wrong_fonts` does with `proven`.
    """
    grey = image.convert("L")
    layer = text_layer.visible(layer, grey)
    if not (layer.glyphs or layer.fields):
        return None
    if turn := text_layer.turn_of(layer):
        image, grey = image.rotate(turn, expand=True), grey.rotate(turn, expand=True)
        layer = text_layer.turned(layer, turn)
    rows = text_layer.layer_lines(layer)
    height = float(np.median([word.box[3] - word.box[1] for row in rows for word in row]))
    drawn = faint_ink_of(np.asarray(layer.background))
    rules = closed(rules_of(drawn, height))
    wrong = wrong_fonts(rows, image, ocr, proven) if ocr else set()
    kept = []
    for row in rows:
        is_debris = sum(len(x.text) for x in row if not (x.confidence or x.is_maths)) > len(written(row)) / 4
        if (words := [word for word in row if word.font not in wrong]) and not is_debris:
            kept.append((words, corners_of(around(word.box for word in words))))
    ink = page_ink(grey)
    lines = lines_of(kept, Gaps(ink & ~rules, rules, height), grey)
    evidence = Evidence(image, Pose(turn), ink, rules, height, lines, ocr, drawn=drawn)
    return replace(evidence, is_partial=True) if wrong or _is_stamp(layer, evidence) else evidence


def _is_stamp(layer: TextLayer, evidence: Evidence) -> bool:
    letters = sum(len(word.text) for line in evidence.lines for word in line.words)
    return layer.is_on_scan and letters < SCANT and evidence.unread.sum() > evidence.marks.sum() / 2
