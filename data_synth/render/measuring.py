"""Estimates of how much room text takes, from which sizes and the widths of table columns are chosen.

They need not be exact: what overflows all the same is found in the PDF, and set again.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from data_synth.render.design import Design
from data_synth.render.items import FORMULA, Item, Span, Text, Unsettable, cut, flatten, placed

INDENT = 1.5  # ems for each level of a list
ASIDE_INSET = 0.8  # ems
MAX_INDENTS = 4
MONO_SCALE, MONO_WIDTH = 0.85, 0.603
TABLE_SCALE = 0.9
SMALLEST = 6.0  # points; smaller type cannot be read at 144 dpi

WIDE = "\u2e80-\ua4cf\uac00-\ud7af\uf900-\ufaff\uff00-\uff60\U00020000-\U0003ffff"
# What no line break cuts: up to a space, a Chinese character, or a hyphen or slash between two letters.
_WORD = re.compile(
    rf"[（《“「]*(?:[^\s{WIDE}/-]|(?<![a-zA-Z])[/-]|[/-](?![a-zA-Z]))+[/-]?[，。、；：？！）》」]*"
)
_WIDE, _BROAD = re.compile(f"[{WIDE}]"), re.compile(r"[A-Zmw@%&—А-я]")
_LATEX_NAME = re.compile(r"\\[a-zA-Z]+")


@dataclass(frozen=True)
class TableShape:
    size: float  # of its type
    widths: tuple[float, ...]


def ems(text: str, design: Design, mono: bool = False) -> float:
    wide = 0 if text.isascii() else len(_WIDE.findall(text))
    if mono:
        return MONO_SCALE * (wide + MONO_WIDTH * (len(text) - wide))
    return wide + design.body.width * (len(text) - wide + 0.45 * len(_BROAD.findall(text)))


def span_ems(span: Span, design: Design) -> float:
    if span.kind == "maths":
        return 0.65 * len(re.sub(r"[\s{}^_]", "", _LATEX_NAME.sub("x", span.text)))
    return ems(span.text, design, "mono" in span.styles) * (1.1 if "bold" in span.styles else 1)


def long_words(text: Text, design: Design, longest: float) -> Iterator[tuple[range, float]]:
    """Yield the offsets and the ems of each word that is wider than `longest`, even if it changes style."""
    words = [word for word in _WORD.finditer(flatten(text)) if len(word[0]) > longest or FORMULA in word[0]]
    for word in words:
        if (size := sum(span_ems(span, design) for span in cut(text, *word.span()))) > longest:
            yield range(*word.span()), size


def room(item: Item, design: Design) -> float:
    """Return the width that the item's column leaves for it."""
    return design.column_width - left_inset(item, design)


def left_inset(item: Item, design: Design) -> float:
    return design.size * (INDENT * min(item.indent, MAX_INDENTS) + ASIDE_INSET * item.aside)


def height(item: Item, design: Design) -> float:
    if item.label == "image":
        return 0.55 * min(design.column_width, 350)
    if item.label == "table":
        lines = sum(
            line_count(text, design, design.column_width / design.size / 1.3) - 1 for text in item.texts
        )
        return (lines + len(item.rows)) * design.line + 2 * design.cell_padding[1] * len(item.rows)
    lines = 2 if item.label == "equation" else line_count(item.text, design, room(item, design) / design.size)
    return lines * design.line * (1.8 if item.label == "title" else 0.9) + design.gap * design.size


def line_count(text: Text, design: Design, width: float) -> int:
    """Estimate the lines that a text takes in a width of so many ems."""
    breaks = sum(span.text.count("\n") for span in text)
    return max(breaks + 1, math.ceil(sum(span_ems(span, design) for span in text) / width))


@lru_cache(maxsize=256)
def table_shape(item: Item, design: Design) -> TableShape:
    """Give each column what its longest word needs, and share the rest by how much text it has."""
    count = sum(cell.colspan for cell in item.rows[0])
    width = room(item, design) - 1
    free = width - 2 * design.cell_padding[0] * count
    if free < 2 * SMALLEST * count:
        raise Unsettable(f"a table of {count} columns is wider than the text")
    least, most = [1.5] * count, [1.5] * count  # in ems
    for _, start, cell in placed(item.rows):
        word, whole = (
            size * (1.12 if cell.header else 1) / cell.colspan for size in _extents(cell.text, design)
        )
        for column in range(start, start + cell.colspan):
            least[column] = max(least[column], word, min(whole, 5))
            most[column] = max(most[column], whole, least[column])

    size = max(min(TABLE_SCALE * design.size, free / sum(least)), 0.72 * design.size, SMALLEST)
    free /= size
    if sum(most) <= free:
        shares = [x * free / sum(most) for x in most] if design.full_tables else most
    elif sum(least) < free:
        wishes = [math.sqrt(high - low) for low, high in zip(least, most, strict=True)]
        shares = [
            low + (free - sum(least)) * wish / sum(wishes) for low, wish in zip(least, wishes, strict=True)
        ]
    else:  # the longest words have to be broken
        cap = max(least)
        while sum(min(low, cap) for low in least) > free:
            cap *= 0.95
        shares = [min(low, cap) for low in least]
    return TableShape(round(size, 1), tuple(round(x * size + 2 * design.cell_padding[0], 2) for x in shares))


def _extents(text: Text, design: Design) -> tuple[float, float]:
    """Return the width of the longest word and of the whole text, in ems."""
    longest = max((size for _, size in long_words(text, design, 4)), default=0)
    return longest + 0.5, sum(span_ems(span, design) for span in text) + 0.5
