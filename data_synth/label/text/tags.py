"""What a tagged PDF's structure tree says of the page's words, as far as the page bears it out.

Real trees are often sloppy. So text and order always come from the page, and the tree only advises.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import groupby, pairwise
from typing import NamedTuple, Self

import numpy as np
import pypdfium2 as pdfium

from data_synth.label.text.faces import baseline_of, glyphs_of
from data_synth.label.text.sheet import Sheet
from data_synth.label.text.spelling import joined, prose_of
from ucr.check.tokens import letters_of
from ucr.document.boxes import share_inside
from ucr.document.maths import bare
from ucr.document.readers.base import PageSource
from ucr.document.tables import Cell, write_table
from ucr.evidence.layout.lines import Line, rows_of
from ucr.evidence.structure import Element, Run, read_structure
from ucr.evidence.words import Word

_HEADINGS = ("Title", "H", "H1", "H2", "H3", "H4", "H5", "H6")
_ROLES = dict.fromkeys(_HEADINGS, "title") | {"Caption": "image_caption"}
_ROLES |= dict.fromkeys(("Note", "FENote"), "page_footnote")
_BLOCKS = {*_ROLES, "P", "LI", "TOCI", "TD", "TH", "BlockQuote", "BibEntry"}
Path = tuple[int, ...]


class _Owner(NamedTuple):
    block: Path  # the innermost element that is a paragraph or the like
    tag: str  # of the heading, caption or note that it is in, or else its own
    cell: Path | None
    formula: Path | None


@dataclass(frozen=True, eq=False)
class Tags:
    root: Element | None = None
    owners: dict[tuple[float, ...], _Owner] = field(
        default_factory=dict
    )  # by the box of a word's first glyph

    @classmethod
    def of(cls, source: PageSource, sheet: Sheet) -> Self:
        is_usable = sheet.typography.is_tagged and not sheet.evidence.pose.turn
        if not (is_usable and source.inspect and (found := source.inspect(_read))):
            return cls()
        root, width = found
        runs = list(_runs(root, _Owner((), "", None, None)))
        places = [word.glyphs[0].box for line in sheet.evidence.lines for word in line.words if word.glyphs]
        if not (runs and places):
            return cls()
        boxes = np.array([run.box for run, _ in runs]) * sheet.evidence.image.width / width  # [runs, 4]
        owners = {}
        for place in places:
            x, y = (place[0] + place[2]) / 2, (place[1] + place[3]) / 2
            holds = (
                (boxes[:, 0] < x + 1) & (x - 1 < boxes[:, 2]) & (boxes[:, 1] < y + 1) & (y - 1 < boxes[:, 3])
            )
            if holds.any():
                owners[tuple(place)] = runs[int(holds.argmax())][1]
        return cls(root, owners)

    def are_together(self, line: Line, following: Line) -> bool | None:
        """Return whether the tree has two lines in one block, or None if it lacks either."""
        last, first = self._owner(line.words[-1]), self._owner(following.words[-1])
        return last.block == first.block if last and first and last.block and first.block else None

    def role_of(self, line: Line) -> str | None:
        owner = self._owner(line.words[-1])
        return _ROLES.get(owner.tag) if owner else None

    def level_of(self, title: Line) -> int | None:
        owner = self._owner(title.words[-1])
        if not owner or owner.tag not in _HEADINGS or owner.tag == "H":
            return None
        return 1 if owner.tag == "Title" else int(owner.tag[1])

    def with_formulas(self, lines: Sequence[Line]) -> list[Line]:
        """Give each displayed formula its alternative text, if that is LaTeX with the page's characters."""
        rest = list(lines)
        for element in self.root.find({"Formula"}) if self.root else ():
            own = [
                x for x in rest if any((o := self._owner(w)) and o.formula == element.path for w in x.words)
            ]
            if own and _is_latex_of(latex := bare(element.alt.strip()), whole := Line.of(own)):
                is_alone = not any(
                    whole.top < x.middle < whole.bottom and x.letters > 8 and x.right > whole.left - x.height
                    for x in rest
                    if x not in own and x.left < whole.right + x.height
                )
                if is_alone:
                    rest = [x for x in rest if x not in own] + [Line.of(own, f"$$ {latex} $$", "equation")]
        return rest

    def with_tables(self, lines: Sequence[Line], sheet: Sheet) -> list[Line]:
        rest = list(lines)
        for element in self.root.find({"Table"}) if self.root else ():
            cells: dict[Path, list[Line]] = defaultdict(list)
            own = []
            for line in (line for line in rest if not line.label):
                parts = [(cell, list(words)) for cell, words in groupby(line.words, self._cell)]
                if any(cell and cell[: len(element.path)] == element.path for cell, _ in parts):
                    own.append(line)
                    for cell, words in parts:
                        cells[cell or ()].append(line.part(words))
            others = [line for line in rest if line not in own]
            if own and (rows := _rows(element, cells, sheet)):
                head = self._repeated_header(Line.of(own), others, sheet)
                box = Line.of(own + head).box
                if not any(share_inside(x.box, box) > 0.5 for x in others if x not in head):
                    rows = [*_header_rows(head, element, cells, sheet), *rows]
                    rest = [x for x in others if x not in head] + [
                        Line.of(own + head, write_table(rows), "table")
                    ]
        return rest

    def _repeated_header(self, table: Line, lines: Sequence[Line], sheet: Sheet) -> list[Line]:
        """Find the header that a table repeats from the page before, which is outside the tree."""
        loose = [x for x in lines if not x.label and x.bottom < table.top + 4 and not self._owner(x.words[0])]
        loose = [x for x in loose if not sheet.typography.is_furniture(baseline_of(x))]
        head: list[Line] = []
        for row in reversed(rows_of([x for x in loose if table.left - 50 < x.centre < table.right + 50])):
            if min([table.top, *(x.top for x in head)]) - row[0].bottom < 1.2 * row[0].height:
                head += row
        return head

    def _owner(self, word: Word) -> _Owner | None:
        return self.owners.get(tuple(word.glyphs[0].box)) if word.glyphs else None

    def _cell(self, word: Word) -> Path | None:
        return owner.cell if (owner := self._owner(word)) else None


