"""The blocks of the HTML that stands in Markdown: tables, headings, lists, code and paragraphs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ucr.document.blocks import Block
from ucr.document.markdown.html_tags import INLINE_TAGS, Run, Tag, html_runs, read_tag
from ucr.document.markdown.numerals import numeral
from ucr.document.markdown.showing import IMAGE, plain_html, show_html, tidy_lines
from ucr.document.tables import read_table

_TABLE_TAG = re.compile(r"<(/?)table\b[^<>]*+>", re.I)
_NUMBER = re.compile(r"""\b(?:start|value)=["']?(\d{1,9})""")
_LIST_TYPE = re.compile(r"""\btype=["']?([aAiI])\b""")


def prose_blocks(text: str, label: str = "text", level: int | None = None) -> Iterator[Block]:
    """Yield the blocks of a paragraph or heading, cut at its images."""
    for index, part in enumerate(text.split(IMAGE)):
        if index:
            yield Block("image")
        if lines := tidy_lines(part):
            yield Block(label, lines, level=level)


def html_blocks(html: str) -> Iterator[Block]:
    """Yield the blocks of some HTML: its outermost tables, and the text around them."""
    position = depth = 0
    for tag in _TABLE_TAG.finditer(html):
        if not tag[1] and not depth:
            yield from _text(html[position : tag.start()])
            position = tag.start()
        if tag[1] and depth == 1:
            yield from _table(html[position : tag.end()])
            position = tag.end()
        depth = max(depth + (-1 if tag[1] else 1), 0)
    yield from (_table if depth else _text)(html[position:])


def _table(html: str) -> Iterator[Block]:
    table = read_table(html)
    yield from prose_blocks(show_html(html_runs(" ".join(table.outside.split()))), "image_caption")
    if table.rows:
        yield Block("table", plain_html(table))


@dataclass
class _Counter:
    """How an ordered list numbers its items."""

    next: int
    kind: str


@dataclass
class _Place:
    """The state of the open tags, which decides what kind of block the next text becomes."""

    lists: list[_Counter | None]  # the open lists; one with bullets has no counter
    marker: str = ""  # the marker of a list item that has no text yet
    heading: int | None = None
    is_code: bool = False

    def enter(self, tag: Tag) -> None:
        given = _NUMBER.search(tag.attributes)
        if tag.name == "pre":
            self.is_code = not tag.closes
        elif tag.name[1:].isdecimal():
            self.heading = None if tag.closes else int(tag.name[1])
        elif tag.name in ("ul", "ol") and tag.closes:
            del self.lists[-1:]
        elif tag.name == "ul":
            self.lists.append(None)
        elif tag.name == "ol":
            kind = _LIST_TYPE.search(tag.attributes)
            self.lists.append(_Counter(int(given[1]) if given else 1, kind[1] if kind else "1"))
        elif tag.name == "li" and not tag.closes:
            self.marker = "-"
            if self.lists and (counter := self.lists[-1]):
                number = int(given[1]) if given else counter.next
                self.marker, counter.next = f"{numeral(number, counter.kind)}.", number + 1

    def blocks(self, runs: list[Run]) -> Iterator[Block]:
        if self.is_code:
            if (code := show_html(runs).replace(IMAGE, "").strip("\n")).strip():
                yield Block("code", code)
            return
        text = show_html([run._replace(text=run.text.replace("\n", " ")) for run in runs])
        for block in prose_blocks(text, "title" if self.heading else "text", self.heading):
            if self.marker and block.label == "text":
                block = Block("list_item", f"{self.marker} {block.text}", level=max(len(self.lists), 1))
                self.marker = ""
            yield block


def _text(html: str) -> Iterator[Block]:
    place, pending = _Place([]), list[Run]()
    for run in html_runs(html):
        tag = read_tag(run.text) if run.kind == "tag" else None
        if tag is None or tag.name in INLINE_TAGS or tag.name in ("", "br", "img"):
            pending.append(run)
        else:
            yield from place.blocks(pending)
            place.enter(tag)
            pending = []
    yield from place.blocks(pending)
