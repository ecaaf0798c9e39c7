"""HTML tables as rows of cells: read in linear time however broken they are, written, and joined."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

MAX_SPAN = 1000

TAG = re.compile(r"</?[a-zA-Z][^<>]*+>")
_STRUCTURE = re.compile(r"<(/?)(table|thead|tbody|tfoot|caption|tr|td|th)(?:\s[^<>]*+)?>", re.I)
_SPAN = re.compile(r"""(colspan|rowspan)\s*+=\s*+["']?(\d{1,9})""", re.I)
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_MAX_HEADER_ROWS = 5


@dataclass
class Cell:
    html: str = ""
    header: bool = False
    colspan: int = 1
    rowspan: int = 1


@dataclass
class Row:
    cells: list[Cell] = field(default_factory=list)
    source: str = ""  # the row as it was written


@dataclass
class Table:
    rows: list[Row] = field(default_factory=list)
    opening: str = "<table>"
    outside: str = ""  # text that is in no cell, such as a caption


def read_table(html: str) -> Table:
    table, outside = Table(), []
    cell: Cell | None = None
    row_start: int | None = None
    position = nested = 0

    def take_text(end: int) -> None:
        if cell is None:
            outside.append(html[position:end].strip())
        else:
            cell.html = html[position:end].strip()

    for tag in _STRUCTURE.finditer(html):
        closing, name = bool(tag[1]), tag[2].lower()
        if nested or (cell is not None and name == "table" and not closing):  # stays in the cell's text
            nested += (name == "table") * (-1 if closing else 1)
            continue
        take_text(tag.start())
        cell, position = None, tag.end()
        if row_start is not None and name not in ("td", "th"):
            table.rows[-1].source = html[row_start : tag.end() if closing and name == "tr" else tag.start()]
            row_start = None
        if closing:
            continue
        if name == "table" and not table.rows:
            table.opening = tag[0]
        if name in ("tr", "td", "th") and row_start is None:
            table.rows.append(Row())
            row_start = tag.start()
        if name in ("td", "th"):
            spans = {key.casefold(): min(int(span) or 1, MAX_SPAN) for key, span in _SPAN.findall(tag[0])}
            cell = Cell("", name == "th", **spans)
            table.rows[-1].cells.append(cell)
    take_text(len(html))
    if row_start is not None:
        table.rows[-1].source = html[row_start:]
    table.outside = " ".join(filter(None, outside))
    return table


def write_table(rows: Iterable[Iterable[Cell]], newline: str = "") -> str:
    lines = ("<tr>" + "".join(map(_write_cell, cells)) + "</tr>" for cells in rows)
    return newline.join(["<table>", *lines, "</table>"])


def _write_cell(cell: Cell) -> str:
    name = "th" if cell.header else "td"
    spans = (("colspan", cell.colspan), ("rowspan", cell.rowspan))
    attributes = "".join(f' {key}="{span}"' for key, span in spans if span > 1)
    return f"<{name}{attributes}>{cell.html}</{name}>"


def join_rows(fragments: Sequence[Table]) -> list[Row]:
    """Join the rows of a table's fragments, without the header that later fragments repeat."""
    return fragments[0].rows + [row for rest in fragments[1:] for row in new_rows(fragments[0], rest)]


def new_rows(first: Table, rest: Table) -> list[Row]:
    """Return the rows of a later fragment, after those that repeat the first one's header."""
    repeated = 0
    for header, row in zip(first.rows[:_MAX_HEADER_ROWS], rest.rows, strict=False):
        if _row_key(header) != _row_key(row):
            break
        repeated += 1
    return rest.rows[repeated:]


def count_columns(html: str) -> int:
    return max((sum(cell.colspan for cell in row.cells) for row in read_table(html).rows), default=0)


def has_new_header(start: Table, rest: Table) -> bool:
    """Whether `rest` starts with a different header.

    A model may mark any first row as a header, so one that holds a number is taken for data.
    """
    first, top = start.rows[0], rest.rows[0]
    marked = any(cell.header for cell in top.cells) and all(c.header or not c.html for c in top.cells)
    if _row_key(first) == _row_key(top) or not marked:
        return False
    return not _has_number(top) or (_has_number(first) and any(cell.header for cell in first.cells))


def without_false_header(rest: Table) -> Table:
    """Turn a later fragment's first row into data, if it is marked as a header but holds numbers."""
    if not (rest.rows and _has_number(rest.rows[0])):
        return rest
    if not all(cell.header or not cell.html for cell in rest.rows[0].cells):
        return rest
    return replace(rest, rows=[Row([replace(c, header=False) for c in rest.rows[0].cells]), *rest.rows[1:]])


def _has_number(row: Row) -> bool:
    return any(re.fullmatch(r"\W*+\d[\d\W]*+", text) for text in _row_key(row))


def _row_key(row: Row) -> list[str]:
    return ["".join(TAG.sub("", cell.html).split()).translate(_FULL_WIDTH).lower() for cell in row.cells]
