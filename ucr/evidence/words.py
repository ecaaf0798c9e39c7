"""Words with their places, as a text layer or OCR gives them, and their form in a block's text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ucr.document.blocks import STRUCK
from ucr.document.readers.base import Glyph
from ucr.evidence.ink import Rectangle

Source = Literal["text_layer", "ocr"]
TICKS = "☐☑☒"
SURE = 0.9  # the confidence from which OCR may overrule a model
_SYMBOL = re.compile("[ˆ˜←-⇿∀-∑∓-∖∘-≇≉-≟≡-≣≦-⋿\U0001d400-\U0001d7ff\ud800-\udfff]")
_VARIABLE = re.compile(r"(?<![^\W\d])[α-ωΓΔΘΛΞΠΣΦΨΩ](?![^\W\d])")  # a Greek letter that is in no word


@dataclass(frozen=True, eq=False)
class Word:
    """A run of characters in one style. In Chinese and Japanese, each character is one."""

    text: str
    box: Rectangle
    source: Source
    confidence: float = 1.0  # that of its least sure character; a text layer's debris has 0
    is_after_space: bool = True
    script: str = ""  # ^ if it is raised, _ if it is lowered
    font: str = ""
    is_maths: bool = False
    is_struck: bool = False
    is_field: bool = False  # filled into a form
    sure_digits: str = ""  # those of its digits of which OCR has no doubt
    glyphs: tuple[Glyph, ...] = ()  # its glyphs, if it is from a text layer


def has_symbol(text: str) -> bool:
    """Whether the text has a symbol that only formulas have."""
    return _SYMBOL.search(text) is not None


def looks_like_maths(text: str) -> bool:
    return has_symbol(text) or _VARIABLE.search(text) is not None


def source_of(words: Sequence[Word]) -> Source:
    return "ocr" if any(word.source == "ocr" for word in words) else "text_layer"


def is_legible(words: Sequence[Word]) -> bool:
    unsure = sum(len(word.text) for word in words if word.confidence < SURE * 2 / 3)
    return unsure <= 0.25 * sum(len(word.text) for word in words)


def spelt(word: Word) -> str:
    """Return a word as a block's text spells it, without the space before it."""
    if word.is_struck:
        return "".join(character + STRUCK for character in word.text)
    return f"${word.script}{{{word.text}}}$" if word.script else word.text


def space_between(before: Word, word: Word) -> str:
    return (" " + STRUCK * (before.is_struck and word.is_struck)) * word.is_after_space


def written(words: Sequence[Word]) -> str:
    """Join the words of one line into text."""
    if not any(word.script or word.is_struck for word in words):
        return "".join([" " + x.text if x.is_after_space and x is not words[0] else x.text for x in words])
    spaces = ["", *map(space_between, words, words[1:])]
    return "".join(space + spelt(word) for space, word in zip(spaces, words, strict=False))
