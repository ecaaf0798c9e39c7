"""A formula gets its number back, and its digits are counted. The page's text never rewrites it."""

import re
from collections import Counter
from collections.abc import Sequence

from ucr.check.claims import EQUATION_NUMBER
from ucr.check.tokens import digits_of, key_of, letters_of
from ucr.document.maths import bare
from ucr.evidence.layout.lines import Line
from ucr.evidence.words import Word, source_of

_TAG = re.compile(r"\\tag ?\{[^{}]*+\}|\\q?quad[^()]{0,20}\( ?\d[\d. ]*+\)")


def split_numbers(lines: Sequence[Line]) -> tuple[list[str], list[Word]]:
    """Split a formula's lines into its equation numbers, from the top, and its other words."""
    left, right = min(line.left for line in lines), max(line.right for line in lines)
    numbers, words = [], list[Word]()
    for line in sorted(lines, key=lambda line: line.top):
        match = EQUATION_NUMBER.fullmatch(line.text.replace(" ", ""))
        is_outermost = line.right > right - line.height or line.left < left + line.height
        if match and is_outermost and len(lines) > 1 and not any(word.script for word in line.words):
            numbers.append(match[1])
        else:
            words += line.words
    return numbers, words


def with_numbers(text: str, numbers: Sequence[str]) -> str:
    latex = bare(text)
    written = re.sub(r"\\text|[\s{}]", "", latex)
    if "\\tag" in latex or not (
        lacking := [x for x in numbers if f"({x})" not in written and not written.endswith(f"[{x}]")]
    ):
        return text
    return text.replace(latex, f"{latex} \\tag{{{', '.join(lacking)}}}")


def has_other_digits(text: str, words: Sequence[Word]) -> bool:
    """Whether the page has a digit that the text lacks, or the other way round.

    Debris may be a digit. OCR overlooks small digits and takes letters for them, so it must show both.
    """
    said = Counter(digits_of(key_of(_TAG.sub("", text))))
    shown = Counter(digits_of(key_of(" ".join(word.text for word in words if word.confidence))))
    if source_of(words) == "ocr":
        sure = Counter("".join(word.sure_digits for word in words))
        return bool(sure - said) and bool(said - shown)
    return bool(shown - said) or (bool(said - shown) and all(word.confidence for word in words))


def is_other_length(text: str, words: Sequence[Word]) -> bool:
    """Whether a formula's length is far from the page's, as when it loops or stops half way."""
    said, shown = len(letters_of(text)), sum(x.isascii() and x.isalnum() for word in words for x in word.text)
    return said > 2 * shown + 20 or shown > 2.5 * said + 20
