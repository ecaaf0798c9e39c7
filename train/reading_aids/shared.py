"""What the two aids agree on: a code for each character, and the pages and tokenizer that they need."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_synth import nano
from train.batches import Row, Sample
from ucr.document import Block
from ucr.errors import InputError
from ucr.model.base import Model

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
    size = (nano.COLUMNS * nano.GLYPH_WIDTH, nano.ROWS * nano.GLYPH_HEIGHT)
    if any(image.size != size for images in row.images for image in images):
        raise InputError("the objectives glyphs and pointer need nano pages; make some with +recipe=nano")


def upright_blocks(sample: Sample, page: int = 0) -> list[Block]:
    """A turned page has no glyph on the grid, so the aids leave its sample to the next-token loss."""
    return [] if "rotated" in sample.tags else sample.blocks[page]


@contextmanager
def watch(module: nn.Module) -> Iterator[list[tuple[Any, ...]]]:
    """Collect the arguments of each call of a module."""
    calls: list[tuple[Any, ...]] = []
    with module.register_forward_pre_hook(
        lambda _, args, kwargs: calls.append((*args, *kwargs.values())), with_kwargs=True
    ):
        yield calls
