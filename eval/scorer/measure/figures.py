"""Figure F1: whether the image tags of a prediction name the boxes of the ground truth's figures."""

import re
from collections import defaultdict

from eval.scorer.cut.markdown import images
from eval.scorer.records import Box, Unit
from ucr.document.boxes import iou

_NAME = re.compile(r"page(\d{1,9})_(\d{1,9})_(\d{1,9})_(\d{1,9})_(\d{1,9})\.\w")
_MIN_OVERLAP = 0.5


def predicted_figures(markdown: str) -> list[tuple[int, Box]]:
    """Return the page and box of each image that is named `page<N>_<x1>_<y1>_<x2>_<y2>.<ext>`."""
    names = (_NAME.search(markdown, image.start, image.end) for image in images(markdown))
    return [(int(n[1]), (int(n[2]), int(n[3]), int(n[4]), int(n[5]))) for n in names if n]


def figure_f1(unit: Unit, markdown: str) -> float | None:
    """Return the F1 of the predicted figures' boxes, or None if the ground truth has no figure."""
    references = [(block.page, block.box) for block in unit.blocks if block.box]
    if not references:
        return None
    predictions, by_page = predicted_figures(markdown), defaultdict(list)
    for j, (number, box) in enumerate(predictions):
        by_page[number].append((j, box))
    overlaps = [(-iou(a, b), i, j) for i, (page, a) in enumerate(references) for j, b in by_page[page or 0]]
    found, used = set(), set()
    for overlap, i, j in sorted(overlaps):
        if -overlap >= _MIN_OVERLAP and i not in found and j not in used:
            found.add(i)
            used.add(j)
    return 2 * len(found) / (len(references) + len(predictions))
