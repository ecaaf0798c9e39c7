"""Running text that a line, a column or a page cut: whether it goes on, and how the pieces join."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from itertools import pairwise

LETTERED_ITEM = re.compile(r"(?:[a-z]|[ivx]{2,4})[.)] ")

_MIN_CUT_LENGTH = 30  # anything shorter is as likely a label, a date or a byline
_COMPOUND = re.compile(r"\b\w++(?:-\w++)++")
_WORD = re.compile(r"\w*+(?!-)")
_CONJUNCTION = re.compile(r"(?:and|or|und|oder|bzw\.|sowie) ")  # "pre- and postwar", "Ein- und Ausgabe"
# English and German words that end no sentence, and that have a capital only where they begin one.
_LEADING = re.compile(
    "the|an|of|in|to|for|with|by|from|and|or|der|die|das|den|dem|des|eine[mnrs]?|im|vom|von|zu[mr]|für|und|oder"
)


def is_spaced(*characters: str) -> bool:
    """Chinese and Japanese put no space between words. Korean, though as wide, does."""
    return not any(unicodedata.east_asian_width(c) in "WF" and not "가" <= c <= "힣" for c in characters)


def runs_on(start: str, rest: str) -> bool:
    """Whether `start` stops inside a sentence, and `rest` begins inside one."""
    if len(start) < _MIN_CUT_LENGTH or not rest or LETTERED_ITEM.match(rest):
        return False
    if start[-1] in "，、\xad" or (rest[0].islower() and (start[-1].isalnum() or start[-1] in ",-")):
        return True
    # A name, a German noun or a Chinese word does not show where its sentence begins.
    line = start.rpartition("\n")[2]
    if len(line) < _MIN_CUT_LENGTH or not rest[0].isalpha():
        return False
    if not is_spaced(rest[0]):
        return line[-1].isalpha() and not is_spaced(line[-1])
    unfinished = _LEADING.fullmatch(line.rpartition(" ")[2]) or (line[-1] == "-" and line[-2].isalpha())
    return bool(unfinished) and not _LEADING.fullmatch(rest.partition(" ")[0].lower())


def compounds_in(texts: Iterable[str]) -> set[str]:
    """The pairs of words that these texts spell with a hyphen, in lower case."""
    words = (word for text in texts for word in _COMPOUND.findall(text.lower()))
    return {"-".join(pair) for word in words for pair in pairwise(word.split("-"))}


def join_lines(texts: Sequence[str], compounds: Container[str] = ()) -> str:
    """A hyphen at the end of a piece goes, unless it is the word's own or `compounds` spells it so."""
    parts = list(texts[:1])
    for start, rest in pairwise(texts):
        word = start.rpartition(" ")[2]
        attached = word[-2:-1].isalnum() and word[-1] in "-–—/"
        if attached and word[-1] == "-" and _CONJUNCTION.match(rest):
            parts.append(" ")
        elif word.endswith("\xad") or _is_broken(word, rest, compounds):
            parts[-1] = start[:-1]
        elif not attached and is_spaced(start[-1], rest[0]):
            parts.append(" ")
        parts.append(rest)
    return "".join(parts)


def _is_broken(word: str, rest: str, compounds: Container[str]) -> bool:
    """Whether the typesetter added the hyphen that ends `word`."""
    head, _, stem = word[:-1].lstrip("([\"'“‘„«»").rpartition("-")
    ending = _WORD.match(rest)
    if not (word.endswith("-") and stem.isalpha() and ending and ending[0][:1].islower()):
        return False
    if head and not stem.istitle():  # "state-of-" is cut at its own hyphen, but not "Zariski-Topo-"
        return False
    return not stem.isupper() and f"{stem}-{ending[0]}".lower() not in compounds


def is_between_sentences(start: str, rest: str) -> bool:
    """Whether `start` ends a sentence, and `rest` may begin one."""
    return start.rstrip(")]\"'”’» ").endswith(tuple(".!?。！？")) and not rest[:1].islower()
