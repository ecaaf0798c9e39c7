"""Text and tables as a browser would show them, so that a label holds nothing that its page does not."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

from data_synth.render.items import Cell, Rows, Span, Text, Unsettable
from ucr.document.markdown.words import is_spaced

LINE_BREAK = "\u2028"  # a forced one. Until spaces are tidied, a newline is white space like any other.
MAX_COLUMNS = 40
MAX_ROWSPAN = 16  # a break never cuts a spanning cell, so a taller one goes on as an empty cell

_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u034f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff\ufffc]"
)
# Browsers read the C1 controls as Windows-1252. Ligatures and hyphens that look like plain text become it.
_LOOKALIKES = {code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)}
_LOOKALIKES |= {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_LOOKALIKES |= {0x2010: "-", 0x2011: "-"}
_SPACE = re.compile(r"(\s+)")
_ODD_SPACE = re.compile(r"[^\S \n]")


def visible(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_LOOKALIKES)
    return _INVISIBLE.sub("", text)


def tidy_code(code: str) -> str:
    lines = (_ODD_SPACE.sub(" ", line.expandtabs(4)).rstrip() for line in visible(code).splitlines())
    return "\n".join(lines).strip("\n")


def tidy_spaces(spans: Iterable[Span]) -> Text:
    """Collapse white space. A newline between Chinese characters vanishes, and a forced break stays."""
    parts: list[tuple[Span, list[str]]] = []
    pending = ""

    def add(span: Span, text: str) -> None:
        last = parts[-1][0] if parts else None
        if last and last.kind == span.kind == "text" and last.styles == span.styles:
            parts[-1][1].append(text)
        else:
            parts.append((span, [text]))

    for span in spans:
        words = _SPACE.split(visible(span.text)) if span.kind == "text" else [span.text]
        for index, word in enumerate(words):
            if index % 2:
                pending += word
            elif word:
                if pending and parts and (space := _space(pending, parts[-1][1][-1][-1], word[0])):
                    add(Span("", styles=span.styles & parts[-1][0].styles), space)
                add(span, word)
                pending = ""
    return tuple(replace(span, text="".join(texts)) for span, texts in parts)


def _space(white: str, before: str, after: str) -> str:
    if LINE_BREAK in white:
        return "\n"
    return "" if "\n" in white and not is_spaced(before) and not is_spaced(after) else " "


def regular(rows: Sequence[Sequence[Cell]]) -> Rows:
    """Make a table rectangular, without the rows and columns in which no text starts."""
    grid: dict[tuple[int, int], Cell] = {}
    free_from = [0] * (MAX_COLUMNS + 1)  # the first row of each column that no cell above reaches
    for row, cells in enumerate(rows):
        column = 0
        for cell in cells:
            while column < MAX_COLUMNS and free_from[column] > row:
                column += 1
            if column >= MAX_COLUMNS:
                raise Unsettable(f"a table may have {MAX_COLUMNS} columns")
            end = column + 1  # a span stops short of a cell that reaches down from above
            while end < min(column + cell.colspan, MAX_COLUMNS) and free_from[end] <= row:
                end += 1
            stop = min(row + cell.rowspan, len(rows))
            for start in range(row, stop, MAX_ROWSPAN):
                part = cell if start == row else Cell()
                grid[start, column] = replace(
                    part, colspan=end - column, rowspan=min(MAX_ROWSPAN, stop - start)
                )
            free_from[column:end] = [row + cell.rowspan] * (end - column)
            column = end

    kept_rows, kept_columns = ({start[axis] for start, cell in grid.items() if cell.text} for axis in (0, 1))
    starts: dict[tuple[int, int], Cell] = {}
    covered = set()
    for (row, column), cell in grid.items():
        down = [x for x in range(row, row + cell.rowspan) if x in kept_rows]
        across = [x for x in range(column, column + cell.colspan) if x in kept_columns]
        if down and across:
            starts[down[0], across[0]] = replace(cell, colspan=len(across), rowspan=len(down))
            covered |= {(y, x) for y in down for x in across} - {(down[0], across[0])}
    return tuple(
        tuple(starts.get((row, x), Cell()) for x in sorted(kept_columns) if (row, x) not in covered)
        for row in sorted(kept_rows)
    )
