"""A document as one string, keeping only the spaces that change its meaning."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from eval.strict.characters import (
    CURRENCIES,
    FRACTION,
    LINE_END_HYPHEN,
    NEXT_COLUMN,
    NEXT_ROW,
    OPEN,
    mark_broken_words,
)
from ucr.document.markdown.words import is_spaced

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

OTHER, LETTER, DIGIT, POINT, COMMA, SPACE = range(6)
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")  # Thai, Lao, Burmese and Khmer
_BEFORE_POINT = rf" =<>≤≥(\[{CURRENCIES}{OPEN}{NEXT_COLUMN}{NEXT_ROW}±+\-"  # after others, it is a full stop
_NUMBER = re.compile(rf"(?:([-+±])[{CURRENCIES}]?)?((?:(?<![^{_BEFORE_POINT}])\.)?\d+(?:[.,]\d+)*)")


class Stream:
    """A document's characters. `spaced` is for people to read, and `text` is what is compared.

    The arrays have an entry for each character of `text`.
    """

    def __init__(self, spaced: str, items: Indices, places: Indices, in_maths: Mask) -> None:
        self.spaced, self._items, self._places, self._in_maths = spaced, items, places, in_maths
        codes = np.frombuffer(spaced.encode("utf-32-le", "surrogatepass"), np.uint32)
        distinct, inverse = np.unique(codes, return_inverse=True)
        classes = np.array([_class_of(chr(code)) for code in distinct.tolist()], np.int8)[inverse]
        self._kept = np.flatnonzero(_counts(codes, classes))
        self.codes, self.classes = codes[self._kept], classes[self._kept]
        self.text = self.codes.tobytes().decode("utf-32-le", "surrogatepass")
        self.items = items[self._kept]  # the item that each character is of
        self.places = places[self._kept]  # these ascend in the document's own order
        self.in_maths = in_maths[self._kept]

    @classmethod
    def of(cls, texts: Sequence[str], maths: Iterable[Iterable[str]] = ()) -> "Stream":
        """Join texts into a stream. `maths` lists, for each text, the parts that its formulas drew."""
        spaced = mark_broken_words("".join(text + " " for text in texts))
        items = np.repeat(np.arange(len(texts)), [len(text) + 1 for text in texts])
        in_maths, offset = np.zeros(len(spaced), bool), 0
        for text, formulas in zip(texts, maths, strict=False):
            end = 0
            for formula in formulas:
                if (start := text.find(formula, end)) >= 0:
                    end = start + len(formula)
                    in_maths[offset + start : offset + end] = True
            offset += len(text) + 1
        return cls(spaced, items, np.arange(len(spaced)), in_maths)

    def __len__(self) -> int:
        return len(self.text)

    def shown(self, start: int, end: int) -> str:
        return self.spaced[self._kept[start] : self._kept[end - 1] + 1].strip() if start < end else ""

    def numbers(self, ignored: Mask) -> list[str]:
        """Return the numbers, with their signs, points and separators, skipping the `ignored` characters."""
        text = self.codes[~ignored].tobytes().decode("utf-32-le", "surrogatepass")
        return [sign + digits for sign, digits in _NUMBER.findall(text)]

    def extents(self) -> dict[int, tuple[int, int]]:
        """Return where each item starts and ends in `text`, without the space that may follow it."""
        starts = np.flatnonzero(np.diff(self.items, prepend=-1))
        ends = np.append(starts[1:], len(self))[: len(starts)]
        ends -= self.classes[ends - 1] == SPACE
        return dict(
            zip(self.items[starts].tolist(), zip(starts.tolist(), ends.tolist(), strict=True), strict=True)
        )

    def rearranged(self, removed: Iterable[tuple[int, int]], appended: Iterable[tuple[int, int]]) -> "Stream":
        """Return a copy with stretches of `text` removed and appended, and a space at each seam."""
        edges = [0, *(edge for stretch in sorted(removed) for edge in stretch), len(self)]
        stretches: list[tuple[int, int]] = []
        for start, end in [*zip(edges[::2], edges[1::2], strict=True), *appended]:
            if (
                stretches
                and 0 <= start - stretches[-1][1] <= 1
                and not self.text[stretches[-1][1] : start].strip()
            ):
                start = stretches.pop()[0]
            if self.text[start:end].strip():
                stretches.append((start, end))
        ranges = [(self._kept[start], self._kept[end - 1] + 1) for start, end in stretches]
        spaced = "".join(self.spaced[start:end] + " " for start, end in ranges)
        index = np.concatenate([np.arange(0), *(np.r_[start:end, end - 1] for start, end in ranges)])
        return Stream(spaced, self._items[index], self._places[index], self._in_maths[index])


@cache
def _class_of(character: str) -> int:
    if character.isdecimal():
        return DIGIT
    if unicodedata.category(character)[0] in "LM" and is_spaced(character) and not _UNSPACED.match(character):
        return LETTER
    return {".": POINT, ",": COMMA, " ": SPACE}.get(character, OTHER)


def _counts(codes: NDArray[np.uint32], classes: NDArray[np.int8]) -> Mask:
    """Mask the characters that count. A space counts only if it separates two words or two numbers."""
    is_space = classes == SPACE
    # A soft hyphen within a word is invisible.
    counts = ~is_space & ((codes != ord(LINE_END_HYPHEN)) | np.roll(is_space, -1))
    visible = np.flatnonzero(counts)
    padded = np.pad(classes[visible], 1)
    earlier, left, right, later = padded[:-3], padded[1:-2], padded[2:-1], padded[3:]  # around each gap
    is_gap = is_space[visible[1:] - 1]
    then_digit = (later == DIGIT) & ~np.append(is_gap[1:], False)[: len(is_gap)]
    parts = (left == right) & np.isin(left, (LETTER, DIGIT))
    parts &= ~((left == DIGIT) & (np.append(codes[visible], 0)[2:] == ord(FRACTION)))  # 1 ½ is 1½
    parts |= (earlier == DIGIT) & np.isin(left, (POINT, COMMA)) & (right == DIGIT)  # 1. 5
    parts |= (left == DIGIT) & (right == COMMA) & then_digit  # 1 ,5
    parts |= np.isin(left, (LETTER, DIGIT)) & (right == POINT) & then_digit  # of .5
    counts[visible[1:][is_gap & parts] - 1] = True
    return counts
