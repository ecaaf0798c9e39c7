"""What a page looks like, from its pixels alone: where it has ink, and the features that cluster it."""

import numpy as np
from PIL import Image

SIDE = 640  # pixels; small print still shows at this size
THUMBNAIL = 32
LAYOUT = 8
FEATURES = LAYOUT**2 + THUMBNAIL + 4
INK, FAINT = 40, 12  # steps in grey level between neighbouring pixels
MIN_INK = 0.002  # of the pixels; a page with less holds specks or a page number at most


class Look:
    def __init__(self, image: Image.Image) -> None:
        self._image = image.reduce(-(-max(image.size) // SIDE))
        grey = np.asarray(self._image.convert("L"), np.int16)
        # Contrast and not darkness, so that tinted paper, shadows and white print need no special case.
        across, down = (np.abs(np.diff(grey, axis=axis, prepend=grey.take([0], axis))) for axis in (1, 0))
        self.contrast = np.maximum(across, down)  # [H, W]
        self.ink = self.contrast >= INK  # [H, W]
        self._upright = (across.sum() + 1) / (across.sum() + down.sum() + 2)
        self._tone = np.abs(grey - np.median(grey[::4, ::4])).astype(np.float32)

    @property
    def is_blank(self) -> bool:
        return bool(self.ink.mean() < MIN_INK)

    def thumbnail(self) -> np.ndarray:
        """Return a thumbnail [THUMBNAIL ** 2] of mean 0 and norm 1, so a dot product is a correlation."""
        cells = _shrink(self._tone, THUMBNAIL, THUMBNAIL)
        return _unit(cells - cells.mean())

    def features(self) -> np.ndarray:
        """Return a vector [FEATURES] for clustering.

        It describes the ink's place, columns, amount, direction and colour, and the page's shape.
        """
        ink, rgb = self.ink.astype(np.float32), np.asarray(self._image.reduce(4)).T
        colour = np.mean(rgb.max(axis=0) - rgb.min(axis=0) > INK)
        shape = np.log2(self._image.width / self._image.height)
        overall = np.array(
            [2 * np.sqrt(ink.mean()), 2 * self._upright, np.sqrt(colour), np.clip(shape, -1, 1)]
        )
        parts = [_unit(_shrink(ink, LAYOUT, LAYOUT)), _unit(_shrink(ink, THUMBNAIL, 1)), overall]
        return np.concatenate(parts, dtype=np.float32)


def _shrink(values: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.asarray(Image.fromarray(values).resize((width, height), Image.Resampling.BILINEAR)).ravel()


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-6)
