"""Compares the glyphs of a PDF with the text of the source, and cuts that text where they part."""

import re
import unicodedata
from collections.abc import Iterable

from data_synth.render.items import FORMULA, Text, cut, flatten, plain
from data_synth.render.latex import letters_of, sorted_letters
from data_synth.render.markup_text import BREAK, NO_BREAK
from ucr.evidence.structure import Run

Place = tuple[int, int]  # a page of the chapter, and a column
Placed = dict[Place, list[Run]]

_UNSEEN = re.compile(rf"[\s{BREAK}{NO_BREAK}]")
_GAP = re.compile(r"\n+| +")
_LINE_END_HYPHEN = "\xad"


class Mismatch(Exception):
    """The glyphs of the PDF are not the text of the source."""


def formula_glyph(latex: str, runs: list[Run]) -> str:
    """Return what stands for a formula if the runs show its letters, and otherwise their glyphs."""
    glyphs = "".join(run.text for run in runs)
    is_shown = "\0" not in glyphs and sorted_letters(glyphs) == letters_of(latex)
    return FORMULA if is_shown else f"${glyphs}$"


def glyphs_of(runs: Iterable[Run]) -> str:
    """Return the characters that runs show. A hyphen that ends a run may be the typesetter's."""
    shown, last = [], ""
    for run in runs:
        text = _UNSEEN.sub("", run.text)
        # PDFium repeats a letter for each accent that is painted apart from it.
        is_repeated = text == run.text and last.endswith(text) and any(map(_is_mark, text[-1:]))
        if text and not is_repeated:
            shown.append(text[:-1] + _LINE_END_HYPHEN if text.endswith("-") else text)
        last = text
    return "".join(shown)


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M"


def parts_of(text: Text, runs: Placed, marker: str = "") -> dict[Place, Text]:
    """Cut a text where its glyphs change column. Every glyph must be in it, and all of it in the glyphs."""
    flat, position = flatten(text), 0
    parts: dict[Place, Text] = {}
    for place in sorted(runs):
        shown = glyphs_of(runs[place])
        if marker and not parts:
            if not shown.startswith(marker):
                raise Mismatch(f"the PDF has {shown[:8]!r} in the place of the marker {marker!r}")
            shown = shown[len(marker) :]
        end, hyphenated = _match(flat, position, shown)
        # The space or the newline at which it was cut belongs to neither part. A line's indent stays.
        gap = _GAP.match(flat, position) if parts else None
        parts[place] = cut(text, gap.end() if gap else position, end) + plain("-" * hyphenated)
        position = end
    if flat[position:].strip():
        raise Mismatch(f"the PDF lacks {flat[position:]!r:.40}")
    return parts


def _match(flat: str, position: int, shown: str) -> tuple[int, bool]:
    """Follow glyphs through a text. Return where they end, and whether with a hyphen that the text lacks."""
    hyphenated, size = False, len(flat)
    for index, glyph in enumerate(shown):
        at = position
        while at < size and flat[at] in " \n":
            at += 1
        hyphenated = False
        if at < size and (flat[at] == glyph or (flat[at] == "-" and glyph == _LINE_END_HYPHEN)):
            position = at + 1
        elif glyph == _LINE_END_HYPHEN and 0 < at == position < size:
            hyphenated = True
        else:
            raise Mismatch(
                f"the PDF has {shown[index : index + 20]!r} in the place of {flat[at : at + 20]!r}"
            )
    return position, hyphenated
