"""Words, rules and figures whose place is known before they are drawn, and text broken into lines.

All lengths are pixels.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from data_synth.render.figures import draw_figure
from data_synth.render.items import Unsettable
from ucr.nano import pages as nano
from ucr.nano.pages import GLYPH_HEIGHT, GLYPH_WIDTH

# "$5 or $6" is no formula.
_MATHS = re.compile(r"(?<!\\)\$(?:\$[^$]++\$|[^\s$][^$]*+(?<![\s\\])|\s[^$]++(?<=\s))\$(?!\d)")
_IN_ASCII = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "—": "--", "…": "..."})
_IN_ASCII |= dict.fromkeys([0xAD, 0x200B, 0x2060, 0xFE0F, 0xFEFF], "")


@dataclass(frozen=True)
class Mark:
    """A word, a figure, or else a black rule."""

    x: int
    y: int
    width: int
    height: int
    word: str = ""
    bold: bool = False
    figure: float | None = None  # its seed

    def paint(self, canvas: Image.Image) -> None:
        if self.word:
            ink = 255 - np.hstack(list(nano.atlas()[int(self.bold), list(self.word.encode())]))
            canvas.paste("black", (self.x, self.y), Image.fromarray(ink))
        elif self.figure is not None:
            canvas.paste(draw_figure(self.width, self.height, self.figure), (self.x, self.y))
        else:
            canvas.paste("black", (self.x, self.y, self.x + self.width, self.y + self.height))


@dataclass(frozen=True)
class Strip:
    """What a page break cannot cut: a line, a figure, or the rows of a table that a cell spans."""

    height: int
    marks: list[Mark]
    text: str = ""  # with the white space before it


def shifted(marks: Iterable[Mark], x: int, y: int) -> list[Mark]:
    return [replace(mark, x=mark.x + x, y=mark.y + y) for mark in marks]


def printable(text: str) -> str:
    """Return text as it will be drawn, so that the label holds nothing that the page does not show."""
    return unicodedata.normalize("NFC", text).translate(_IN_ASCII)


def set_lines(text: str, width: int, *, bold: bool = False, verbatim: bool = False) -> list[Strip]:
    """Break text greedily into strips, whose texts add up to it. `verbatim` text may look like maths."""
    if strange := re.search(r"[^!-~\s]", text):
        raise Unsettable(f"the nano style has only ASCII, and not {strange[0]!r}")
    if not verbatim and _MATHS.search(text):
        raise Unsettable("the nano style has no formulas")
    lines: list[Strip] = []
    marks: list[Mark] = []
    x, above, written = 0, 0, ""
    for before, word, shown in _words(text, width, verbatim):
        breaks, size = before.count("\n"), len(shown) * GLYPH_WIDTH
        gap = len(before.rpartition("\n")[2]) * GLYPH_WIDTH
        if marks and (breaks or x + gap + size > width):
            lines.append(Strip(above + GLYPH_HEIGHT, marks, written))
            above = (breaks > 1) * GLYPH_HEIGHT  # a blank line
            marks, written, x, gap = [], "", 0, gap if breaks else 0
        marks.append(Mark(min(x + gap, width - size), above, size, GLYPH_HEIGHT, shown, bold))
        x, written = marks[-1].x + size, written + before + word
    return [*lines, Strip(above + GLYPH_HEIGHT, marks, written)] if marks else []


def _words(text: str, width: int, verbatim: bool) -> Iterator[tuple[str, str, str]]:
    """Yield the white space before each word, the word, and its glyphs. One that is too long comes apart."""
    for before, word in re.findall(r"(\s*+)(\S++)", text):
        shown = word if verbatim else word.replace(r"\$", "$")
        if len(shown) * GLYPH_WIDTH <= width:
            yield before, word, shown
        elif width < GLYPH_WIDTH:
            raise Unsettable(f"{word!r:.60} is wider than its column")
        else:
            yield from (("" if index else before, letter, letter) for index, letter in enumerate(word))
