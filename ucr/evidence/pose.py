"""How a page is set upright for reading, and how boxes get back to the page as it was given."""

from dataclasses import dataclass

import numpy as np
from PIL import ImageStat
from PIL.Image import Image, Resampling

from ucr.document.blocks import Box, to_grid, to_pixels
from ucr.document.boxes import turn_box
from ucr.evidence.ink import corners_of

MAX_SKEW = 10  # degrees
_SAMPLE = 30_000  # pixels of ink


@dataclass(frozen=True)
class Pose:
    """The rotation that sets a page upright. Angles are degrees anticlockwise."""

    turn: int = 0  # a multiple of 90
    skew: float = 0.0  # the few degrees more that make a scan's lines level
    size: tuple[int, int] = (0, 0)  # in pixels, after the turn and before the skew

    def levelled(self, turned: Image) -> Image:
        if not self.skew:
            return turned
        paper = tuple(ImageStat.Stat(turned).median)
        return turned.rotate(self.skew, Resampling.BICUBIC, expand=True, fillcolor=paper)

    def upright(self, box: Box, upright_size: tuple[int, int]) -> Box:
        """Move a box from the page as given to the upright page. This is the inverse of `as_given`."""
        box = turn_box(box, self.turn)
        return _rotated(box, -self.skew, self.size, upright_size) if self.skew else box

    def as_given(self, box: Box, upright_size: tuple[int, int]) -> Box:
        if self.skew:
            box = _rotated(box, self.skew, upright_size, self.size)
        return turn_box(box, -self.turn)


def _rotated(box: Box, degrees: float, size: tuple[int, int], new_size: tuple[int, int]) -> Box:
    """Return the box around this one, once its page is rotated clockwise about the centre."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    centred = corners_of(to_pixels(box, size)) - np.divide(size, 2)  # [4, 2]
    corners = centred @ np.array([[cos, sin], [-sin, cos]]) + np.divide(new_size, 2)
    return to_grid(corners.ravel().tolist(), new_size)


def skew_of(ink: np.ndarray) -> float:
    """Return the angle at which the ink of a page's text falls into the sharpest rows."""
    ys, xs = np.nonzero(ink)
    step = max(len(ys) // _SAMPLE, 1)
    ys, xs = ys[::step], xs[::step]
    if not len(ys):
        return 0.0

    def sharpness(angle: float) -> float:
        rows = (ys - xs * np.tan(np.radians(angle))) / 2
        return float(np.square(np.bincount((rows - rows.min()).astype(int)), dtype=float).sum())

    best = max(np.arange(-10 * MAX_SKEW, 10 * MAX_SKEW + 1) / 10, key=sharpness)
    return float(best) if sharpness(best) > 1.05 * sharpness(0) else 0.0
