"""What every dialect provides, and the pieces that they share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import ClassVar, Self

from ucr.document.blocks import GRID, Block, Box
from ucr.document.dialects.quoting import QUOTED, any_of, quote, unquote


class Dialect(ABC):
    """A model's output format: a writer and a tolerant parser, which round-trip."""

    name: str
    page_marker: str | None  # None where the model reads one page at a time
    tokens: tuple[str, ...] = ()  # markers that a model is given as single tokens when it learns the dialect
    has_links = False  # whether the model itself says which blocks belong together
    writes_markdown = (
        True  # whether it marks lists and inline maths in its text, and not only copies the page
    )
    marks_first_half = False  # whether it says only that a paragraph goes on, and not in which block
    variants: ClassVar[
        Mapping[str, str]
    ] = {}  # those of `tokens` that mark a link, and the plain form of each
    markers: tuple[re.Pattern[str], ...] = ()  # all that must be quoted where a block's text spells it
    mentions = any_of(())  # the markers that are text by their place alone

    def reserving(self, tokens: re.Pattern[str]) -> Self:
        """Return a copy whose writer also quotes a tokenizer's special tokens."""
        writer = copy(self)
        writer.markers = (*self.markers, tokens)
        return writer

    def quoted(self, text: str) -> str:
        for markers in self.markers:
            text = quote(text, markers)
        return text

    def parse_page(self, body: str) -> tuple[Block, ...]:
        """Read any string in linear time, without raising. Text outside a block becomes a `text` block."""
        blocks = self._parse_page(quote(body, self.mentions))
        return tuple(replace(x, text=unquote(x.text)) if QUOTED in x.text else x for x in blocks)

    @abstractmethod
    def write_page(self, blocks: Sequence[Block]) -> str:
        """Write a page's body as a training target, without a page marker."""

    @abstractmethod
    def _parse_page(self, body: str) -> tuple[Block, ...]:
        """Parse a page's body into blocks whose text is still quoted."""

    @abstractmethod
    def write(self, pages: Sequence[Sequence[Block]]) -> str:
        """Write several pages as the released model does, including markers and newlines."""

    @abstractmethod
    def split(self, raw: str) -> list[str]:
        """Split an output into the bodies of its pages, including blank ones."""


def clamp(digits: str, highest: int) -> int:
    # A looping model can write more digits than `int` accepts; `float` takes any number of them.
    return int(min(max(float(digits), 0), highest))


def read_box(numbers: Iterable[str], grid: int = GRID) -> Box:
    """Convert four numbers that the model wrote on a grid of 0 to `grid` into a box."""
    left, top, right, bottom = (clamp(number, grid) * GRID // grid for number in numbers)
    return left, top, right, bottom
