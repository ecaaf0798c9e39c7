"""A PDF's characters as lines of words. Only what can be seen on the rendered page is kept."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from statistics import median

import numpy as np
from PIL import ImageChops
from PIL.Image import Image

from ucr.document.markdown.words import is_spaced
from ucr.document.readers.base import Field, Glyph, TextLayer
from ucr.evidence.ink import Rectangle, around, window
from ucr.evidence.words import Word, has_symbol

ASCENT, DESCENT = 0.9, 0.3  # of a word's box, in font sizes, which makes it as tall as OCR's
_LONGEST_SCRIPT = 20  # characters
_VISIBLE = 16  # grey levels by which text must change the page
_SHOWN = 0.08  # of a letter's box, that it must change
_MATHS_FONT = re.compile(
    r"cm(?:mi|b?sy|ex)|ms[ab]m|math|symbol|rsfs|euf|eus|(?:mt|[tp]x)(?:mi|sy|ex)|bbm|dsrom|stmary|wasy|^xy",
    re.I,
)
TYPEWRITER = re.compile(
    r"mono(?!type)|monl|courier|consol|menlo|typewriter|(?:cm|sf|ec|tx|t1x)(?:sl|s|i)?tt", re.I
)
_BRACKET_FONT = re.compile(r"cmex|extension|mtex|[tp]xex|^xy", re.I)  # whose pieces pass as digits
_ORDINARY = "•·∗†‡§¶©®"  # TeX takes these from its maths fonts
# TeX's older fonts draw an accent as a character of its own.
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328"
_ACCENTS = dict(zip("`´ˆ˜¯˘˙¨˚˝ˇ¸˛", _COMBINING, strict=True))
_Style = tuple[str, bool, bool, bool]  # a glyph's script, and whether it is debris, maths and struck


def turn_of(layer: TextLayer) -> int:
    """Return the degrees anticlockwise by which to rotate the page so that most of its text is upright."""
    angles = Counter(round(glyph.angle / 90) % 4 for glyph in layer.glyphs)
    return -90 * max(angles, key=angles.__getitem__, default=0) % 360


def turned(layer: TextLayer, turn: int) -> TextLayer:
    glyphs, fields, background = layer.glyphs, layer.fields, layer.background
    for _ in range(turn // 90):
        width = background.width
        glyphs = [
            glyph._replace(
                box=_turned_box(glyph.box, width),
                origin=(glyph.origin[1], width - glyph.origin[0]),
                angle=(glyph.angle + 90) % 360,
            )
            for glyph in glyphs
        ]
        fields = [field._replace(box=_turned_box(field.box, width)) for field in fields]
        background = background.rotate(90, expand=True)
    return layer._replace(glyphs=glyphs, fields=fields, background=background)


def _turned_box(box: Rectangle, width: int) -> Rectangle:
    return box[1], width - box[2], box[3], width - box[0]


def visible(layer: TextLayer, page: Image) -> TextLayer:
    """Remove the text that lies under a picture, has the colour of its ground, or is off the page."""
    change = np.asarray(ImageChops.difference(page.convert("L"), layer.background)) > _VISIBLE
    boxes = np.array([glyph.box for glyph in layer.glyphs]).reshape(-1, 4) + np.array([-0.6, -0.6, 0.6, 0.6])
    words: list[list[tuple[Glyph, bool]]] = []
    places = boxes.round().clip(0, max(change.shape)).astype(int).tolist()
    for glyph, (left, top, right, bottom) in zip(layer.glyphs, places, strict=True):
        # The tip of a letter may show above the bar that covers it.
        least = _SHOWN * (right - left) * (bottom - top) if glyph.text.isalnum() else 0
        if glyph.is_after_space or not words or glyph.text > "\u2e80":
            words.append([])
        words[-1].append((glyph, bool(np.count_nonzero(change[top:bottom, left:right]) > least)))
    kept = ([glyph for glyph, is_seen in word if is_seen] for word in words)
    seen = [x for word, own in zip(words, kept, strict=True) if 2 * len(own) > len(word) for x in own]
    return layer._replace(glyphs=seen)


def layer_lines(layer: TextLayer) -> list[list[Word]]:
    """Return the lines of an upright page, in the file's order. A form's field is a line of its own."""
    background = np.asarray(layer.background)
    lines = [_words(glyphs, background) for glyphs in _lines(_with_accents(layer.glyphs))]
    return _uncovered(lines) + [_field_words(field) for field in layer.fields]


def _uncovered(lines: list[list[Word]]) -> list[list[Word]]:
    """Drop any line that was whited out and typed over. Only the later line's ink made it seem visible."""
    boxes = np.array([around(word.box for word in line) for line in lines]).reshape(-1, 4)
    kept = []
    for index, line in enumerate(lines):
        box, later = boxes[index], boxes[index + 1 :]
        is_level = (np.abs(later[:, [1, 3]] - box[[1, 3]]) < (box[3] - box[1]) / 4).all(axis=1)
        shared = np.minimum(later[:, 2], box[2]) - np.maximum(later[:, 0], box[0])
        over = [lines[index + 1 + i] for i in np.flatnonzero(is_level & (shared > 0.7 * (box[2] - box[0])))]
        if not any(
            sum(len(word.text) for word in other if word.confidence and not word.is_maths) > 1
            for other in over
        ):
            kept.append(line)
    return kept


