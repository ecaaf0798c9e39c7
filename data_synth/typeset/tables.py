"""A table as strips. Rows that a cell spans are one strip, so a page break never cuts a cell."""

import html
import re
from dataclasses import dataclass
from itertools import accumulate, count, pairwise

from data_synth.typeset.design import Design
from data_synth.typeset.faces import Face
from data_synth.typeset.lines import set_lines, widths
from data_synth.typeset.marks import Mark, Strip, Unsettable, rectangle, shifted
from ucr.document.tables import TAG, Cell, read_table, write_table

MAX_COLUMNS = 40
_SCRIPT = re.compile(r"<(su[pb])>([\w+-]{1,20})</\1>", re.A)
_BREAK = re.compile(r"</?(br|p|div|li|tr|td|th)\b", re.I)


@dataclass(frozen=True)
class _Placed:
    rows: range
    columns: range
    text: str
    face: Face


def set_table(source: str, design: Design, width: int) -> tuple[list[Strip], list[Strip]]:
    """The strips of the header and of the body. A strip's text is the HTML of its rows, as drawn."""
    table = read_table(source)
    rows = [row.cells for row in table.rows]
    if table.outside or not any(rows):
        raise Unsettable("a table needs cells, and all its text in them")
    cells = _place(rows, design)
    lefts = [0, *accumulate(_column_widths([cell for row in cells for cell in row], design, width))]
    reach = accumulate((max((c.rows.stop for c in row), default=0) for row in cells), max)
    ends = [index + 1 for index, stop in enumerate(reach) if stop <= index + 1]
    header_rows = next((i for i, row in enumerate(rows) if not all(cell.header for cell in row)), 0)
    head = sum(end <= header_rows for end in ends)
    spanned = any(len(cell.rows) * len(cell.columns) > 1 for row in cells for cell in row)
    rules = "grid" if spanned else design.rules  # without rules, a span cannot be seen
    strips = [
        _strip(cells[start:end], start, lefts, design, rules == "grid", rules != "ends" or index <= head)
        for index, (start, end) in enumerate(pairwise([0, *ends]))
    ]
    return strips[:head], strips[head:]


def frame(strips: list[Strip]) -> list[Mark]:
    """The rules above and below the part of a table that stands in one column."""
    rule = strips[0].marks[0].stamp
    line = rectangle(round(rule.advance), 1)
    return [Mark(0, 0, line), Mark(0, sum(strip.height for strip in strips) - 1, line)]


def _place(rows: list[list[Cell]], design: Design) -> list[list[_Placed]]:
    free_from = [0] * MAX_COLUMNS  # the first row of each column that no cell above reaches
    placed: list[list[_Placed]] = []
    for index, row in enumerate(rows):
        placed.append([])
        column = 0
        for cell in row:
            column = next(c for c in count(column) if c >= MAX_COLUMNS or free_from[c] <= index)
            columns = range(column, column + cell.colspan)
            if columns.stop > MAX_COLUMNS or any(free_from[c] > index for c in columns):
                raise Unsettable(f"a table may have {MAX_COLUMNS} columns, and no cells that overlap")
            spanned = range(index, min(index + cell.rowspan, len(rows)))
            free_from[column : columns.stop] = [spanned.stop] * len(columns)
            text = " ".join(html.unescape(TAG.sub(_shown, _SCRIPT.sub(_as_maths, cell.html))).split())
            placed[-1].append(_Placed(spanned, columns, text, design.strong if cell.header else design.small))
            column = columns.stop
    return placed


def _shown(tag: re.Match[str]) -> str:
    return " " if _BREAK.match(tag[0]) else ""


def _as_maths(script: re.Match[str]) -> str:
    return f"${'^' if script[1] == 'sup' else '_'}{{{script[2]}}}$"


def _column_widths(cells: list[_Placed], design: Design, width: int) -> list[int]:
    """Each column gets what its longest word needs, and the rest is shared by how much text it has."""
    columns, padding = max(cell.columns.stop for cell in cells), 2 * design.cell_padding[0]
    least, most = [padding + design.line / 2] * columns, [padding + float(design.line)] * columns
    for cell in cells:
        word, whole = (size + padding + 2 for size in widths(cell.text, cell.face))
        for column in cell.columns:
            least[column] = max(least[column], word / len(cell.columns))
            most[column] = max(most[column], whole / len(cell.columns))
    if width / columns < padding + design.line / 2:
        raise Unsettable(f"a table of {columns} columns is wider than the text")
    if design.even_columns and (design.unit > 1 or max(least) <= width / columns):
        shares = [1.0] * columns
    elif sum(least) < width < sum(most):
        spare = (width - sum(least)) / (sum(most) - sum(least))
        shares = [low + spare * (high - low) for low, high in zip(least, most, strict=True)]
    else:
        shares = most if sum(most) <= width else least
    return [int(width * share / sum(shares)) // design.unit * design.unit for share in shares]


def _strip(
    rows: list[list[_Placed]], first: int, lefts: list[int], design: Design, grid: bool, ruled: bool
) -> Strip:
    pad_x, pad_y = design.cell_padding
    heights = [design.small.ascent + design.small.descent + 2 * pad_y] * len(rows)
    filled = []
    for cell in sorted((cell for row in rows for cell in row), key=lambda cell: cell.rows.stop):
        left, right = lefts[cell.columns.start], lefts[cell.columns.stop]
        lines = set_lines(cell.text, cell.face, right - left - 2 * pad_x)
        start, stop = cell.rows.start - first, cell.rows.stop - first
        needed = sum(line.height for line in lines) + 2 * pad_y
        heights[stop - 1] += max(0, needed - sum(heights[start:stop]))
        filled.append((left, right, start, stop, lines))

    tops = [0, *accumulate(heights)]
    marks = [Mark(0, 0, rectangle(lefts[-1], 1, "black" if ruled else "white"))]
    for left, right, start, stop, lines in filled:
        top, bottom = tops[start], tops[stop]
        if grid:
            marks.append(Mark(left, top, rectangle(right - left, 1)))
            marks += [Mark(x, top, rectangle(1, bottom - top)) for x in (left, min(right, lefts[-1] - 1))]
        top += pad_y
        for line in lines:
            marks += shifted(line.marks, left + pad_x, top)
            top += line.height
    written = (
        (Cell(html.escape(c.text, quote=False), False, len(c.columns), len(c.rows)) for c in row)
        for row in rows
    )
    return Strip(tops[-1], marks, write_table(written).removeprefix("<table>").removesuffix("</table>"))
