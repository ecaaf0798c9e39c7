"""A ruled table as strips. Rows that a cell spans are one strip, so a page break never cuts a cell."""

import html
import re
from dataclasses import dataclass
from itertools import accumulate, count, pairwise

from data_synth.render.items import Unsettable
from data_synth.typeset.lines import Mark, Strip, set_lines, shifted
from ucr.document.tables import TAG, Cell, read_table, write_table
from ucr.nano.pages import GLYPH_HEIGHT, GLYPH_WIDTH, LINE_LENGTH

MAX_COLUMNS = LINE_LENGTH // 3  # a cell needs a glyph, and one of padding on each side
_SCRIPT = re.compile(r"<su[pb]>")
_BREAK = re.compile(r"</?(br|p|div|li|tr|td|th)\b", re.I)


@dataclass(frozen=True)
class _Placed:
    rows: range
    columns: range
    text: str
    bold: bool


def set_table(source: str) -> tuple[list[Strip], list[Strip]]:
    """Return the strips of the header and of the body. A strip's text is the HTML of its rows, as drawn."""
    table = read_table(source)
    rows = [row.cells for row in table.rows]
    if table.outside or not any(rows):
        raise Unsettable("a table needs cells, and all its text in them")
    if _SCRIPT.search(source):
        raise Unsettable("the nano style has no formulas")
    cells = _place(rows)
    columns = max(cell.columns.stop for row in cells for cell in row)
    reach = accumulate((max((c.rows.stop for c in row), default=0) for row in cells), max)
    ends = [index + 1 for index, stop in enumerate(reach) if stop <= index + 1]
    header_rows = next((i for i, row in enumerate(rows) if not all(cell.header for cell in row)), 0)
    head = sum(end <= header_rows for end in ends)
    strips = [_strip(cells[start:end], start, columns) for start, end in pairwise([0, *ends])]
    return strips[:head], strips[head:]


def bottom_rule(strips: list[Strip]) -> Mark:
    return Mark(0, sum(strip.height for strip in strips) - 1, strips[0].marks[0].width, 1)


def _place(rows: list[list[Cell]]) -> list[list[_Placed]]:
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
            text = html.unescape(TAG.sub(lambda tag: " " if _BREAK.match(tag[0]) else "", cell.html))
            placed[-1].append(_Placed(spanned, columns, " ".join(text.split()), cell.header))
            column = columns.stop
    return placed


def _strip(rows: list[list[_Placed]], first: int, columns: int) -> Strip:
    step = LINE_LENGTH // columns * GLYPH_WIDTH
    heights, filled = [GLYPH_HEIGHT] * len(rows), []
    for cell in sorted((cell for row in rows for cell in row), key=lambda cell: cell.rows.stop):
        left, right = step * cell.columns.start, step * cell.columns.stop
        lines = set_lines(cell.text, right - left - 2 * GLYPH_WIDTH, bold=cell.bold)
        start, stop = cell.rows.start - first, cell.rows.stop - first
        heights[stop - 1] += max(0, len(lines) * GLYPH_HEIGHT - sum(heights[start:stop]))
        filled.append((left, right, start, stop, lines))

    tops = [0, *accumulate(heights)]
    marks = [Mark(0, 0, step * columns, 1)]
    for left, right, start, stop, lines in filled:
        top, bottom = tops[start], tops[stop]
        marks.append(Mark(left, top, right - left, 1))
        marks += [Mark(x, top, 1, bottom - top) for x in (left, min(right, step * columns - 1))]
        for index, line in enumerate(lines):
            marks += shifted(line.marks, left + GLYPH_WIDTH, top + index * GLYPH_HEIGHT)
    written = (
        (Cell(html.escape(c.text, quote=False), False, len(c.columns), len(c.rows)) for c in row)
        for row in rows
    )
    return Strip(tops[-1], marks, write_table(written).removeprefix("<table>").removesuffix("</table>"))
