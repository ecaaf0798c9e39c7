"""Showing a model the parts of a page that it missed, and taking what it then reads."""

from collections.abc import Sequence
from dataclasses import replace

from PIL import Image

from ucr.check.missed import merged
from ucr.document.blocks import FIGURES, Block, Box, to_pixels
from ucr.document.boxes import share_inside
from ucr.evidence.ink import grown, holds_centre
from ucr.evidence.page import Evidence


def sheet_of(regions: Sequence[Box], evidence: Evidence) -> Image.Image:
    """Paste the regions in their places on a blank sheet, so that the print keeps its size for the model."""
    sheet = Image.new("RGB", evidence.image.size, "white")
    for region in regions:
        sheet.paste(*evidence.crop(grown(to_pixels(region, sheet.size), evidence.height / 5)))
    return sheet


def with_crops(blocks: Sequence[Block], regions: Sequence[Box], read: Sequence[Block]) -> list[Block]:
    """Replace the blocks that were in doubt in these regions with those that the model reread there."""

    def is_in(block: Block, boxes: Sequence[Box]) -> bool:
        own = block.box
        return own is not None and any(holds_centre(box, own) or holds_centre(own, box) for box in boxes)

    found = [x for x in read if is_in(x, regions) and (x.text or x.label in FIGURES)]
    settled = [region for region in regions if any(is_in(block, [region]) for block in found)]
    kept = [x for x in blocks if not (x.box and any(share_inside(x.box, region) > 0.8 for region in settled))]
    return merged(kept, [replace(block, source="crop") for block in found])
