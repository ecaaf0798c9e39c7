"""Reduce Markdown or blocks to what a page would show, however they spell it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from html import unescape
from typing import Literal

from eval.strict.characters import fold, grouped, with_bullets
from eval.strict.environments import with_environments_converted
from eval.strict.latex import drawn
from ucr.document import Block
from ucr.document.markdown.formulas import find_formulas
from ucr.document.markdown.reading import read_markdown, unwrapped
from ucr.document.maths import bare
from ucr.document.tables import Cell, read_table

Kind = Literal["text", "formula", "table"]

_EMBEDDED_IMAGE = re.compile(r"(?<=[(\"'])data:image/[\w.+-]++;base64,[\w+/=]*+")  # docling writes megabytes
_MARKER_PAGE_BREAK = re.compile(r"^\{\d++\}-{48}$", re.M)
_FIXED_SPACE = re.compile(r"(?<=\S)[\xa0\u2000-\u200a\u202f\u3000]")  # after `#`, it would undo the heading
# MinerU writes a price as `$\$ 5$`, which Markdown would end at the second sign.
_PRICE = re.compile(r"(?<![\\$\w])\$\\\$ ?(\d[^$\n]{,80}+)(?<!\\)\$")

_SCRIPT_TAG = re.compile(r"<(su[bp])>([^<>]*+)</\1>", re.I)
_INLINE_TAG = re.compile(
    r"</?(?:a|b|i|u|s|em|strong|su[bp]|span|code|mark|font|small|del|ins|img)(?:\s[^<>]*+|/)?>", re.I
)
_BREAKING_TAG = re.compile(r"</?(?:br|p|div|[uo]l|li|hr|t[rdh]|table|tbody|thead)(?:\s[^<>]*+|/)?>", re.I)
# Markdown shows these stars inside HTML, and where punctuation stands between them and a word: **注意：**文字
_BOLD = re.compile(r"\*\*(?=[^\s*])([^*]++)(?<=\S)\*\*")


@dataclass(frozen=True)
class Item:
    """A block in its canonical spelling."""

    kind: Kind
    text: str  # the characters that are compared; for a table, those of its cells
    source: str = ""  # the block's own text
    page: int | None = None
    level: int | None = None  # of a heading
    formulas: tuple[str, ...] = ()  # the LaTeX that it holds
    rows: tuple[tuple[Cell, ...], ...] = ()  # of a table. A cell's `html` is its plain text here.
    maths: tuple[str, ...] = ()  # the parts of `text` that its formulas drew


def read_items(markdown: str, page: int | None = None) -> list[Item]:
    markdown = unwrapped(markdown.removeprefix("\ufeff").replace("\f", "\n\n"))
    markdown = _MARKER_PAGE_BREAK.sub("", _EMBEDDED_IMAGE.sub("", markdown))
    markdown = _PRICE.sub(r"$\\textdollar{}\1$", _FIXED_SPACE.sub(" ", markdown))
    if r"\begin{" in markdown:
        markdown = with_environments_converted(markdown)
    return items_of(read_markdown(markdown), page)


def items_of(blocks: Iterable[Block], page: int | None = None) -> list[Item]:
    """Convert blocks to items, leaving out those that show no character."""
    return [replace(item, page=page) for block in blocks for item in _items(block) if item.text]


def _items(block: Block) -> Iterator[Item]:
    if block.label == "equation":
        latex = bare(block.text.strip())
        text = drawn(latex)
        yield Item("formula", text, block.text, formulas=(latex,), maths=(text,))
    elif block.label == "table":
        table = read_table(block.text)
        yield Item("text", _cell_text(table.outside), table.outside)
        rows = tuple(_row(row.cells) for row in table.rows)
        text = " ".join(cell.html for row in rows for cell in row if cell.html)
        yield Item("table", text, block.text, rows=rows)
    elif block.label == "code":
        yield Item("text", " ".join(fold(block.text).split()), block.text)
    else:
        text, formulas, maths = _prose(block.text)
        level = (block.level or 1) if block.label == "title" else None
        text = with_bullets(text, is_list_item=block.label == "list_item")
        yield Item("text", text, block.text, level=level, formulas=formulas, maths=maths)


def _prose(text: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """Return the folded text with its maths drawn, each formula's LaTeX, and each formula's characters."""
    parts, formulas, maths, position = [], [], [], 0
    for found in find_formulas(text):
        parts.append(fold(text[position : found.start()]))
        if found.lastgroup == "escaped":
            parts.append("$")
        else:
            formulas.append(found[found.lastgroup or 0])
            maths.append(drawn(formulas[-1]))
            parts.append(maths[-1])
        position = found.end()
    return _BOLD.sub(r"\1", "".join(parts) + fold(text[position:])), tuple(formulas), tuple(maths)


def _row(cells: list[Cell]) -> tuple[Cell, ...]:
    """Reduce a row to plain text without trailing empty cells, which only pipe tables have to write."""
    row = [replace(cell, html=_cell_text(cell.html), header=False) for cell in cells]
    while row and not row[-1].html and row[-1].rowspan == 1:
        row.pop()
    return tuple(row)


def _cell_text(html: str) -> str:
    def script(tag: re.Match[str]) -> str:
        return ("^" if tag[1].lower() == "sup" else "_") + grouped(fold(unescape(tag[2])).strip())

    text = _BREAKING_TAG.sub("\n", _INLINE_TAG.sub("", _SCRIPT_TAG.sub(script, html)))
    return with_bullets(_prose(unescape(text))[0])
