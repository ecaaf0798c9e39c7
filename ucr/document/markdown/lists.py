"""Paragraphs and list items set one after another, so that a viewer shows the numbers that the page shows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ucr.document.markdown.escaping import escape_line_starts

_NUMBER = r"(?:0|[1-9][0-9]{0,8})[.)]"  # a viewer would drop a leading zero
_BULLET = r"[•▪●◦] *+|· ++"
_SIGN = r"(?:-|\+|\\\*) ++"  # the asterisk is escaped by now
_ITEM = re.compile(rf"(?:(?P<number>{_NUMBER}) ++|{_BULLET}|(?P<sign>{_SIGN}))(?=\S)")
_END_OF_LIST = "<!-- -->"


@dataclass(frozen=True)
class Piece:
    text: str
    marker: str = ""  # "-", "3." or "3)" if it is a list item


def split_items(text: str, *, signs: str, first_only: bool) -> Iterator[Piece]:
    """Cut escaped text into a paragraph and list items. Of -, + and *, only `signs` are taken for bullets."""
    marker, lines = "", list[str]()
    for index, line in enumerate(text.split("\n")):
        match = None if index and first_only else _ITEM.match(line)
        if match and match["sign"] and match["sign"].strip("\\ ") not in signs:
            match = None
        # A sentence may end with a number at the start of a line, but a list starts at 1.
        if match and match["number"] and lines and lines[-1] and not marker and match["number"][:-1] != "1":
            match = None
        if match:
            if lines:
                yield Piece(escape_line_starts("\n".join(lines).strip()), marker)
            marker, lines = match["number"] or "-", []
        lines.append(line[match.end() :] if match else line)
    yield Piece(escape_line_starts("\n".join(lines).strip()), marker)


class Flow:
    def __init__(self) -> None:
        self._parts: list[str] = []  # separators and pieces in turn
        self._open: list[tuple[int, str]] = []  # the indent and marker of the last item at each depth

    def __str__(self) -> str:
        return "".join(self._parts[1:]) + "\n" if self._parts else ""

    def add(self, piece: Piece, level: int = 1) -> None:
        if not piece.text:
            return
        if not piece.marker:
            self._parts += ["\n\n", piece.text]
            self._open = []
            return
        # An item that is indented more than one step past the last would be read as code.
        depth = min(max(level - 1, 0), len(self._open))
        indent = 0
        if depth:
            parent_indent, parent_marker = self._open[depth - 1]
            indent = parent_indent + max(4, len(parent_marker) + 1)
        self._parts += [
            self._separator(piece.marker, depth, indent),
            f"{' ' * indent}{piece.marker} {piece.text}",
        ]
        self._open[depth:] = [(indent, piece.marker)]

    def _separator(self, marker: str, depth: int, indent: int) -> str:
        if not self._open:
            return "\n\n"
        if marker == "-":
            return "\n"
        if depth == len(self._open):  # only a list that starts at 1 may interrupt its parent's text
            return "\n" if marker[:-1] == "1" else "\n\n"
        before = self._open[depth][1]
        # A viewer counts on from a list's first number, so any other number needs a list of its own.
        if before[-1] == marker[-1] and int(marker[:-1]) != int(before[:-1]) + 1:
            return f"\n\n{' ' * indent}{_END_OF_LIST}\n\n"
        return "\n"
