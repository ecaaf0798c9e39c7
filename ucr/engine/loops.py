"""Noticing that greedy decoding has fallen into a cycle, and what is then left of the page to read."""

from collections.abc import Container, Sequence

from PIL import Image, ImageDraw

from ucr.document import Block
from ucr.document.blocks import to_pixels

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
    for box in filter(None, (_pixels(image, block, BOX_SLACK) for block in blocks)):
        ImageDraw.Draw(rest).rectangle(box, fill="white")
    return rest


def is_empty(image: Image.Image, block: Block) -> bool:
    """Whether a block has neither text nor ink. A model may take an erased area for a picture."""
    box = _pixels(image, block, 0)
    return not block.text and box is not None and image.crop(box).convert("L").getextrema() == (255, 255)


def _pixels(image: Image.Image, block: Block, slack: int) -> tuple[float, float, float, float] | None:
    left, top, right, bottom = block.box or (0, 0, 0, 0)
    if left >= right or top >= bottom:
        return None
    return to_pixels((left - slack, top - slack, right + slack, bottom + slack), image.size)
