"""Where a model and the evidence differ in a few words, a second reading by OCR has the casting vote."""

from collections.abc import Sequence

from ucr.check.tokens import digits_of, folded, key_of
from ucr.evidence.page import Evidence
from ucr.evidence.words import SURE, Word, source_of

FEW = 8  # characters. A longer difference is no slip of the evidence's.


def evidence_wins(said: str, shown: str, words: Sequence[Word], evidence: Evidence) -> bool:
    """Whether the evidence overrules the model where they differ.

    `said` and `shown` are the keys of what differs, and `words` hold `shown`. A text layer wins unless OCR
    sides with the model, since a font may give a ligature the wrong code. OCR wins only if it is sure, and
    reads the same twice.
    """
    is_ocr = source_of(words) == "ocr"
    if is_ocr and sum(len(word.text) for word in words if word.confidence < SURE) > 0.15 * len(shown):
        return False
    if not words or not evidence.ocr or abs(len(said) - len(shown)) > FEW or len(shown) > 5 * FEW:
        return True
    if is_ocr:  # which overlooks a minus sign more often than it makes one up
        return shown == "-" + said or shown in key_of(evidence.second_reading(words))
    if not any(map(str.isalnum, said)) or said in shown or any(word.is_struck for word in words):
        return True
    if digits_of(said) != digits_of(shown) and folded(said) == folded(shown):
        return True  # OCR confuses 0 with O, and 1 with l, as the model does
    again = key_of(evidence.second_reading(words))
    return shown in again or said not in again
