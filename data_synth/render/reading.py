"""Labels read back from a chapter's tagged PDF.

The PDF says on which page and in which column each glyph of an item stands, and so where the item is cut. The
text is then cut from the source at the same places, because a PDF keeps neither white space nor LaTeX.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import accumulate

import pypdfium2 as pdfium

from data_synth.render import markup, measuring
from data_synth.render.design import Design
from data_synth.render.items import FORMULA, Cell, Item, Text, cut, flatten, placed, plain
from data_synth.render.markup_text import BREAK, NO_BREAK
from data_synth.render.maths import letters_of, sorted_letters
from ucr.document.readers.pdf import PDFIUM_LOCK
from ucr.evidence.structure import Bounds, Element, Run, read_structure

Place = tuple[int, int]  # a page of the chapter, and a column
Placed = dict[Place, list[Run]]

_TAGS = {"list_item": "L", "code": "Code", "equation": "Formula", "table": "Table", "image": "Figure"}
_UNSEEN = re.compile(rf"[\s{BREAK}{NO_BREAK}]")
_GAP = re.compile(r"\n+| +")
_LINE_END_HYPHEN = "\xad"
_TOLERANCE = 2.5  # points by which ink may stand out of its cell, as an italic letter does


class Mismatch(Exception):
    """The glyphs of the PDF are not the text of the source."""


@dataclass(frozen=True)
class Piece:
    """An item, or its part in one column."""

    item: Item
    box: Bounds
    column: int = 0
    entry: int | None = None  # the index of the entry that it is a part of; furniture has none


@dataclass
class Layout:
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


def read_layout(pdf: bytes, chapter: markup.Chapter, design: Design) -> Layout:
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
    return reader.layout()


def hull(boxes: Iterable[Bounds]) -> Bounds:
    left, top, right, bottom = zip(*boxes, strict=True)
    return min(left), min(top), max(right), max(bottom)


class _Reader:
    def __init__(self, chapter: markup.Chapter, design: Design, artifacts: list[list[Run]]) -> None:
        self.chapter, self.design = chapter, design
        self.found = [_Found() for _ in chapter.entries]
        self.result = Layout([[] for _ in artifacts])
        self.paths = [[run.box for run in runs if run.kind == "path"] for runs in artifacts]
        # Text outside the tree. Whatever no label accounts for in the end fails its page.
        self.loose = [[run for run in runs if _glyphs([run])] for runs in artifacts]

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
                if node.kind == "image" or _glyphs([node]):
                    add(runs, node)
            elif node.tag == "Formula":
                parts = list(node.runs())
                if parts:
                    add(runs, Run("text", hull(part.box for part in parts), _formula(node.alt, parts)))
            else:
                if node.tag == "Note":
                    runs = found.notes[node.path[2:]]
                elif node.tag in ("TD", "TH"):
                    runs = found.texts[node.path[2:]]
                for child in node.children:
                    visit(child, runs)

        visit(element, found.texts[()])

    def layout(self) -> Layout:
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
        parts = dict.fromkeys(runs, item.text) if item.label == "image" else _parts(item.text, runs, marker)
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
            for (page, column), text in _parts(note.text, runs).items():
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
                parts.append(_parts(cell.text, runs))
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
        if runs and sorted_letters(_glyphs(runs)) != sorted_letters(expected):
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
            size = len(_UNSEEN.sub("", flatten(item.text)))
            count = sum(end <= size for end in accumulate(len(_glyphs([run])) for run in runs))
            _parts(item.text, {(page, 0): runs[:count]})
            piece = Piece(item.with_escapes(), hull(run.box for run in runs[:count]))
            self.result.pages[page].insert(
                0 if item.label == "header" else len(self.result.pages[page]), piece
            )
            runs = runs[count:]
        if runs:
            raise Mismatch(f"no label has {_glyphs(runs)!r:.40}")


def _formula(latex: str, runs: list[Run]) -> str:
    """Return what stands for a formula if the runs show its letters, and otherwise their glyphs."""
    glyphs = "".join(run.text for run in runs)
    is_shown = "\0" not in glyphs and sorted_letters(glyphs) == letters_of(latex)
    return FORMULA if is_shown else f"${glyphs}$"


def _glyphs(runs: Iterable[Run]) -> str:
    """Return the characters that runs show. A hyphen that ends a run may be the typesetter's."""
    shown, last = [], ""
    for run in runs:
        text = _UNSEEN.sub("", run.text)
        # PDFium repeats a letter for each accent that is painted apart from it.
        is_repeated = text == run.text and last.endswith(text) and any(map(_is_mark, text[-1:]))
        if text and not is_repeated:
            shown.append(text[:-1] + _LINE_END_HYPHEN if text.endswith("-") else text)
        last = text
    return "".join(shown)


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M"


def _parts(text: Text, runs: Placed, marker: str = "") -> dict[Place, Text]:
    """Cut a text where its glyphs change column. Every glyph must be in it, and all of it in the glyphs."""
    flat, position = flatten(text), 0
    parts: dict[Place, Text] = {}
    for place in sorted(runs):
        shown = _glyphs(runs[place])
        if marker and not parts:
            if not shown.startswith(marker):
                raise Mismatch(f"the PDF has {shown[:8]!r} in the place of the marker {marker!r}")
            shown = shown[len(marker) :]
        end, hyphenated = _match(flat, position, shown)
        # The space or the newline at which it was cut belongs to neither part. A line's indent stays.
        gap = _GAP.match(flat, position) if parts else None
        parts[place] = cut(text, gap.end() if gap else position, end) + plain("-" * hyphenated)
        position = end
    if flat[position:].strip():
        raise Mismatch(f"the PDF lacks {flat[position:]!r:.40}")
    return parts


def _match(flat: str, position: int, shown: str) -> tuple[int, bool]:
    """Follow glyphs through a text. Return where they end, and whether with a hyphen that the text lacks."""
    hyphenated, size = False, len(flat)
    for index, glyph in enumerate(shown):
        at = position
        while at < size and flat[at] in " \n":
            at += 1
        hyphenated = False
        if at < size and (flat[at] == glyph or (flat[at] == "-" and glyph == _LINE_END_HYPHEN)):
            position = at + 1
        elif glyph == _LINE_END_HYPHEN and 0 < at == position < size:
            hyphenated = True
        else:
            raise Mismatch(
                f"the PDF has {shown[index : index + 20]!r} in the place of {flat[at : at + 20]!r}"
            )
    return position, hyphenated
