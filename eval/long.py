"""Failures of long outputs that no official scorer measures: loops, lost pages and early stops."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice

from eval.scorer import Pair
from ucr.document import Document
from ucr.document.cycles import is_cycle, period_at
from ucr.document.dialects import get_dialect

NGRAMS = (20, 35)
# A loop is this many characters, in which a piece stands at least so many times back to back.
LOOP_LENGTH, LOOP_REPEATS, LONGEST_PIECE = 150, 5, 2000
LOST = 0.9  # a page counts as lost from this edit distance on
UNRELATED = 0.7  # the matcher pairs leftovers whatever they say, and such text scores about 0.8

_PROBE = 16
_MARKUP = re.compile(r"</?[a-z][^<>]{0,200}>|!\[[^\]\n]{0,200}\]\([^)\n]{0,200}\)")
_CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_CJK}]|[^\W{_CJK}]+")


def distinct(text: str, n: int) -> float | None:
    """Return the share of distinct n-grams of words and CJK characters, or None if there are no n-grams."""
    words = _WORD.findall(_MARKUP.sub(" ", text))
    if len(words) < n:
        return None
    ngrams = zip(*(islice(words, start, None) for start in range(n)), strict=False)
    return len(set(map(hash, ngrams))) / (len(words) - n + 1)  # a book's n-grams would take gigabytes


def find_loops(text: str) -> Iterator[str]:
    """Yield the stretches of a text that repeat themselves, without their markup and white space."""
    text, start = _squeeze(text), 0
    while start <= len(text) - LOOP_LENGTH:
        period = period_at(text, start, _PROBE, LONGEST_PIECE)
        end = start + max(LOOP_LENGTH, LOOP_REPEATS * period)
        if not is_cycle(text, start, end - start, period):
            start += _PROBE
            continue
        while end < len(text) and text[end] == text[end - period]:
            end += 1
        yield text[start:end]
        start = end


def _squeeze(text: str) -> str:
    return "".join(_MARKUP.sub("", text).split())


def looping_pages(markdown: str, parsed: Document | None, reference: str, pages: int) -> int:
    """Count the pages that loop.

    The raw output is used if there is one, because a page that was decoded again has lost its loop.
    """
    reference = _squeeze(reference)

    def loops(text: str) -> int:
        return sum(stretch not in reference for stretch in find_loops(text))  # a document may repeat too

    if parsed is None:
        return min(loops(markdown), pages)
    read = get_dialect(parsed.dialect).parse_page
    texts = ("".join(block.text for block in (read(p.raw) if p.raw else p.blocks)) for p in parsed.pages)
    return min(sum(loops(text) > 0 for text in texts), pages)


def page_edits(
    pairs: Iterable[Pair], pages: int, kinds: Container[str], unrelated: float = 1
) -> list[float | None]:
    """Return the pooled edit distance of the pairs that start on each page, or None for a page without any.

    A pair that is further apart than `unrelated` counts as wholly wrong.
    """
    edits, lengths = Counter[int | None](), Counter[int | None]()
    for pair in pairs:
        if pair.kind in kinds:
            edits[pair.page] += pair.edits if pair.edits <= unrelated * pair.length else pair.length
            lengths[pair.page] += pair.length
    return [edits[page] / lengths[page] if lengths[page] else None for page in range(1, pages + 1)]


def lost_pages(edits: Sequence[float | None], parsed: Document | None) -> list[int]:
    """Return the pages whose content the prediction lacks, and those that the parser never reached."""
    lost = {number for number, edit in enumerate(edits, 1) if edit is not None and edit >= LOST}
    if parsed is not None:
        written = {page.number for page in parsed.pages if page.is_written}
        lost |= set(range(1, len(edits) + 1)) - written
    return sorted(lost)


def stops_early(edits: Sequence[float | None], lost: Container[int]) -> bool | None:
    """Return whether the last page with content is lost, or None if fewer than two pages have content."""
    filled = [number for number, edit in enumerate(edits, 1) if edit is not None]
    return filled[-1] in lost if len(filled) > 1 else None
