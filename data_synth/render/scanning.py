"""What happens to a page after printing: it is turned, or it goes through a scanner. Boxes move with it."""

import io
import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image, ImageFilter

Extent = tuple[int, int, int, int]  # left, top, right and bottom, in pixels

MAX_SKEW = 0.5  # degrees; more would make the upright boxes of neighbouring blocks overlap


@dataclass(frozen=True)
class Scan:
    angle: float = 0  # anticlockwise
    quarter_turns: int = 0
    noise_seed: int | None = None

    def size(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[::-1] if self.quarter_turns % 2 else size

    def extent(self, extent: Extent, size: tuple[int, int]) -> Extent:
        """The upright box around where `extent` ends up."""
        turn = math.radians(self.angle + 90 * self.quarter_turns)
        cos, sin = round(math.cos(turn), 12), round(math.sin(turn), 12)
        width, height = self.size(size)
        corners = [(x - size[0] / 2, y - size[1] / 2) for x, y in product(extent[::2], extent[1::2])]
        xs = [width / 2 + x * cos + y * sin for x, y in corners]
        ys = [height / 2 - x * sin + y * cos for x, y in corners]
        return math.floor(min(xs)), math.floor(min(ys)), math.ceil(max(xs)), math.ceil(max(ys))

    def apply(self, image: Image.Image) -> tuple[Image.Image, bytes | None]:
        """The page, and its JPEG if it was scanned."""
        image = image.rotate(90 * self.quarter_turns, expand=True)
        if self.noise_seed is None:
            return image, None
        rng = np.random.default_rng(self.noise_seed)
        image = image.convert("L").rotate(self.angle, Image.Resampling.BILINEAR, fillcolor="white")
        pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 0.8))), dtype=np.float32)
        ink, paper = rng.uniform(0, 60), rng.uniform(215, 250)
        light = Image.fromarray(rng.uniform(-10, 5, (4, 3)).astype(np.float32)).resize(image.size)
        pixels = ink + pixels * np.float32((paper - ink) / 255) + np.asarray(light)
        pixels += rng.standard_normal(pixels.shape, dtype=np.float32) * np.float32(rng.uniform(1, 7))
        pixels.flat[rng.integers(pixels.size, size=rng.integers(600))] = ink  # dust
        jpeg = io.BytesIO()
        quality = int(rng.integers(45, 85))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(jpeg, "JPEG", quality=quality)
        return Image.open(jpeg), jpeg.getvalue()
