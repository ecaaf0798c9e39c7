"""OTSL, the table language of DocTags: one token for each square of the grid, and <nl> after each row.

A cell is full (fcel), empty (ecel), a column or row header (ched, rhed) or a section row (srow). Another
square belongs to the cell on its left (lcel), above it (ucel), or both (xcel).
"""

import html
import re
from collections.abc import Callable

from ucr.document.tables import TAG, Cell, read_table, write_table

# An <nl> that stands among the words of a cell is one of them.
TOKEN = re.compile(r"(?!<nl> [^<\s]|(?<= )<nl>[^<\s])<(fcel|ecel|ched|rhed|srow|lcel|ucel|xcel|nl)>")


def to_html(otsl: str) -> str:
    """Convert text that starts with an OTSL token. A span with no cell to extend becomes a cell itself."""
    rows: list[list[Cell]] = [[]]
    # For each square of the last row and of this one: its cell, and the row and column where that starts.
    above: list[tuple[Cell, int, int]] = []
    squares: list[tuple[Cell, int, int]] = []
    _, *fields = TOKEN.split(otsl)
    for token, text in zip(fields[::2], map(str.strip, fields[1::2]), strict=True):
        if token == "nl":
            above, squares = squares, []
            rows.append([])
            if not text:
                continue
        row, column = len(rows) - 1, len(squares)
        if not text and token in ("ucel", "xcel") and column < len(above):
            cell, top, left = above[column]
            cell.rowspan = row - top + 1
        elif not text and token == "lcel" and squares:
            cell, top, left = squares[-1]
            cell.colspan = max(cell.colspan, column - left + 1)
        else:
            cell, top, left = Cell(html.escape(text, quote=False), token in ("ched", "rhed")), row, column
            rows[-1].append(cell)
        squares.append((cell, top, left))
    return write_table(rows if squares else rows[:-1])


def from_html(source: str, quoted: Callable[[str], str] = str) -> str:
    """Convert an HTML table to OTSL. `quoted` is applied to the text of each cell."""
    table = read_table(source)
    grid: list[dict[int, str]] = [{} for _ in table.rows]
    for top, row in enumerate(table.rows):
        header = "<ched>" if all(cell.header or not cell.html for cell in row.cells) else "<rhed>"
        left = 0
        for cell in row.cells:
            while left in grid[top]:
                left += 1
            for down, squares in enumerate(grid[top : top + cell.rowspan]):
                for across in range(cell.colspan):
                    squares[left + across] = "<lcel>" if not down else "<xcel>" if across else "<ucel>"
            text = html.unescape(TAG.sub("", re.sub(r"<br\s*+/?>", " ", cell.html)))
            grid[top][left] = (header if cell.header else "<fcel>" if text else "<ecel>") + quoted(text)
    width = max((max(squares) + 1 for squares in grid if squares), default=0)
    lines = ("".join(squares.get(column, "<ecel>") for column in range(width)) + "<nl>" for squares in grid)
    return quoted(table.outside) + "".join(lines)
