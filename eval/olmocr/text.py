"""How olmOCR-Bench normalises text, and finds one text in another."""

import re
import unicodedata
from functools import lru_cache

from rapidfuzz import fuzz

from eval.scorer.scan import rewrite, spans

_PLAIN = str.maketrans("‘’‚“”„＿–—‑‒−\xb5", "'''\"\"\"_-----μ")


@lru_cache(maxsize=256)  # a page is normalised for each of its tests
def normalise(text: str) -> str:
    """Quirk: any two stars or underscores go, however far apart they are."""
    text = re.sub(r"\s+", " ", re.sub("<br/?>", " ", text))
    text = _unwrapped(_unwrapped(text, "**"), "__")
    text = _unwrapped(_unwrapped(re.sub("</?[bi]>", "", text), "*"), "_")
    return unicodedata.normalize("NFC", text).translate(_PLAIN)


def _unwrapped(text: str, mark: str) -> str:
    return rewrite(text, spans(text, [(re.escape(mark), mark)]), lambda span: span.body)


def contains(text: str, wanted: str, max_diffs: int) -> bool:
    """Quirk: it also holds if the text is the shorter of the two, and lies within what is wanted."""
    return fuzz.partial_ratio(wanted, text) / 100 >= 1 - max_diffs / len(wanted)


def starts_of(wanted: str, text: str, max_diffs: int) -> list[int]:
    """Where the text has it within so many edits. Of near matches that overlap, only the best counts."""
    from fuzzysearch import find_near_matches  # here, since the packages for a GPU run leave it out

    return sorted(match.start for match in find_near_matches(wanted, text, max_l_dist=max_diffs))
