"""How boxes overlap. A box is its left, top, right and bottom, in any unit."""

from collections.abc import Sequence


def area(box: Sequence[float]) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def shared_area(a: Sequence[float], b: Sequence[float]) -> float:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a: Sequence[float], b: Sequence[float]) -> float:
    """The intersection over the union."""
    shared = shared_area(a, b)
    return shared / (area(a) + area(b) - shared) if shared else 0.0


def share_inside(box: Sequence[float], other: Sequence[float]) -> float:
    """The share of `box` that lies in `other`."""
    return shared_area(box, other) / max(area(box), 1)
