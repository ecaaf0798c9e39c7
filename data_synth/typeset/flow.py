"""Pagination. Blocks are cut into strips, and the strips fill one page after another."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, pairwise
from random import Random
from typing import Any

from data_synth.render.items import Unsettable
from data_synth.typeset.lines import Mark, Strip, printable, set_lines, shifted
from data_synth.typeset.tables import bottom_rule, set_table
from ucr.document import Block
from ucr.document.blocks import FIGURES
from ucr.nano.pages import GLYPH_HEIGHT, GLYPH_WIDTH, LINE_LENGTH, MARGIN, ROWS

WIDTH, HEIGHT = LINE_LENGTH * GLYPH_WIDTH, (ROWS - 2 * MARGIN) * GLYPH_HEIGHT  # within the margins
GAP = GLYPH_HEIGHT  # between blocks
MIN_TABLE_ROWS = 3  # on each side of a break, the header included
VERBATIM = ("code", "algorithm")
LINKED = ("text", "table")  # the labels that Unlimited-OCR-2 can continue in a later block
_KEPT_TOGETHER = (("image", "image_caption"), ("image_caption", "table"))


@dataclass(frozen=True)
class Piece:
    """A block, or its part on one page. It has no box yet: that follows from the marks."""

    block: Block
    marks: list[Mark]

    def relinked(self, **links: Any) -> "Piece":
        return replace(self, block=replace(self.block, **links))


@dataclass(frozen=True)
class _Item:
    block: Block
    strips: list[Strip]
    head: list[Strip] = field(default_factory=list)  # a table's, which each of its parts repeats
    keep: int = 1  # the fewest strips on each side of a break

    @property
    def opening(self) -> int:
        """The height that it needs on the page where it begins."""
        cuttable = len(self.strips) >= 2 * self.keep
        return _height([*self.head, *(self.strips[: self.keep] if cuttable else self.strips)])


def paginate(
    blocks: Iterable[Block], rng: Random, refuse: Callable[[Block, str], None]
) -> Iterator[list[Piece]]:
    """Yield the pieces of each page, lazily. `refuse` is told of each block that cannot be drawn."""
    page: list[Piece] = []
    used = 0
    for item, following in pairwise(chain(_items(blocks, rng, refuse), [None])):
        assert item
        block, strips, reserve = item.block, item.strips, 0
        if following and (block.label == "title" or (block.label, following.block.label) in _KEPT_TOGETHER):
            reserve = GAP + following.opening
        while True:
            start = used + GAP * (used > 0)
            if count := _fit(item, strips, HEIGHT - start - _height(item.head), reserve, is_empty=not used):
                placed, strips = [*item.head, *strips[:count]], strips[count:]
                page.append(_piece(block, placed, start))
                used = start + _height(placed)
            if not strips:
                break
            if block.label in LINKED and len(strips) < len(item.strips):
                page[-1], block = page[-1].relinked(continues=True), replace(block, appends=True)
            yield page
            page, used = [], 0
    if page:
        yield page


def _fit(item: _Item, strips: list[Strip], room: int, reserve: int, is_empty: bool) -> int:
    """Count the strips that go on this page. If it is empty, no later one has more room."""
    fitting = next((n for n, end in enumerate(accumulate(s.height for s in strips)) if end > room), None)
    if fitting is None:
        return len(strips) if is_empty or _height(strips) + reserve <= room else 0
    count = min(fitting, len(strips) - item.keep)
    if count >= item.keep:
        return count
    return fitting if is_empty else 0


def _piece(block: Block, strips: list[Strip], start: int) -> Piece:
    tops = accumulate((strip.height for strip in strips), initial=0)
    marks = [mark for strip, top in zip(strips, tops, strict=False) for mark in shifted(strip.marks, 0, top)]
    text = "".join(strip.text for strip in strips)
    text = text.lstrip("\n") if block.label in VERBATIM else text.strip()
    if block.label == "table":
        marks, text = [*marks, bottom_rule(strips)], f"<table>{text}</table>"
    return Piece(
        replace(block, text=text), shifted(marks, MARGIN * GLYPH_WIDTH, MARGIN * GLYPH_HEIGHT + start)
    )


def _height(strips: Iterable[Strip]) -> int:
    return sum(strip.height for strip in strips)


def _items(blocks: Iterable[Block], rng: Random, refuse: Callable[[Block, str], None]) -> Iterator[_Item]:
    for block in blocks:
        try:
            item = _item(Block(block.label, printable(block.text), level=block.level), rng)
            if not item.strips:
                raise Unsettable("it is empty")
            if _height(item.head) + max(strip.height for strip in item.strips) > HEIGHT:
                raise Unsettable("a part that cannot be cut is taller than the page")
        except Unsettable as error:
            refuse(block, str(error))
        else:
            yield item


def _item(block: Block, rng: Random) -> _Item:
    text = " ".join(block.text.split())
    if block.label in FIGURES:
        return _Item(Block("image"), [_figure(rng)])
    if block.label == "table":
        head, body = set_table(block.text)
        return _Item(block, body, head, max(MIN_TABLE_ROWS - len(head), 1))
    if block.label == "equation":
        raise Unsettable("the nano style has no formulas")
    if block.label == "text":
        return _Item(block, set_lines(text, WIDTH))

    level, indent = (block.level or 1) - 1, 0
    if block.label in VERBATIM:
        code = re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, block.text.expandtabs(4).splitlines())))
        lines = set_lines(code.strip("\n"), WIDTH, verbatim=True)
    elif block.label == "title":  # there is one size of type, so its indent shows its level
        indent = min(level, 2) * 2 * GLYPH_WIDTH
        lines = set_lines(text, WIDTH - indent, bold=True)
    else:
        indent = min(level, 3) * 2 * GLYPH_WIDTH
        lines = set_lines(text, WIDTH - indent)
        if _height(lines) > HEIGHT:  # it has to be cut, and only text can be linked
            return _item(Block("text", text), rng)
    lines = [replace(line, marks=shifted(line.marks, indent, 0)) for line in lines]
    return _Item(block, lines, keep=len(lines) if _height(lines) <= HEIGHT else 1)


def _figure(rng: Random) -> Strip:
    width = int(WIDTH * rng.uniform(0.45, 1)) // GLYPH_WIDTH * GLYPH_WIDTH
    height = max(int(min(width * rng.uniform(0.35, 0.7), HEIGHT / 3) // GLYPH_HEIGHT), 2) * GLYPH_HEIGHT
    left = (WIDTH - width) // 2 // GLYPH_WIDTH * GLYPH_WIDTH
    return Strip(height, [Mark(left, 0, width, height, figure=rng.random())])
