"""Tables from lines of text: by their rules where they have a grid, and else by how their cells line up."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from itertools import pairwise

from data_synth.label.layout.lines import Line, Rectangle, around, rows_of, strips_of
from data_synth.label.layout.paragraphs import MARKER, join_lines
from ucr.document.tables import Cell, write_table

_MIN_ROWS = 3
_FORMULA = re.compile(r"[=∑∫≤≥∈]|^\(\d+\)$")


def ruled_table(cells: Sequence[Rectangle], lines: Sequence[Line], height: float) -> Line | None:
    """`cells` are the fields between the rules, and `lines` all that stands in them."""
    xs, ys = (_edges([cell[axis] for cell in cells], height / 2) for axis in (0, 1))
    content: dict[Rectangle, list[Line]] = {cell: [] for cell in cells}
    for line in lines:
        x, y = (line.box[0] + line.box[2]) / 2, (line.box[1] + line.box[3]) / 2
        nearest = min(cells, key=lambda c: max(c[0] - x, x - c[2], 0) + max(c[1] - y, y - c[3], 0))
        content[nearest].append(line)
    # With rules only around the header, a field is a whole column.
    tall = sum(len(rows_of(inside)) > 2 * len(ys) for inside in content.values())
    if len(xs) < 2 or len(ys) < 2 or tall >= len(xs):
        return None
    rows: list[list[Cell]] = [[] for _ in ys]
    for cell in sorted(cells):
        across, down = (
            [index for index, edge in enumerate(edges) if start - height / 2 <= edge < end - height / 4]
            for edges, start, end in ((xs, cell[0], cell[2]), (ys, cell[1], cell[3]))
        )
        if down:
            rows[down[0]].append(Cell(_html(content[cell]), colspan=len(across), rowspan=len(down)))
    box = around(cells)
    return Line.of([*lines, Line("", *box, box)], write_table(rows), "table")


def _edges(values: list[float], tolerance: float) -> list[float]:
    edges: list[float] = []
    for value in sorted(values):
        if not edges or value > edges[-1] + tolerance:
            edges.append(value)
    return edges


def _html(lines: Sequence[Line]) -> str:
    return escape(join_lines([Line.of(row).text for row in rows_of(lines)]), quote=False)


def join_cells(rows: list[list[Line]], height: float) -> Iterator[Line]:
    """Each row as one line, and each run of rows whose pieces line up as one table."""
    start = 0
    while start < len(rows):
        run = _run(rows, start, height)
        if _are_stacks(run, height):
            yield from (
                Line.of(stack, "\n".join(a.text for a in stack), "text") for stack in zip(*run, strict=True)
            )
        elif table := _aligned_table(run, height):
            yield table
        else:
            yield from (row[0] if len(row) == 1 else Line.of(row) for row in run)
        start += len(run)


def _run(rows: list[list[Line]], start: int, height: float) -> list[list[Line]]:
    """Rows of several pieces, and between them the short ones that a wrapped cell makes."""
    end = last = start + 1
    while len(rows[start]) > 1 and end < len(rows) and end - last < 3:
        row, width = rows[end], Line.of(rows[last - 1]).width
        if row[0].label or row[0].top - Line.of(rows[end - 1]).bottom > 1.5 * height:
            break
        if len(row) == 1 and row[0].width > 0.7 * width:
            break
        end += 1
        last = end if len(row) > 1 else last
    return rows[start:last]


def _are_stacks(rows: list[list[Line]], height: float) -> bool:
    """As authors stand side by side, each centred above an address."""
    if len(rows) != 2 or not 1 < len(rows[0]) == len(rows[1]):
        return False
    centred = all(abs(a.centre - b.centre) < height / 2 for a, b in zip(*rows, strict=True))
    return centred and all(re.fullmatch(r"\D+ \D+", line.text) for line in rows[0])


def _aligned_table(rows: list[list[Line]], height: float) -> Line | None:
    counts = Counter(len(row) for row in rows if len(row) > 1)
    if counts.total() < _MIN_ROWS:
        return None
    usual = max(counts, key=lambda count: (counts[count] * count, count))
    strips = strips_of((line for row in rows if len(row) >= usual for line in row), height / 2)
    everything = [line for row in rows for line in row]
    listed = len(strips) == 2 and all(MARKER.fullmatch(line.text + " ") for line in strips[0])
    formulas = sum(any(_FORMULA.search(line.text) for line in row) for row in rows) >= len(rows) / 2
    if len(strips) < max(2, usual - 1) or listed or formulas:
        return None

    columns = [Line.of(strip) for strip in strips]
    cuts = [(before.right + after.left) / 2 for before, after in pairwise(columns)]
    grid: list[dict[int, list[Line]]] = []
    for row in rows:
        places = [_span(line, columns, cuts)[0] for line in row]
        if not (grid and len(row) == 1 and places[0] in grid[-1] and (places[0] or row[0].text[0].islower())):
            grid.append({})
        for place, line in zip(places, row, strict=True):
            grid[-1].setdefault(place, []).append(line)
    table = []
    for filled in grid:
        cells, place = [], 0
        while place < len(columns):
            last = max((_span(line, columns, cuts)[-1] for line in filled.get(place, [])), default=place)
            end = min([last + 1, *(other for other in filled if other > place)])
            cells.append(Cell(_html(filled.get(place, [])), colspan=end - place))
            place = end
        table.append(cells)
    return Line.of(everything, write_table(table), "table")


def _span(line: Line, columns: list[Line], cuts: list[float]) -> list[int]:
    """The columns that a piece covers, or the nearest."""
    covered = [
        index
        for index, column in enumerate(columns)
        if min(line.right, column.right) - max(line.left, column.left) > 0.4 * min(column.width, line.width)
    ]
    return covered or [sum(line.centre > cut for cut in cuts)]
