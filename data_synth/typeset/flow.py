"""Pagination. Blocks are cut into strips, and the strips fill one column after another."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, pairwise
from random import Random
from typing import Any

from data_synth.typeset.design import Design
from data_synth.typeset.faces import Face
from data_synth.typeset.figures import figure
from data_synth.typeset.lines import printable, set_lines
from data_synth.typeset.marks import Mark, Strip, Unsettable, shifted
from data_synth.typeset.tables import frame, set_table
from ucr.document import Block
from ucr.document.blocks import FIGURES
from ucr.document.maths import bare

MIN_TABLE_ROWS = 3  # on each side of a break, the header included
VERBATIM = ("code", "algorithm")
LINKED = ("text", "table")  # the labels that Unlimited-OCR-2 can continue in a later block


@dataclass(frozen=True)
class Piece:
    """A block, or its part in one column. It has no box yet: that follows from the marks."""

    block: Block
    marks: list[Mark]
    face: Face | None = None  # of a paragraph

    def relinked(self, **links: Any) -> "Piece":
        return replace(self, block=replace(self.block, **links))


@dataclass(frozen=True)
class _Item:
    block: Block
    strips: list[Strip]
    head: list[Strip] = field(default_factory=list)  # a table's, before its first strip
    keep: int = 1  # the fewest strips on each side of a break
    face: Face | None = None

    @property
    def opening(self) -> int:
        """The height that it needs in the column where it begins."""
        cuttable = len(self.strips) >= 2 * self.keep
        return _height([*self.head, *(self.strips[: self.keep] if cuttable else self.strips)])


def paginate(
    blocks: Iterable[Block], design: Design, rng: Random, refuse: Callable[[Block, str], None]
) -> Iterator[list[Piece]]:
    """The pieces of each page, lazily. `refuse` is told of each block that cannot be drawn."""
    flow = _Flow(design)
    for item, following in pairwise(chain(_items(blocks, design, rng, refuse), [None])):
        assert item
        label, next_label = item.block.label, following.block.label if following else None
        stays_with_next = label == "title" or (label, next_label) in (
            ("image", "image_caption"),
            ("image_caption", "table"),
        )
        yield from flow.add(item, design.gap + following.opening if following and stays_with_next else 0)
    if flow.page:
        yield flow.page


class _Flow:
    def __init__(self, design: Design) -> None:
        self.design = design
        self.page: list[Piece] = []
        self.column = self.used = 0
        self.top = 0  # below a title that runs across the columns
        self.is_new = True

    def add(self, item: _Item, reserve: int) -> Iterator[list[Piece]]:
        """Place an item, with room for `reserve` after it, and yield the pages that this fills."""
        design, block, strips, head = self.design, item.block, item.strips, item.head
        linked = block.label in LINKED
        while True:
            start = self.used + design.gap * (self.used > 0)
            count = self._fit(item, strips, design.column_height - self.top - start - _height(head), reserve)
            if count:
                self._put(replace(item, block=block), [*head, *strips[:count]], start)
                strips, head = strips[count:], head if design.repeat_header else []
            if not strips:
                break
            turns = self.column == design.columns - 1
            if linked and len(strips) < len(item.strips):
                chained = turns or block.label == "table"  # text that only changes column merges instead
                self.page[-1] = self.page[-1].relinked(continues=chained)
                block = replace(item.block, appends=chained, merges=not chained)
            self.column, self.used = (self.column + 1) % design.columns, 0
            if turns:
                yield self.page
                self.page, self.top = [], 0
        if self.is_new and _is_banner(item.block):
            self.top, self.used = self.used + design.gap, 0
        self.is_new = False

    def _fit(self, item: _Item, strips: list[Strip], room: int, reserve: int) -> int:
        """How many strips go into this column."""
        fitting = next((n for n, end in enumerate(accumulate(s.height for s in strips)) if end > room), None)
        is_empty = not self.used and not self.top  # no later column has more room
        if fitting is None:
            return len(strips) if is_empty or _height(strips) + reserve <= room else 0
        count = min(fitting, len(strips) - item.keep)
        if count >= item.keep:
            return count
        return fitting if is_empty else 0

    def _put(self, item: _Item, strips: list[Strip], start: int) -> None:
        design, marks, y = self.design, [], 0
        for strip in strips:
            marks += shifted(strip.marks, 0, y)
            y += strip.height
        text = "".join(strip.text for strip in strips)
        text = text.lstrip("\n") if item.block.label in VERBATIM else text.strip()
        if item.block.label == "table":
            marks, text = marks + frame(strips), f"<table>{text}</table>"
        left = design.margins[0] + self.column * (design.column_width + design.gutter)
        marks = shifted(marks, left, design.margins[1] + self.top + start)
        self.page.append(Piece(replace(item.block, text=text), marks, item.face))
        self.used = start + y


def _is_banner(block: Block) -> bool:
    return block.label == "title" and block.level == 1


def _height(strips: Iterable[Strip]) -> int:
    return sum(strip.height for strip in strips)


def _items(
    blocks: Iterable[Block], design: Design, rng: Random, refuse: Callable[[Block, str], None]
) -> Iterator[_Item]:
    is_first = True
    for block in blocks:
        width = design.text_width if is_first and _is_banner(block) else design.column_width
        try:
            item = _item(
                Block(block.label, printable(block.text, design.body), level=block.level), design, width, rng
            )
            if not item.strips:
                raise Unsettable("it is empty")
            if _height(item.head) + max(strip.height for strip in item.strips) > design.column_height:
                raise Unsettable("a part that cannot be cut is taller than the page")
            if width > design.column_width and 3 * _height(item.strips) > design.column_height:
                raise Unsettable("the title takes over a third of the page")
        except Unsettable as error:
            refuse(block, str(error))
            continue
        is_first = False
        yield item


def _item(block: Block, design: Design, width: int, rng: Random) -> _Item:
    text = " ".join(block.text.split())
    if block.label in FIGURES:
        return _Item(Block("image"), [_figure(design, width, rng)])
    if block.label == "table":
        head, body = set_table(block.text, design, width)
        return _Item(block, body, head, max(MIN_TABLE_ROWS - len(head) * design.repeat_header, 1))
    if block.label == "equation":
        return _Item(block, [_equation(text, design, width)])
    if block.label == "text":
        lines = set_lines(text, design.body, width, design.align, design.indent)
        return _Item(block, lines, keep=design.keep_lines, face=design.body)

    level, indent = (block.level or 1) - 1, 0
    if block.label in VERBATIM:
        code = re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, block.text.expandtabs(4).splitlines())))
        lines = set_lines(code.strip("\n"), design.code, width, verbatim=True)
    elif block.label == "title":
        indent = design.title_indents[min(level, len(design.title_indents) - 1)]
        lines = set_lines(text, design.titles[min(level, len(design.titles) - 1)], width - indent)
    elif block.label == "image_caption":
        lines = set_lines(text, design.small, width, "centre" if design.unit == 1 else "left")
    else:
        indent = min(level, 3) * design.line
        lines = set_lines(text, design.body, width - indent)
        if _height(lines) > design.column_height:  # it has to be cut, and only text can be linked
            return _item(Block("text", text), design, width, rng)
    lines = [replace(line, marks=shifted(line.marks, indent, 0)) for line in lines]
    return _Item(block, lines, keep=len(lines) if _height(lines) <= design.column_height else 1)


def _figure(design: Design, width: int, rng: Random) -> Strip:
    wide = int(width * rng.uniform(0.45, 1)) // design.unit * design.unit
    tall = min(wide * rng.uniform(0.35, 0.7), design.column_height / 3) // design.line
    stamp = figure(wide, max(int(tall), 2) * design.line, rng.random())
    return Strip(stamp.extent[3], [Mark((width - wide) // 2 // design.unit * design.unit, 0, stamp)])


def _equation(text: str, design: Design, width: int) -> Strip:
    stamp = design.body.formula(latex := bare(text))
    left, top, right, bottom = stamp.extent
    if right - left > width:
        raise Unsettable(f"the formula {latex!r:.60} is wider than its column")
    padding = design.line // 4
    mark = Mark((width - right - left) // 2, padding - top, stamp)
    return Strip(bottom - top + 2 * padding, [mark], f"$$ {latex} $$")
