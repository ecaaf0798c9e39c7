"""Markdown for a reader: whole paragraphs and tables, no running headers, and nothing active."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ucr.document.blocks import FIGURES, FURNITURE, Block, Box, Page
from ucr.document.dialects import get_dialect
from ucr.document.markdown.cut_rows import join_fragments
from ucr.document.markdown.escaping import (
    escape_inline,
    escape_latex,
    escape_line_starts,
    fence,
    sanitise_cell,
)
from ucr.document.markdown.grouping import Group, crop_name, image_link, places_of
from ucr.document.markdown.inference import find_structure
from ucr.document.markdown.lists import Flow, Piece, split_items
from ucr.document.markdown.mending import mend_latex, mend_text
from ucr.document.markdown.outline import with_depths
from ucr.document.markdown.words import compounds_in, join_lines
from ucr.document.maths import bare
from ucr.document.tables import read_table, write_table

_NOTES = {
    "truncated": "is incomplete: the model looped or reached its token limit",
    "empty_table": "is incomplete: the model left a table empty",
    "unreadable": "is missing: it could not be rendered",
}
_UNREAD = ("table", "equation")  # shown as a crop where the model gave only the box
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f]")  # a terminal would obey some of them
_SIGNED_LINE = re.compile(r"^ *+([-+*]) ", re.M)
_DASH_BEFORE_WORD = re.compile(r"^ *+- ++\D", re.M)


def write_clean(pages: Sequence[Page], dialect: str, figures: str) -> str:
    groups = with_depths(find_structure(pages, dialect).groups)
    on_page: list[list[int]] = [[] for _ in pages]
    for index, group in enumerate(groups):
        on_page[group.page].append(index)
    writer, flow = _Writer(pages, dialect, figures), Flow()
    for page, indices in zip(pages, on_page, strict=True):
        for index in indices:
            group = groups[index]
            level = group.first.level if group.first.label == "list_item" else None
            for piece in writer.pieces(group, groups[max(index - 1, 0) : index + 2]):
                flow.add(piece, level or 1)
        if page.status != "ok":
            flow.add(Piece(f"> **Page {page.number} {_note(page)}.**"))
    return _CONTROL.sub("\ufffd", str(flow))


def _note(page: Page) -> str:
    def escaped(text: str) -> str:
        return escape_inline(" ".join(text.split()), brackets=False)

    if page.status == "doubtful":
        reasons = "; ".join(dict.fromkeys(escaped(doubt.reason) for doubt in page.doubts))
        return f"is in doubt: {reasons}" if reasons else "is in doubt"
    return _NOTES.get(page.status) or f"may be incomplete: {escaped(page.status)}"


def crop_box(block: Block) -> Box | None:
    """Return the region to cut out of the page, if the block is shown as a picture."""
    box, pictured = block.box, block.label in FIGURES or (block.label in _UNREAD and not block.text)
    return box if pictured and box and box[0] < box[2] and box[1] < box[3] else None


class _Writer:
    def __init__(self, pages: Sequence[Page], dialect: str, figures: str) -> None:
        self._blocks = [(pages[page].number, pages[page].blocks[at]) for page, at in places_of(pages)]
        self._compounds = compounds_in(block.text for _, block in self._blocks)
        self._figures, self._mends = figures, dialect.startswith("doctags")
        self._is_markdown = get_dialect(dialect).writes_markdown
        self._titled = False

    def pieces(self, group: Group, around: Sequence[Group]) -> Iterator[Piece]:
        """Yield the Markdown pieces of a group. `around` holds the group and its neighbours."""
        for number, block in (self._blocks[member] for member in group.members):
            if box := crop_box(block):
                yield Piece(image_link(self._figures, crop_name(number, box)))
                if block.label in _UNREAD:
                    yield Piece(f"> **The model did not read this {block.label} on page {number}.**")
        if not group.texts:
            return
        label, text = group.first.label, join_lines(group.texts, self._compounds)
        if self._mends and label not in ("table", "code", "equation"):
            text = mend_text(text)
        if label == "table":
            yield from map(Piece, self._table(group.texts))
        elif label == "title":
            level = group.first.level or (2 if self._titled else 1)
            self._titled = True
            yield Piece(f"{'#' * min(max(level, 1), 6)} {self._inline(' '.join(text.split()))}")
        elif label == "code":
            yield Piece(fence("\n".join(group.texts), group.first.language))
        elif label == "equation" and "$" not in (latex := bare(text)) and not latex.startswith("\\["):
            yield Piece(latex and f"$$ {escape_latex(mend_latex(latex))} $$")
        elif label == "page_footnote":  # set apart, because without pages it stands amid the text
            yield Piece("> " + self._paragraph(text).replace("\n", "\n> "))
        elif label == "algorithm":
            yield Piece(self._paragraph(text).replace("\n", "  \n"))
        elif label in FURNITURE:
            yield Piece(self._paragraph(text))
        elif text != "- ":  # an empty item
            signs = "-+*" if label == "list_item" else self._bullets(text, around)
            yield from split_items(self._inline(text), signs=signs, first_only=not self._is_markdown)

    def _bullets(self, text: str, around: Sequence[Group]) -> str:
        """Return the signs that count as bullets at the start of its lines. A lone sign may mean more."""
        if not self._is_markdown:  # the dialect has a label for list items, and the model did not use it
            return ""
        signs = [sign for group in around for sign in _SIGNED_LINE.findall(group.first.text)]
        repeated = "".join(sign for sign in "-+*" if signs.count(sign) > 1)
        return repeated + "-" if _DASH_BEFORE_WORD.search(text) else repeated

    def _inline(self, text: str) -> str:
        return escape_inline(text, brackets=self._is_markdown)

    def _paragraph(self, text: str) -> str:
        return escape_line_starts(self._inline(text))

    def _table(self, texts: Sequence[str]) -> Iterator[str]:
        fragments = [read_table(text) for text in texts]
        yield from (self._paragraph(fragment.outside) for fragment in fragments)
        if rows := join_fragments(fragments, self._compounds):
            cells = ([replace(cell, html=sanitise_cell(cell.html)) for cell in row.cells] for row in rows)
            yield write_table(cells, newline="\n")
