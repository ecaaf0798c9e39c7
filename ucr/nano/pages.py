"""nano pages: titles and word-wrapped paragraphs on a grid of 32 x 16 glyphs, 256 pixels square.

A visual token of the nano encoder covers two glyphs, which is what lets a tiny model read in minutes.
"""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ucr.document import Block
from ucr.document.blocks import GRID
from ucr.nano import prose

COLUMNS, ROWS = 32, 16
GLYPH_WIDTH, GLYPH_HEIGHT = 8, 16
SIZE = (COLUMNS * GLYPH_WIDTH, ROWS * GLYPH_HEIGHT)  # in pixels
MARGIN = 1  # cells
LINE_LENGTH = COLUMNS - 2 * MARGIN


def compose(rng: Random, lengths: tuple[int, int] = (30, 160)) -> tuple[Block, ...]:
    """Compose a page of blocks with blank lines between them, drawing paragraph lengths from `lengths`."""
    blocks: list[Block] = []
    row, bottom = MARGIN, ROWS - MARGIN - rng.choice((0, 0, 0, 1, 2))
    while row < bottom:
        may_be_title = row + 2 < bottom and not (blocks and blocks[-1].label == "title")
        is_title = may_be_title and rng.random() < (0.1 if blocks else 0.7)
        if is_title:
            lines = [prose.title(rng, rng.randint(12, LINE_LENGTH))]
        else:
            lines = _wrap(prose.paragraph(rng, rng.randint(*lengths)))[: bottom - row]
        box = (
            GRID * MARGIN // COLUMNS,
            GRID * row // ROWS,
            GRID * (MARGIN + max(map(len, lines))) // COLUMNS,
            GRID * (row + len(lines)) // ROWS,
        )
        blocks.append(Block("title" if is_title else "text", " ".join(lines), box, 1 if is_title else None))
        row += len(lines) + 1
    return tuple(blocks)


def compose_notes(rng: Random) -> tuple[Block, ...]:
    """Compose a page of six or seven short blocks, which is as many as it holds."""
    while len(blocks := compose(rng, (12, 45))) < 6:
        pass
    return blocks


@dataclass(frozen=True)
class ProseSheet:
    """A composed page, where a typeset `Sheet` is expected."""

    blocks: tuple[Block, ...]
    size = (COLUMNS * GLYPH_WIDTH, ROWS * GLYPH_HEIGHT)

    def render(self) -> tuple[Image.Image, None]:
        return render(self.blocks), None


class Run(NamedTuple):
    """Characters that are read one after another: a paragraph, a title or a table's cell."""

    start: int  # in the block's text
    text: str
    cells: list[int]  # as from `cells`


def cells(block: Block) -> list[int]:
    """Return the cell (row * COLUMNS + column) of each character, and then of the block's end.

    Like the end, a space at a line break takes the empty cell after its line.
    """
    left, top, _, _ = _on_grid(block)
    lines = enumerate(textwrap.wrap(block.text, COLUMNS - MARGIN - left, break_on_hyphens=False), start=top)
    return [row * COLUMNS + left + column for row, line in lines for column in range(len(line) + 1)]


def runs(block: Block) -> list[Run]:
    """Locate a block's text on an upright page, leaving out what only the typesetter can know."""
    if block.label in ("text", "title"):
        where = cells(block)
        return [Run(0, block.text, where)] if len(where) == len(block.text) + 1 else []
    left, top, right, bottom = _on_grid(block)
    found = list(re.finditer("<td>([^<&]*)</td>", block.text))
    columns, ragged = divmod(len(found), bottom - top)
    if (
        not found
        or ragged
        or len(found) != block.text.count("<td")
        or block.text.count("<tr>") != bottom - top
    ):
        return []
    located = []
    for index, cell in enumerate(found):
        row, column = divmod(index, columns)
        first = (top + row) * COLUMNS + left + column * (right - left) // columns + 1
        located.append(Run(cell.start(1), cell[1], list(range(first, first + len(cell[1]) + 1))))
    return located


def _on_grid(block: Block) -> tuple[int, ...]:
    assert block.box
    return tuple(round(x * side / GRID) for x, side in zip(block.box, (COLUMNS, ROWS) * 2, strict=True))


def glyph_grid(blocks: Sequence[Block]) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's ASCII code and whether it is bold, both [ROWS, COLUMNS]."""
    codes, bold = np.full(ROWS * COLUMNS, ord(" ")), np.zeros(ROWS * COLUMNS, dtype=int)
    for block in blocks:
        where = cells(block)[:-1]
        codes[where] = list(block.text.encode("ascii"))
        bold[where] = block.label == "title"
    return codes.reshape(ROWS, COLUMNS), bold.reshape(ROWS, COLUMNS)


def render(blocks: Sequence[Block]) -> Image.Image:
    codes, bold = glyph_grid(blocks)
    glyphs = atlas()[bold, codes]  # [ROWS, COLUMNS, GLYPH_HEIGHT, GLYPH_WIDTH]
    return Image.fromarray(glyphs.transpose(0, 2, 1, 3).reshape(ROWS * GLYPH_HEIGHT, COLUMNS * GLYPH_WIDTH))


def _wrap(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_LENGTH, break_on_hyphens=False)


@cache
def atlas() -> np.ndarray:
    """Return regular and bold glyphs [2, 128, GLYPH_HEIGHT, GLYPH_WIDTH] in a font of matplotlib's."""
    import matplotlib  # here, so that scoring does not wait for it

    glyphs = np.full((2, 128, GLYPH_HEIGHT, GLYPH_WIDTH), 255, dtype=np.uint8)
    for bold, name in enumerate(("DejaVuSansMono.ttf", "DejaVuSansMono-Bold.ttf")):
        path = Path(matplotlib.get_data_path(), "fonts", "ttf", name)
        font = ImageFont.truetype(path, 13, layout_engine=ImageFont.Layout.BASIC)
        for code in range(ord("!"), ord("~") + 1):
            glyph = Image.new("L", (GLYPH_WIDTH, GLYPH_HEIGHT), 255)
            ImageDraw.Draw(glyph).text((0, 12), chr(code), fill=0, font=font, anchor="ls")
            glyphs[bold, code] = np.asarray(glyph)
    return glyphs
