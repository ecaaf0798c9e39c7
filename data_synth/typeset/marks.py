"""Ink whose extent is known before it is drawn. All lengths are pixels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image, ImageDraw

Extent = tuple[int, int, int, int]  # left, top, right, bottom


class Unsettable(Exception):
    """A block that cannot be drawn as it is labelled. The message says why."""


@dataclass(frozen=True)
class Stamp:
    """A word, a formula, a rule or a figure. Text has its origin at the left end of its baseline."""

    advance: float
    extent: Extent
    paint: Callable[[Image.Image, int, int], object]
    word: str = ""  # if it is plain text


class Mark(NamedTuple):
    x: int
    y: int
    stamp: Stamp


@dataclass(frozen=True)
class Strip:
    """What a page break cannot cut: a line, a figure, or the rows of a table that a cell spans."""

    height: int
    marks: list[Mark]
    text: str = ""  # with the white space before it


def shifted(marks: Iterable[Mark], x: int, y: int) -> list[Mark]:
    return [Mark(mark.x + x, mark.y + y, mark.stamp) for mark in marks]


def extent_of(marks: Iterable[Mark]) -> Extent:
    left, top, right, bottom = zip(
        *((x + s.extent[0], y + s.extent[1], x + s.extent[2], y + s.extent[3]) for x, y, s in marks),
        strict=True,
    )
    return min(left), min(top), max(right), max(bottom)


def rectangle(width: int, height: int, fill: str = "black") -> Stamp:
    def paint(canvas: Image.Image, x: int, y: int) -> None:
        ImageDraw.Draw(canvas).rectangle((x, y, x + width - 1, y + height - 1), fill)

    return Stamp(width, (0, 0, width, height), paint)
