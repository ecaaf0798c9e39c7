"""Tables from lines of text: by their rules where they have a grid, and else by how their cells line up."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby, pairwise

import numpy as np
from scipy import ndimage

from ucr.document.boxes import area, share_inside
from ucr.document.markdown.words import join_lines
from ucr.document.tables import Cell, read_table, write_table
from ucr.evidence.ink import Rectangle, around, clusters_of, grown, long_runs, spread, window
from ucr.evidence.layout.lines import Line, rows_of, strips_of
from ucr.evidence.layout.paragraphs import MARKER
from ucr.evidence.words import Word

_MIN_ROWS = 3
_LONGEST_CELL = 500  # characters
_WALL = 0.7  # of the side of a field, that a rule must close
_EQUATION_NUMBER = re.compile(r"\(\d[\d.]*\)")


def table_of(lines: Sequence[Line], rules: np.ndarray, height: float, columns: int) -> tuple[str, bool]:
    """Return the HTML of lines that are known to be a table, and whether rules gave its cells.

    It is expected to have at least so many `columns`.
    """
    box = around(line.box for line in lines)
    grids = [grid for grid in _grids(rules, grown(box, 4 * height), height) if share_inside(box, grid) > 0.7]
    for grid in grids:
        whole = around([grid, grown(box, -height / 4)])
        if table := ruled_table(rules[window(whole)], whole, lines, height):
            return table.text, True
    has_leaders = sum(map(_is_dots, Line.of(lines).words)) > 2 * len(rows_of(lines))
    rows = rows_of([piece for line in lines for piece in _without_dots(line)] if has_leaders else lines)
    strips = _strips(rows, height)
    if len(strips) < max(columns, 2):
        finer = _cut_at_channels(rows, max(columns, 2))
        rows, strips = max((rows, strips), (finer, _strips(finer, 0)), key=lambda found: len(found[1]))
    if len(strips) < 2:
        return "", False
    starts = [min(line.box[0] for line in strip) for strip in strips[1:]]
    rows = [[piece for line in row for piece in _cut_at_starts(line, starts)] for row in rows]
    lines = [line for row in rows for line in row]
    # Rules may part only the rows, and white space the columns.
    walled = _with_walls(rules[window(box)], box, strips, lines)
    if (table := ruled_table(walled, box, lines, height)) and 2 * table.text.count("<tr>") > len(rows) > 3:
        return table.text, False
    return _in_columns(rows, strips), False


def _cut_at_channels(rows: list[list[Line]], columns: int) -> list[list[Line]]:
    """Cut lines at white channels through all rows, as in a printout one space may part two columns."""
    words = [line.part([word]) for row in rows for line in row for word in line.words]
    strips = [Line.of(strip) for strip in strips_of(words, -words[0].height / 5)]
    widest = sorted(pairwise(strips), key=lambda pair: pair[0].right - pair[1].left)[: columns - 1]
    cuts = sorted(after.box[0] - 1 for _, after in widest)
    return [
        [
            line.part(list(run))
            for line in row
            for _, run in groupby(line.words, lambda x: bisect(cuts, x.box[0]))
        ]
        for row in rows
    ]


def _cut_at_starts(line: Line, starts: list[float]) -> list[Line]:
    """Cut a line where columns start, since a column's widest cell leaves only a space before the next."""
    pieces: list[list[Word]] = []
    for word in line.words:
        if not pieces or (
            word.is_after_space and any(abs(word.box[0] - x) < line.height / 6 for x in starts)
        ):
            pieces.append([])
        pieces[-1].append(word)
    return [line.part(words) for words in pieces] if len(pieces) > 1 else [line]


def _with_walls(
    rules: np.ndarray, box: Rectangle, strips: list[list[Line]], lines: Sequence[Line]
) -> np.ndarray:
    """Add a rule down each gutter, except where a line crosses it."""
    walled, (top, left) = rules.copy(), (side.start for side in window(box))
    for before, after in pairwise(strips):
        x = (max(line.box[2] for line in before) + min(line.box[0] for line in after)) / 2
        wall = np.ones(len(rules), bool)
        for line in (
            line for line in lines if line.box[0] + line.height / 2 < x < line.box[2] - line.height / 2
        ):
            wall[max(round(line.box[1]) - top, 0) : round(line.box[3]) - top] = False
        walled[:, min(max(round(x) - left, 0), rules.shape[1] - 1)] |= wall
    return walled


