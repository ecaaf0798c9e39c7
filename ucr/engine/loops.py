"""Noticing that greedy decoding has fallen into a cycle, and what is then left of the page to read."""

from collections.abc import Container, Sequence

from PIL import Image, ImageDraw

from ucr.document import Block
from ucr.document.blocks import GRID

SPAN = 256  # tokens that must repeat exactly
LONGEST_PERIOD = 64
BOX_SLACK = 2  # thousandths of the page, by which a model's box may miss its ink


def is_looping(tokens: Sequence[int], markup: Container[int]) -> bool:
    """Whether the output ends in a cycle of plain text. Tables repeat honestly, and they hold `markup`."""
    tail = tokens[-SPAN:]
    if len(tail) < SPAN or any(token in markup for token in tail):
        return False
    return any(tail[period:] == tail[:-period] for period in range(1, LONGEST_PERIOD + 1))


def erase(image: Image.Image, blocks: Sequence[Block]) -> Image.Image:
    """The page with these blocks painted white."""
    rest = image.copy()
    x, y = image.width / GRID, image.height / GRID
    for left, top, right, bottom in (block.box for block in blocks if block.box):
        if left < right and top < bottom:
            box = (
                (left - BOX_SLACK) * x,
                (top - BOX_SLACK) * y,
                (right + BOX_SLACK) * x,
                (bottom + BOX_SLACK) * y,
            )
            ImageDraw.Draw(rest).rectangle(box, fill="white")
    return rest
