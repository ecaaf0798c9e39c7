"""Gathering a page's evidence. Lengths are pixels of the upright page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from PIL import Image

from ucr.document.markdown.words import join_lines
from ucr.document.readers.base import TextLayer
from ucr.evidence import text_layer
from ucr.evidence.fonts import wrong_fonts
from ucr.evidence.ink import (
    Rectangle,
    around,
    box_of,
    clusters_of,
    corners_of,
    faint_ink_of,
    grown,
    ink_of,
    line_height_of,
    long_runs,
    rules_of,
    window,
    without,
)
from ucr.evidence.layout.columns import columns_of
from ucr.evidence.layout.lines import Body, Line, rows_of
from ucr.evidence.lines import Gaps, lines_of, ocr_row
from ucr.evidence.ocr import Ocr
from ucr.evidence.words import SURE, Word, written

SCANT = 200  # characters. A text layer with fewer may be only a stamp on a scan.
_SPARSE = 0.002  # of a page. With less ink than this, it is searched for faint marks.
INK_OF_A_LETTER = 0.14  # in squares of a line's height


@dataclass(frozen=True, eq=False)
class Evidence:
    image: Image.Image  # upright
    turn: int  # degrees anticlockwise from the page as it was given
    ink: np.ndarray
    rules: np.ndarray
    height: float  # of a usual line
    lines: list[Line] = field(default_factory=list)  # cut at wide gaps and at rules
    ocr: Ocr | None = None
    is_read_by_ocr: bool = False  # all over, so that ink without a line holds no text

    @cached_property
    def marks(self) -> np.ndarray:
        """The ink without the rules."""
        return self.ink & ~self.rules

    @cached_property
    def body(self) -> Body:
        return Body.of(self.lines) if self.lines else Body(self.height)

    @cached_property
    def unread(self) -> np.ndarray:
        """The marks that no line accounts for: pictures, or text that was not read."""
        return without(self.marks, (line.box for line in self.lines), self.height / 4)

    @property
    def kinds(self) -> tuple[str, ...]:
        sources = {word.source for line in self.lines for word in line.words}
        return (
            "ink",
            *["text_layer"] * ("text_layer" in sources),
            *["ocr"] * (self.is_read_by_ocr or "ocr" in sources),
        )

    @cached_property
    def is_blank(self) -> bool:
        """Dust, punched holes and the shadow along a scan's edge do not count."""
        if self.lines:
            return False
        width, height = self.image.size
        margin, smallest = 0.03 * min(width, height), max(min(width, height) / 100, 4)
        inner = (margin, margin, width - margin, height - margin)
        for left, top, right, bottom in clusters_of(self.ink, (2, 4)):
            is_at_edge = right < inner[0] or bottom < inner[1] or left > inner[2] or top > inner[3]
            is_dust = max(right - left, bottom - top) < smallest * (1.5 if self.is_read_by_ocr else 1)
            if not is_dust and not (is_at_edge and self.is_read_by_ocr):
                return False
        return True

    def text(self) -> str:
        """Its lines as running text, column by column."""
        rows = (row for column in columns_of(self.lines, self.height) for row in rows_of(column))
        return join_lines([" ".join(line.text for line in row) for row in rows])

    def shelved(self) -> Callable[[Image.Image], "Evidence"]:
        """A function that gives it back from the upright page. That takes a fiftieth of the memory."""
        rules, shape = np.packbits(self.rules), self.rules.shape
        kept = self.height, self.lines, self.ocr, self.is_read_by_ocr
        turn = self.turn

        def restore(image: Image.Image) -> Evidence:
            unpacked = np.unpackbits(rules, count=shape[0] * shape[1]).reshape(shape).astype(bool)
            return Evidence(image, turn, _ink(image), unpacked, *kept)

        return restore

    def room_in(self, box: Rectangle) -> float:
        """About how many letters the unread marks in this place could be."""
        return float(self.unread[window(box)].sum()) / (INK_OF_A_LETTER * self.height**2)

    def unread_text(self, skipped: Sequence[Rectangle]) -> list[Rectangle]:
        """The groups of unread marks that may be text: several marks side by side, and no mere speck."""
        marks = without(self.unread, skipped, self.height / 2)
        if marks.sum() < 5 * INK_OF_A_LETTER * self.height**2:
            return []
        groups = clusters_of(marks, (self.height, 2 * self.height))
        return [box for box in groups if self._may_be_text(box, marks[window(box)])]

    def _may_be_text(self, box: Rectangle, marks: np.ndarray) -> bool:
        is_large = box[2] - box[0] > 2 * self.height and box[3] - box[1] > 0.4 * self.height
        return is_large and marks.sum() > 5 * INK_OF_A_LETTER * self.height**2 and len(clusters_of(marks)) > 1

    def second_reading(self, words: Sequence[Word]) -> str:
        """What OCR makes of these words by themselves. Unsure characters are left out."""
        assert self.ocr
        runs: list[Rectangle] = []
        for word in words:
            height = word.box[3] - word.box[1]
            is_next = (
                runs and abs(word.box[1] - runs[-1][1]) < height / 2 and word.box[0] < runs[-1][2] + height
            )
            runs += [around([runs.pop(), word.box])] if is_next else [word.box]
        boxes = (
            (left - (bottom - top) / 6, top, right + (bottom - top) / 6, bottom)
            for left, top, right, bottom in runs
        )
        readings = (self.ocr.read(self.image, corners_of(box)) for box in boxes)
        return " ".join("".join(x.text for x in read if x.probability > SURE / 2) for read in readings)

    def with_ocr(self, box: Rectangle, skipped: Sequence[Rectangle] = ()) -> "Evidence":
        """Also with OCR's lines in this part of the page, where the text layer has none."""
        if not self.ocr:
            return self
        rows, columns = window(grown(box, self.height))
        left, top = columns.start, rows.start
        crop = self.image.crop(
            (left, top, min(columns.stop, self.image.width), min(rows.stop, self.image.height))
        )
        return self._with_lines(self.ocr.detect(crop, self.height) + np.array([left, top]), skipped)

    def _with_lines(self, quads: np.ndarray, skipped: Sequence[Rectangle] = ()) -> "Evidence":
        assert self.ocr
        unread, gaps, rows = without(self.unread, skipped), Gaps(self.marks, self.rules, self.height), []
        for quad in quads:
            place = window(box_of(quad))
            if not self.lines or unread[place].sum() > 0.5 * self.marks[place].sum():
                rows.append(ocr_row(self.ocr, self.image, quad, gaps))
        return replace(self, lines=self.lines + lines_of(rows, gaps, self.image))


