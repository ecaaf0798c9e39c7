"""Divide a page's lines into its running head and foot, and the columns between them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from data_synth.label.text.faces import baseline_of
from data_synth.label.text.sheet import Sheet
from ucr.check.forms import with_labels
from ucr.evidence.layout import PAGE_NUMBER, margin_row
from ucr.evidence.layout.columns import columns_of
from ucr.evidence.layout.lines import Line, rows_of
from ucr.evidence.layout.paragraphs import LEADER


def with_leaders(lines: Sequence[Line]) -> Iterator[Line]:
    """Rejoin lines at their dotted leaders, which line up from row to row and so were cut into columns."""

    def leads_on(group: Sequence[Line], line: Line) -> bool:
        is_dots = line.text.startswith((". .", "· ·")) or not line.text.strip(".·… ")
        return is_dots or (len(line.text) < 8 and _whole(group).text.endswith((". .", "...", "· ·", "……")))

    for group in _neighbours(lines, leads_on):
        whole = _whole(group)
        yield from [whole] if LEADER.search(whole.text) else group


def with_fields(lines: Sequence[Line]) -> list[Line]:
    """Merge each field of a form with its label into one block."""
    groups = with_labels([line for line in lines if not line.label])
    taken = {line for group in groups for line in group}
    return [line for line in lines if line not in taken] + [Line.of(group, label="text") for group in groups]


def furniture(lines: Sequence[Line], sheet: Sheet, *, top: bool) -> tuple[list[Line], list[Line]]:
    """Return the running head or foot, labelled, and the other lines.

    What the document's other pages show takes precedence.
    """
    rows = rows_of(lines)
    if not rows or (row := rows[0 if top else -1])[0].label:
        return [], list(lines)
    face, is_running = sheet.face(row[0]), sheet.typography.is_furniture(baseline_of(row[0]))
    if is_running is None:
        is_note_or_code = bool(row[0].words[0].script) or face.typed > 0.9
        is_running = not is_note_or_code and bool(
            margin_row(rows, sheet.evidence.body, sheet.evidence.image.height, top)
        )
    is_heading = face.size > 1.25 * sheet.body.size and not PAGE_NUMBER.fullmatch(row[0].text)
    inner = Line.of(rows[1 if top else -2]) if rows[1:] else None
    is_close = inner and max(inner.top - row[0].bottom, row[0].top - inner.bottom) < 0.3 * row[0].height
    if not is_running or is_heading or is_close or len(row) > 3:
        return [], list(lines)

    def is_one_phrase(group: Sequence[Line], line: Line) -> bool:
        has_number = PAGE_NUMBER.fullmatch(group[0].text) or PAGE_NUMBER.fullmatch(line.text)
        return not has_number and line.left - group[-1].right < 2 * line.height

    name, parts = "header" if top else "footer", map(_whole, _neighbours(row, is_one_phrase))
    found = [replace(x, label="page_number" if PAGE_NUMBER.fullmatch(x.text) else name) for x in parts]
    return found, [line for line in lines if line not in row]


def columns(lines: Sequence[Line], sheet: Sheet) -> list[list[Line]]:
    """Split the lines into columns. A wide space is no gutter if the file's text runs straight across it."""
    pieces = {}
    for group in _neighbours(lines, lambda group, line: line.left - group[-1].right < line.height):
        whole = _whole(group)
        if LEADER.search(whole.text):  # the entries of an index fill their column as prose does
            whole = replace(whole, text="x" * len(whole.text))
        pieces[whole] = group
    found = columns_of(list(pieces), sheet.evidence.height)
    return [[line for whole in column for line in pieces[whole]] for column in found]


def _neighbours(lines: Sequence[Line], goes_on: Callable[[Sequence[Line], Line], bool]) -> list[list[Line]]:
    """Return the runs of lines that follow each other both in the list and from left to right on the page."""
    groups: list[list[Line]] = []
    for last, line in zip([None, *lines], lines, strict=False):
        is_level = last and abs(last.middle - line.middle) < line.height / 4 and line.left > last.right
        if last and is_level and not (last.label or line.label) and goes_on(groups[-1], line):
            groups[-1].append(line)
        else:
            groups.append([line])
    return groups


def _whole(group: Sequence[Line]) -> Line:
    return group[0] if len(group) == 1 else Line.of(group)
