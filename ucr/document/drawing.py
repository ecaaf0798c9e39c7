"""Blocks drawn on their page, to check a layout by eye."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from ucr.document.blocks import FIGURES, FURNITURE, Block, Doubt, to_pixels

_COLOURS = (
    {"text": "#1565c0", "title": "#c62828", "table": "#2e7d32", "equation": "#8e24aa"}
    | dict.fromkeys(FIGURES, "#e65100")
    | dict.fromkeys(FURNITURE, "#6d6d6d")
)
_DOUBT = "#e6007e"


def colour_of(block: Block) -> str:
    return _COLOURS.get(block.label, "#00796b")


def draw_blocks(page: Image.Image, blocks: Sequence[Block], doubts: Sequence[Doubt] = ()) -> Image.Image:
    """Return a copy of the page with each block's box, place in the reading order (from 1) and label.

    The places that are in doubt are shaded, and have their reason below them.
    """
    page = page.convert("RGB")
    size = max(min(page.size) // 90, 9)
    pen, font = ImageDraw.Draw(page, "RGBA"), ImageFont.load_default(size)
    for order, block in enumerate(blocks, start=1):
        if not block.box:
            continue
        x0, y0, x1, y1 = to_pixels(block.box, page.size)
        (left, right), (top, bottom) = sorted((x0, x1)), sorted((y0, y1))  # a model may swap the corners
        colour, name = colour_of(block), f"{order} {block.label[:30]}"
        pen.rectangle((left, top, right, bottom), colour + "14", colour, width=size // 6)
        # Beside the box where there is room, because above it is often the line before.
        width = pen.textlength(name, font) + 4
        x, y = (left - width, top) if left >= width else (left, max(top - size - 2, 0))
        pen.rectangle((x, y, x + width, y + size + 2), colour + "d0")
        pen.text((x + 2, y), name, "white", font)
    for doubt in doubts:
        left, top, right, bottom = to_pixels(doubt.box, page.size)
        pen.rectangle((left - 3, top - 3, right + 3, bottom + 3), _DOUBT + "40", _DOUBT, width=size // 3)
        y = min(bottom + 3, page.height - size - 2)
        pen.rectangle((left, y, left + pen.textlength(doubt.reason, font) + 4, y + size + 2), _DOUBT)
        pen.text((left + 2, y), doubt.reason, "white", font)
    return page
