"""A page's evidence. Lengths are pixels of the upright page."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from PIL import Image

from ucr.document.boxes import share_inside
from ucr.document.markdown.words import compounds_in, join_lines
from ucr.evidence.ink import (
    Rectangle,
    around,
    box_of,
    clusters_of,
    corners_of,
    grown,
    page_ink,
    window,
    without,
)
from ucr.evidence.layout import arrange
from ucr.evidence.layout.columns import columns_of
from ucr.evidence.layout.lines import Body, Line, rows_of
from ucr.evidence.layout.tables import ruled_tables
from ucr.evidence.lines import Gaps, lines_of, ocr_row
from ucr.evidence.ocr import Ocr
from ucr.evidence.pose import Pose
from ucr.evidence.words import SURE, Word, is_legible, source_of

_FEW = 2.5  # letters. Less ink is taken for a speck.
INK_OF_A_LETTER = 0.14  # in squares of a line's height


@dataclass(frozen=True, eq=False)
class Evidence:
    image: Image.Image  # upright
    pose: Pose
    ink: np.ndarray
    rules: np.ndarray
    height: float  # the height of a usual line
    lines: list[Line] = field(default_factory=list)  # cut at wide gaps and at rules
    ocr: Ocr | None = None
    is_read_by_ocr: bool = False  # all over, so that ink without a line holds no text
    drawn: np.ndarray | None = None  # with a text layer: the ink of the page without its text
    is_partial: bool = False  # the text layer has a garbled font, or is only a stamp on a scan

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
        read = [x.box for x in self.lines if source_of(x.words) == "ocr" and is_legible(x.words)]
        read += [word.box for line in self.lines for word in line.words if word.source == "text_layer"]
        return without(self.marks, read, self.height / 4)

    @cached_property
    def printed(self) -> list[Line]:
        """The lines without a watermark, which is large and lies across others."""

        def is_watermark(line: Line) -> bool:
            is_large = min(line.height, line.width) > 2.2 * self.height
            return is_large and sum(share_inside(other.box, line.box) > 0.2 for other in self.lines) > 2

        return [line for line in self.lines if not is_watermark(line)]

    @cached_property
    def _with_ruled_tables(self) -> list[Line]:
        return ruled_tables(self.printed, self.rules, self.height)

    @cached_property
    def tables(self) -> list[Line]:
        """The tables that are drawn with rules."""
        return [line for line in self._with_ruled_tables if line.label]

    @cached_property
    def all_tables(self) -> list[Line]:
        """The ruled tables, and also those whose cells only line up."""
        groups = arrange(self._with_ruled_tables, self.body, self.image.height)
        return [group for group in groups if group.label == "table"]

    @cached_property
    def compounds(self) -> set[str]:
        return compounds_in(line.text for line in self.lines)

    @property
    def kinds(self) -> tuple[str, ...]:
        sources = {word.source for line in self.lines for word in line.words}
        used = {
            "ink": True,
            "text_layer": "text_layer" in sources,
            "ocr": self.is_read_by_ocr or "ocr" in sources,
        }
        return tuple(kind for kind, is_used in used.items() if is_used)

    @cached_property
    def is_blank(self) -> bool:
        """Whether the page shows nothing.

        Dust and folds do not count, nor do holes and shadows in a margin where OCR finds no text.
        """
        words = (word for line in self.lines for word in line.words)
        if any(x.source == "text_layer" or (x.confidence and x.text.strip("oO0●○•·.")) for x in words):
            return False
        width, height = self.image.size
        margin, dust = 0, max(min(width, height) / 100, 4)
        if self.is_read_by_ocr:
            margin, dust = round(min(width, height) / 10), 1.5 * dust
        inner = self.ink[margin : height - margin, margin : width - margin]
        for left, top, right, bottom in clusters_of(inner, (2, 4)):
            short, long = sorted((right - left, bottom - top))
            is_fold = self.is_read_by_ocr and short < dust and long > 0.7 * min(inner.shape)
            if long >= dust and not is_fold:
                return False
        return True

    def text(self) -> str:
        """Return the lines as running text, column by column."""
        rows = (row for column in columns_of(self.lines, self.height) for row in rows_of(column))
        return join_lines([" ".join(line.text for line in row) for row in rows])

    def shelved(self) -> "Shelved":
        rules, about = np.packbits(self.rules), (self.is_read_by_ocr, self.kinds, self.is_blank)
        lines = [replace(x, words=tuple(replace(word, glyphs=()) for word in x.words)) for x in self.lines]
        return Shelved(self.pose, rules, self.height, lines, *about)

    def crop(self, box: Rectangle) -> tuple[Image.Image, tuple[int, int]]:
        """Return the part of the image in `box`, clipped to the page, and its left and top."""
        rows, columns = window(box)
        corner = columns.start, rows.start
        right, bottom = min(columns.stop, self.image.width), min(rows.stop, self.image.height)
        return self.image.crop((*corner, right, bottom)), corner

    def room_in(self, box: Rectangle) -> float:
        """Estimate how many letters the unread marks in this box could be."""
        return float(self.unread[window(box)].sum()) / (INK_OF_A_LETTER * self.height**2)

    def unread_text(self, skipped: Sequence[Rectangle]) -> list[Rectangle]:
        """Find the groups of unread marks that may be text: several side by side, and no mere speck."""
        if not self.unread.any():
            return []
        marks = without(self.unread, skipped, self.height / 2)
        if np.count_nonzero(marks) < _FEW * INK_OF_A_LETTER * self.height**2:
            return []
        groups = clusters_of(marks, (self.height, 2 * self.height))
        return [box for box in groups if self._may_be_text(box, marks[window(box)])]

    def _may_be_text(self, box: Rectangle, marks: np.ndarray) -> bool:
        is_large = box[2] - box[0] > 1.2 * self.height and box[3] - box[1] > 0.4 * self.height
        return (
            is_large and marks.sum() > _FEW * INK_OF_A_LETTER * self.height**2 and len(clusters_of(marks)) > 1
        )

    def second_reading(self, words: Sequence[Word]) -> str:
        """Run OCR on these words by themselves, leaving out the characters that it is unsure of."""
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
        """Return a copy with OCR's lines added in this part of the page, where the text layer has none."""
        if not self.ocr:
            return self
        crop, corner = self.crop(grown(box, self.height))
        return self.with_lines(self.ocr.detect(crop, self.height) + np.array(corner), skipped)

    def with_lines(self, quads: np.ndarray, skipped: Sequence[Rectangle] = ()) -> "Evidence":
        """Return a copy with the detected lines [lines, 4, 2] that are new and outside `skipped`."""
        assert self.ocr
        unread, gaps, rows = without(self.unread, skipped), Gaps(self.marks, self.rules, self.height), []
        for quad in quads:
            place = window(box_of(quad))
            if not self.lines or unread[place].sum() > 0.5 * self.marks[place].sum():
                rows.append(ocr_row(self.ocr, self.image, quad, gaps))
        return replace(self, lines=self.lines + lines_of(rows, gaps, self.image))


@dataclass(frozen=True, eq=False)
class Shelved:
    """Evidence without the page's pixels, in a fiftieth of the memory."""

    pose: Pose
    rules: np.ndarray  # eight pixels to a byte
    height: float
    lines: list[Line]
    is_read_by_ocr: bool
    kinds: tuple[str, ...]
    is_blank: bool

    def restored(self, upright: Image.Image, ocr: Ocr | None) -> Evidence:
        ink = page_ink(upright)
        rules = np.unpackbits(self.rules, count=ink.size).reshape(ink.shape).astype(bool)
        return Evidence(upright, self.pose, ink, rules, self.height, self.lines, ocr, self.is_read_by_ocr)
