"""Keeping text apart from markup, where a page shows `<PAGE>` or `<eos>` among its words.

No dialect has escapes. So where text spells a marker, we put a mark after its first character, and neither a
parser nor a tokenizer then finds the marker. A model never sees the mark: it reads and writes such text in
ordinary tokens, and the mark is put back when they are decoded.
"""

import re
from collections.abc import Iterable

QUOTED = "\ufdd2"  # one of Unicode's noncharacters, which no text holds


def quote(text: str, markers: re.Pattern[str]) -> str:
    return markers.sub(lambda marker: marker[0][0] + QUOTED + marker[0][1:], text)


def unquote(text: str) -> str:
    return text.replace(QUOTED, "")


def any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, spellings)) or "(?!)")


def mentions_of(markers: str) -> re.Pattern[str]:
    """Build a pattern for markers that are mentioned in a sentence, for output whose tokens are unknown.

    A model writes a real one at the start of a line, or right after the text or marker before it.
    """
    places = (
        rf"(?<=\S )(?:{markers})(?!<)",  # after a word
        rf"(?:(?<=<FORK>)|(?<=<CHILD>)|(?<=<\|/det\|>))(?:{markers})(?= ?\w)",  # before a block's first word
        rf"(?<=[\"'`(])(?:{markers})(?=[\"'`)])",  # in quotation marks
    )
    return re.compile(f"(?=<)(?:{'|'.join(places)})", re.I)
