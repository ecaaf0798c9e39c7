"""Lines of text, measured on the page. Lengths are pixels of the page with its skew taken out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ucr.document.markdown.words import is_spaced
from ucr.evidence.ink import Rectangle, around, box_of, window
from ucr.evidence.words import Word, written


@dataclass(frozen=True, eq=False)
class Line:
    """A line or a piece of one. With a `label` it is a figure or a table, to be put in order among them."""

    text: str
    left: float
    top: float
    right: float
    bottom: float
    box: Rectangle  # on the image as it is
    stroke: float = 0.0  # the thickness of its letters' strokes, which grows with both size and weight
    label: str | None = None
    size: float = 0.0  # its letters' mean width, which tells type sizes apart better than a box's height
    words: tuple[Word, ...] = ()  # where it is evidence

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2

    @property
    def centre(self) -> float:
        return (self.left + self.right) / 2

    @cached_property
    def letters(self) -> int:
        """The length in letters, where a Chinese character counts as two."""
        return _letters(self.text)

    @classmethod
    def of(cls, parts: Sequence["Line"], text: str | None = None, label: str | None = None) -> Self:
        edges = around((part.left, part.top, part.right, part.bottom) for part in parts)
        weight = sum(part.width + 1 for part in parts)
        stroke = sum(part.stroke * (part.width + 1) for part in parts) / weight
        size = sum(part.size * (part.width + 1) for part in parts) / weight
        text = " ".join(part.text for part in parts) if text is None else text
        words = tuple(word for part in parts for word in part.words)
        return cls(text, *edges, around(part.box for part in parts), stroke, label, size, words)

    def part(self, words: Sequence[Word]) -> Self:
        """Return the piece of the line that holds these of its words."""
        left, top, right, bottom = around(word.box for word in words)
        shift = self.left - self.box[0]
        return replace(
            self,
            text=written(words),
            left=left + shift,
            right=right + shift,
            box=(left, top, right, bottom),
            words=tuple(words),
        )


class Body(NamedTuple):
    """What is usual for the lines of a page."""

    height: float
    stroke: float = 0.0
    size: float = 0.0

    @classmethod
    def of(cls, lines: Sequence[Line]) -> Self:
        weighted = [line for line in lines for _ in range(1 + min(line.letters, 80) // 8)]
        return cls(*np.median([(line.height, line.stroke, line.size) for line in weighted], axis=0).tolist())


def _letters(text: str) -> int:
    return len(text) if text.isascii() else 2 * len(text) - sum(map(is_spaced, text))


def measure(texts: Sequence[str], quads: np.ndarray, grey: np.ndarray | None) -> list[Line]:
    """Measure lines of text on a page.

    `quads` is [lines, 4, 2], with the corners in any order, and `grey` is [height, width].
    """
    skew = _skew(quads)
    level = quads @ np.array([[np.cos(skew), -np.sin(skew)], [np.sin(skew), np.cos(skew)]])
    lines = []
    for text, quad, corners in zip(texts, quads, level, strict=True):
        # The mean of each side, since a detector's box leans a little even on a level line.
        (left, top), (right, bottom) = np.sort(corners, axis=0).reshape(2, 2, 2).mean(axis=1).tolist()
        box = box_of(quad)
        stroke = 0.0 if grey is None else _stroke(grey[window(box)])
        edges, text = (left, top, max(right, left + 1), max(bottom, top + 1)), " ".join(text.split())
        lines.append(Line(text, *edges, box, stroke, size=(right - left) / _letters(text)))
    return lines


def _skew(quads: np.ndarray) -> float:
    """Return the median angle of the long lines, in radians."""
    by_x = np.take_along_axis(quads, quads[..., :1].argsort(axis=1), axis=1)
    run, rise = (by_x[:, 2:].mean(axis=1) - by_x[:, :2].mean(axis=1)).T
    long = run > 6 * np.abs(by_x[:, 0, 1] - by_x[:, 1, 1])
    return float(np.median(np.arctan2(rise[long], run[long]))) if long.sum() >= 3 else 0.0


def _stroke(pixels: np.ndarray) -> float:
    """Estimate the thickness of strokes, as twice the ink over the length of its outline."""
    if min(pixels.shape) < 2:
        return 0.0
    paper = np.bincount(pixels[:, ::3].ravel()).cumsum().searchsorted(pixels.size / 6)  # about the median
    ink = np.abs(pixels.astype(np.float32) - np.float32(paper))
    ink = (ink - 0.1 * ink.max()).clip(min=0)  # the grain of paper is no ink
    outline = np.sqrt(np.diff(ink, axis=0)[:, 1:] ** 2 + np.diff(ink, axis=1)[1:] ** 2).sum()
    return float(2 * ink.sum() / max(outline, 1))


def rows_of(lines: Iterable[Line]) -> list[list[Line]]:
    """Group lines into rows from the top, each from the left. A figure or a table has a row to itself."""
    rows: list[list[Line]] = []
    for line in sorted(lines, key=lambda line: (line.top if line.label else line.middle, line.left)):
        widest = max(rows[-1], key=lambda part: part.width) if rows else None
        beside = widest and abs(line.middle - widest.middle) < 0.45 * max(line.height, widest.height)
        if widest and beside and not (line.label or widest.label):
            rows[-1].append(line)
        else:
            rows.append([line])
    return [sorted(row, key=lambda line: line.left) for row in rows]


def strips_of(lines: Iterable[Line], slack: float) -> list[list[Line]]:
    """Return, from the left, the groups that white channels part. Their boxes may overlap by `slack`."""
    strips: list[list[Line]] = []
    edge = -np.inf
    for line in sorted(lines, key=lambda line: line.left):
        narrowest = (
            min(line.width, edge - strips[-1][0].left) if strips else 0
        )  # a lone digit may be all of it
        if line.left > edge - min(slack, narrowest / 2):
            strips.append([])
        strips[-1].append(line)
        edge = max(edge, line.right)
    return strips
