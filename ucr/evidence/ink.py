"""The marks on a page, as masks [height, width]. A rectangle is left, top, right and bottom, in pixels."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL.Image import Image
from scipy import ndimage

Rectangle = tuple[float, float, float, float]

_SPECK = 25  # pixels, with its edge
_CONTRAST = 40  # grey levels between neighbouring pixels
_FAINT = 10  # the same for pencil or faded print, after the paper's grain is smoothed away
_SPARSE = 0.002  # of a page. With less ink than this, it is searched for faint marks.


def ink_of(grey: np.ndarray) -> np.ndarray:
    """Edges rather than darkness, so that tinted paper and shaded cells are no ink."""
    return _marks(grey, _CONTRAST)


def faint_ink_of(grey: np.ndarray) -> np.ndarray:
    return _marks(ndimage.uniform_filter(grey, 3), _FAINT)


def page_ink(image: Image) -> np.ndarray:
    grey = np.asarray(image.convert("L"))
    if (ink := ink_of(grey)).mean() > _SPARSE:
        return ink
    faint = faint_ink_of(grey)
    is_faded = 5 * ink.sum() < faint.sum() and faint.mean() < 0.25  # more would be the paper's own texture
    return faint if is_faded else ink


def _marks(grey: np.ndarray, contrast: int) -> np.ndarray:
    edges = ndimage.morphological_gradient(grey, size=3) > contrast
    marks, _ = ndimage.label(edges)
    return edges & (np.bincount(marks.ravel()) > _SPECK)[marks]


def rules_of(ink: np.ndarray, height: float) -> np.ndarray:
    """Straight strokes that are longer than those of any letter, and than the serifs of any word."""
    return long_runs(ink, (1, round(5 * height))) | long_runs(ink, (round(1.6 * height), 1))


def long_runs(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The part of `mask` that rectangles of this height and width fit into."""
    odd = tuple(side | 1 for side in size)
    return ndimage.maximum_filter(ndimage.minimum_filter(mask, odd), odd)


def clusters_of(ink: np.ndarray, reach: tuple[float, float] = (0, 0)) -> list[Rectangle]:
    """The groups of marks that are at most this far apart, down and across."""
    labels, _ = ndimage.label(ndimage.maximum_filter(ink, [round(side) + 1 for side in reach]))
    labels[~ink] = 0
    return [(xs.start, ys.start, xs.stop, ys.stop) for ys, xs in ndimage.find_objects(labels)]


def line_height_of(ink: np.ndarray) -> float | None:
    """Estimated from the marks that have the shape of letters or words, if there are several."""
    sides = [(bottom - top, right - left) for left, top, right, bottom in clusters_of(ink)]
    heights = [height for height, width in sides if height / 4 < width < 20 * height]
    return 1.3 * float(np.percentile(heights, 70)) if len(heights) >= 5 else None


def without(ink: np.ndarray, boxes: Iterable[Sequence[float]], margin: float = 0) -> np.ndarray:
    rest = ink.copy()
    for box in boxes:
        rest[window(grown(box, margin))] = False
    return rest


def window(box: Sequence[float]) -> tuple[slice, slice]:
    left, top, right, bottom = (max(round(edge), 0) for edge in box)
    return slice(top, bottom), slice(left, right)


def around(boxes: Iterable[Sequence[float]]) -> Rectangle:
    left, top, right, bottom = zip(*boxes, strict=True)
    return min(left), min(top), max(right), max(bottom)


def grown(box: Sequence[float], margin: float) -> Rectangle:
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def holds_centre(box: Sequence[float], other: Sequence[float]) -> bool:
    return box[0] <= (other[0] + other[2]) / 2 <= box[2] and box[1] <= (other[1] + other[3]) / 2 <= box[3]


def corners_of(box: Rectangle) -> np.ndarray:
    """[4, 2], clockwise from the top left."""
    return np.array([box[:2], (box[2], box[1]), box[2:], (box[0], box[3])])


def box_of(corners: np.ndarray) -> Rectangle:
    (left, top), (right, bottom) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    return left, top, right, bottom
