"""What a page would show of some Markdown or blocks, whichever way they spell it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from html import unescape
from typing import Literal

from eval.scorer.cut.latex_tables import latex_table_html
from eval.scorer.scan import Span, rewrite, spans
from eval.strict.characters import fold, grouped, with_bullets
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
_EQUATIONS = [name + star for name in ("equation", "align", "gather", "multline") for star in ("", "*")]
_TABLES = ("table", "table*", "tabular")
_KEPT = (("```", "```"), (r"\$\$", "$$"), (r"\\\[", r"\]"))  # an environment within these is left to them
_LATEX = (*_KEPT, *((re.escape(rf"\begin{{{x}}}"), rf"\end{{{x}}}") for x in (*_EQUATIONS, *_TABLES)))
_CAPTION = re.compile(r"\\caption\{((?:[^{}]|\{[^{}]*+\})*+)\}")

_SCRIPT_TAG = re.compile(r"<(su[bp])>([^<>]*+)</\1>", re.I)
_INLINE_TAG = re.compile(
    r"</?(?:a|b|i|u|s|em|strong|su[bp]|span|code|mark|font|small|del|ins|img)(?:\s[^<>]*+|/)?>", re.I
)
_BREAKING_TAG = re.compile(r"</?(?:br|p|div|[uo]l|li|hr|t[rdh]|table|tbody|thead)(?:\s[^<>]*+|/)?>", re.I)
# Markdown shows these stars inside HTML, and where punctuation stands between them and a word: **注意：**文字
_BOLD = re.compile(r"\*\*(?=[^\s*])([^*]++)(?<=\S)\*\*")


@dataclass(frozen=True)
class Item:
    """A block in one spelling."""

    kind: Kind
    text: str  # the characters that are compared; for a table, those of its cells
    source: str = ""  # the block's own text
    page: int | None = None
    level: int | None = None  # of a heading
    formulas: tuple[str, ...] = ()  # the LaTeX that it holds
    rows: tuple[tuple[Cell, ...], ...] = ()  # of a table. A cell's `html` is its plain text here.


def read_items(markdown: str, page: int | None = None) -> list[Item]:
    markdown = unwrapped(markdown.removeprefix("\ufeff").replace("\f", "\n\n"))
    markdown = _MARKER_PAGE_BREAK.sub("", _EMBEDDED_IMAGE.sub("", markdown))
    markdown = _FIXED_SPACE.sub(" ", markdown)
    if r"\begin{" in markdown:
        markdown = _with_latex_converted(markdown)
    return items_of(read_markdown(markdown), page)


def items_of(blocks: Iterable[Block], page: int | None = None) -> list[Item]:
    """Blocks that show no character are left out."""
    return [replace(item, page=page) for block in blocks for item in _items(block) if item.text]


def _with_latex_converted(markdown: str) -> str:
    """Some parsers write tables and numbered equations as bare environments."""

    def convert(span: Span) -> str:
        source = markdown[span.start : span.end]
        if span.kind < len(_KEPT):
            return source
        if span.kind < len(_KEPT) + len(_EQUATIONS):
            return f"\n\n$$ {' '.join(source.split())} $$\n\n"
        parts = [*_CAPTION.findall(source), latex_table_html(source) or source]
        return "\n\n" + "\n\n".join(parts) + "\n\n"

    return rewrite(markdown, spans(markdown, _LATEX), convert)


def _items(block: Block) -> Iterator[Item]:
    if block.label == "equation":
        latex = bare(block.text.strip())
        yield Item("formula", drawn(latex), block.text, formulas=(latex,))
    elif block.label == "table":
        table = read_table(block.text)
        yield Item("text", _cell_text(table.outside), table.outside)
        rows = tuple(_row(row.cells) for row in table.rows)
        text = " ".join(cell.html for row in rows for cell in row if cell.html)
        yield Item("table", text, block.text, rows=rows)
    elif block.label == "code":
        yield Item("text", with_bullets(fold(block.text)), block.text)
    else:
        text, formulas = _prose(block.text)
        level = (block.level or 1) if block.label == "title" else None
        text = with_bullets(text, is_list_item=block.label == "list_item")
        yield Item("text", text, block.text, level=level, formulas=formulas)


def _prose(text: str) -> tuple[str, tuple[str, ...]]:
    """Folded text with its maths drawn, and the LaTeX of that maths."""
    parts, formulas, position = [], [], 0
    for found in find_formulas(text):
        parts.append(fold(text[position : found.start()]))
        if found.lastgroup == "escaped":
            parts.append("$")
        else:
            formulas.append(found[found.lastgroup or 0])
            parts.append(drawn(formulas[-1]))
        position = found.end()
    return _BOLD.sub(r"\1", "".join(parts) + fold(text[position:])), tuple(formulas)


def _row(cells: list[Cell]) -> tuple[Cell, ...]:
    """Without the empty cells at its end, which pipes must write and HTML need not."""
    row = [replace(cell, html=_cell_text(cell.html), header=False) for cell in cells]
    while row and not row[-1].html and row[-1].rowspan == 1:
        row.pop()
    return tuple(row)


def _cell_text(html: str) -> str:
    def script(tag: re.Match[str]) -> str:
        return ("^" if tag[1].lower() == "sup" else "_") + grouped(fold(unescape(tag[2])).strip())

    text = _BREAKING_TAG.sub("\n", _INLINE_TAG.sub("", _SCRIPT_TAG.sub(script, html)))
    return with_bullets(_prose(unescape(text))[0])
