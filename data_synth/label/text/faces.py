"""What a PDF's fonts say of a line: its size, and whether it is bold, italic or in typewriter type."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from ucr.document.readers.base import Glyph
from ucr.evidence.layout.lines import Line
from ucr.evidence.text_layer import TYPEWRITER

LARGER = 1.07  # times a size, from which another size can be told from it

_BOLD = re.compile(
    r"bold|black|heavy|demi|-medi|^(?:cm|sf|ec)(?:ss|s)?bx|^cmb\d|[-,]B[dI]?\b|(?-i:T[BZ]I?\b)", re.I
)
_ITALIC = re.compile(r"ital|obli|slant|^(?:cm|sf|ec)(?:bx)?(?:ti|sl)|[-,]B?It?\b|(?-i:T[BZ]?I\b)", re.I)
_NARROW, _WIDE = frozenset("fijlrt.,:;()/"), frozenset("abdeghmnopquw")


class Face(NamedTuple):
    size: float  # in pixels
    is_bold: bool  # whether all of the line is bold
    is_italic: bool
    font: str  # the font of most of the line
    typed: float  # the share of its characters that are in a typewriter font

    def is_sized_like(self, other: "Face") -> bool:
        return max(self.size, other.size) < LARGER * min(self.size, other.size)


@cache
def is_bold(font: str) -> bool:
    return _BOLD.search(font) is not None


@cache
def is_italic(font: str) -> bool:
    return _ITALIC.search(font) is not None


def glyphs_of(line: Line) -> list[Glyph]:
    return [glyph for word in line.words for glyph in word.glyphs]


def baseline_of(line: Line) -> float:
    origins = sorted(word.glyphs[0].origin[1] for word in line.words if word.glyphs and not word.script)
    return origins[len(origins) // 2] if origins else line.bottom - line.height / 4


def face_of(line: Line, typewriters: frozenset[str]) -> Face:
    """Return a line's typeface. Code, formulas and Chinese seldom take its weight, so they do not count."""
    glyphs = [glyph for word in line.words if not word.script for glyph in word.glyphs]
    if not glyphs:  # a form's field
        return Face(line.height / 1.2, False, False, "", 0)
    styles = Counter([(glyph.font, glyph.size) for glyph in glyphs])
    typed = sum(count for (font, _), count in styles.items() if font in typewriters) / len(glyphs)
    font, size = max(styles, key=lambda style: (style[0] not in typewriters, styles[style]))
    if styles[font, size] < len(glyphs) / 10:
        font, size = max(styles, key=styles.__getitem__)
    plain = (word for word in line.words if not (word.is_maths or word.script) and word.text[0] < "\u2e80")
    fonts = {
        word.glyphs[len(word.glyphs) // 2].font for word in plain if word.glyphs and word.text[0].isalnum()
    }
    fonts = fonts - typewriters or {font}
    return Face(size, all(map(is_bold, fonts)), all(map(is_italic, fonts)), font, typed)


def typewriter_fonts(lines: Iterable[Line]) -> frozenset[str]:
    """Return the fonts that are named as monospaced, or whose narrow and wide letters take equal room."""
    pairs: dict[str, list[tuple[Glyph, Glyph]]] = defaultdict(list)
    for word in (word for line in lines for word in line.words):
        if word.glyphs and len(sample := pairs[word.font]) < 60:
            sample += [(a, b) for a, b in pairwise(word.glyphs) if a.font == b.font == word.font]
    fonts = {glyph.font for line in lines for word in line.words for glyph in word.glyphs[-1:]} | set(pairs)
    return frozenset(font for font in fonts if TYPEWRITER.search(font) or _has_one_pitch(pairs[font]))


def _has_one_pitch(pairs: Sequence[tuple[Glyph, Glyph]]) -> bool:
    narrow, wide = (
        [(b.origin[0] - a.origin[0]) / max(a.size, 1) for a, b in pairs if a.text in letters]
        for letters in (_NARROW, _WIDE)
    )
    return len(narrow) > 1 and len(wide) > 1 and 0.4 < max(narrow + wide) < min(narrow + wide) + 0.04
