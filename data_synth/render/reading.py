"""Read the labels back from a chapter's tagged PDF.

The PDF says on which page and in which column each glyph of an item stands, and so where the item is cut. The
text is then cut from the source at the same places, because a PDF keeps neither white space nor LaTeX.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import accumulate

import pypdfium2 as pdfium

from data_synth.render import markup, measuring
from data_synth.render.design import Design
from data_synth.render.glyphs import Mismatch, Place, Placed, formula_glyph, glyphs_of, parts_of
from data_synth.render.items import Cell, Item, flatten, placed
from data_synth.render.latex import letters_of, sorted_letters
from ucr.document.readers.pdf import PDFIUM_LOCK
from ucr.evidence.structure import Bounds, Element, Run, read_structure

_TAGS = {"list_item": "L", "code": "Code", "equation": "Formula", "table": "Table", "image": "Figure"}
_TOLERANCE = 2.5  # points by which ink may stand out of its cell, as an italic letter does


@dataclass(frozen=True)
class Piece:
    """An item, or its part in one column."""

    item: Item
    box: Bounds
    column: int = 0
    entry: int | None = None  # the index of the entry that it is a part of; furniture has none


@dataclass
class Pagination:
    pages: list[list[Piece]]  # in reading order
    problems: dict[int, str] = field(default_factory=dict)  # by page: why its labels cannot be trusted
    overflows: set[int] = field(default_factory=set)  # the entries that run out of their cells or columns


@dataclass
class _Found:
    """All that the PDF has of one entry."""

    tag: str = ""
    # By the path below the entry's element: () for its own text, and else that of a cell or of a footnote.
    texts: dict[tuple[int, ...], Placed] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    notes: dict[tuple[int, ...], Placed] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )

    @property
    def places(self) -> list[Place]:
        return sorted({place for runs in self.texts.values() for place in runs})


def read_pagination(pdf: bytes, chapter: markup.Chapter, design: Design) -> Pagination:
    with PDFIUM_LOCK, closing(pdfium.PdfDocument(pdf)) as document:
        structures = []
        for index in range(len(document)):
            with closing(document[index]) as page:
                structures.append(read_structure(page))
    reader = _Reader(chapter, design, [structure.outside for structure in structures])
    for number, structure in enumerate(structures):
        for root in structure.root.find({"Document"}):
            for element in root.children:
                reader.collect(element, number)
    return reader.pagination()


def hull(boxes: Iterable[Bounds]) -> Bounds:
    left, top, right, bottom = zip(*boxes, strict=True)
    return min(left), min(top), max(right), max(bottom)


class _Reader:
    def __init__(self, chapter: markup.Chapter, design: Design, artifacts: list[list[Run]]) -> None:
        self.chapter, self.design = chapter, design
        self.found = [_Found() for _ in chapter.entries]
        self.result = Pagination([[] for _ in artifacts])
        self.paths = [[run.box for run in runs if run.kind == "path"] for runs in artifacts]
        # Text outside the tree. Whatever no label accounts for in the end fails its page.
        self.loose = [[run for run in runs if glyphs_of([run])] for runs in artifacts]

    def collect(self, element: Element | Run, page: int) -> None:
        if isinstance(element, Run) or element.path[-1] >= len(self.found):
            self.result.problems[page] = "it shows something that is not in the source"
            return
        index = element.path[-1]
        found = self.found[index]
        found.tag = element.tag
        across = markup.is_banner(self.chapter.entries, index)

        design = self.design
        ends = [design.column_left(x + 1) - design.gutter / 2 for x in range(design.columns)]

        def add(runs: Placed, run: Run) -> None:
            column = 0 if across else self.design.column_at(run.box[0])
            runs[page, column].append(run)
            # What follows it on its line may then seem to stand in the next column.
            if not across and run.box[2] > ends[column]:
                self.result.overflows.add(index)

        def visit(node: Element | Run, runs: Placed) -> None:
            if isinstance(node, Run):
                if node.kind == "image" or glyphs_of([node]):
                    add(runs, node)
            elif node.tag == "Formula":
                parts = list(node.runs())
                if parts:
                    add(runs, Run("text", hull(part.box for part in parts), formula_glyph(node.alt, parts)))
            else:
                if node.tag == "Note":
                    runs = found.notes[node.path[2:]]
                elif node.tag in ("TD", "TH"):
                    runs = found.texts[node.path[2:]]
                for child in node.children:
                    visit(child, runs)

        visit(element, found.texts[()])

    def pagination(self) -> Pagination:
        pages = self.result.pages
        notes: list[tuple[int, Piece]] = []
        for index, (entry, found) in enumerate(zip(self.chapter.entries, self.found, strict=True)):
            try:
                for page, piece in self._pieces(index, entry.item, found):
                    pages[page].append(piece)
                notes += self._notes(index, entry.item, found)
            except Mismatch as error:
                shown = [*found.places, *(place for runs in found.notes.values() for place in runs)]
                # If the entry is nowhere, no later one can be told by its index.
                for page in {page for page, _ in shown} or range(len(pages)):
                    self.result.problems.setdefault(page, f"{entry.item.label}: {error}")
        for page, piece in notes:
            pages[page].append(piece)
        for page in range(len(pages)):
            try:
                self._furnish(page)
            except Mismatch as error:
                self.result.problems.setdefault(page, f"margins: {error}")
        return self.result

    def _pieces(self, index: int, item: Item, found: _Found) -> Iterator[tuple[int, Piece]]:
        tag = f"H{min(item.level or 1, 6)}" if item.label == "title" else _TAGS.get(item.label, "P")
        if found.tag != tag or not found.places:
            raise Mismatch(f"the PDF has {found.tag or 'nothing'} in the place of {tag}")
        if item.label == "table":
            yield from self._table(index, item, found)
            return
        runs = found.texts[()]
        marker = markup.drawn_marker(item, self.design)
        parts = dict.fromkeys(runs, item.text) if item.label == "image" else parts_of(item.text, runs, marker)
        for count, ((page, column), text) in enumerate(parts.items()):
            part = replace(item, text=text)
            if count and item.marker:
                part = replace(part, label="text", marker="", level=None)
            box = hull(run.box for run in runs[page, column])
            if item.label == "equation":  # its bars and frames are artifacts
                box = self._with_rules(box, page, box[0] - 4, box[2] + 4, reach=5)
            yield page, Piece(part, box, column, index)

    def _notes(self, index: int, item: Item, found: _Found) -> Iterator[tuple[int, Piece]]:
        notes = item.notes
        if len(notes) != len(found.notes):
            raise Mismatch(f"it has {len(notes)} footnotes, and the PDF {len(found.notes)}")
        for note, path in zip(notes, sorted(found.notes), strict=True):
            runs = found.notes[path]
            for (page, column), text in parts_of(note.text, runs).items():
                box = hull(run.box for run in runs[page, column])
                yield page, Piece(replace(note, text=text), box, column, index)

    def _table(self, index: int, item: Item, found: _Found) -> Iterator[tuple[int, Piece]]:
        design = self.design
        # Every row has text, so the rows that the PDF has are all of them. It omits empty cells.
        row_paths = sorted({path[:-1] for path in found.texts if path})
        if len(row_paths) != len(item.rows) or found.texts[()]:
            raise Mismatch(f"it has {len(item.rows)} rows, and the PDF {len(row_paths)}")
        widths = measuring.table_shape(item, design).widths
        edges = list(accumulate(widths, initial=measuring.left_inset(item, design)))
        starts = iter(placed(item.rows))
        rows: dict[Place, list[tuple[Cell, ...]]] = defaultdict(list)
        boxes: dict[Place, list[Bounds]] = defaultdict(list)
        for row, row_path in zip(item.rows, row_paths, strict=True):
            parts = []
            for position, cell in enumerate(row):
                runs, (_, start, _) = found.texts.get((*row_path, position), {}), next(starts)
                parts.append(parts_of(cell.text, runs))
                for place, shown in runs.items():
                    boxes[place].append(box := hull(run.box for run in shown))
                    if box[2] > design.column_left(place[1]) + edges[start + cell.colspan] - 1:
                        self.result.overflows.add(index)
            for place in sorted({place for part in parts for place in part}):
                cells = zip(row, parts, strict=True)
                rows[place].append(tuple(replace(cell, text=part.get(place, ())) for cell, part in cells))

        reach = design.cell_padding[1] + 0.7 * design.size
        repeated = item.rows[: markup.repeated_rows(item, design)]
        for count, (page, column) in enumerate(sorted(rows)):
            shown_rows, inked = tuple(rows[page, column]), boxes[page, column]
            if count and repeated and (header := self._take_header(repeated, page, column, hull(inked))):
                shown_rows, inked = repeated + shown_rows, inked + header
            left = design.column_left(column)
            box = self._with_rules(hull(inked), page, left + edges[0], left + edges[-1], reach)
            yield page, Piece(replace(item, rows=shown_rows), box, column, index)

    def _take_header(
        self, rows: Sequence[Sequence[Cell]], page: int, column: int, body: Bounds
    ) -> list[Bounds]:
        """Find a repeated header above a table's body. Its cells are painted in no fixed order."""
        design, top = self.design, self.design.margins[1] - _TOLERANCE
        runs = [
            x for x in self.loose[page] if top < x.box[1] < body[1] and design.column_at(x.box[0]) == column
        ]
        spans = [span for row in rows for cell in row for span in cell.text]
        expected = "".join(letters_of(span.text) if span.kind == "maths" else span.text for span in spans)
        if runs and sorted_letters(glyphs_of(runs)) != sorted_letters(expected):
            raise Mismatch("its repeated header differs from the first")
        self.loose[page] = [run for run in self.loose[page] if run not in runs]
        return [run.box for run in runs]

    def _with_rules(self, text: Bounds, page: int, left: float, right: float, reach: float) -> Bounds:
        """Widen a box to the rules and shading within `reach` above and below it, which are artifacts."""
        outer = (left - _TOLERANCE, text[1] - reach, right + _TOLERANCE, text[3] + reach)
        return hull([text, *(box for box in self.paths[page] if hull([box, outer]) == outer)])

    def _furnish(self, page: int) -> None:
        runs = self.loose[page]
        for item in markup.furniture(self.chapter, self.design, self.chapter.first_page + page):
            size = len("".join(flatten(item.text).split()))
            count = sum(end <= size for end in accumulate(len(glyphs_of([run])) for run in runs))
            parts_of(item.text, {(page, 0): runs[:count]})
            piece = Piece(item.with_escapes(), hull(run.box for run in runs[:count]))
            self.result.pages[page].insert(
                0 if item.label == "header" else len(self.result.pages[page]), piece
            )
            runs = runs[count:]
        if runs:
            raise Mismatch(f"no label has {glyphs_of(runs)!r:.40}")
