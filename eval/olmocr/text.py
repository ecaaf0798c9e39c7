"""How olmOCR-Bench normalises text, and finds one text in another."""

import re
import unicodedata
from functools import lru_cache

from rapidfuzz import fuzz

from eval.scorer.scan import rewrite, spans

_PLAIN = str.maketrans("‘’‚“”„＿–—‑‒−\xb5", "'''\"\"\"_-----μ")


@lru_cache(maxsize=256)  # a page is normalised for each of its tests
def normalise(text: str) -> str:
    """Normalise white space, emphasis and punctuation.

    Quirk: any two stars or underscores are removed, however far apart they are.
    """
    text = re.sub(r"\s+", " ", re.sub("<br/?>", " ", text))
    text = _unwrapped(_unwrapped(text, "**"), "__")
    text = _unwrapped(_unwrapped(re.sub("</?[bi]>", "", text), "*"), "_")
    return unicodedata.normalize("NFC", text).translate(_PLAIN)


def _unwrapped(text: str, mark: str) -> str:
    return rewrite(text, spans(text, [(re.escape(mark), mark)]), lambda span: span.body)


def contains(text: str, wanted: str, max_diffs: int) -> bool:
    """Return whether the text contains `wanted`, allowing for `max_diffs` differences.

    Quirk: it also holds if the text is the shorter of the two and lies within `wanted`.
    """
    return fuzz.partial_ratio(wanted, text) / 100 >= 1 - max_diffs / len(wanted)


def starts_of(wanted: str, text: str, max_diffs: int) -> list[int]:
    """Return where `wanted` starts in the text, within `max_diffs` edits.

    Among overlapping matches, the first of the best counts. The benchmark takes any of the best, and which
    one changes from run to run.
    """
    if not max_diffs:
        return [found.start() for found in re.finditer(f"(?={re.escape(wanted)})", text)]
    groups: list[list[tuple[int, int]]] = []
    for start, edits in enumerate(_edits_by_end(wanted[::-1], text[::-1])[::-1]):
        if edits <= max_diffs:
            if not groups or start - groups[-1][-1][1] >= len(wanted):
                groups.append([])
            groups[-1].append((edits, start))
    return [min(group)[1] for group in groups]


def _edits_by_end(wanted: str, text: str) -> list[int]:
    """Return the fewest edits of a match ending at each character (Myers' bit-parallel algorithm, 1999)."""
    places: dict[str, int] = {}
    for index, character in enumerate(wanted):
        places[character] = places.get(character, 0) | 1 << index
    every, last = (1 << len(wanted)) - 1, 1 << len(wanted) - 1
    rising, falling, edits, found = every, 0, len(wanted), []  # the steps down one column of the table
    for character in text:
        equal = places.get(character, 0) | falling
        level = ((equal & rising) + rising ^ rising) | equal
        up, down = falling | ~(level | rising), rising & level  # the steps from the last column to this one
        edits += bool(up & last) - bool(down & last)
        rising, falling = (down << 1 | ~(level | up << 1)) & every, up << 1 & level & every
        found.append(edits)
    return found
