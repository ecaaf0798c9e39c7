"""A block's words against the page's. Each difference is mended, let pass, or left as a doubt."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from rapidfuzz.distance import Indel

from ucr.check.formulas import has_other_digits
from ucr.check.running_text import RunningText
from ucr.check.tokens import Token, digits_of, folded, joined, key_of, size_of, tokens_of
from ucr.check.votes import evidence_wins
from ucr.evidence.page import Evidence
from ucr.evidence.words import SURE, Word, is_legible, looks_like_maths, source_of

UNRELIABLE = 0.75  # a block that agrees less than this is no match for OCR, even where that is unsure
NOTABLE = 12  # letters of a difference that cannot be mended, from which it is a doubt
_EDGES = re.compile(r"""([\s"'“”‘’]*+)(.*?)([\s"'“”‘’]*+)""", re.S)


class Verdict(Enum):
    KEEP = auto()
    MEND = auto()
    DOUBT = auto()


@dataclass(frozen=True)
class Difference:
    """What the block and the page have between two tokens on which they agree."""

    said: list[Token]
    shown: list[Token]
    said_text: str
    shown_text: str
    words: list[Word]  # the words that hold `shown`
    start: int  # the offset of `said_text` in the block
    is_ocr: bool

    @property
    def is_maths(self) -> bool:
        is_debris = any(word.is_maths or not word.confidence for word in self.words)
        has_scripts = self.is_ocr and any(token.key[:1] in "^_" for token in self.said)  # too small for OCR
        return (
            is_debris
            or has_scripts
            or any(token.is_maths for token in self.said)
            or looks_like_maths(self.said_text)
        )

    @property
    def confidence(self) -> float:
        return min((word.confidence for word in self.words), default=1)


class Mended(NamedTuple):
    text: str
    doubted: list[Difference]


def agreement(key: str, page: RunningText) -> float:
    return Indel.normalized_similarity(folded(key), folded(key_of(page.text)))


def mend_prose(text: str, page: RunningText, evidence: Evidence, room: float) -> Mended:
    """Repair a block's text from the page's. `room` is how many letters its unread ink could hold."""
    said = page.tokens_of(text)
    differences = list(_differences(text, said, page))
    surplus = Counter(token.key for x in differences for token in x.said)
    lacking = Counter(token.key for x in differences for token in x.shown)
    is_unreliable = len(joined(said)) > 8 and agreement(key_of(text), page) < UNRELIABLE
    has_maths = any(x.is_maths for x in differences)
    doubted = []
    for difference in reversed(differences):
        if _is_moved(difference, surplus, lacking):
            continue
        verdict = _judge(difference, evidence, room, is_unreliable, has_maths)
        if verdict is Verdict.MEND:
            end = difference.start + len(difference.said_text)
            text = text[: difference.start] + _replacement(difference) + text[end:]
        elif verdict is Verdict.DOUBT:
            doubted.append(difference)
    return Mended(text, doubted)


def _replacement(difference: Difference) -> str:
    """Return the page's words, within the block's own quotation marks and spaces if the page has as many."""
    said, shown = (_EDGES.fullmatch(text) for text in (difference.said_text, difference.shown_text))
    if not (said and shown and difference.said and difference.shown) or "$" in said[0] + shown[0]:
        return difference.shown_text
    before, after = (said[edge] if len(said[edge]) == len(shown[edge]) else shown[edge] for edge in (1, 3))
    return before + shown[2] + after


def _differences(text: str, said: list[Token], page: RunningText) -> Iterator[Difference]:
    shown, is_ocr = page.tokens, source_of(page.words) == "ocr"
    a, b = ([token.key for token in side] for side in (said, shown))
    i = j = 0
    for match in Indel.opcodes(a, b).as_matching_blocks():
        if match.a > i or match.b > j:
            start, end = _between(said, i, match.a, len(text))
            first, last = _between(shown, j, match.b, len(page.text))
            own = shown[j : match.b]
            words = page.words_in(own[0].start, own[-1].end) if own else []
            words += [x for x in page.words_in(first, last) if not x.confidence and x not in words]
            yield Difference(
                said[i : match.a], own, text[start:end], page.text[first:last], words, start, is_ocr
            )
        i, j = match.a + match.size, match.b + match.size


def _between(tokens: Sequence[Token], first: int, end: int, length: int) -> tuple[int, int]:
    """Return the span from the end of the token before `first` to the start of the one at `end`."""
    return tokens[first - 1].end if first else 0, tokens[end].start if end < len(tokens) else length


def _is_moved(difference: Difference, surplus: Counter[str], lacking: Counter[str]) -> bool:
    """Whether the other side has its tokens elsewhere. The model knows the reading order better."""
    said, shown = (Counter(token.key for token in side) for side in (difference.said, difference.shown))
    return said <= lacking - shown and shown <= surplus - said


def _judge(
    difference: Difference, evidence: Evidence, room: float, is_unreliable: bool, has_maths: bool
) -> Verdict:
    said, shown = joined(difference.said), joined(difference.shown)
    if difference.is_ocr and not (evidence.ocr and evidence.ocr.knows(said)):
        return _judge_unknown_script(difference)
    if difference.is_maths:
        return _judge_maths(difference)
    if said == shown:
        return Verdict.MEND if _lacks_form(difference) else Verdict.KEEP
    if size_of(difference.said) - size_of(difference.shown) > 3 and room > 0.3 * (len(said) - len(shown)) > 0:
        return Verdict.KEEP  # it may have read what the evidence could not
    if not difference.is_ocr:
        return Verdict.MEND if evidence_wins(said, shown, difference.words, evidence) else Verdict.KEEP

    upright = key_of(difference.shown_text.replace("/", "l"))  # OCR takes an italic l for a slash
    if any(word.is_struck for word in difference.words) and is_legible(difference.words):
        return Verdict.MEND
    if folded(said) in (folded(shown), folded(upright)):
        return Verdict.KEEP
    size = max(size_of(difference.said), size_of(difference.shown))
    is_number = bool(digits_of(said) and digits_of(shown))
    if is_unreliable and difference.confidence >= SURE / 2:
        return Verdict.MEND
    if not is_number and (
        size < 2 or (size < 4 and (has_maths or not said or not shown) and shown.isascii())
    ):
        return Verdict.KEEP  # a bullet, a speck or a symbol
    if evidence_wins(said, shown, difference.words, evidence):
        return Verdict.MEND
    is_notable = Indel.distance(folded(said), folded(shown)) * size >= NOTABLE * max(len(said), len(shown))
    if is_notable and is_legible(difference.words):
        return Verdict.MEND
    return (
        Verdict.DOUBT
        if is_notable or has_other_digits(difference.said_text, difference.words)
        else Verdict.KEEP
    )


def _judge_unknown_script(difference: Difference) -> Verdict:
    """Judge text in a script that OCR lacks. OCR garbles it, but counts its letters and reads its digits."""
    is_short = size_of(difference.shown) > 1.3 * size_of(difference.said) + NOTABLE
    numbers = (x.sure_digits for x in difference.words if len(x.sure_digits) > max(1, len(x.text) / 2))
    has_other_number = any(number not in digits_of(difference.said_text) for number in numbers)
    return Verdict.DOUBT if is_short or has_other_number else Verdict.KEEP


def _lacks_form(difference: Difference) -> bool:
    """Whether the page has a hyphen or an exponent that the block lacks, where their letters are equal."""
    said, shown = difference.said_text, difference.shown_text
    has_hyphen = (
        re.search(r"(?<![\w/])\w+-\w", shown)
        and not shown.isupper()
        and len(difference.said) < len(difference.shown)
    )
    has_script = any(word.script for word in difference.words) and "$" not in said and said.isascii()
    return bool(has_hyphen or has_script)


def _judge_maths(difference: Difference) -> Verdict:
    """Judge a difference in maths.

    A formula is never mended, but prose that was lost or invented beside it is noticed.
    """
    said, shown = joined(difference.said), joined(difference.shown)
    prose = (x for x in difference.words if x.confidence >= SURE and not x.is_maths and not x.script)
    keys = (token for word in prose for token in tokens_of(word.text) if size_of([token]) > 1)
    lost = size_of([token for token in keys if folded(token.key) not in folded(said)])
    debris = sum(len(x.text) for x in difference.words if x.confidence < SURE)
    invented = size_of(
        [x for x in difference.said if not x.is_maths and len(x.key) > 2 and x.key not in shown]
    )
    is_endless = len(said) > 3 * len(shown) + 5 * NOTABLE
    return Verdict.DOUBT if max(lost, invented - 2 * debris) >= NOTABLE or is_endless else Verdict.KEEP
