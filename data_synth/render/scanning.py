"""Rotate a printed page, or make it look scanned. Its boxes move with it."""

import io
import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image, ImageFilter

Extent = tuple[int, int, int, int]  # left, top, right and bottom, in pixels

MAX_SKEW = 0.5  # degrees; more would make the upright boxes of neighbouring blocks overlap
_GRAIN = 301  # pixels


@dataclass(frozen=True)
class Scan:
    angle: float = 0  # anticlockwise
    quarter_turns: int = 0
    noise_seed: int | None = None

    def size(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[::-1] if self.quarter_turns % 2 else size

    def extent(self, extent: Extent, size: tuple[int, int]) -> Extent:
        """Return the upright box around where `extent` ends up."""
        turn = math.radians(self.angle + 90 * self.quarter_turns)
        cos, sin = round(math.cos(turn), 12), round(math.sin(turn), 12)
        width, height = self.size(size)
        corners = [(x - size[0] / 2, y - size[1] / 2) for x, y in product(extent[::2], extent[1::2])]
        xs = [width / 2 + x * cos + y * sin for x, y in corners]
        ys = [height / 2 - x * sin + y * cos for x, y in corners]
        return math.floor(min(xs)), math.floor(min(ys)), math.ceil(max(xs)), math.ceil(max(ys))

    def apply(self, image: Image.Image) -> tuple[Image.Image, bytes | None]:
        """Return the transformed page, and its JPEG file if it was scanned."""
        image = image.rotate(90 * self.quarter_turns, expand=True)
        if self.noise_seed is None:
            return image, None
        rng = np.random.default_rng(self.noise_seed)
        image = image.convert("L").rotate(self.angle, fillcolor="white")
        ink, paper = rng.uniform(0, 60), rng.uniform(215, 250)
        tones = np.linspace(ink, paper, 256).round().astype(int).tolist()
        pixels = np.array(
            image.filter(ImageFilter.BoxBlur(rng.uniform(0.1, 0.7))).point(tones), dtype=np.int16
        )
        shade = Image.fromarray(rng.integers(0, 16, (4, 3), dtype=np.uint8))
        pixels -= np.asarray(shade.resize(image.size, Image.Resampling.BILINEAR))
        # Grain is slow to draw, so a patch of it is repeated.
        grain = rng.normal(5, rng.uniform(1, 7), (_GRAIN, _GRAIN)).round().astype(np.int16)
        pixels += np.tile(grain, [size // _GRAIN + 1 for size in pixels.shape])[: image.height, : image.width]
        pixels.flat[rng.integers(pixels.size, size=rng.integers(600))] = ink  # dust
        jpeg = io.BytesIO()
        quality = int(rng.integers(45, 85))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(jpeg, "JPEG", quality=quality)
        return Image.open(jpeg), jpeg.getvalue()
