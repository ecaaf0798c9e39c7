"""The marks on a page, as masks [height, width]. A rectangle is left, top, right and bottom, in pixels."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from PIL.Image import Image
from scipy import ndimage

Rectangle = tuple[float, float, float, float]

_SPECK = 25  # pixels, with its edge
_CONTRAST = 40  # grey levels between neighbouring pixels
_FAINT = 10  # the same for pencil or faded print, after the paper's grain is smoothed away
_SPARSE = 0.002  # of a page. With less ink than this, it is searched for faint marks.


def ink_of(grey: np.ndarray) -> np.ndarray:
    """Find ink by its edges rather than its darkness, so that tinted paper and shaded cells are no ink."""
    return _marks(grey, _CONTRAST)


def faint_ink_of(grey: np.ndarray) -> np.ndarray:
    if grey.min() == grey.max():
        return np.zeros(grey.shape, bool)
    return _marks(_smoothed(_smoothed(grey).T).T, _FAINT)


def _smoothed(grey: np.ndarray) -> np.ndarray:
    """Average each pixel with those above and below it."""
    padded = np.pad(grey, ((1, 1), (0, 0)), "edge").astype(np.uint16)
    return ((padded[:-2] + padded[1:-1] + padded[2:]) // 3).astype(np.uint8)


def page_ink(image: Image) -> np.ndarray:
    grey = np.asarray(image.convert("L"))
    if np.count_nonzero(ink := ink_of(grey)) > _SPARSE * grey.size:
        return ink
    faint = faint_ink_of(grey)
    is_faded = 5 * ink.sum() < faint.sum() and faint.mean() < 0.25  # more would be the paper's own texture
    return faint if is_faded else ink


def _marks(grey: np.ndarray, contrast: int) -> np.ndarray:
    edges = _sliding(np.maximum, grey, (3, 3)) - _sliding(np.minimum, grey, (3, 3)) > contrast
    # White rows and margins need no labelling.
    rows, columns = (
        np.flatnonzero(spread(edges.any(axis=1)[:, None], (3, 1))),
        np.flatnonzero(edges.any(axis=0)),
    )
    if not len(rows):
        return edges
    place = rows, slice(columns[0], columns[-1] + 1)
    inked = edges[place]
    marks = ndimage.label(inked)[0][inked]
    inked[inked] = (np.bincount(marks) > _SPECK)[marks]
    edges[place] = inked
    return edges


def spread(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Dilate a mask, growing each pixel to a rectangle of this height and width."""
    return _sliding(np.maximum, mask, size)


def closed(mask: np.ndarray) -> np.ndarray:
    """Fill the hollow between the two edges of a hairline."""
    return _sliding(np.minimum, spread(mask, (3, 3)), (3, 3)) if mask.any() else mask


def _sliding(pick: Callable[..., np.ndarray], values: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Apply a minimum or maximum filter.

    Doubling the window on whole arrays is ten times as fast as SciPy's filter.
    """
    values = np.pad(values, [(side // 2, (side - 1) // 2) for side in size], "edge")
    for side in size:
        covered = 1
        while covered < side:
            step = min(covered, side - covered)
            values, covered = pick(values[:-step], values[step:]), covered + step
        values = values.T
    return values


def rules_of(ink: np.ndarray, height: float) -> np.ndarray:
    """Find straight strokes that are longer than those of any letter, and than the serifs of any word."""
    if not ink.any():
        return ink
    return long_runs(ink, (1, round(5 * height))) | long_runs(ink, (round(1.6 * height), 1))


def long_runs(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the part of `mask` that rectangles of this height and width fit into."""
    odd = tuple(side | 1 for side in size)
    return spread(_sliding(np.minimum, mask, odd), odd)


def clusters_of(ink: np.ndarray, reach: tuple[float, float] = (0, 0)) -> list[Rectangle]:
    """Return the boxes of the groups of marks that are at most `reach` apart, down and across."""
    return [box for box, _ in shapes_of(ink, reach)]


def shapes_of(ink: np.ndarray, reach: tuple[float, float] = (0, 0)) -> list[tuple[Rectangle, np.ndarray]]:
    """Return the groups of `clusters_of`, each with the mask of its own marks within its box."""
    if not ink.any():
        return []
    joined, shapes = spread(ink, [round(side) + 1 for side in reach]), []
    # Bands of rows are labelled one by one, so that the white between them costs nothing.
    for top, bottom in np.flatnonzero(np.diff(joined.any(axis=1), prepend=False, append=False)).reshape(
        -1, 2
    ):
        labels = ndimage.label(joined[top:bottom])[0] * ink[top:bottom]
        for number, (ys, xs) in enumerate(ndimage.find_objects(labels), start=1):
            box = (xs.start, int(top) + ys.start, xs.stop, int(top) + ys.stop)
            shapes.append((box, labels[ys, xs] == number))
    return shapes


def line_height_of(ink: np.ndarray) -> float | None:
    """Estimate the line height from the marks that are shaped like letters or words, if there are several."""
    sides = [(bottom - top, right - left) for left, top, right, bottom in clusters_of(ink)]
    heights = [height for height, width in sides if height / 4 < width < 20 * height]
    return 1.3 * float(np.percentile(heights, 70)) if len(heights) >= 5 else None


def without(ink: np.ndarray, boxes: Iterable[Sequence[float]], margin: float = 0) -> np.ndarray:
    rest = ink.copy()
    for box in boxes:
        rest[window(grown(box, margin))] = False
    return rest


def window(box: Sequence[float]) -> tuple[slice, slice]:
    left, top, right, bottom = box
    return slice(max(round(top), 0), max(round(bottom), 0)), slice(max(round(left), 0), max(round(right), 0))


def around(boxes: Iterable[Sequence[float]]) -> Rectangle:
    left, top, right, bottom = zip(*boxes, strict=True)
    return min(left), min(top), max(right), max(bottom)


def grown(box: Sequence[float], margin: float) -> Rectangle:
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def holds_centre(box: Sequence[float], other: Sequence[float]) -> bool:
    return box[0] <= (other[0] + other[2]) / 2 <= box[2] and box[1] <= (other[1] + other[3]) / 2 <= box[3]


def corners_of(box: Rectangle) -> np.ndarray:
    """Return a rectangle's corners [4, 2], clockwise from the top left."""
    return np.array([box[:2], (box[2], box[1]), box[2:], (box[0], box[3])])


def box_of(corners: np.ndarray) -> Rectangle:
    (left, top), (right, bottom) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    return left, top, right, bottom
