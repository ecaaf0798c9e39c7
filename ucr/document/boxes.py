"""The overlap and rotation of boxes. A box is its left, top, right and bottom, in any unit."""

from collections.abc import Sequence

from ucr.document.blocks import GRID, Box


def area(box: Sequence[float]) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def shared_area(a: Sequence[float], b: Sequence[float]) -> float:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a: Sequence[float], b: Sequence[float]) -> float:
    """Return the intersection over union of two boxes."""
    shared = shared_area(a, b)
    return shared / (area(a) + area(b) - shared) if shared else 0.0


def share_inside(box: Sequence[float], other: Sequence[float]) -> float:
    """Return the fraction of `box` that lies in `other`."""
    return shared_area(box, other) / max(area(box), 1)


def turn_box(box: Sequence[int], degrees: int) -> Box:
    """Return where a box, in thousandths of its page, lies once the page is rotated anticlockwise.

    `degrees` is a multiple of 90, and its negative turns the box back.
    """
    if degrees % 90:
        raise ValueError(f"a page turns by a multiple of 90 degrees, not by {degrees}")
    left, top, right, bottom = box
    for _ in range(degrees // 90 % 4):
        left, top, right, bottom = top, GRID - right, bottom, GRID - left
    return left, top, right, bottom
