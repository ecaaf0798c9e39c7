"""Noticing that greedy decoding has fallen into a cycle, and what is then left of the page to read."""

from collections.abc import Container, Sequence

from PIL import Image, ImageDraw

from ucr.document import Block
from ucr.document.blocks import FIGURES, Box, to_pixels

SPAN = 256  # tokens that must repeat exactly
LONGEST_PERIOD = 64
MARKUP_SPAN = 1536  # the same with markup, which is more than a page's honest table of equal cells
RETRACED = 8  # blocks in a row that lie on earlier ones
BOX_SLACK = 2  # thousandths of the page, by which a model's box may miss its ink


def is_looping(tokens: Sequence[int], markup: Container[int]) -> bool:
    """Whether the output ends in a cycle. Tables repeat honestly, so one with `markup` must be longer."""
    span = MARKUP_SPAN if any(token in markup for token in tokens[-SPAN:]) else SPAN
    tail = tokens[-span:]
    return len(tail) == span and any(tail[n:] == tail[:-n] for n in range(1, LONGEST_PERIOD + 1))


def retraced(blocks: Sequence[Block]) -> int:
    """How many blocks at the end have no place of their own. Their numbers change, so no tokens repeat."""
    count = 0
    for index in reversed(range(len(blocks))):
        box = blocks[index].box
        earlier = (block.box for block in blocks[:index] if block.box and block.label not in FIGURES)
        if box is None or not any(2 * _area(box, other) >= _area(box, box) for other in earlier):
            break
        count += 1
    return count


def _area(a: Box, b: Box) -> int:
    """Of their overlap."""
    return max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)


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
