"""What `Glyphs` and `Pointer` agree on: a code for each character, and the pages and tokenizer they need."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from train.batches import Row, Sample
from ucr.document import Block
from ucr.document.blocks import GRID
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.nano import pages as nano

CODE = 12  # channels for a character
CONTEXT = 4  # characters by which a place in the text is recognised
SIDE = nano.ROWS  # visual tokens along a side of the page
CHARACTERS = list(b"\n" + bytes(range(32, 127)))


@cache
def glyph_codes() -> Tensor:
    """A code [128, CODE] for each ASCII character, with entries of unit size, pushed far from the others."""
    codes = F.normalize(torch.randn(128, CODE, generator=torch.Generator().manual_seed(0)))
    for _ in range(300):
        nearness = (10 * codes @ codes.T).fill_diagonal_(-torch.inf).softmax(-1)
        codes = F.normalize(codes - 0.3 * nearness @ codes)
    return codes * CODE**0.5


def character_tokens(model: Model) -> list[int]:
    """The token of each of `CHARACTERS`."""
    tokens = model.tokenize(bytes(CHARACTERS).decode())
    if len(tokens) != len(CHARACTERS):
        raise InputError("the objectives glyphs and pointer need nano's tokenizer; start from model=nano")
    return tokens


def require_nano_pages(row: Row) -> None:
    if any(image.size != nano.SIZE for images in row.images for image in images):
        raise InputError("the objectives glyphs and pointer need nano pages; make some with +recipe=nano")


class Upright(NamedTuple):
    """A page as it was typeset, before it may have been turned."""

    blocks: list[Block]
    tokens: np.ndarray  # [V], the visual token of the stored page that shows each of its own


def upright(sample: Sample, page: int = 0) -> Upright:
    """The turn is not stored, but the margins tell it. Where they do not, the aids see no blocks."""
    blocks, grid = sample.blocks[page], np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
    if "rotated" not in sample.tags:
        return Upright(blocks, grid.flatten())
    fitting = []
    for turns in range(4):
        if _keeps_margins(blocks):
            fitting.append(Upright(blocks, np.rot90(grid, -turns).flatten()))
        blocks = [_turned_clockwise(block) for block in blocks]
    return fitting[0] if len(fitting) == 1 else Upright([], grid.flatten())


def _turned_clockwise(block: Block) -> Block:
    assert block.box
    left, top, right, bottom = block.box
    return replace(block, box=(GRID - bottom, left, GRID - top, right))


def _keeps_margins(blocks: list[Block]) -> bool:
    """Whether the first block starts on the first line, and each paragraph in the first column."""
    offsets = [x.box[1] - GRID * nano.MARGIN / nano.ROWS for x in blocks[:1] if x.box]
    offsets += [x.box[0] - GRID * nano.MARGIN / nano.COLUMNS for x in blocks if x.box and x.label == "text"]
    return all(abs(offset) < 2 for offset in offsets)  # boxes are rounded


@contextmanager
def watch(module: nn.Module) -> Iterator[list[tuple[Any, ...]]]:
    """Collect the arguments of each call of a module."""
    calls: list[tuple[Any, ...]] = []
    with module.register_forward_pre_hook(
        lambda _, args, kwargs: calls.append((*args, *kwargs.values())), with_kwargs=True
    ):
        yield calls
