"""A page's views as input to the encoder. The pixels stay uint8 until they are on the device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

Colour = tuple[int, ...]  # red, green and blue


@dataclass(frozen=True)
class View:
    """A square that the encoder reads by itself: a tile, or the whole page."""

    pixels: Tensor  # [side, side, 3] in uint8, on the host
    blank: Colour | None = None  # the tile's colour, if it has only one

    @staticmethod
    def of(image: Image | np.ndarray) -> "View":
        return View(torch.from_numpy(np.array(image, order="C")))

    @staticmethod
    def of_tile(image: Image | np.ndarray) -> "View":
        pixels = np.array(image, order="C")
        is_blank = (pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0]).all()
        return View(torch.from_numpy(pixels), tuple(pixels[0, 0].tolist()) if is_blank else None)

    @property
    def side(self) -> int:
        return len(self.pixels)


@dataclass(frozen=True)
class PageViews:
    views: Sequence[View]
    grid: tuple[int, int] = (0, 0)  # columns and rows of tiles, where the order of the tokens depends on them

    def map(self, change: Callable[[Tensor], Tensor]) -> "PageViews":
        return replace(self, views=[replace(view, pixels=change(view.pixels)) for view in self.views])


@dataclass(frozen=True)
class Normalisation:
    """Normalises each channel as (value / white - mean) / std."""

    mean: Sequence[float]
    std: Sequence[float]
    white: float = 255

    def __call__(self, pixels: Tensor) -> Tensor:
        """Turn uint8 [V, side, side, 3] into float32 [V, 3, side, side], with the channels last in memory."""
        values = pixels.permute(0, 3, 1, 2).float().div_(self.white)
        for channel, (mean, std) in enumerate(zip(self.mean, self.std, strict=True)):
            values[:, channel].sub_(mean).div_(std)
        return values
