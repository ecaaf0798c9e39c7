"""Rows of words, from a text layer or from OCR, as measured lines that are cut at gutters and rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from PIL.Image import Image

from ucr.document.markdown.words import is_spaced
from ucr.evidence.ink import Rectangle, around, box_of, window
from ucr.evidence.layout.lines import Line, measure
from ucr.evidence.ocr import Character, Ocr
from ucr.evidence.words import Word, looks_like_maths, written

Row = tuple[list[Word], np.ndarray]  # with its corners [4, 2], clockwise from the top left
_CLEAR = 16  # pixels of a line's height, from which its letters do not run together
_WIDE = "，。、；：？！）》”（《“"  # each leaves most of a character's width white


@dataclass(frozen=True)
class Gaps:
    """What stands between two characters of a row."""

    marks: np.ndarray
    rules: np.ndarray
    height: float  # the height of a usual line

    def is_ruled(self, box: Rectangle) -> bool:
        between = self.rules[window(box)]
        is_large_print = box[3] - box[1] > 1.5 * self.height  # whose own strokes are as long as rules
        return not is_large_print and between.size > 0 and bool((between.mean(axis=0) > 0.8).any())

    def white(self, box: Rectangle) -> int:
        """Return the width of the widest white channel through this rectangle."""
        return max(map(len, self.marks[window(box)].any(axis=0).tobytes().split(b"\x01")))

    def parts(self, last: Word, word: Word, *, may_be_ruled: bool) -> bool:
        """Whether a gutter or a rule parts two words.

        A wide space in justified prose is no gutter, since the lines above and below fill it.
        """
        top, bottom = word.box[1], word.box[3]
        height = bottom - top
        left, right = last.box[2] - height / 4, word.box[0] + height / 4
        if may_be_ruled and word.is_after_space and self.is_ruled((left, top, right, bottom)):
            return True
        least = height * (1.1 if last.text[-1] in _WIDE or word.text[0] in _WIDE else 0.55)
        if (
            word.box[0] - last.box[2] < 0.7 * least
            or (white := self.white((left, top + height / 5, right, bottom - height / 5))) < least
        ):
            return False
        up, down = (left, top - 3 * height, right, bottom), (left, top, right, bottom + 3 * height)
        return white > 2 * height or max(self.white(up), self.white(down)) > 0.45 * height


def lines_of(rows: Sequence[Row], gaps: Gaps, image: Image) -> list[Line]:
    pieces = [piece for row in rows for piece in _cut(row, gaps) if written(piece[0]).strip()]
    if not pieces:
        return []
    quads = np.array([quad for _, quad in pieces])
    lines = measure([written(words) for words, _ in pieces], quads, np.asarray(image.convert("L")))
    return [replace(line, words=tuple(words)) for line, (words, _) in zip(lines, pieces, strict=True)]


def _cut(row: Row, gaps: Gaps) -> Iterator[Row]:
    words, quad = row
    band = window(around(word.box for word in words))[0]
    may_be_ruled = bool(gaps.rules[band].any())
    cuts = [i for i in range(1, len(words)) if gaps.parts(words[i - 1], words[i], may_be_ruled=may_be_ruled)]
    if not cuts:
        yield row
        return
    left, _, right, _ = box_of(quad)
    for start, end in pairwise([0, *cuts, len(words)]):
        box = around(word.box for word in words[start:end])
        shares = ((edge - left) / max(right - left, 1) for edge in (box[0], box[2]))
        yield words[start:end], _between(quad, *shares)


def ocr_row(ocr: Ocr, image: Image, quad: np.ndarray, gaps: Gaps) -> Row:
    """Recognise the words of a line that the detector found."""
    width, height = np.linalg.norm(quad[[1, 3]] - quad[0], axis=1).tolist()
    is_upright = height < 2.5 * max(width, gaps.height)
    read = ocr.read(image, quad if is_upright else np.roll(quad, -1, axis=0))
    text = "".join(character.text for character in read).strip()
    if not (is_upright and text):  # no block need have it
        return [Word(text or "\ufffd", box_of(quad), "ocr", 0, is_maths=True)], quad

    spaces = [last.text.isspace() for last, x in pairwise([Character(" ", 0, 1), *read]) if x.text.strip()]
    read = [character for character in read if character.text.strip()]
    middles = [0.0, *((a.place + b.place) / 2 for a, b in pairwise(read)), 1.0]
    words: list[Word] = []
    for index, (character, place, probability) in enumerate(read):
        reach = (0.3 if is_spaced(character) else 0.45) * height / width
        box = box_of(
            _between(quad, max(middles[index], place - reach), min(middles[index + 1], place + reach))
        )
        is_after_space = spaces[index]
        if index and not is_after_space and (place - read[index - 1].place) * width > 0.45 * height:
            # The recogniser often writes no space between two cells.
            left, top, right, bottom = box_of(_between(quad, read[index - 1].place, place))
            core = (left, top + height / 5, right, bottom - height / 5)
            is_wide = character in _WIDE or read[index - 1].text in _WIDE
            is_after_space = (
                gaps.is_ruled((left, top, right, bottom)) or gaps.white(core) > (0.5 + is_wide) * height
            )
        confidence = probability if character.isalnum() else 1.0
        digit = character if character in "0123456789" and probability > 0.99 else ""
        if is_after_space or not is_spaced(words[-1].text[-1], character):
            words.append(Word(character, box, "ocr", confidence, is_after_space, sure_digits=digit))
        else:
            last = words[-1]
            box, confidence = around([last.box, box]), min(last.confidence, confidence)
            text, digits = last.text + character, last.sure_digits + digit
            words[-1] = replace(last, text=text, box=box, confidence=confidence, sure_digits=digits)
    _, top, right, bottom = box_of(quad)
    if right > image.width - height and gaps.marks[window((image.width - 2, top, image.width, bottom))].any():
        # The page's edge cuts it.
        words[-1] = replace(words[-1], confidence=0)
    words = [replace(x, is_maths=looks_like_maths(x.text), is_struck=_is_struck(x, image)) for x in words]
    return words, quad


def _is_struck(word: Word, image: Image) -> bool:
    """Whether one unbroken, thin stroke runs through its middle."""
    left, top, right, bottom = word.box
    height = bottom - top
    if len(word.text) < 2 or not any(map(str.isalnum, word.text)) or not _CLEAR <= height <= right - left:
        return False
    grey = np.asarray(image.crop((left + height / 5, top, right - height / 5, bottom)).convert("L"), float)
    ink = np.abs(grey - np.median(grey))
    inked = (ink > 0.4 * ink.max()).mean(axis=1)  # [rows]
    full = np.flatnonzero(inked > 0.98)
    is_one_stroke = 0 < len(full) < len(inked) / 6 and np.ptp(full) < len(full)
    return bool(is_one_stroke and 0.4 < full.mean() / len(inked) < 0.64)


def _between(quad: np.ndarray, start: float, end: float) -> np.ndarray:
    """Return the corners of a stretch of a line, given in fractions of its length."""
    top, bottom = (a + np.outer([start, end], b - a) for a, b in (quad[:2], quad[[3, 2]]))
    return np.array([top[0], top[1], bottom[1], bottom[0]])
