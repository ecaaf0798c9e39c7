"""A form's fields, each on one line with its label: `Visitors: 27`, `☑ Guided tour`."""

from collections.abc import Sequence

from ucr.check.claims import Claim
from ucr.document.blocks import Block, to_grid
from ucr.evidence.layout.lines import Line, rows_of
from ucr.evidence.words import TICKS

_LONGEST_LABEL = 100  # characters


def take_fields(
    claims: Sequence[Claim], missed: Sequence[Line], size: tuple[int, int]
) -> tuple[list[Block], list[Line]]:
    """Return a block for each field that is in no table or paragraph, and the lines still missed.

    The claims lose the lines of these blocks.
    """
    free = [claim for claim in claims if claim.block.label != "table" and len(claim.key) < _LONGEST_LABEL]
    groups = with_labels([*missed, *(line for claim in free for line in claim.lines)])
    taken = {line for group in groups for line in group}
    for claim in free:
        claim.lines = [line for line in claim.lines if line not in taken]
    lines = [line for row in rows_of(map(Line.of, groups)) for line in row]
    blocks = [
        Block("text", x.text.replace("$", r"\$"), to_grid(x.box, size), source="text_layer") for x in lines
    ]
    return blocks, [line for line in missed if line not in taken]


def _has_field(line: Line) -> bool:
    return any(word.is_field for word in line.words)


def with_labels(lines: Sequence[Line]) -> list[list[Line]]:
    """Group each field with its label, if it has one. A tick's label stands to its right."""
    groups, labels = [], [line for line in lines if not _has_field(line)]
    for field in filter(_has_field, lines):
        level = [line for line in labels if field.top < line.middle < field.bottom]
        before = max((x for x in level if x.right <= field.left + 2), key=lambda x: x.right, default=None)
        after = min((x for x in level if x.left >= field.right - 2), key=lambda x: x.left, default=None)
        others = [
            x for x in lines if _has_field(x) and x is not field and field.top < x.middle < field.bottom
        ]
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
