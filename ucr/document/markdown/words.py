"""Running text that a line, a column or a page cut: whether it goes on, and how the pieces join."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

from ucr.document.blocks import STRUCK

LETTERED_ITEM = re.compile(r"(?:[a-z]|[ivx]{2,4})[.)] ")

_MIN_CUT_LENGTH = 30  # anything shorter is as likely a label, a date or a byline
_COMPOUND = re.compile(r"\w++(?:-\w++)*+")
_WORD = re.compile(r"\w*+(?!-)")
_CONJUNCTION = re.compile(r"(?:and|or|und|oder|bzw\.|sowie) ")  # "pre- and postwar", "Ein- und Ausgabe"
# English and German words that end no sentence, and that have a capital only where they begin one.
_LEADING = re.compile(
    "the|an|of|in|to|for|with|by|from|and|or|der|die|das|den|dem|des|eine[mnrs]?|im|vom|von|zu[mr]|für|und|oder"
)
_JOINING = ("and", "or", "und", "oder")  # these may end a list item

# English words that keep their hyphen. The document's own spelling comes first.
_NUMBER_WORD = "one|two|three|four|five|six|seven|eight|nine|(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
_FIRST_PART = re.compile(f"self|well|ill|half|cross|quasi|tert|cis|{_NUMBER_WORD}")
_NO_SECOND_PART = re.compile(  # "self-ish", "cross-ing", "ill-ness" and "six-teen" are one word each
    r".{1,2}|(?:ish|less|ness|ing|teen|een|tie[st]|iary|self|way|road|over|word|bar|walk|hood|tern)(?:s|ly|th|h|ness)?"
    r"|(?:ustr|umin|usi|egal|egi|iter)\w*+"
)
_SECOND_PART = re.compile(
    "based|known|free|like|specific|dependent|independent|oriented|driven|related|friendly|aware|defined|induced"
    "|dimensional|shaped|sized|level|scale|term|quality|purpose|called|made|owned|intensive|sensitive"
    "|resistant|effective|efficient|proof|valued|tuned|tuning|looking|making|readable|only|rich"
    "|grained|soluble|up|off"
)
_ADJECTIVE = re.compile("high|low|long|short|real|full|part|large|small|open|first|second|third|higher|lower")
_NOUN = re.compile(
    "time|order|range|speed|source|party|class|cost|risk|resolution|frequency|world|life|text|income|power"
    "|performance|pressure|density|energy|rank|run|lived|standing|lasting|ended|year|distance|temperature"
)
_PREFIX = re.compile(
    "un|in|im|dis|mis|de|re|pre|co|cor|inter|over|under|sub|up|down|mid|multi|non|be|pro|fore|ab"
)


@lru_cache(maxsize=2**14)
def is_spaced(*characters: str) -> bool:
    """Whether these characters' scripts put spaces between words.

    Chinese and Japanese do not, but Korean does.
    """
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


def stops_short(text: str) -> bool:
    """Whether text ends in a broken word, or in a word that not even a list item or a cell ends with."""
    word = text.rpartition(" ")[2]
    is_broken = word[-2:-1].isalpha() and word[-1] in "-\xad"
    return is_broken or (bool(_LEADING.fullmatch(word)) and word not in _JOINING)


def compounds_in(texts: Iterable[str]) -> set[str]:
    """Return the words of these texts, and their hyphenated pairs of words, in lower case."""
    words = [word.split("-") for text in texts for word in _COMPOUND.findall(text.lower())]
    pairs = {"-".join(pair) for parts in words for pair in pairwise(parts)}
    return pairs | {part for parts in words for part in parts}


def join_lines(texts: Sequence[str], compounds: Container[str] = ()) -> str:
    """Join pieces of text. A final hyphen is dropped, unless it is the word's own or in `compounds`."""
    parts = list(texts[:1])
    for start, rest in pairwise(texts):
        end, beginning = start.replace(STRUCK, ""), rest.replace(STRUCK, "")
        word = end.rpartition(" ")[2]
        space = " " + STRUCK if start.endswith(STRUCK) and rest[1:2] == STRUCK else " "
        attached = word[-2:-1].isalnum() and word[-1] in "-–—/"
        if attached and word[-1] == "-" and _CONJUNCTION.match(beginning):
            parts.append(space)
        elif word.endswith("\xad") or _is_broken(word, beginning, compounds):
            parts[-1] = start.rstrip(STRUCK)[:-1]
        elif not attached and is_spaced(*end[-1:], *beginning[:1]):
            parts.append(space)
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
    if stem.isupper() or len(stem) == 1:  # no typesetter leaves one letter behind: n-hexane
        return False
    first, second = stem.lower(), ending[0].lower()
    if f"{first}-{second}" in compounds:
        return False
    return first + second in compounds or not _is_compound(first, second)


def _is_compound(first: str, second: str) -> bool:
    if _FIRST_PART.fullmatch(first):
        return not _NO_SECOND_PART.fullmatch(second)
    if first in ("anti", "semi", "multi") and second.startswith("i"):
        return True
    if _SECOND_PART.fullmatch(second):
        return not _PREFIX.fullmatch(first)
    return bool(_ADJECTIVE.fullmatch(first) and _NOUN.fullmatch(second))


def is_between_sentences(start: str, rest: str) -> bool:
    """Whether `start` ends a sentence, and `rest` may begin one."""
    return start.rstrip(")]\"'”’» ").endswith(tuple(".!?。！？")) and not rest[:1].islower()
