"""Breaking text into lines: greedily, at white space and between Chinese characters."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from data_synth.typeset.faces import Face, GridFace
from data_synth.typeset.marks import Mark, Stamp, Strip, Unsettable

Alignment = Literal["left", "centre", "right", "justify"]

# "$5 or $6" is no formula.
_MATHS = r"(?<!\\)\$(?:\$[^$]++\$|[^\s$][^$]*+(?<![\s\\])|\s[^$]++(?<=\s))\$(?!\d)"
_WIDE = "\u3040-\u30ff\u3400-\u9fff"
_OPENING, _CLOSING = "（《“「", "，。、；：？！）》”」"
_WIDE_UNIT = rf"[{_OPENING}]*+[{_WIDE}][{_CLOSING}]*+"
_UNIT = re.compile(rf"(\s*+)({_WIDE_UNIT}|(?:{_MATHS}|(?!{_WIDE_UNIT})\S)++)")
_CODE_UNIT = re.compile(r"(\s*+)(\S++)")
_INVISIBLE = dict.fromkeys([0xAD, 0x200B, 0x2060, 0xFE0F, 0xFEFF])
_TYPEWRITTEN = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "—": "--", "…": "..."})
_MAX_STRETCH = 0.6  # of the line height, in one gap; a line that needs more stays ragged


@dataclass(frozen=True)
class _Unit:
    """Text that no line break cuts."""

    before: str  # white space
    text: str
    stamps: list[Stamp]

    @property
    def width(self) -> float:
        return sum(stamp.advance for stamp in self.stamps)


def set_lines(
    text: str, face: Face, width: int, align: Alignment = "left", indent: int = 0, *, verbatim: bool = False
) -> list[Strip]:
    """The strips' texts add up to `text`. Only `verbatim` text keeps its line breaks and shows dollars."""
    lines: list[Strip] = []
    placed: list[tuple[float, _Unit]] = []
    x, above = float(indent), 0
    for unit in _units(text, face, width - indent, verbatim):
        breaks = unit.before.count("\n")
        gap = len(unit.before.rpartition("\n")[2]) * face.space
        if placed and (breaks or x + gap + unit.width > width):
            lines.append(_line(placed, face, width - x, align, above))
            above = (breaks > 1) * (face.ascent + face.descent)  # a blank line
            placed, x, gap = [], 0, gap if breaks else 0
        placed.append((min(x + gap, width - unit.width), unit))
        x = placed[-1][0] + unit.width
    last = "left" if align == "justify" else align
    return [*lines, _line(placed, face, width - x, last, above)] if placed else []


def printable(text: str, face: Face) -> str:
    """Text as it will be drawn, so that the label holds nothing that the page does not show."""
    text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    return text.translate(_TYPEWRITTEN) if isinstance(face, GridFace) else text


def widths(text: str, face: Face) -> tuple[float, float]:
    """Of the widest part that cannot be broken, and of the whole on one line."""
    units = list(_units(text, face, 10**6, verbatim=False))
    whole = sum(unit.width + len(unit.before) * face.space for unit in units)
    return max((unit.width for unit in units), default=0), whole


def _units(text: str, face: Face, width: int, verbatim: bool) -> Iterator[_Unit]:
    for before, chunk in (_CODE_UNIT if verbatim else _UNIT).findall(text):
        parts = [chunk] if verbatim else re.split(f"({_MATHS})", chunk)
        unit = _Unit(before, chunk, [])
        for index, part in enumerate(parts):
            if index % 2:
                unit.stamps.append(face.formula(part.strip("$ ")))
            elif part:
                unit.stamps.extend(face.words(part if verbatim else part.replace(r"\$", "$")))
        if unit.width <= width:
            yield unit
        elif len(parts) == 1 and len(chunk) > 1:  # such as an address
            for index, character in enumerate(chunk):
                yield _Unit("" if index else before, character, face.words(character))
        else:
            raise Unsettable(f"{chunk!r:.60} is wider than its column")


def _line(placed: list[tuple[float, _Unit]], face: Face, slack: float, align: Alignment, above: int) -> Strip:
    stretch = slack / max(len(placed) - 1, 1) if align == "justify" else 0
    if stretch > _MAX_STRETCH * (face.ascent + face.descent):
        stretch = 0
    start = {"centre": slack / 2, "right": slack}.get(align, 0)
    extents = [stamp.extent for _, unit in placed for stamp in unit.stamps if not stamp.word]
    baseline = above + max([face.ascent, *(-extent[1] for extent in extents)])
    marks = []
    for index, (x, unit) in enumerate(placed):
        x += start + index * stretch
        for stamp in unit.stamps:
            marks.append(Mark(round(x), baseline, stamp))
            x += stamp.advance
    height = baseline + max([face.descent, *(extent[3] for extent in extents)])
    return Strip(height, marks, "".join(unit.before + unit.text for _, unit in placed))