def _is_dots(word: Word) -> bool:
    return not word.text.strip(".·…")


def _without_dots(line: Line) -> list[Line]:
    """Split a line at the dots that lead to a page number, which part two cells."""
    return [line.part(list(words)) for are_dots, words in groupby(line.words, _is_dots) if not are_dots]


def ruled_tables(lines: Sequence[Line], rules: np.ndarray, height: float) -> list[Line]:
    """Replace the lines that stand in a grid with a table."""
    rest = list(lines)
    for grid in _grids(rules, (0, 0, rules.shape[1], rules.shape[0]), height) if len(lines) > 3 else ():
        inside = [line for line in rest if share_inside(line.box, grid) > 0.5]
        table = ruled_table(rules[window(grid)], grid, inside, height) if len(inside) > 3 else None
        if table and _is_filled(table.text):
            rest = [line for line in rest if line not in inside] + [table]
    return rest


def _is_filled(html: str) -> bool:
    """Whether a grid is filled like a table, unlike a newspaper's frames or the ruling of a notebook."""
    rows = [[cell.html for cell in row.cells if cell.html] for row in read_table(html).rows]
    has_columns = len(rows[0]) > 2 or 2 * sum(len(row) > 1 for row in rows) > max(sum(map(bool, rows)), 2)
    return has_columns and all(len(text) < _LONGEST_CELL for row in rows for text in row)


def _grids(rules: np.ndarray, box: Rectangle, height: float) -> list[Rectangle]:
    """Return the groups of rules that touch each other within a box, from the smallest."""
    rows, columns = window(box)
    shift = np.array([columns.start, rows.start] * 2)
    found = [tuple(shift + group) for group in clusters_of(rules[rows, columns], (4, 4))]
    return sorted((x for x in found if min(x[2] - x[0], x[3] - x[1]) > 1.5 * height), key=area)


def ruled_table(rules: np.ndarray, box: Rectangle, lines: Sequence[Line], height: float) -> Line | None:
    """Build a table from its grid, or return None if the rules form none.

    `rules` is the mask of the straight strokes within `box`, and `lines` is all that stands there.
    """
    near = spread(rules, (5, 5))
    upright, level = long_runs(rules, (round(height / 2), 1)), long_runs(rules, (1, round(height / 2)))
    xs, ys = _edges(upright.mean(axis=0), height), _edges(level.mean(axis=1), height)
    # An underline, or the edge of a picture, closes no field.
    xs = [x for x in xs if x in (xs[0], xs[-1]) or any(near[a:b, x].mean() >= _WALL for a, b in pairwise(ys))]
    ys = [y for y in ys if y in (ys[0], ys[-1]) or any(near[y, a:b].mean() >= _WALL for a, b in pairwise(xs))]
    if len(xs) < 3 or len(ys) < 3:
        return None
    # Fields stand at even places, and the walls between them at odd ones. Fields with no wall are one cell.
    is_open = np.zeros((2 * len(ys) - 3, 2 * len(xs) - 3), bool)
    is_open[::2, ::2] = True
    is_open[::2, 1::2] = [[near[a:b, x].mean() < _WALL for x in xs[1:-1]] for a, b in pairwise(ys)]
    is_open[1::2, ::2] = [[near[y, a:b].mean() < _WALL for a, b in pairwise(xs)] for y in ys[1:-1]]
    fields = ndimage.label(is_open)[0][::2, ::2]  # [rows, columns]

    content: dict[int, list[Line]] = defaultdict(list)
    for line in lines:
        x, y = ((line.box[axis] + line.box[axis + 2]) / 2 - box[axis] for axis in (0, 1))
        content[fields[bisect(ys[1:-1], y), bisect(xs[1:-1], x)]].append(line)
    # With rules only around the header, a field is a whole column.
    if sum(len(rows_of(inside)) > len(ys) + 1 for inside in content.values()) > 1:
        return None
    # With rules only between groups of rows, a field is a stack of numbers.
    stacks = (inside for inside in content.values() if len(rows_of(inside)) > 1)
    if sum(not any(map(str.isalpha, Line.of(inside).text)) for inside in stacks) > 1:
        return None
    rows: list[list[Cell]] = [[] for _ in fields]
    for number, (down, across) in enumerate(ndimage.find_objects(fields), start=1):
        if (fields[down, across] != number).any():
            return None
        spans = {"colspan": across.stop - across.start, "rowspan": down.stop - down.start}
        rows[down.start].append(Cell(_html(content[number]), False, **spans))
    return Line.of([*lines, Line("", *box, box)], write_table(rows), "table")


