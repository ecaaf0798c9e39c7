"""A table's cells against the words in its place. One that lost cells or spans is built again."""

import html
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz import fuzz
from rapidfuzz.distance import Indel

from ucr.check.formulas import has_other_digits
from ucr.check.tokens import Token, digits_of, folded, joined, key_of, size_of, tokens_of
from ucr.check.votes import evidence_wins
from ucr.document.tables import TAG, Cell, count_columns, read_table, write_table
from ucr.evidence.ink import around, grown
from ucr.evidence.layout.lines import Line, rows_of
from ucr.evidence.layout.tables import table_of
from ucr.evidence.page import Evidence
from ucr.evidence.words import SURE, Word, looks_like_maths, source_of, spelt

Rows = list[list[Cell]]
_DASHES = ("-", "–", "—", "−", "一")  # OCR may take one for the Chinese numeral


class Checked(NamedTuple):
    text: str
    is_doubted: bool = False


class _Said(NamedTuple):
    token: Token
    cell: Cell
    is_ambiguous: bool = False  # the wrong token may be another one that reads the same


class _Shown(NamedTuple):
    token: Token
    word: Word


def check_table(text: str, lines: Sequence[Line], evidence: Evidence) -> Checked:
    table = read_table(text)
    rows = [row.cells for row in table.rows]
    words = [word for row in rows_of(lines) for line in row for word in line.words]
    is_ocr = source_of(words) == "ocr"
    if is_ocr and evidence.ocr and not evidence.ocr.knows(text):
        return Checked(text, has_other_digits(TAG.sub(" ", text), words))
    normal = folded if is_ocr else str
    built, is_ruled = table_of(lines, evidence.rules, evidence.height, _shape(rows)[1])
    grid = [row.cells for row in read_table(built).rows]
    surplus, lacking = _leftovers([[Cell(table.outside)], *rows], words, normal)
    lacking = [x for x in lacking if x.word.confidence >= (SURE / 2 if is_ocr else 1) and not x.word.is_maths]
    lone_dashes = {line.words[0] for line in lines if line.text in _DASHES}
    lacking = [x for x in lacking if x.word not in lone_dashes]
    has_maths = any(token.is_maths for row in rows for cell in row for token in tokens_of(_plain(cell)))
    has_maths |= sum(word.is_maths for word in words) > 0.2 * len(words)
    if has_maths or any(word.is_maths for word in words):
        said, shown = (
            key_of(TAG.sub(" ", text)),
            key_of(" ".join(word.text for word in words if word.is_maths)),
        )
        surplus = [
            x
            for x in surplus
            if not (x.token.is_maths or looks_like_maths(x.token.key) or x.token.key in shown)
        ]
        lacking = [x for x in lacking if not (has_maths and joined([x.token]) in said)]
    room = evidence.room_in(grown(around(line.box for line in lines), evidence.height / 2))
    if not lacking and room > 0.3 * size_of([x.token for x in surplus]) > 0:
        return Checked(text)  # it may have read what the evidence could not, such as a drawn tick

    if not (surplus or lacking):
        moved = _rearranged(rows, grid, is_ruled, normal)
        return Checked(table.outside + write_table(moved) if moved else text)
    if pairs := _misread(surplus, lacking):
        sure = [
            (a, b)
            for a, b in pairs
            if evidence_wins(joined([a.token]), joined([b.token]), [b.word], evidence)
        ]
        for said_token, shown_token in sorted(sure, key=lambda pair: -pair[0].token.start):
            _correct(said_token, shown_token)
        is_doubted = is_ocr and any(
            has_other_digits(a.token.key, [b.word]) for a, b in pairs if (a, b) not in sure
        )
        moved = _rearranged(rows, grid, is_ruled, normal)
        return Checked(table.outside + write_table(moved or rows) if moved or sure else text, is_doubted)
    if is_ocr and _is_noise(surplus, lacking, words):
        return Checked(
            text, has_other_digits(" ".join(x.token.key for x in surplus), [x.word for x in lacking])
        )
    if not grid or (has_maths and rows) or _scrambles(grid, rows, normal):
        return Checked(text, is_doubted=True)
    unsure = sum(word.confidence < SURE / 2 or word.is_maths for word in words)
    is_narrower = not is_ruled and _shape(grid)[1] < _shape(rows)[1] <= 2 * _shape(grid)[1]
    return Checked(
        write_table(_with_own_cells(grid, rows, normal)), is_narrower or unsure > 0.05 * len(words)
    )


