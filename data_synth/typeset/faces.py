"""Typefaces turn words and formulas into stamps. Every font comes from a package, so machines agree."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, Protocol

import matplotlib
import numpy as np
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont, features

from data_synth.typeset.marks import Stamp, Unsettable
from ucr.errors import InputError
from ucr.nano import pages as nano

# Fonts are named by strings, which the caches below hash and compare several times faster than paths.
BUNDLED = f"{matplotlib.get_data_path()}/fonts/ttf/"
SIMPLIFIED_CHINESE = 2  # its place in the font collection
_SPELLINGS = (
    (r"\\([lg]e)(?![a-zA-Z])", r"\\\1q"),
    (r"\\(?:[bB]igg?[lr]?|displaystyle|limits|nonumber)(?![a-zA-Z])", " "),
    (r"\\tfrac(?![a-zA-Z])", r"\\frac"),
    (r"\\frac(\d)(\d)", r"\\frac{\1}{\2}"),
    (r"\\(math[a-z]+) +(\w)", r"\\\1{\2}"),
    (r"\\tag\{([^{}]*)\}", r"\\qquad(\\mathrm{\1})"),
)
MAX_FORMULA, MAX_NESTING = 1000, 8  # the parser's time grows quickly with both


class Face(Protocol):
    @property
    def ascent(self) -> int: ...
    @property
    def descent(self) -> int: ...
    @property
    def space(self) -> float: ...

    def words(self, text: str) -> list[Stamp]:
        """Text without white space, as a stamp for each font that it needs."""

    def formula(self, latex: str) -> Stamp: ...


@dataclass(frozen=True)
class GridFace:
    """nano's glyphs. A stamp's extent is its cells, so that boxes lie on the grid."""

    bold: bool = False
    ascent = 0
    descent = nano.GLYPH_HEIGHT
    space = nano.GLYPH_WIDTH

    def words(self, text: str) -> list[Stamp]:
        if strange := re.search("[^!-~]", text):
            raise Unsettable(f"the nano style has only ASCII, and not {strange[0]!r}")

        def paint(canvas: Image.Image, x: int, y: int) -> None:
            ink = 255 - np.hstack(list(nano.atlas()[int(self.bold), list(text.encode())]))
            canvas.paste("black", (x, y), Image.fromarray(ink))

        width = len(text) * nano.GLYPH_WIDTH
        return [Stamp(width, (0, 0, width, nano.GLYPH_HEIGHT), paint, text)]

    def formula(self, latex: str) -> Stamp:
        raise Unsettable("the nano style has no formulas")


@dataclass(frozen=True)
class OutlineFace:
    fonts: tuple[str, ...]  # a character takes the first that has it
    size: int
    leading: float = 1.3
    bold: bool = False  # thickens the Chinese font, which comes in one weight
    maths: str = "cm"

    @property
    def ascent(self) -> int:
        return round(self.size * (self.leading / 2 + 0.3))

    @property
    def descent(self) -> int:
        return round(self.size * self.leading) - self.ascent

    @cached_property
    def space(self) -> float:
        return _font(_first_with(self.fonts, "n"), self.size).getlength(" ")

    def words(self, text: str) -> list[Stamp]:
        runs = groupby(text, partial(_first_with, self.fonts))
        return [_word("".join(run), path, self.size, self.bold) for path, run in runs]

    def formula(self, latex: str) -> Stamp:
        from matplotlib.font_manager import FontProperties

        depths = accumulate((c == "{") - (c == "}") for c in latex)
        if len(latex) > MAX_FORMULA or max(depths, default=0) > MAX_NESTING:
            raise Unsettable(f"a formula may have {MAX_FORMULA} characters and {MAX_NESTING} nested braces")
        if strange := [c for c in latex if ord(c) not in _characters(BUNDLED + "STIXGeneral.ttf")]:
            raise Unsettable(f"the maths fonts have no {strange[0]!r}")
        font = FontProperties(size=self.size, math_fontfamily=self.maths)
        try:
            drawn = _maths_parser().parse(f"${_in_mathtext(latex)}$", 72, font)
        except (ValueError, RecursionError):
            raise Unsettable(f"matplotlib's mathtext cannot draw {latex!r:.60}") from None
        ink = Image.fromarray(np.asarray(drawn.image))
        top = round(drawn.depth) - ink.height
        if (box := ink.getbbox()) is None:
            raise Unsettable(f"the formula {latex!r:.60} shows nothing")
        extent = (box[0], top + box[1], box[2], top + box[3])
        return Stamp(ink.width, extent, lambda canvas, x, y: canvas.paste("black", (x, y + top), ink))


def _in_mathtext(latex: str) -> str:
    """Common spellings that mathtext lacks, as ones that look the same."""
    for pattern, replacement in _SPELLINGS:
        latex = re.sub(pattern, replacement, latex)
    return latex


@cache
def cjk_font() -> str:
    """Imported only here, so that training on nano's pages runs without this large package."""
    from noto_cjk_sans_otc import FONT_PATH

    return str(FONT_PATH)


def check_font(path: Path) -> None:
    try:
        _characters(str(path))
    except (OSError, RuntimeError):
        raise InputError(f"{path}: cannot be read as a font; name a .ttf or .otf file in fonts=") from None


@lru_cache(maxsize=4096)  # a Chinese page repeats most of its characters, and they are slow to draw
def _word(text: str, path: str, size: int, bold: bool) -> Stamp:
    font, stroke = _font(path, size), 0.02 * size * (bold and path == cjk_font())
    left, top, right, bottom = map(round, font.getbbox(text, anchor="ls", stroke_width=stroke))
    ink: Image.Image | None = None

    def paint(canvas: Image.Image, x: int, y: int) -> None:
        nonlocal ink
        if ink is None:
            ink = Image.new("L", (right - left, bottom - top))
            ImageDraw.Draw(ink).text((-left, -top), text, 255, font, "ls", stroke_width=stroke)
        canvas.paste("black", (x + left, y + top), ink)

    return Stamp(font.getlength(text), (left, top, right, bottom), paint, text)


@lru_cache(maxsize=2**14)
def _first_with(fonts: tuple[str, ...], character: str) -> str:
    if unicodedata.bidirectional(character) in ("R", "AL"):
        raise Unsettable("scripts that run from right to left are not supported")
    if "\u0900" <= character < "\u10a0" and not features.check("raqm"):
        raise Unsettable("this script needs shaping; install libfribidi, which Pillow uses for it")
    for path in fonts:
        if ord(character) in _characters(path):
            return path
    raise Unsettable(f"no font has {character!r}; add one that does with fonts=[FILE]")


@cache
def _characters(path: str) -> frozenset[int]:
    return frozenset(FT2Font(path).get_charmap())


@lru_cache(maxsize=64)
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    # Shaping depends on the machine's libraries, so only the user's fonts, which may need it, get it.
    engine = ImageFont.Layout.BASIC if path == cjk_font() or path.startswith(BUNDLED) else None
    return ImageFont.truetype(path, size, SIMPLIFIED_CHINESE * (path == cjk_font()), layout_engine=engine)


@cache
def _maths_parser() -> Any:
    from matplotlib.mathtext import MathTextParser

    return MathTextParser("agg")