def _edges(coverage: np.ndarray, height: float) -> list[int]:
    """Return where rules run through much of the table, and its two ends, which may have none."""
    ruled, _ = ndimage.label(ndimage.maximum_filter(coverage, 5) > 0.25)
    edges = [0]
    for (rule,) in ndimage.find_objects(ruled):
        if (
            edges[-1] + 0.6 * height
            < (middle := (rule.start + rule.stop) // 2)
            < len(coverage) - 0.8 * height
        ):
            edges.append(middle)
    return [*edges, len(coverage)]


def _html(lines: Sequence[Line]) -> str:
    return escape(join_lines([Line.of(row).text for row in rows_of(lines)]), quote=False)


def join_cells(rows: list[list[Line]], height: float) -> Iterator[Line]:
    """Yield each row as one line, and each run of rows whose pieces line up as one table."""
    rows, start = [[Line.of(row)] if _is_broken_prose(row, height) else row for row in rows], 0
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


def _is_broken_prose(row: list[Line], height: float) -> bool:
    touching = all(after.left - before.right < height / 2 for before, after in pairwise(row))
    return 1 < len(row) <= 3 and touching and sum(len(line.text.split()) for line in row) >= 4 * len(row)


def _run(rows: list[list[Line]], start: int, height: float) -> list[list[Line]]:
    """Return the run of rows of several pieces from `start`, with the short rows of wrapped cells."""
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
    """Whether two rows are stacks side by side, as authors are, each centred above an address."""
    if len(rows) != 2 or not 1 < len(rows[0]) == len(rows[1]):
        return False
    centred = all(abs(a.centre - b.centre) < height / 2 for a, b in zip(*rows, strict=True))
    return centred and all(re.fullmatch(r"\D+ \D+", line.text) for line in rows[0])


def _aligned_table(rows: list[list[Line]], height: float) -> Line | None:
    several = [row for row in rows if len(row) > 1]
    if len(several) < _MIN_ROWS:
        return None
    usual, strips = _usual_cells(rows), _strips(rows, height)
    everything = [line for row in rows for line in row]
    listed = len(strips) == 2 and all(MARKER.fullmatch(a.text + " ") or a.text in "+>$#" for a in strips[0])
    signs = sum(bool(re.search("[=∑∫]", line.text)) for line in everything)
    numbered = any(
        _EQUATION_NUMBER.fullmatch(b.text) and b.left - a.right > 4 * height for *_, a, b in several
    )
    formulas = numbered or (signs > 1 and len(several) < 0.8 * len(rows))
    if len(strips) < max(2, 0.7 * usual) or listed or formulas:
        return None
    return Line.of(everything, _in_columns(rows, strips), "table")


def _usual_cells(rows: list[list[Line]]) -> int:
    counts = Counter(len(row) for row in rows if len(row) > 1)
    return max(counts, key=lambda count: (counts[count] * count, count), default=1)


def _strips(rows: list[list[Line]], height: float) -> list[list[Line]]:
    """Return the columns, as the rows without spans show them."""
    usual = _usual_cells(rows)
    return strips_of((line for row in rows if len(row) >= usual for line in row), height / 2)


def _in_columns(rows: list[list[Line]], strips: list[list[Line]]) -> str:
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
    return write_table(table)


def _span(line: Line, columns: list[Line], cuts: list[float]) -> list[int]:
    """Return the columns that a piece covers, or else the nearest one."""
    covered = [
        index
        for index, column in enumerate(columns)
        if min(line.right, column.right) - max(line.left, column.left) > 0.4 * min(column.width, line.width)
    ]
    return covered or [sum(line.centre > cut for cut in cuts)]