def _with_accents(glyphs: Sequence[Glyph]) -> list[Glyph]:
    joined: list[Glyph] = []
    for glyph in glyphs:
        if joined and (glyph.text in _ACCENTS or joined[-1].text in _ACCENTS):
            accent, letter = (glyph, joined[-1]) if glyph.text in _ACCENTS else (joined[-1], glyph)
            text = unicodedata.normalize("NFC", letter.text.replace("ı", "i") + _ACCENTS[accent.text])
            if len(text) == 1 and letter.box[0] - 1 < (accent.box[0] + accent.box[2]) / 2 < letter.box[2] + 1:
                is_first = len(joined) < 2 or letter.box[0] - joined[-2].box[2] > 0.2 * letter.size
                joined[-1] = letter._replace(text=text, is_after_space=joined[-1].is_after_space and is_first)
                continue
        joined.append(glyph)
    return joined


def _lines(glyphs: Sequence[Glyph]) -> list[list[Glyph]]:
    lines: list[list[Glyph]] = []
    for glyph in glyphs:
        if lines and _follows(lines[-1][-1], glyph):
            lines[-1].append(glyph)
        else:
            lines.append([glyph])
    return lines


def _follows(last: Glyph, glyph: Glyph) -> bool:
    size = max(last.size, glyph.size)
    if last.angle or glyph.angle:
        return last.angle == glyph.angle and np.hypot(*np.subtract(glyph.origin, last.origin)) < 2 * size
    return (
        abs(glyph.origin[1] - last.origin[1]) < 0.7 * size and -size < glyph.box[0] - last.box[2] < 3 * size
    )


def _words(glyphs: Sequence[Glyph], background: np.ndarray) -> list[Word]:
    if glyphs[0].angle:  # a label on an axis, a stamp or a watermark, which no block need have
        text = "".join(" " * glyph.is_after_space + glyph.text for glyph in glyphs).strip()
        box = around(glyph.box for glyph in glyphs)
        return [Word(text, box, "text_layer", 0, is_maths=True, glyphs=tuple(glyphs))]
    size = median(glyph.size for glyph in glyphs)
    if size < glyphs[0].size < 1.6 * size and len(glyphs) < _LONGEST_SCRIPT:  # most of it is a script
        size = glyphs[0].size
    baseline = median(glyph.origin[1] for glyph in glyphs if glyph.size > 0.9 * size)
    struck = _struck(glyphs, baseline, size, background)

    runs: list[tuple[_Style, bool, list[Glyph]]] = []  # each word's style, and whether a space is before it
    was_wide = False
    for last, glyph, is_struck in zip([None, *glyphs], glyphs, struck, strict=False):
        rise = (baseline - glyph.origin[1]) / size
        script = "" if glyph.size > 0.9 * size else "^" if rise > 0.2 else "_" if rise < -0.1 else ""
        if not script and "0" <= glyph.text <= "9":
            script = _drawn_script(glyph)
        gap = (glyph.box[0] - last.box[2]) / size if last else np.inf
        is_after_space = (glyph.is_after_space and gap > (0.25 if script else 0.1)) or gap > 0.9
        is_wide, debris, maths = _kind(glyph.text, glyph.font)
        style = (script, debris, maths, is_struck)
        if is_after_space or is_wide or was_wide or runs[-1][0] != style:
            runs.append((style, is_after_space, []))
        runs[-1][2].append(glyph)
        was_wide = is_wide
    top, bottom = baseline - ASCENT * size, baseline + DESCENT * size
    words = [
        Word(
            "".join([plain(glyph.text) for glyph in run]),
            (min([glyph.box[0] for glyph in run]), top, max([glyph.box[2] for glyph in run]), bottom),
            "text_layer",
            float(not debris),
            is_after_space,
            script,
            run[0].font,
            maths,
            is_struck,
            glyphs=tuple(run),
        )
        for (script, debris, maths, is_struck), is_after_space, run in runs
    ]
    return list(_in_context(words, background.shape[1] - size / 6))


