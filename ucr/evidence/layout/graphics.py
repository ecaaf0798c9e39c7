"""Figures and ruled tables, found in the ink that no line of text covers."""

from collections.abc import Sequence

import numpy as np

from ucr.document.boxes import share_inside
from ucr.evidence.ink import Rectangle, shapes_of, spread, window, without
from ucr.evidence.layout.lines import Line
from ucr.evidence.layout.paragraphs import CAPTION
from ucr.evidence.layout.tables import ruled_table

_LABEL_LETTERS = 30  # a longer line is prose, even if it reaches into a figure's box


def with_graphics(lines: Sequence[Line], ink: np.ndarray, rules: np.ndarray, height: float) -> list[Line]:
    """Replace the lines that belong to a figure or a ruled table with that figure or table."""
    edges = without(ink, (line.box for line in lines), height / 5)
    rest = list(lines)
    for box, shape in _shapes(edges | rules, height):
        inside = [line for line in rest if share_inside(line.box, box) > 0.5]
        drawn = (shape & ~spread(rules[window(box)], (5, 5))).sum() / shape.sum()
        written = sum(share_inside(box, line.box) for line in rest)
        at_edge = min(box[0], box[1], ink.shape[1] - box[2], ink.shape[0] - box[3]) < height
        is_border = at_edge and not inside and shape.mean() < 0.03  # the shadow that a scanner leaves
        if is_border or any(line.label and share_inside(box, line.box) > 0.5 for line in rest):
            continue
        if drawn < 0.15 and written > 0.04:
            nested = any(line.label for line in inside)
            found = None if nested else ruled_table(rules[window(box)], box, inside, height)
        elif written < 0.25 and sum(map(_is_phrase, inside)) < (5 if drawn >= 0.15 else 1):
            is_icon = max(shape.shape) < 3 * height
            inside = inside if is_icon else _labels(box, rest, height)
            found = Line.of([*inside, Line("", *box, box)], "", "image")
        else:
            found = None
        if found:
            rest = [line for line in rest if line not in inside] + [found]
    return rest


def _shapes(ink: np.ndarray, height: float) -> list[tuple[Rectangle, np.ndarray]]:
    """Return the box and the ink of each large cluster, from the largest."""
    reach = 2 * round(height / 4)
    large = [(box, shape) for box, shape in shapes_of(ink, (reach, reach)) if min(shape.shape) > 2 * height]
    return sorted(large, key=lambda pair: -pair[1].size)


def _labels(box: Rectangle, lines: Sequence[Line], height: float) -> list[Line]:
    """Return the lines that are written in a figure or close around it, as on its axes."""
    taken: list[Line] = []
    for _ in range(3):
        left, top, right, bottom = Line.of([*taken, Line("", *box, box)]).box
        reach = (left - 3 * height, top - 1.5 * height, right + 3 * height, bottom + 1.5 * height)
        taken += [
            line
            for line in lines
            if line not in taken
            and share_inside(line.box, reach) > 0.8
            and sum(map(str.isalpha, line.text)) <= _LABEL_LETTERS
            and not (line.label or CAPTION.match(line.text) or line.text[-1] in ".。:：")
        ]
    whole = Line.of([*taken, Line("", *box, box)]).box
    return [line for line in lines if line in taken or share_inside(line.box, whole) > 0.9]


def _is_phrase(line: Line) -> bool:
    return line.letters > 0.6 * _LABEL_LETTERS and sum(map(str.isalpha, line.text)) > 0.7 * len(line.text)
