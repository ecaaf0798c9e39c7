"""Markdown for a reader: whole paragraphs and tables, no running headers, and nothing active."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from urllib.parse import quote

from ucr.document.blocks import FIGURES, FURNITURE, Block, Box, Page
from ucr.document.markdown.escaping import escape_latex, escape_text, fence, sanitise_cell
from ucr.document.markdown.grouping import Group, crop_name, group_blocks
from ucr.document.maths import bare
from ucr.document.tables import join_rows, read_table, write_table

_NOTES = {
    "truncated": "is incomplete: the model reached its token limit",
    "missing": "is missing: the model never reached it",
    "unreadable": "is missing: it could not be rendered",
}
_COMPOUND = re.compile(r"\b\w++(?:-\w++)++")
_BULLET = re.compile(r"^(?:[•▪●◦] *+|[·*] ++)", re.M)
_ITEM = re.compile(r" *+(?:-|\d{1,9}[.)]) ")


def write_clean(pages: Sequence[Page], figures: str, *, join_titles: bool) -> str:
    groups: list[list[Group]] = [[] for _ in pages]
    for group in group_blocks(pages, join_titles=join_titles):
        groups[group.page].append(group)
    writer = _Writer(pages, figures)
    for page, on_page in zip(pages, groups, strict=True):
        for group in on_page:
            for item in filter(None, writer.items(group, page.number)):
                writer.add(item, group.first.level if group.first.label == "list_item" else 1)
        if page.status != "ok":
            note = _NOTES.get(page.status) or f"may be incomplete: {_one_line(page.status)}"
            writer.add(f"> **Page {page.number} {note}.**")
    return "".join(writer.parts[1:]) + "\n" if writer.parts else ""


def crop_box(block: Block) -> Box | None:
    """The region to cut out of the page, if the block is a figure that has one."""
    box = block.box
    return box if block.label in FIGURES and box and box[0] < box[2] and box[1] < box[3] else None


class _Writer:
    def __init__(self, pages: Sequence[Page], figures: str) -> None:
        self.parts: list[str] = []  # separators and items in turn
        self._folder = quote(figures.rstrip("/") + "/", errors="surrogateescape") if figures else ""
        words = (word for page in pages for b in page.blocks for word in _COMPOUND.findall(b.text.lower()))
        self._hyphenated = {pair for word in words for pair in pairwise(word.split("-"))}
        self._list_depth = 0
        self._titled = False

    def add(self, item: str, level: int | None = None) -> None:
        # An item that is indented more than one step past the last would be read as code.
        depth = min(max(level or 1, 1), self._list_depth + 1) if _ITEM.match(item) else 0
        self.parts += ["\n" if depth and self._list_depth else "\n\n", "    " * (depth - 1) + item]
        self._list_depth = depth

    def items(self, group: Group, page_number: int) -> Iterator[str]:
        label = group.first.label
        if box := crop_box(group.first):
            yield f"![]({self._folder}{crop_name(page_number, box)})"
        if label in FURNITURE or not group.texts:
            return
        text = self._join(group.texts)
        if label == "table":
            yield from _table(group.texts)
        elif label == "title":
            level = group.first.level or (2 if self._titled else 1)
            self._titled = True
            yield f"{'#' * min(max(level, 1), 6)} {_one_line(text)}"
        elif label == "code":
            yield fence(text)
        elif label == "equation" and "$" not in (latex := bare(text)) and not latex.startswith("\\["):
            yield latex and f"$$ {escape_latex(latex)} $$"
        elif label == "algorithm":
            yield escape_text(text).replace("\n", "  \n")
        else:
            yield escape_text(_BULLET.sub("- ", text))

    def _join(self, texts: Sequence[str]) -> str:
        parts = [texts[0]]
        for start, rest in pairwise(texts):
            word = start.rpartition(" ")[2]
            if word.endswith("\xad") or self._is_broken(word, rest):
                parts[-1] = start[:-1]
            elif not (word[-2:-1].isalnum() and word[-1] in "-–—/") and is_spaced(start[-1], rest[0]):
                parts.append(" ")
            parts.append(rest)
        return "".join(parts)

    def _is_broken(self, word: str, rest: str) -> bool:
        """Whether the typesetter added the hyphen that ends `word`: the document never spells it so."""
        stem, ending = word[:-1].lstrip("([\"'“‘"), re.match(r"\w*+(?!-)", rest)
        if not (word.endswith("-") and stem.isalpha() and ending and ending[0][:1].islower()):
            return False
        return not stem.isupper() and (stem.lower(), ending[0].lower()) not in self._hyphenated


def is_spaced(*characters: str) -> bool:
    """Chinese and Japanese put no space between words. Korean, though as wide, does."""
    return not any(unicodedata.east_asian_width(c) in "WF" and not "가" <= c <= "힣" for c in characters)


def _one_line(text: str) -> str:
    return escape_text(" ".join(text.split()))


def _table(texts: Sequence[str]) -> Iterator[str]:
    fragments = [read_table(text) for text in texts]
    yield from (escape_text(fragment.outside) for fragment in fragments)
    if rows := join_rows(fragments):
        cells = ([replace(cell, html=sanitise_cell(cell.html)) for cell in row.cells] for row in rows)
        yield write_table(cells, newline="\n")