def _drawn_script(digit: Glyph) -> str:
    """Tell a raised (^) or lowered (_) digit by its shape.

    A font's own superior and inferior digits have the size and the baseline of their line.
    """
    top, bottom = ((digit.origin[1] - digit.box[edge]) / max(digit.size, 1) for edge in (1, 3))
    if top - bottom > 0.52:
        return ""
    return "^" if bottom > 0.2 else "_" if bottom < -0.06 and top < 0.4 else ""


def _in_context(words: list[Word], edge: float) -> Iterator[Word]:
    for last, word, following in zip([None, *words], words, [*words[1:], None], strict=False):
        # A small letter that stands alone, beside another or on a symbol is part of a formula.
        is_stacked = any(other and other.script for other in (last, following))
        is_loose = last is not None and (last.is_maths or word.is_after_space)
        if word.box[2] > edge and len(words) > 1:  # the page's edge cuts it
            word = replace(word, confidence=0)
        yield replace(word, is_maths=True) if word.script and (is_stacked or is_loose) else word


@cache
def _kind(character: str, font: str) -> tuple[bool, bool, bool]:
    """Return whether a character is wide, whether it is debris, and whether it is maths."""
    return not is_spaced(character[0]), is_debris(character, font), is_maths(character, font)


@cache
def plain(character: str) -> str:
    """Spell out a ligature, and replace the radicals that some fonts give for Chinese characters."""
    if "\ud800" <= character <= "\udfff":
        return "\ufffd"
    is_variant = "\ufb00" <= character <= "\ufb06" or "\u2f00" <= character <= "\u2fdf"
    return unicodedata.normalize("NFKC", character) if is_variant else character


@cache
def is_debris(character: str, font: str) -> bool:
    # Scripts that run from the right, or that reorder their letters, are often stored as drawn.
    is_reordered = "\u0590" <= character <= "\u0dff" or "\ufb1d" <= character <= "\ufdff"
    is_unknown = unicodedata.category(character)[0] == "C" or character == "\ufffd"
    # A maths font has no accented letters, so such a code stands for a Greek one.
    is_unknown |= "\xa0" < character <= "\u024f" and character not in "×÷±¬·°§¶" and is_maths(character, font)
    return is_unknown or is_reordered or "\ufe70" <= character <= "\ufefc" or bool(_BRACKET_FONT.search(font))


@cache
def is_maths(character: str, font: str) -> bool:
    return has_symbol(character) or (character not in _ORDINARY and bool(_MATHS_FONT.search(font)))


def is_variable(glyph: Glyph) -> bool:
    """Whether it is a letter of a formula. Word processors take the μ of a unit from the font Symbol."""
    is_unit = glyph.text in "μµΩ" and "symbol" in glyph.font.lower()
    return glyph.text.isalpha() and is_maths(glyph.text, glyph.font) and not is_unit


def _struck(glyphs: Sequence[Glyph], baseline: float, size: float, background: np.ndarray) -> list[bool]:
    """Whether a thin stroke runs through each glyph, and ends where the struck text does."""
    band = background[window((0, baseline - 0.75 * size, background.shape[1], baseline + 0.02 * size))]
    left, right = max(round(glyphs[0].box[0]), 0), round(glyphs[-1].box[2])
    if len(band) < 5 or right <= left or np.ptp(band[:, left:right] if left < band.shape[1] else 0) < 40:
        return [False] * len(glyphs)
    edges = band[[0, -1]].astype(np.int16)
    middle = band[round(0.3 * len(band)) : round(0.85 * len(band))]
    crossed = (np.abs(middle - edges[0]).max(axis=0) > 40) & (np.abs(edges[0] - edges[1]) < 20)  # [width]

    def is_crossed(start: float, end: float) -> bool:
        part = crossed[max(round(start), 0) : max(round(end), 0)]
        return bool(part.size > 0 and part.mean() > 0.7)

    found = []
    for is_struck, run in groupby(glyphs, lambda glyph: is_crossed(glyph.box[0], glyph.box[2] + 1)):
        start, _, end, _ = around(boxes := [glyph.box for glyph in run])
        goes_on = is_crossed(start - 2 * size, start) or is_crossed(end, end + 2 * size)
        found += [is_struck and not goes_on] * len(boxes)
    return found


def _field_words(field: Field) -> list[Word]:
    return [Word(field.value, field.box, "text_layer", is_field=True)]
