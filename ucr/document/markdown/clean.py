"""Markdown for a reader: whole paragraphs and tables, no running headers, and nothing active."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ucr.document.blocks import FIGURES, FURNITURE, Block, Box, Page
from ucr.document.markdown.escaping import escape_latex, escape_text, fence, sanitise_cell
from ucr.document.markdown.grouping import Group, crop_name, image_link, places_of
from ucr.document.markdown.inference import find_structure
from ucr.document.markdown.mending import mend_latex, mend_text
from ucr.document.markdown.outline import with_depths
from ucr.document.markdown.words import compounds_in, join_lines
from ucr.document.maths import bare
from ucr.document.tables import join_rows, read_table, without_false_header, write_table

_NOTES = {
    "truncated": "is incomplete: the model looped or reached its token limit",
    "empty_table": "is incomplete: the model left a table empty",
    "unreadable": "is missing: it could not be rendered",
}
_UNREAD = ("table", "equation")  # shown as a crop where the model gave only the box
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f]")  # a terminal would obey some of them
_BULLET = re.compile(r"^(?:[•▪●◦] *+|[·*] ++)", re.M)
_ITEM = re.compile(r" *+(?:-|\d{1,9}[.)]) ")


def write_clean(pages: Sequence[Page], dialect: str, figures: str) -> str:
    structure = find_structure(pages, dialect)
    body = [group for group in structure.groups if group.first.label not in FURNITURE]
    groups: list[list[Group]] = [[] for _ in pages]
    for group, first in zip(body, with_depths([group.first for group in body]), strict=True):
        groups[group.page].append(replace(group, first=first))
    writer = _Writer(pages, figures, mends=dialect.startswith("doctags"))
    for page, on_page in zip(pages, groups, strict=True):
        for group in on_page:
            for item in filter(None, writer.items(group)):
                writer.add(item, group.first.level if group.first.label == "list_item" else 1)
        if page.status != "ok":
            note = _NOTES.get(page.status) or f"may be incomplete: {_one_line(page.status)}"
            writer.add(f"> **Page {page.number} {note}.**")
    return _CONTROL.sub("\ufffd", "".join(writer.parts[1:])) + "\n" if writer.parts else ""


def crop_box(block: Block) -> Box | None:
    """The region to cut out of the page, if the block is shown as a picture."""
    box, pictured = block.box, block.label in FIGURES or (block.label in _UNREAD and not block.text)
    return box if pictured and box and box[0] < box[2] and box[1] < box[3] else None


class _Writer:
    def __init__(self, pages: Sequence[Page], figures: str, *, mends: bool) -> None:
        self.parts: list[str] = []  # separators and items in turn
        self._blocks = [(pages[page].number, pages[page].blocks[at]) for page, at in places_of(pages)]
        self._compounds = compounds_in(block.text for _, block in self._blocks)
        self._figures, self._mends = figures, mends
        self._list_depth = 0
        self._titled = False

    def add(self, item: str, level: int | None = None) -> None:
        # An item that is indented more than one step past the last would be read as code.
        depth = min(max(level or 1, 1), self._list_depth + 1) if _ITEM.match(item) else 0
        self.parts += ["\n" if depth and self._list_depth else "\n\n", "    " * (depth - 1) + item]
        self._list_depth = depth

    def items(self, group: Group) -> Iterator[str]:
        for number, block in (self._blocks[member] for member in group.members):
            if box := crop_box(block):
                yield image_link(self._figures, crop_name(number, box))
                if block.label in _UNREAD:
                    yield f"> **The model did not read this {block.label} on page {number}.**"
        if not group.texts:
            return
        label, text = group.first.label, join_lines(group.texts, self._compounds)
        if self._mends and label not in ("table", "code", "equation"):
            text = mend_text(text)
        if label == "table":
            yield from _table(group.texts)
        elif label == "title":
            level = group.first.level or (2 if self._titled else 1)
            self._titled = True
            yield f"{'#' * min(max(level, 1), 6)} {_one_line(text)}"
        elif label == "code":
            yield fence(text)
        elif label == "equation" and "$" not in (latex := bare(text)) and not latex.startswith("\\["):
            yield latex and f"$$ {escape_latex(mend_latex(latex))} $$"
        elif label == "page_footnote":  # set apart, because without pages it stands amid the text
            yield "> " + escape_text(text).replace("\n", "\n> ")
        elif label == "algorithm":
            yield escape_text(text).replace("\n", "  \n")
        else:
            yield escape_text(_BULLET.sub("- ", text))


def _one_line(text: str) -> str:
    return escape_text(" ".join(text.split()))


def _table(texts: Sequence[str]) -> Iterator[str]:
    fragments = [read_table(text) for text in texts]
    yield from (escape_text(fragment.outside) for fragment in fragments)
    if rows := join_rows([fragments[0], *map(without_false_header, fragments[1:])]):
        cells = ([replace(cell, html=sanitise_cell(cell.html)) for cell in row.cells] for row in rows)
        yield write_table(cells, newline="\n")
