"""Read HTML as a flat list of items. Nothing is fetched, and no file outside the input's tree is read."""

import base64
import binascii
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from lxml.html import HtmlElement

from data_synth.render import cleaning
from data_synth.render.inline import BLOCKS, DISPLAY, Inline, integer, list_marker, number_items, styled
from data_synth.render.items import BULLET, Cell, Item, Span, cut, flatten, plain
from data_synth.render.pictures import is_icon
from data_synth.render.tidying import tidy_code, tidy_spaces
from ucr.document.tables import MAX_SPAN

_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_ASIDES = {"admonition", "note", "tip", "warning", "caution", "important", "sidebar", "alert", "callout"}
_CAPTIONED = {"figure", "table", "example", "float"}
_LANGUAGE = re.compile(r"\b(?:language|lang|highlight)-([\w+#]+)")
_IMAGE_NAME = re.compile(r"\.(?:png|jpe?g|gif|webp|svg)\b", re.I)
_DATA_URL = re.compile(r"data:image/[\w+.-]+;base64,(.*)", re.S)
_MAX_FORCED_BREAKS = 8  # with more, each line is a paragraph, so that a page can end between two


@dataclass(frozen=True)
class _Context:
    label: str = "text"
    level: int | None = None  # of a title
    styles: frozenset[str] = frozenset()
    lists: int = 0
    indent: int = 0
    aside: bool = False


def read_html(text: str, folder: Path | None = None, root: Path | None = None) -> list[Item]:
    """Read a page. Its images are looked for from `folder`, and only within `root`, which defaults to it."""
    page = cleaning.parse(text)
    scripts = (f"{script.get('src', '')} {script.text}" for script in page.iter("script"))
    mathjax = any(re.search("mathjax|katex", script, re.I) for script in scripts)
    body = cleaning.content_of(page)
    number_items(body)
    reader = _Reader(Inline(cleaning.take_footnotes(body), mathjax), folder, root or folder)
    reader.inside(body, _Context())
    reader.flush(_Context())
    return reader.items


class _Reader:
    def __init__(self, inline: Inline, folder: Path | None, root: Path | None) -> None:
        self.inline, self.folder, self.root = inline, folder, root
        self.items: list[Item] = []
        self.spans: list[Span] = []  # of the paragraph that is being read
        self.figures: list[Item] = []  # those that stand in it, and will follow it
        self.marker = ""  # of the list item whose first paragraph has not come yet

    def inside(self, element: HtmlElement, context: _Context) -> None:
        self.words(element.text, context)
        for child in element:
            self.visit(child, context)
            self.words(child.tail, context)

    def words(self, text: str | None, context: _Context) -> None:
        for span in self.inline.words(text, context.styles):
            self.add(span, context)

    def add(self, span: Span, context: _Context) -> None:
        if span.styles == DISPLAY and context.label == "text":
            self.flush(context)
            self.emit(Item("equation", (span,)), context)
        else:
            self.spans.append(span)

    def visit(self, element: HtmlElement, context: _Context) -> None:
        if (atom := self.inline.atom(element)) is not None:
            self.add(atom, context)
        elif element.tag == "img":
            self.image(element, context)
        elif element.tag == "q":
            self.spans += self.inline.spans(element, context.styles)
        elif element.tag not in BLOCKS:
            self.inside(element, replace(context, styles=styled(element, context.styles)))
        else:
            self.flush(context)
            self.block(element, context)

    def block(self, element: HtmlElement, context: _Context) -> None:
        if element.tag == "pre":
            self.listing(element, context)
        elif element.tag == "table" and not _is_layout(element):
            self.table(element, context)
        else:
            context = _within(element, context)
            if element.tag == "li":
                if self.marker not in ("", BULLET):  # of an item that begins with this list
                    self.items.append(Item("text", plain(self.marker), indent=max(context.indent - 2, 0)))
                self.marker = list_marker(element, BULLET)
            self.inside(element, context)
            self.flush(context)
            if element.tag == "li":
                self.marker = ""

    def flush(self, context: _Context) -> None:
        text, self.spans = tidy_spaces(self.spans), []
        flat = flatten(text)
        lines = [(0, len(flat))] if flat else []
        if flat.count("\n") > _MAX_FORCED_BREAKS:
            lines = [line.span() for line in re.finditer(".+", flat)]
        for start, end in lines:
            item = Item(context.label, cut(text, start, end), context.level)
            if self.marker and item.label == "text":
                item = Item("list_item", item.text, context.lists, self.marker)
                self.marker = ""
            self.emit(item, context)
        for figure in self.figures:
            self.emit(figure, context)
        self.figures = []

    def emit(self, item: Item, context: _Context) -> None:
        if self.marker not in ("", BULLET):  # the item begins with something that cannot hold its number
            number, self.marker = self.marker, ""
            if item.label == "title":
                item = replace(item, text=(Span(f"{number} "), *item.text))
            else:
                self.items.append(Item("text", plain(number), indent=context.indent - 1, aside=context.aside))
        if item.label != "title":
            item = replace(item, indent=context.indent - bool(item.marker), aside=context.aside)
        self.items.append(item)

    def listing(self, element: HtmlElement, context: _Context) -> None:
        for line_break in element.iter("br"):
            line_break.tail = f"\n{line_break.tail or ''}"
        for line in element.iterdescendants("div", "p", "li"):
            if not line.text_content().endswith("\n") and not (line.tail or "").startswith("\n"):
                line.tail = f"\n{line.tail or ''}"
        around = (*element.iterchildren("code"), element, *list(element.iterancestors())[:2])
        language = _LANGUAGE.search(" ".join(x.get("class", "") for x in around))
        if code := tidy_code(element.text_content()):
            name = language[1] if language and language[1] not in ("default", "none", "text") else None
            self.emit(Item("code", plain(code), language=name), context)

    def table(self, element: HtmlElement, context: _Context) -> None:
        for caption in element.findall("caption"):
            self.block(caption, context)
        # Browsers show what stands between the rows before the table.
        outside = "count(ancestor::*[self::td or self::th or self::caption]) = $depth"
        depth = sum(1 for _ in element.iterancestors("td", "th", "caption"))
        self.words(" ".join(element.xpath(f".//text()[{outside}]", depth=depth)), context)
        self.flush(context)
        rows = []
        for row in _rows(element):
            in_head = row.getparent().tag == "thead"
            rows.append(tuple(self.cell(cell, in_head) for cell in row.iterchildren("td", "th")))
        if any(cell.text for row in rows for cell in row):
            self.emit(Item("table", rows=tuple(filter(None, rows[:1])) + tuple(rows[1:])), context)
        for image in element.iter("img"):  # a label has no place for them in a cell
            if self.inline.atom(image) is None:
                self.image(image, context)
        self.flush(context)

    def cell(self, element: HtmlElement, in_head: bool) -> Cell:
        colspan, rowspan = (min(integer(element.get(key), 1), MAX_SPAN) for key in ("colspan", "rowspan"))
        header = in_head or element.tag == "th"
        return Cell(self.inline.text_of(element), header, max(colspan, 1), max(rowspan or MAX_SPAN, 1))

    def image(self, element: HtmlElement, context: _Context) -> None:
        picture = self.picture(element.get("src", "").strip())
        missing = None
        if isinstance(picture, Path) and not os.path.isfile(picture):  # noqa: PTH113 (which never raises)
            picture, missing = None, picture
        sizes = [integer(element.get(key), 1000) for key in ("width", "height")]
        if min(sizes) <= 32 or (picture and is_icon(picture)):
            return
        link = element.getparent().get("href")
        if link and not _IMAGE_NAME.search(link) and not element.xpath("ancestor::figure"):
            return  # a logo, a badge or a button
        if not picture and context.aside and re.fullmatch(r"\[.*\]", element.get("alt", "")):
            return  # DocBook's icon of an admonition
        self.figures.append(Item("image", picture=picture, missing=missing))

    def picture(self, address: str) -> Path | bytes | None:
        if embedded := _DATA_URL.fullmatch(address):
            try:
                return base64.b64decode(embedded[1])
            except (binascii.Error, ValueError):
                return None
        if not (self.folder and self.root) or re.match(r"[a-zA-Z][\w+.-]*:|//", address):
            return None
        name = unquote(re.split("[?#]", address)[0])
        if "\0" in name:
            return None
        path = Path(os.path.realpath((self.root if name.startswith("/") else self.folder) / name.lstrip("/")))
        return path if path.is_relative_to(self.root.resolve()) else None