def gather(
    image: Image.Image,
    layer: TextLayer | None,
    ocr: Ocr | None,
    turned: Callable[[int], Image.Image] | None = None,
) -> Evidence:
    """The text layer where it is visible and right. Where there is little or none of it, OCR.

    `turned` draws the page again at an angle, so that a turned scan gives the pixels of an upright one.
    """
    layer = text_layer.visible(layer, image) if layer else None
    if layer and (layer.glyphs or layer.fields):
        evidence = _from_layer(image, layer, ocr)
        letters = sum(len(word.text) for line in evidence.lines for word in line.words)
        is_stamp = layer.is_on_scan and letters < SCANT and evidence.unread.sum() > evidence.marks.sum() / 2
        if not ocr or (evidence.lines and not is_stamp):
            return evidence
    evidence = _from_ink(image, 0, ocr)
    if not ocr or not evidence.ink.any():
        return evidence
    quads = ocr.detect(image, evidence.height)
    if len(quads) and (turn := ocr.turn_of(image, quads)):
        evidence = _from_ink(turned(turn) if turned else image.rotate(turn, expand=True), turn, ocr)
        quads = ocr.detect(evidence.image, evidence.height)
    if len(quads):
        height = float(np.median(np.linalg.norm(quads[:, [1, 3]] - quads[:, :1], axis=2).min(axis=1)))
        evidence = replace(evidence, height=height, rules=_rules_among(quads, evidence, height))
    return replace(evidence._with_lines(quads), is_read_by_ocr=True)


def _rules_among(quads: np.ndarray, evidence: Evidence, height: float) -> np.ndarray:
    """Between the lines even a faint stroke is a rule. In a line's core, small letters only look like one."""
    boxes = [box_of(quad) for quad in quads]
    faint = without(faint_ink_of(np.asarray(evidence.image.convert("L"))), boxes, -height / 10)
    strong = without(rules_of(evidence.ink, height), boxes, -height / 4)
    return rules_of(faint, height) | strong | long_runs(evidence.ink, (round(3 * height), 1))


def _ink(image: Image.Image) -> np.ndarray:
    grey = np.asarray(image.convert("L"))
    if (ink := ink_of(grey)).mean() > _SPARSE:
        return ink
    faint = faint_ink_of(grey)
    is_faded = 5 * ink.sum() < faint.sum() and faint.mean() < 0.25  # more would be the paper's own texture
    return faint if is_faded else ink


def _from_ink(image: Image.Image, turn: int, ocr: Ocr | None) -> Evidence:
    ink = _ink(image)
    height = line_height_of(ink) or max(min(image.size) / 50, 8)
    return Evidence(image, turn, ink, rules_of(ink, height), height, ocr=ocr)


def _from_layer(image: Image.Image, layer: TextLayer, ocr: Ocr | None) -> Evidence:
    turn = text_layer.turn_of(layer)
    image, layer = image.rotate(turn, expand=True), text_layer.turned(layer, turn)
    rows = text_layer.layer_lines(layer)
    height = float(np.median([word.box[3] - word.box[1] for row in rows for word in row]))
    rules = rules_of(faint_ink_of(np.asarray(layer.background)), height)
    wrong = wrong_fonts(rows, image, ocr) if ocr else set()
    kept = []
    for row in rows:
        is_debris = sum(len(x.text) for x in row if not (x.confidence or x.is_maths)) > len(written(row)) / 4
        if (words := [word for word in row if word.font not in wrong]) and not is_debris:
            kept.append((words, corners_of(around(word.box for word in words))))
    ink = _ink(image)
    return Evidence(
        image, turn, ink, rules, height, lines_of(kept, Gaps(ink & ~rules, rules, height), image), ocr
    )
