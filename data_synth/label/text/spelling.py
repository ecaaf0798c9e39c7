"""Build the text of a line of prose, a listing or a displayed formula from its glyphs."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from data_synth.label.text.faces import glyphs_of, is_bold, is_italic
from data_synth.label.text.latex import FUNCTIONS, is_misread, latex_of
from ucr.document.markdown.words import is_spaced, join_lines
from ucr.document.readers.base import Glyph
from ucr.evidence.ink import around, window
from ucr.evidence.layout.lines import Line
from ucr.evidence.text_layer import is_variable, plain
from ucr.evidence.words import Word, spelt, written

_OPERATORS = "+=-−/|<>*"
_OPENING, _CLOSING = "([{⟨", ")]}⟩"
_WIDE_SIGNS = "，。、；：？！（）《》"  # their ink leaves a gap that is no space
_CUT_ADDRESS = re.compile(r"(?:://|www\.|\bdoi:)\S*[./_=?&#:-]$|\b(?:https?|doi):/{0,2}$")


class Spelt(NamedTuple):
    words: list[Word]  # as a block's text has them. A formula is one word.
    is_exact: bool = True  # it has no formula that had to be left as plain characters

    @property
    def text(self) -> str:
        return written(self.words)


def prose_of(words: Sequence[Word], drawn: np.ndarray) -> Spelt:
    """Spell a line of prose, with its formulas as LaTeX.

    `drawn` is the ink of the page without its text, where a fraction has its bar.
    """
    if not any(word.is_maths or word.script for word in words):
        return Spelt(_cleaned(words))
    pieces = [piece for word in words for piece in _pieces(word)]
    is_exact = True
    for start, end in reversed(list(_formulas(pieces))):
        span = pieces[start:end]
        glyphs = [glyph for word in span for glyph in word.glyphs]
        if not _needs_latex(span, glyphs):
            continue
        if latex := _latex(glyphs, words, drawn):
            box = around(word.box for word in span)
            pieces[start:end] = [
                Word(f"${latex}$", box, "text_layer", 1, span[0].is_after_space, is_maths=True)
            ]
        else:
            is_exact = False
    return Spelt(_cleaned(pieces), is_exact)


def _needs_latex(span: Sequence[Word], glyphs: Sequence[Glyph]) -> bool:
    """Return whether a stretch needs LaTeX. Prose may have a single sign, arrow or exponent of its own."""
    is_unknown = any(is_misread(x.text, x.font) for x in glyphs) or not all(x.confidence for x in span)
    signs = sum(word.is_maths and not word.script and word.text not in "<>{}|/\\.," for word in span)
    is_stacked = len({word.script for word in span}) == 3
    return is_unknown or is_stacked or signs > 1 or any(map(is_variable, glyphs))


def formula_of(words: Sequence[Word], drawn: np.ndarray) -> str | None:
    return _latex([glyph for word in words for glyph in word.glyphs], words, drawn)


def _latex(glyphs: Sequence[Glyph], line: Sequence[Word], drawn: np.ndarray) -> str | None:
    others = [glyph for word in line for glyph in word.glyphs]
    if not glyphs:
        return None
    size = max(glyph.size for glyph in others)
    baseline = median(glyph.origin[1] for glyph in others if glyph.size > 0.9 * size)
    left, top, right, bottom = around(glyph.box for glyph in glyphs)
    if drawn[window((left + 2, top - size / 8, right - 2, min(bottom, baseline)))].any():
        return None
    return latex_of(glyphs, baseline, size)


def _pieces(word: Word) -> Iterator[Word]:
    """Split a word into runs of letters and single signs, since a formula may end inside it: "n)-th"."""
    if len(word.glyphs) < 2 or word.script or word.text.isalpha():
        yield word
        return
    is_after_space = word.is_after_space
    for are_letters, run in groupby(word.glyphs, lambda glyph: glyph.text.isalpha()):
        for glyphs in [tuple(run)] if are_letters else zip(run):
            text = "".join(plain(glyph.text) for glyph in glyphs)
            yield replace(word, text=text, glyphs=glyphs, is_after_space=is_after_space)
            is_after_space = False


def _formulas(pieces: Sequence[Word]) -> Iterator[tuple[int, int]]:
    """Yield the stretches in a maths font, with the digits, operators and brackets in the text font."""
    start = 0
    for index, piece in enumerate([*pieces, None]):
        is_prose = piece is None or not _may_be_maths(piece)
        if is_prose or (index > start and piece and _is_apart(pieces[index - 1], piece)):
            first, end = _trimmed(pieces, start, index)
            if any(word.is_maths or word.script for word in pieces[first:end]):
                yield first, end
            start = index + is_prose


def _may_be_maths(piece: Word) -> bool:
    if piece.is_maths or piece.script or piece.text in FUNCTIONS:
        return bool(piece.glyphs)
    is_vector = piece.text.isascii() and is_bold(piece.font)
    return len(piece.text) == 1 and (piece.text in "0123456789()[].,;:!+=/|<>" or is_vector)


def _is_apart(last: Word, piece: Word) -> bool:
    """Return whether a space ends a formula: after the text's punctuation, or next to a number or bracket."""
    if not piece.is_after_space or last.text in _OPERATORS or piece.text in _OPERATORS or piece.text == ":":
        return False
    if last.text in _OPENING or piece.text in _CLOSING:
        return False
    if last.text in ".,;":
        return not last.is_maths and last.text != ";"
    is_sign = any(word.is_maths and not word.text.isalnum() for word in (last, piece))
    is_function = last.text in FUNCTIONS or piece.text in FUNCTIONS
    return not (is_sign or is_function or (piece.is_maths and (last.is_maths or last.script)))


