"""Tables as olmOCR-Bench reads them: a grid of texts, with the headings of each column and row."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby

from bs4 import Tag

from eval.scorer.limits import Limits
from eval.scorer.normalise.tables import parse_html
from ucr.document.tables import MAX_SPAN


@dataclass
class Grid:
    rows: list[list[str]] = field(default_factory=list)
    header_rows: set[int] = field(default_factory=set)
    header_columns: set[int] = field(default_factory=set)
    over: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))  # headings, by column
    beside: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))  # headings, by row

    def padded(self) -> "Grid":
        width = max(map(len, self.rows), default=0)
        self.rows = [row + [""] * (width - len(row)) for row in self.rows]
        return self

    def top_headings(self, row: int, column: int) -> tuple[list[str], list[str]]:
        """Return the texts that are marked as a cell's column headings, and all the texts above it."""
        above = [cells[column] for cells in self.rows[:row]]
        return [*self.over[column], *(above[n] for n in self.header_rows if n < row)], above

    def left_headings(self, row: int, column: int) -> tuple[list[str], list[str]]:
        before = self.rows[row][:column]
        return [*self.beside[row], *(before[n] for n in self.header_columns if n < column)], before


@lru_cache(maxsize=8)
def pipe_tables(markdown: str) -> list[Grid]:
    r"""Parse the pipe tables. Quirk: any two adjacent lines with a bar are a table, and `\|` is no escape."""
    grids = []
    for has_bar, group in groupby(markdown.strip().split("\n"), lambda line: "|" in line):
        lines = list(group)
        if has_bar and len(lines) > 1 and (rows := list(_pipe_rows(lines))):
            grid = Grid(rows, {0}, {0}).padded()
            grid.over |= {column: {text} for column, text in enumerate(grid.rows[0])}
            grid.beside |= {number: {row[0]} for number, row in enumerate(grid.rows) if number}
            grids.append(grid)
    return grids


def _pipe_rows(lines: list[str]) -> Iterator[list[str]]:
    for line in lines:
        cells = [cell.strip() for cell in line.split("|")]
        cells = cells[not cells[0] : len(cells) - (not cells[-1])]
        if cells and line.strip().strip("-:| "):
            yield cells


@lru_cache(maxsize=8)
def html_tables(markdown: str) -> list[Grid]:
    if "<table" not in markdown.lower():
        return []
    soup = parse_html(markdown, Limits())
    for line_break in soup.find_all("br"):
        line_break.replace_with("\n")
    return [_grid(table) for table in soup.find_all("table")]


def _grid(table: Tag) -> Grid:
    """Parse an HTML table. Quirk: a cell that spans columns takes one place, so later cells move left."""
    grid, rows = Grid(), table.find_all("tr")
    head = table.find("thead")
    in_head = {id(row) for row in head.find_all("tr")} if isinstance(head, Tag) else set()
    covered: dict[int, dict[int, str]] = defaultdict(
        dict
    )  # by row and column: what a cell from above puts there
    wide: list[tuple[int, str]] = []  # the first column and the text of each heading over several
    for number, row in enumerate(rows):
        if id(row) in in_head or row.find("th"):
            grid.header_rows.add(number)
        grid.rows.append([])
        column = 0
        for cell in row.find_all(["th", "td"]):
            while column in covered[number]:
                grid.rows[-1].append(covered[number][column])
                column += 1
            text, columns = cell.get_text().strip(), range(column, column + _span(cell, "colspan"))
            below = range(number + 1, min(number + _span(cell, "rowspan"), len(rows)))
            grid.rows[-1].append(text)
            for lower in below:
                covered[lower] |= {n: text if n == column else "" for n in columns}
            if cell.name == "th":
                grid.header_columns.update(columns)
                grid.header_rows.update(below)
                for spanned in columns:
                    grid.over[spanned].add(text)
                wide += [(column, text)] * (len(columns) > 1)
            if cell.name == "th" and _span(cell, "rowspan") > 1:
                grid.beside[number].add(text)
            for lower in below if column in grid.header_columns else ():
                grid.beside[lower].add(text)
            column += len(columns)
    _spread_headings(grid, wide)
    return grid.padded()


def _spread_headings(grid: Grid, wide: list[tuple[int, str]]) -> None:
    """Extend the headings to further cells.

    Quirk: a wide heading also heads all columns to its right, and a column with a `th` heads its rows.
    """
    width = max(
        (len(row) for number, row in enumerate(grid.rows) if number not in grid.header_rows), default=0
    )
    for first, text in wide:
        for column in range(first, width):
            grid.over[column].add(text)
    for number, row in enumerate(grid.rows):
        grid.beside[number].update(text for column, text in enumerate(row) if column in grid.header_columns)


def _span(cell: Tag, name: str) -> int:
    """Read a colspan or rowspan. A non-number counts as 1, though it would crash the benchmark's own code."""
    value = str(cell.get(name, "")).strip()
    return min(int(value), MAX_SPAN) if value.isdecimal() and len(value) < 10 else 1