def _rearranged(rows: Rows, grid: Rows, is_ruled: bool, normal: Callable[[str], str]) -> Rows | None:
    """Return the model's cells in the page's grid, if the model surely put its words in the wrong places."""
    moved = _with_own_cells(grid, rows, normal)
    if _is_crammed(rows, grid, normal):
        return moved
    has_same_cells = Counter(_texts(moved)) == Counter(_texts(rows))
    is_no_larger = len(grid) <= len(rows) and count_columns(write_table(grid)) <= max(
        count_columns(write_table(rows)), _shape(grid)[1]
    )
    has_spans = any(cell.colspan * cell.rowspan > 1 for row in rows + grid for cell in row)
    is_sure = is_no_larger and (is_ruled or (_shape(grid) == _shape(rows) and not has_spans))
    return moved if is_sure and has_same_cells and _places(moved) != _places(rows) else None


def _is_crammed(rows: Rows, grid: Rows, normal: Callable[[str], str]) -> bool:
    """Whether most rows have several columns' values in one cell, which leaves headings without a value."""
    said, shown = ([[normal(_key(x)) for x in row if _key(x)] for row in side] for side in (rows, grid))
    if not said or said[:1] != shown[:1] or list(map("".join, said)) != list(map("".join, shown)):
        return False
    headings = len(said[0])
    crammed = sum(len(a) < headings <= len(b) for a, b in zip(said, shown, strict=True))
    has_spans = any(cell.colspan * cell.rowspan > 1 for row in rows for cell in row)
    return not has_spans and 2 * crammed > len(rows) - 1


def _correct(said: _Said, shown: _Shown) -> None:
    plain, right = _plain(said.cell), spelt(shown.word)[shown.token.start : shown.token.end]
    said.cell.html = html.escape(plain[: said.token.start] + right + plain[said.token.end :], quote=False)


def _plain(cell: Cell) -> str:
    return html.unescape(TAG.sub(" ", cell.html))


def _key(cell: Cell) -> str:
    """Return a cell's key for comparison. A cell that holds only a dash is not empty."""
    text = _plain(cell).strip()
    return "-" if text in _DASHES else key_of(text)


def _leftovers(
    rows: Rows, words: Sequence[Word], normal: Callable[[str], str]
) -> tuple[list[_Said], list[_Shown]]:
    """Return the tokens that only the table has, and those that only the page has."""
    said = [_Said(token, cell) for row in rows for cell in row for token in tokens_of(_plain(cell))]
    shown = [_Shown(token, word) for word in words for token in tokens_of(spelt(word))]
    a = [normal(joined([x.token])) for x in said]
    b = [normal(joined([x.token])) for x in shown]
    # Aligned first, since in a column of equal values only its place shows which one is wrong.
    edits = Indel.editops(a, b)
    only_said = [edit.src_pos for edit in edits if edit.tag == "delete"]
    only_shown = [edit.dest_pos for edit in edits if edit.tag == "insert"]
    moved = Counter(a[i] for i in only_said) & Counter(b[j] for j in only_shown)
    surplus = [said[i]._replace(is_ambiguous=a[i] in moved) for i in _beyond(only_said, a, moved)]
    lacking = [shown[j] for j in _beyond(only_shown, b, moved)]
    # A word that a line's end cuts, or that a space joins, is one token on one side and two on the other.
    surplus = [x for x in surplus if not _is_made_of(x.token, lacking, normal)]
    lacking = [x for x in lacking if not _is_made_of(x.token, surplus, normal)]
    return surplus, lacking


def _beyond(places: list[int], keys: list[str], counts: Counter[str]) -> Iterator[int]:
    """Yield the places that are left once `counts` of each key are taken away."""
    seen = Counter[str]()
    for place in places:
        seen[keys[place]] += 1
        if seen[keys[place]] > counts[keys[place]]:
            yield place