def _trimmed(pieces: Sequence[Word], start: int, end: int) -> tuple[int, int]:
    """Trim a formula of the sentence's punctuation, and of brackets that open or close outside it."""
    while start < end:
        first, last = pieces[start], pieces[end - 1]
        depth = sum((x.text in _OPENING) - (x.text in _CLOSING) for x in pieces[start:end] if not x.script)
        if not last.script and (last.text in ".,;:([" or (last.text in ")]" and depth < 0)):
            end -= 1
        elif not first.script and (first.text in ".,;:!)]" or (first.text in "([" and depth > 0)):
            start += 1
        else:
            break
    return start, end


def _cleaned(words: Sequence[Word]) -> list[Word]:
    cleaned = []
    for last, word in zip([None, *words], words, strict=False):
        if last and word.is_after_space and _is_closed_up(last, word):
            word = replace(word, is_after_space=False)
        if word.is_maths and not word.confidence:  # a wrong letter would look right
            word = replace(word, text="\ufffd")
        elif "$" in word.text and (word.glyphs or word.is_field) and not word.script:
            word = replace(word, text=spelt(word).replace("$", r"\$"), is_struck=False)
        cleaned.append(word)
    return cleaned


def _is_closed_up(last: Word, word: Word) -> bool:
    """Return whether PDFium mistook the gap beside a wide sign or after italics for a space."""
    gap = (word.box[0] - last.box[2]) / (word.box[3] - word.box[1])
    if last.text[-1] in _WIDE_SIGNS or word.text[0] in _WIDE_SIGNS:
        return gap < 1.2
    return (
        gap < 0.22
        and word.text[0] in ")],.;’”"
        and (is_italic(last.font) or last.is_maths or bool(last.script))
    )


def joined(texts: Sequence[str], compounds: Container[str]) -> str:
    """Join a paragraph's lines. A web address is broken without a hyphen, and must get no space."""
    whole = list(texts[:1])
    for text in texts[1:]:
        is_cut = _CUT_ADDRESS.search(whole[-1].rpartition(" ")[2]) and not re.match(
            r"[A-Z][a-z]*+[ ,]|[^\w/]", text
        )
        whole += [whole.pop() + text] if is_cut else [text]
    return join_lines(whole, compounds)


def code_of(rows: Sequence[Line], typewriters: Container[str]) -> str:
    """Return a listing's text, with its indents, its runs of spaces and its empty lines."""
    lines = [glyphs_of(row) for row in rows]
    steps = [
        b.origin[0] - a.origin[0]
        for line in lines
        for a, b in pairwise(line)
        if not b.is_after_space and a.text.isascii()
    ]
    pitch = max(median(steps) if steps else 0.6 * lines[0][0].size, 1)
    leading = max(min((b.middle - a.middle for a, b in pairwise(rows)), default=1), 0.8 * rows[0].height)
    margin, text = min(line[0].origin[0] for line in lines), ""
    for index, line in enumerate(lines):
        if index:
            text += "\n" * max(round((rows[index].middle - rows[index - 1].middle) / leading), 1)
        at = margin
        for last, glyph in zip([None, *line], line, strict=False):
            spaces = round((glyph.origin[0] - at) / pitch) if glyph.is_after_space or last is None else 0
            if last and glyph.is_after_space and glyph.box[0] - last.box[2] > glyph.size / 4:
                spaces = max(spaces, glyph.font not in typewriters or last.font not in typewriters)
            text += " " * spaces + plain(glyph.text)
            at = glyph.origin[0] + (pitch if is_spaced(glyph.text[0]) else glyph.size)
    return text