def _read(page: pdfium.PdfPage) -> tuple[Element, float] | None:
    if page.get_rotation():
        return None
    try:
        return read_structure(page).root, page.get_width()
    except RecursionError:
        return None


def _runs(element: Element, owner: _Owner) -> Iterator[tuple[Run, _Owner]]:
    if element.tag in _BLOCKS:
        is_inner = element.tag == "P" and (
            owner.tag in _ROLES or (owner.tag == "LI" and element.path[-1] == 0)
        )
        owner = owner if is_inner else owner._replace(block=element.path, tag=element.tag)
    if element.tag in ("TD", "TH") and not owner.cell:
        owner = owner._replace(cell=element.path)
    if element.tag == "Formula":
        owner = owner._replace(formula=element.path)
    for child in element.children:
        if isinstance(child, Element):
            yield from _runs(child, owner)
        elif child.kind == "text":
            yield child, owner


def _is_latex_of(latex: str, line: Line) -> bool:
    """Return whether the LaTeX has the line's own letters, unlike a description such as "x squared"."""
    shown = unicodedata.normalize("NFKC", "".join(glyph.text for glyph in glyphs_of(line))).lower()
    on_page, said = Counter(re.findall("[a-z0-9]", shown)), Counter(letters_of(latex))
    named = Counter("".join(re.findall(r"\\([a-z]+)", latex)))  # \sin shows its name
    return bool(latex) and "$" not in latex and said <= on_page <= said + named


def _rows(table: Element, cells: dict[Path, list[Line]], sheet: Sheet) -> list[list[Cell]] | None:
    """Build a tagged table's rows.

    Return None unless the cells lie on the page as the tree has them, and hold no page layout of their own.
    """
    elements = [{cell.path[-1]: cell for cell in row.find({"TD", "TH"})} for row in table.find({"TR"})]
    places = [[Line.of(cells[x.path]) for x in row.values() if x.path in cells] for row in elements]
    is_across = all(a.left < b.left and a.centre < b.centre for row in places for a, b in pairwise(row))
    bottoms = [min(cell.bottom for cell in row) for row in places if row]
    is_down = all(a < b for a, b in pairwise(bottoms))
    is_layout = any(table.find({*_HEADINGS, "Table"})) or max(map(len, places), default=0) < 2
    if is_layout or not (is_across and is_down) or () in cells:
        return None
    rows = []
    for index, (row, own) in enumerate(zip(table.find({"TR"}), elements, strict=True)):
        rows.append([Cell() for _ in range(row.child_count)])
        for place, cell in own.items():
            rowspan = min(cell.rowspan, len(elements) - index)
            rows[-1][place : place + 1] = [
                Cell(_html(cells.get(cell.path, []), sheet), cell.tag == "TH", cell.colspan, rowspan)
            ]
    return rows


def _header_rows(
    head: Sequence[Line], table: Element, cells: dict[Path, list[Line]], sheet: Sheet
) -> list[list[Cell]]:
    """Build a repeated header's row, putting its words over the columns of the table's fullest row."""
    rows = ([cells[x.path] for x in row.find({"TD", "TH"}) if x.path in cells] for row in table.find({"TR"}))
    columns = [Line.of(lines) for lines in max(rows, key=len)]
    above: list[list[Line]] = [[] for _ in columns]
    for line in head:
        distances = [max(column.left - line.right, line.left - column.right) for column in columns]
        above[distances.index(min(distances))].append(line)
    return [[Cell(_html(lines, sheet), header=True) for lines in above]] if head else []


def _html(lines: Sequence[Line], sheet: Sheet) -> str:
    texts = [prose_of(Line.of(row).words, sheet.drawn).text for row in rows_of(lines)]
    return escape(joined(texts, sheet.compounds), quote=False)
