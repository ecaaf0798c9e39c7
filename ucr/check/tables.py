"""A table's cells against the words in its place. One that lost cells or spans is built again."""

import html
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from rapidfuzz.distance import Indel

from ucr.check.tokens import Token, digits_of, folded, joined, key_of, size_of, tokens_of
from ucr.check.votes import evidence_wins
from ucr.document.tables import TAG, Cell, read_table, write_table
from ucr.evidence.layout.lines import Line
from ucr.evidence.layout.tables import table_of
from ucr.evidence.page import Evidence
from ucr.evidence.words import SURE, Word, spelt

Rows = list[list[Cell]]


class Checked(NamedTuple):
    text: str
    is_doubted: bool = False


class _Said(NamedTuple):
    token: Token
    cell: Cell


class _Shown(NamedTuple):
    token: Token
    word: Word


def check_table(text: str, lines: Sequence[Line], evidence: Evidence) -> Checked:
    table = read_table(text)
    rows = [row.cells for row in table.rows]
    words = [word for line in lines for word in line.words]
    is_ocr = any(word.source == "ocr" for word in words)
    if is_ocr and evidence.ocr and not evidence.ocr.knows(text):
        return Checked(text)
    normal = folded if is_ocr else str
    built, is_ruled = table_of(lines, evidence.rules, evidence.height)
    grid = [row.cells for row in read_table(built).rows]
    surplus, lacking = _leftovers([*rows, [Cell(table.outside)]], words, normal)
    lacking = [x for x in lacking if x.word.confidence >= (SURE / 2 if is_ocr else 1) and not x.word.is_maths]
    has_maths = any(token.is_maths for row in rows for cell in row for token in tokens_of(_plain(cell)))
    has_maths |= sum(word.is_maths for word in words) > 0.2 * len(words)
    if has_maths:
        surplus = [x for x in surplus if not x.token.is_maths and len(x.token.key) > 2]
        lacking = [x for x in lacking if x.token.key.lstrip("^_") not in key_of(TAG.sub(" ", text))]

    if not (surplus or lacking):
        if is_ruled and not has_maths and (moved := _in_grid(rows, grid, normal)):
            return Checked(table.outside + write_table(moved))
        return Checked(text)
    if pairs := _misread(surplus, lacking):
        sure = [
            (a, b)
            for a, b in pairs
            if evidence_wins(joined([a.token]), joined([b.token]), [b.word], evidence)
        ]
        for (token, cell), shown in sorted(sure, key=lambda pair: -pair[0].token.start):
            plain, right = _plain(cell), spelt(shown.word)[shown.token.start : shown.token.end]
            cell.html = html.escape(plain[: token.start] + right + plain[token.end :], quote=False)
        is_doubted = is_ocr and any(
            digits_of(a.token.key) and b.word.confidence >= SURE for a, b in pairs if (a, b) not in sure
        )
        return Checked(table.outside + write_table(rows) if sure else text, is_doubted)
    if is_ocr and _is_noise(surplus, lacking, words):
        return Checked(text)
    if not grid or (has_maths and rows):
        return Checked(text, is_doubted=True)
    unsure = sum(word.confidence < SURE / 2 or word.is_maths for word in words)
    return Checked(write_table(_with_header(grid, rows)), is_doubted=unsure > 0.05 * len(words))


def _plain(cell: Cell) -> str:
    return html.unescape(TAG.sub(" ", cell.html))


def _leftovers(
    rows: Rows, words: Sequence[Word], normal: Callable[[str], str]
) -> tuple[list[_Said], list[_Shown]]:
    """The tokens that only the table has, and those that only the page has."""
    said = [_Said(token, cell) for row in rows for cell in row for token in tokens_of(_plain(cell))]
    shown = [_Shown(token, word) for word in words for token in tokens_of(spelt(word))]
    spare = Counter(normal(joined([x.token])) for x in shown)
    surplus = []
    for x in said:
        spare[key := normal(joined([x.token]))] -= 1
        if spare[key] < 0:
            surplus.append(x)
    lacking = []
    for y in shown:
        if spare[key := normal(joined([y.token]))] > 0:
            spare[key] -= 1
            lacking.append(y)
    # A word that a line's end cuts, or that a space joins, is one token on one side and two on the other.
    whole, parts = surplus, lacking
    surplus = [x for x in surplus if not _is_made_of(x.token, parts, normal)]
    return surplus, [y for y in lacking[:] if not _is_made_of(y.token, surplus, normal)] if whole else lacking


