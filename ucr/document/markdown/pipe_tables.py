"""Pipe tables for markdown-it. Its own rule drops the cells that a row has beyond those of the header."""

import re

from markdown_it.rules_block import StateBlock

_MAX_PADDING = 100  # empty cells that are added to a short row
_DELIMITER = re.compile(r"\|?+\s*+:?-++:?\s*+(?:\|\s*+:?-++:?\s*+)*+\|?+")
_CODE_OR_MATHS = r"`[^`]++`|\$[^\s$][^$]*+(?<!\s)\$(?!\d)|\\\((?:[^\\]|\\[^()])++\\\)"
# Each finds the bars between cells, and passes over more than the one before it.
_BARS = [
    re.compile(rf"{passed}|(?P<bar>\|)")
    for passed in (r"\\\|", rf"{_CODE_OR_MATHS}|\\\|", rf"{_CODE_OR_MATHS}|\$ [^$]++(?<= )\$|\\\|")
]
_NORM = re.compile(r"\\\|[_^]")  # as in \|x\|_2, where the backslash is LaTeX's and not an escape


def line_at(state: StateBlock, number: int) -> str:
    """Return a line without its indent, or the marks of the lists and quotations around it."""
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]


def pipe_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    def is_row(number: int) -> bool:
        is_inside = number < end and state.sCount[number] >= state.blkIndent
        return is_inside and not state.is_code_block(number) and "|" in line_at(state, number)

    if not (is_row(start) and is_row(start + 1)):
        return False
    header, delimiter = line_at(state, start), line_at(state, start + 1).rstrip()
    if delimiter.startswith("- ") or not _DELIMITER.fullmatch(delimiter):
        return False
    columns = len(_split(delimiter, _BARS[0]))
    if len(_cells(header, columns)) != columns and not header.startswith("|"):
        return False
    if silent:
        return True

    state.push("table_open", "table", 1)
    _push_row(state, "th", _cells(header, columns))
    state.line = start + 2
    while is_row(state.line):
        cells = _cells(line_at(state, state.line), columns)
        _push_row(state, "td", cells + [""] * min(columns - len(cells), _MAX_PADDING))
        state.line += 1
    state.push("table_close", "table", -1)
    return True


def _cells(line: str, columns: int) -> list[str]:
    """Split a row into cells. A bar in code or maths separates cells, unless the row then has too many."""
    readings = [_split(line, bars) for bars in _BARS]
    cells = next((cells for cells in readings if len(cells) <= columns), readings[1])
    while len(cells) > columns and not cells[-1]:
        cells.pop()
    return [cell if _NORM.search(cell) else cell.replace("\\|", "|") for cell in cells]


def _split(line: str, bars: re.Pattern[str]) -> list[str]:
    line = line.strip()
    cuts = [found.start() for found in bars.finditer(line) if found["bar"]]
    cells = [line[left + 1 : right] for left, right in zip([-1, *cuts], [*cuts, len(line)], strict=True)]
    first, last = int(not cells[0]), len(cells) - (not cells[-1])  # the outer bars are optional
    return [cell.strip() for cell in cells[first:last]]


def _push_row(state: StateBlock, tag: str, cells: list[str]) -> None:
    state.push("tr_open", "tr", 1)
    for cell in cells:
        state.push(f"{tag}_open", tag, 1)
        inline = state.push("inline", "", 0)
        inline.content, inline.children = cell, []
        state.push(f"{tag}_close", tag, -1)
    state.push("tr_close", "tr", -1)