def _is_made_of(token: Token, others: list[_Said] | list[_Shown], normal: Callable[[str], str]) -> bool:
    """Whether a token is several of `others` joined. If so, those are removed from `others`."""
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
    """Pair each surplus token with the one that it misreads, if that is plain for all of them."""
    if len(surplus) != len(lacking) or len(surplus) > 8:
        return []
    pairs, rest = [], list(lacking)
    for said in surplus:
        keys = [other.token.key for other in rest]
        likeness = [Indel.normalized_similarity(said.token.key, key) for key in keys]
        is_repeated = any(x.token.key == said.token.key for x in surplus if x is not said)
        are_numbers = len(rest) == 1 and digits_of(said.token.key) and digits_of(keys[0])
        if said.is_ambiguous or is_repeated or not (are_numbers or max(likeness) >= 0.5):
            return []
        pairs.append((said, rest.pop(likeness.index(max(likeness)))))
    return pairs


def _is_noise(surplus: list[_Said], lacking: list[_Shown], words: Sequence[Word]) -> bool:
    """Whether the differences are only OCR's slips: it overlooks a lone digit or sign, or misreads a word."""
    lost = [x.token for x in lacking if x.word.confidence >= SURE]
    said = [x.token for x in surplus]
    has_lost_number = sum(map(_is_amount, lost)) > sum(map(_is_amount, said))
    has_lost_word = any(size_of([x]) > 1 and fuzz.partial_ratio(x.key, joined(said)) < 60 for x in lost)
    few = 2 + 0.03 * sum(len(word.text) for word in words)
    return not (has_lost_number or has_lost_word) and size_of(said) <= 4 * few


def _is_amount(token: Token) -> bool:
    return bool(digits_of(token.key)) or token.key in "()€£¥"


def _squares(rows: Rows) -> dict[tuple[int, int], Cell]:
    """Map the row and column at which each cell starts to that cell."""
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


def _texts(rows: Rows) -> list[str]:
    return [cell.html for row in rows for cell in row if _key(cell).strip("-")]


def _places(rows: Rows) -> dict[tuple[int, int], tuple[str, int, int]]:
    """Return the text and spans of the cells that have a word, by row and column."""
    cells = {place: cell for place, cell in _squares(rows).items() if _key(cell)}
    return {place: (cell.html, cell.colspan, cell.rowspan) for place, cell in cells.items()}


def _shape(rows: Rows) -> tuple[int, int]:
    """Count the rows and the columns that have a word."""
    places = _places(rows)
    return len({row for row, _ in places}), len({column for _, column in places})


def _scrambles(grid: Rows, rows: Rows, normal: Callable[[str], str]) -> bool:
    """Whether a grid parts many cells that the model has side by side. A few slips do not explain that."""
    built = [{normal(_key(cell)) for cell in row} for row in grid]
    everywhere = set().union(*built)
    keys = [[key for cell in row if (key := normal(_key(cell)))] for row in rows]
    pairs = [pair for row in keys for pair in pairwise(row) if everywhere.issuperset(pair)][:200]
    parted = sum(not any(row.issuperset(pair) for row in built) for pair in pairs)
    is_mostly_right = len(pairs) >= min(0.7 * sum(len(row) - 1 for row in keys), 200)
    return is_mostly_right and parted > max(2, 0.1 * len(pairs))


def _with_own_cells(grid: Rows, rows: Rows, normal: Callable[[str], str]) -> Rows:
    """Use the model's cell where it has the same words, to keep its spelling, formulas and header marks."""
    own: dict[str, list[Cell]] = {}
    for cell in (cell for row in rows for cell in row):
        own.setdefault(normal(_key(cell)), []).append(cell)

    def kept(cell: Cell) -> Cell:
        if _plain(cell) == _DASHES[-1] and not any(key > "\u2e80" for key in own):
            cell = replace(cell, html="–")
        same = own.get(key) if (key := normal(_key(cell))) else None
        return replace(same.pop(0), colspan=cell.colspan, rowspan=cell.rowspan) if same else cell

    return [list(map(kept, row)) for row in grid]