def _is_made_of(token: Token, others: list[_Said] | list[_Shown], normal: Callable[[str], str]) -> bool:
    """If so, its parts are taken out of `others`."""
    rest, used = normal(joined([token])).lstrip("-"), list[int]()
    keys = [normal(joined([other.token])).lstrip("-") for other in others] if len(others) < 200 else []
    while rest:
        fitting = [i for i, key in enumerate(keys) if key and i not in used and rest.startswith(key)]
        if not fitting:
            return False
        used.append(max(fitting, key=lambda i: len(keys[i])))
        rest = rest[len(keys[used[-1]]) :].lstrip(".,")
    if len(used) < 2:
        return False
    for index in sorted(used, reverse=True):
        del others[index]
    return True


def _misread(surplus: list[_Said], lacking: list[_Shown]) -> list[tuple[_Said, _Shown]]:
    """Each surplus token with the one that it stands for, if that is plain for all of them."""
    if len(surplus) != len(lacking) or len(surplus) > 8:
        return []
    pairs, rest = [], list(lacking)
    for said in surplus:
        keys = [other.token.key for other in rest]
        likeness = [Indel.normalized_similarity(said.token.key, key) for key in keys]
        is_repeated = key_of(said.token.key) in {x.token.key for x in surplus if x is not said}
        if is_repeated or (len(rest) > 1 and max(likeness) < 0.5):
            return []
        pairs.append((said, rest.pop(likeness.index(max(likeness)))))
    return pairs


def _is_noise(surplus: list[_Said], lacking: list[_Shown], words: Sequence[Word]) -> bool:
    """OCR overlooks a lone digit or sign now and then, and misreads a word."""
    lost = [x.token for x in lacking if x.word.confidence >= SURE]
    said = [x.token for x in surplus]
    has_lost_number = len([x for x in lost if digits_of(x.key)]) > len([x for x in said if digits_of(x.key)])
    few = 2 + 0.03 * sum(len(word.text) for word in words)
    return not has_lost_number and size_of(lost) - size_of(said) < 3 and size_of(said) <= 4 * few


def _squares(rows: Rows) -> dict[tuple[int, int], Cell]:
    """Each cell by the row and column at which it starts."""
    taken, found = set[tuple[int, int]](), {}
    for top, row in enumerate(rows):
        left = 0
        for cell in row:
            while (top, left) in taken:
                left += 1
            found[top, left] = cell
            down = range(top, min(top + cell.rowspan, len(rows)))
            taken |= {(y, x) for y in down for x in range(left, left + cell.colspan)}
    return found


def _in_grid(rows: Rows, grid: Rows, normal: Callable[[str], str]) -> Rows | None:
    """The table's own cells with the places and spans that its rules show, if those are different."""
    own: dict[str, list[Cell]] = {}
    for cell in (cell for row in rows for cell in row):
        own.setdefault(normal(key_of(_plain(cell))), []).append(cell)
    moved: Rows = [[] for _ in grid]
    for row, cells in zip(grid, moved, strict=True):
        for cell in row:
            key = normal(key_of(_plain(cell)))
            if key and not own.get(key):
                return None
            same = own[key].pop(0) if key else cell
            cells.append(replace(same, colspan=cell.colspan, rowspan=cell.rowspan))

    def shape(table: Rows) -> dict[tuple[int, int], tuple[str, int, int]]:
        cells = {place: cell for place, cell in _squares(table).items() if key_of(_plain(cell))}
        return {place: (cell.html, cell.colspan, cell.rowspan) for place, cell in cells.items()}

    return moved if shape(moved) != shape(rows) else None


def _with_header(grid: Rows, rows: Rows) -> Rows:
    """The cells that the model took for headers stay so."""
    headers = {key_of(_plain(cell)) for row in rows for cell in row if cell.header} - {""}
    return [[replace(cell, header=key_of(_plain(cell)) in headers) for cell in row] for row in grid]
