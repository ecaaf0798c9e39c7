"""A document before it has pages: a flat list of items, and the label text of each.

The part of an item that stands in one column is an item too, so a whole and its parts are labelled alike.
"""

import html
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ucr.document import tables
from ucr.document.blocks import STRUCK
from ucr.document.markdown.formulas import MATHS

FORMULA = "\ufffc"  # stands for a whole formula where text is compared with glyphs
BULLET = "-"


class Unsettable(Exception):
    """Something cannot be drawn as it is labelled. The message says why."""


@dataclass(frozen=True)
class Span:
    text: str  # LaTeX, if it is maths
    kind: Literal["text", "maths", "super", "sub"] = "text"
    styles: frozenset[str] = frozenset()  # bold, italic, mono, struck or link
    note: tuple["Span", ...] = ()  # the footnote whose mark this is

    @property
    def flat(self) -> str:
        return FORMULA if self.kind == "maths" else self.text


Text = tuple[Span, ...]


@dataclass(frozen=True)
class Cell:
    text: Text = ()
    header: bool = False
    colspan: int = 1
    rowspan: int = 1


Rows = tuple[tuple[Cell, ...], ...]


@dataclass(frozen=True)
class Item:
    label: str  # of the block that it becomes
    text: Text = ()  # a listing or an equation is a single span
    level: int | None = None
    marker: str = ""  # of a list item
    rows: Rows = ()
    picture: Path | bytes | None = None  # a figure without one is drawn
    missing: Path | None = None  # where its picture was looked for in vain
    language: str | None = None  # of a listing
    indent: int = 0  # how many lists and definitions it stands in
    aside: bool = False  # it stands in a quotation, an admonition or a sidebar
    escapes: bool = False  # its dollar signs would be read as maths, so labels write them as \$

    @property
    def texts(self) -> list[Text]:
        return [cell.text for row in self.rows for cell in row] if self.rows else [self.text]

    @property
    def notes(self) -> list["Item"]:
        marks = (span for text in self.texts for span in text if span.note)
        notes = (Item("page_footnote", (Span(mark.text, "super"), Span(" "), *mark.note)) for mark in marks)
        return [note.with_escapes() for note in notes]

    @property
    def written(self) -> str:
        """The text of its block."""
        if self.label == "code":
            return flatten(self.text)
        if self.label == "equation":
            return f"$$ {self.text[0].text} $$"
        if self.label == "table":
            return tables.write_table([self._written_cell(cell) for cell in row] for row in self.rows)
        text = _write(self.text, self.escapes)
        return f"{self.marker} {text}" if self.marker else text

    def _written_cell(self, cell: Cell) -> tables.Cell:
        text = html.escape(_write(cell.text, self.escapes), quote=False).replace("\n", "<br>")
        return tables.Cell(text, cell.header, cell.colspan, cell.rowspan)

    def with_escapes(self) -> "Item":
        return replace(self, escapes=any(map(_has_false_maths, self.texts)))


def plain(text: str) -> Text:
    return (Span(text),) if text else ()


def flatten(text: Iterable[Span]) -> str:
    return "".join(span.flat for span in text)


def cut(text: Text, start: int, end: int) -> Text:
    """Return the spans between two offsets in the flattened text."""
    spans, offset = [], 0
    for span in text:
        size = len(span.flat)
        low, high = max(start - offset, 0), min(end - offset, size)
        if low < high:
            spans.append(span if high - low == size else replace(span, text=span.text[low:high]))
        offset += size
    return tuple(spans)


def placed(rows: Rows) -> Iterator[tuple[int, int, Cell]]:
    """Yield each cell with the row and the column in which it starts."""
    free_from: dict[int, int] = {}  # the first row of each column that no cell above reaches
    for row, cells in enumerate(rows):
        column = 0
        for cell in cells:
            while free_from.get(column, 0) > row:
                column += 1
            yield row, column, cell
            free_from |= dict.fromkeys(range(column, column + cell.colspan), row + cell.rowspan)
            column += cell.colspan


def header_rows(rows: Rows) -> int:
    """Count the leading rows that are a header which no cell reaches out of, and that a body follows."""
    count = reach = 0
    for index, row in enumerate(rows[:-1][:4]):
        if not all(cell.header or not cell.text for cell in row):
            break
        reach = max([reach, *(index + cell.rowspan for cell in row)])
        if reach == index + 1:
            count = index + 1
    return count


def _write(text: Text, escapes: bool) -> str:
    return "".join(_write_span(span, escapes) for span in text)


def _write_span(span: Span, escapes: bool) -> str:
    if span.kind == "maths":
        return f"${span.text}$"
    if span.kind != "text":
        return f"${'^' if span.kind == 'super' else '_'}{{{span.text}}}$"
    text = "".join(c + STRUCK * (c != "\n") for c in span.text) if "struck" in span.styles else span.text
    return text.replace("$", r"\$") if escapes else text


def _has_false_maths(text: Text) -> bool:
    if not any("$" in span.text for span in text):
        return False
    found = [match[0] for match in MATHS.finditer(_write(text, escapes=False)) if "$" in match[0]]
    return found != [_write_span(span, escapes=False) for span in text if span.kind != "text"]
