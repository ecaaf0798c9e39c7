"""Figures and ruled tables, found in the ink that no line of text covers."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from data_synth.label.layout.lines import Line, Rectangle, window
from data_synth.label.layout.paragraphs import CAPTION
from data_synth.label.layout.tables import ruled_table

_CONTRAST = 40  # grey levels between neighbouring pixels
_LABEL_LETTERS = 30  # a longer line is prose, even if it reaches into a figure's box


def with_graphics(lines: Sequence[Line], grey: np.ndarray, height: float) -> list[Line]:
    """The lines, with a figure or a table in place of those that belong to one."""
    # Edges rather than darkness, so that tinted paper and shaded cells are no ink.
    edges = ndimage.morphological_gradient(grey, size=3) > _CONTRAST
    rules = _runs(edges, (1, round(2 * height))) | _runs(edges, (round(0.8 * height), 1))
    for line in lines:
        left, top, right, bottom = line.box
        edges[window((left - 2, top - 2, right + 2, bottom + 2))] = False
    rules = ndimage.binary_propagation(rules & edges, mask=rules) if rules.any() else rules

    rest = list(lines)
    for box, shape in _shapes(edges | rules, height):
        inside = [line for line in rest if _overlap(line.box, box) > 0.5]
        drawn = (shape & ~ndimage.maximum_filter(rules[window(box)], 5)).sum() / shape.sum()
        written = sum(line.width * line.height for line in inside) / shape.size
        if any(line.label and _overlap(box, line.box) > 0.5 for line in rest):
            continue
        if drawn < 0.15 and written > 0.04:
            cells = _fields(rules[window(box)], box, height)
            found = ruled_table(cells, inside, height) if cells and not any(a.label for a in inside) else None
        elif written < 0.4 and (drawn >= 0.15 or not any(a.letters > _LABEL_LETTERS for a in inside)):
            inside = _labels(box, rest, height)
            found = Line.of([*inside, Line("", *box, box)], "", "image")
        else:
            found = None
        if found:
            rest = [line for line in rest if line not in inside] + [found]
    return rest


def _runs(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The straight strokes of at least this size."""
    odd = tuple(side | 1 for side in size)
    return ndimage.maximum_filter(ndimage.minimum_filter(mask, odd), odd)


def _shapes(ink: np.ndarray, height: float) -> Iterator[tuple[Rectangle, np.ndarray]]:
    """The box and the ink of each large cluster, from the largest."""
    clusters, _ = ndimage.label(ndimage.maximum_filter(ink, round(height / 2) | 1))
    found = []
    for number, (ys, xs) in enumerate(ndimage.find_objects(clusters), start=1):
        if min(ys.stop - ys.start, xs.stop - xs.start) > 2.5 * height:
            shape = ink[ys, xs] & (clusters[ys, xs] == number)
            found.append(((xs.start, ys.start, xs.stop, ys.stop), shape))
    return iter(sorted(found, key=lambda pair: -pair[1].size))


def _fields(rules: np.ndarray, box: Rectangle, height: float) -> list[Rectangle]:
    """The rectangles between rules. A table may lack its outer ones."""
    ys, xs = (np.flatnonzero(rules.any(axis=axis)) for axis in (1, 0))
    if not len(ys):
        return []
    x, y = box[0] + xs[0], box[1] + ys[0]
    fields, _ = ndimage.label(~ndimage.maximum_filter(rules[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1], 3))
    return [
        (float(x + across.start), float(y + down.start), float(x + across.stop), float(y + down.stop))
        for down, across in ndimage.find_objects(fields)
        if min(down.stop - down.start, across.stop - across.start) > 0.4 * height
    ]


def _labels(box: Rectangle, lines: Sequence[Line], height: float) -> list[Line]:
    """What is written in a figure or close around it, as on its axes."""
    taken = [line for line in lines if _overlap(line.box, box) > 0.9]
    for _ in range(3):
        left, top, right, bottom = Line.of([*taken, Line("", *box, box)]).box
        reach = (left - 3 * height, top - 1.5 * height, right + 3 * height, bottom + 1.5 * height)
        taken += [
            line
            for line in lines
            if line not in taken
            and _overlap(line.box, reach) > 0.8
            and line.letters <= _LABEL_LETTERS
            and not (line.label or CAPTION.match(line.text) or line.text[-1] in ".。:：")
        ]
    return taken


def _overlap(box: Rectangle, other: Rectangle) -> float:
    """The share of `box` that lies in `other`."""
    width, height = (min(box[i + 2], other[i + 2]) - max(box[i], other[i]) for i in (0, 1))
    return max(width, 0) * max(height, 0) / max((box[2] - box[0]) * (box[3] - box[1]), 1)
