"""Rejoining a table that page breaks cut, including any row that was cut in two."""

import re
from collections.abc import Container, Sequence
from dataclasses import replace

from ucr.document.markdown.words import is_between_sentences, is_spaced, join_lines, stops_short
from ucr.document.tables import Row, Table, new_rows, without_false_header

_NUMBER = re.compile(r"\W*+\d[\d\W]*+")
_MIN_WORDS = 3  # fewer would have had room on the page


def join_fragments(fragments: Sequence[Table], compounds: Container[str]) -> list[Row]:
    rows = before = list(fragments[0].rows)
    for fragment in fragments[1:]:
        rest = new_rows(fragments[0], without_false_header(fragment))
        if is_cut_row(before, rest):
            halves = zip(rows[-1].cells, rest[0].cells, strict=True)
            texts = ((start, list(filter(None, (start.html, end.html)))) for start, end in halves)
            rows[-1] = Row([replace(cell, html=join_lines(pieces, compounds)) for cell, pieces in texts])
            rest = rest[1:]
        rows += rest
        before = rest or rows[-1:]
    return rows


def is_cut_row(before: Sequence[Row], rest: Sequence[Row]) -> bool:
    """Whether the first row of `rest` is the end of the last row of `before`."""
    if not (before and rest and before[-1].cells):
        return False
    starts, ends = before[-1].cells, rest[0].cells
    if [cell.colspan for cell in starts] != [cell.colspan for cell in ends]:
        return False
    if any(cell.rowspan > 1 for cell in ends) or all(cell.header for cell in starts):
        return False
    halves = [(start.html, end.html) for start, end in zip(starts, ends, strict=True) if end.html]
    if not all(start and not _NUMBER.fullmatch(end) for start, end in halves):
        return False
    if ends[0].html and not _goes_on(*halves[0]):  # a new row names its subject in its first cell
        return False
    if any(stops_short(start) and (start[-1] in "-\xad" or " " in start) for start, _ in halves):
        return not any(is_between_sentences(*half) for half in halves) or not ends[0].html
    # Some tables leave the first cell empty wherever it would repeat the one above.
    others = (row.cells for row in (*before[1:], *rest[1:]) if row.cells)
    is_odd = not ends[0].html and all(cells[0].html for cells in others)
    return is_odd and any(_goes_on(*half) for half in halves)


def _goes_on(start: str, end: str) -> bool:
    if stops_short(start):
        return True
    if not (start[-1].isalnum() or start[-1] in ",，、"):
        return False
    if not is_spaced(end[0]):
        return len(start) >= 4 * _MIN_WORDS
    return len(start.split()) >= _MIN_WORDS and end[0].islower()