def _within(element: HtmlElement, context: _Context) -> _Context:
    tag, classes = element.tag, set(element.get("class", "").split())
    if tag in _HEADINGS:
        return replace(context, label="title", level=_HEADINGS[tag])
    if tag in ("caption", "figcaption") or "caption" in classes or _is_docbook_caption(element):
        return replace(context, label="image_caption")
    if tag == "li":
        return replace(context, lists=context.lists + 1, indent=context.indent + 1)
    if tag == "dd":
        return replace(context, indent=context.indent + 1)
    if tag in ("dt", "summary", "th", "legend") or "admonition-title" in classes:
        return replace(context, styles=context.styles | {"bold"})
    if tag in ("blockquote", "aside") or (tag != "body" and classes & _ASIDES):
        return replace(context, aside=True)
    return context


def _is_docbook_caption(element: HtmlElement) -> bool:
    return element.get("class") == "title" and element.getparent().get("class") in _CAPTIONED


def _rows(table: HtmlElement) -> list[HtmlElement]:
    """Return its own rows, in whatever they are wrapped, with the header first and the footer last."""
    rows = (row for row in table.iter("tr") if next(row.iterancestors("table")) is table)
    return sorted(rows, key=lambda row: {"thead": 0, "tfoot": 2}.get(row.getparent().tag, 1))


def _is_layout(table: HtmlElement) -> bool:
    """Return whether a table only positions its content, as around an admonition or a whole page."""
    rows = [row.xpath("td | th") for row in _rows(table)]
    if table.get("role") in ("presentation", "none") or sum(map(len, rows)) < 2:
        return True
    if table.find("thead") is not None or table.find("caption") is not None:
        return False
    if _ASIDES & set(table.getparent().get("class", "").split()) and table.get("border") == "0":
        return True
    if all(cell.tag == "th" for cell in rows[0]):
        return False
    if len({at for row in rows for at, cell in enumerate(row) if cell.text_content().strip()}) == 1:
        return True  # its other columns hold only icons
    return bool(table.xpath(".//h1 | .//h2 | .//h3 | .//pre") or (table.xpath(".//table") and len(rows) < 4))
