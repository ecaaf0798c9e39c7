"""A form's fields, each on one line with its label: `Visitors: 27`, `☑ Guided tour`."""

from collections.abc import Sequence

from ucr.evidence.layout.lines import Line
from ucr.evidence.words import TICKS


def has_field(line: Line) -> bool:
    return any(word.is_field for word in line.words)


def with_labels(lines: Sequence[Line]) -> list[list[Line]]:
    """Each field, after or before its label if it has one. A tick's label stands to its right."""
    groups, labels = [], [line for line in lines if not has_field(line)]
    for field in filter(has_field, lines):
        level = [line for line in labels if field.top < line.middle < field.bottom]
        before = max((x for x in level if x.right <= field.left + 2), key=lambda x: x.right, default=None)
        after = min((x for x in level if x.left >= field.right - 2), key=lambda x: x.left, default=None)
        others = [x for x in lines if has_field(x) and x is not field and field.top < x.middle < field.bottom]
        if before and any(before.right <= other.left < field.left for other in others):
            before = None
        if field.text in TICKS and after and after.left - field.right < 3 * after.height:
            group = [field, after]
        elif before:
            group = [before, field]
        else:
            above = (x for x in labels if 0 <= field.top - x.middle < 1.5 * x.height)
            group = [*[x for x in above if abs(x.left - field.left) < x.height][:1], field]
        labels = [line for line in labels if line not in group]
        groups.append(group)
    return groups
