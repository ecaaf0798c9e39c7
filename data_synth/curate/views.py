"""Other views of a page. A labeller is deterministic, so only a changed image can give a new answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from PIL import Image, ImageOps

from ucr.document import Block
from ucr.document.blocks import GRID

MAX_SIDE = 4000  # pixels, past which a page is not enlarged


@dataclass(frozen=True)
class View:
    scale: float = 1
    margin: float = 0  # added on each side, as a share of the page

    def show(self, image: Image.Image) -> Image.Image:
        scale = self.scale if self.scale * max(image.size) <= MAX_SIDE else min(self.scale, 0.9)
        width, height = (max(1, round(side * scale)) for side in image.size)
        image = image.resize((width, height), Image.Resampling.LANCZOS)
        return ImageOps.expand(image, (round(width * self.margin), round(height * self.margin)), "white")

    def restore(self, blocks: Sequence[Block]) -> tuple[Block, ...]:
        """Map the boxes of blocks that were found in the view back onto the page."""

        def back(value: int) -> int:
            return min(max(round(value * (1 + 2 * self.margin) - GRID * self.margin), 0), GRID)

        return tuple(
            replace(block, box=(back(box[0]), back(box[1]), back(box[2]), back(box[3])))
            if (box := block.box)
            else block
            for block in blocks
        )


VIEWS = (View(), View(scale=1.5), View(margin=0.04), View(scale=0.75))
