"""Markdown read into blocks: what a page would show of it, without emphasis, link targets or boxes."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from html import escape, unescape

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from ucr.document.blocks import Block
from ucr.document.markdown.formulas import MATHS
from ucr.document.markdown.words import is_spaced
from ucr.document.tables import Cell, read_table, write_table

_ANSWER_FENCE = re.compile(r"```(?:markdown|md)[ \t]*+\n", re.I)
_FRONT_MATTER = re.compile(r"\A---[ \t]*+\n[\w-]++:.*?\n(?:---|\.\.\.)[ \t]*+$", re.S | re.M)
# What runs to its closing mark, whatever the lines between would mean in Markdown.
_ENCLOSED = {"$$": "$$", "\\[": "\\]", "<table": "</table>"}
_NUMBERED = re.compile(r"\s*+(\([\w.]{1,8}\))?")
# Any other tag, as in `List<T>`, is more likely text.
_TAG = re.compile(
    r"</?(a|b|i|u|s|p|em|strong|sub|sup|span|div|center|html|body|figure|figcaption|details|summary|code|pre"
    r"|kbd|small|mark|font|ul|ol|li|blockquote|hr|br|img|h[1-6])(?:\s[^<>]*+|/)?>|<!--(?:(?!<!--).)*?-->",
    re.I | re.S,
)
_INLINE_TAGS = {"a", "b", "i", "u", "s", "em", "strong", "sub", "sup", "span", "code", "kbd", "mark", "font"}
_TABLE_TAG = re.compile(r"<(/?)table\b[^<>]*+>", re.I)
_IMAGE = "\0"  # Markdown replaces this character, so no text holds it


def read_markdown(text: str) -> tuple[Block, ...]:
    """CommonMark with pipe tables and maths. Inline maths stays `$...$`, and an image is an empty block."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    tree = SyntaxTreeNode(_parser().parse(_FRONT_MATTER.sub("", text)))
    return tuple(block for node in tree.children for block in _blocks(node, depth=0))


def unwrapped(answer: str) -> str:
    """A model's Markdown without the code fence that chat models put around it, or olmOCR's front matter."""
    answer = answer.replace("\r\n", "\n").strip()
    if fence := _ANSWER_FENCE.match(answer):
        answer = answer[fence.end() :].removesuffix("```").strip()
    return _FRONT_MATTER.sub("", answer).strip()


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    parser.block.ruler.after("fence", "enclosed", _enclosed, {"alt": ["paragraph", "blockquote", "list"]})
    parser.inline.ruler.before("escape", "maths", _inline_maths)
    return parser


def _enclosed(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]

    opening = next((mark for mark in _ENCLOSED if line(start).startswith(mark)), None)
    if opening is None or state.is_code_block(start):
        return False
    closing, lines = _ENCLOSED[opening], [line(start)[len(opening) :]]
    while closing not in lines[-1]:
        number = start + len(lines)
        if number == end or (opening != closing and line(number).startswith(opening)):
            return False
        lines.append(line(number))
    inside, _, after = "\n".join(lines).partition(closing)
    if not (numbered := _NUMBERED.fullmatch(after.rstrip())):
        return False
    if not silent:
        state.line = start + len(lines)
        if opening == "<table":
            state.push("html_block", "", 0).content = opening + inside + closing + after
        else:
            token = state.push("equation", "", 0)
            token.content, token.info = inside, numbered[1] or ""
    return True


def _inline_maths(state: StateInline, silent: bool) -> bool:
    match = MATHS.match(state.src, state.pos, state.posMax)
    if not match or match.lastgroup in ("escaped", "bracketed"):  # inside a line, \[1\] is a citation
        return False
    if "`" in match[0]:  # it has run into a code span
        return False
    if not silent:
        dollars = "$$" if match.lastgroup == "display" else "$"
        state.push("maths", "", 0).content = dollars + " ".join(match[match.lastgroup or 0].split()) + dollars
    state.pos = match.end()
    return True


def _blocks(node: SyntaxTreeNode, depth: int) -> Iterator[Block]:
    if node.type == "heading":
        yield from _prose(_inline(node), "title", int(node.tag[1]))
    elif node.type == "paragraph":
        yield from _prose(_inline(node))
    elif node.type == "equation" or (node.type == "fence" and node.info.strip() == "math"):
        if latex := " ".join(node.content.split()):
            yield Block("equation", f"$$ {latex} $$")
        if node.type == "equation" and node.info:
            yield Block("text", node.info)
    elif node.type in ("fence", "code_block"):
        if node.content.strip():
            yield Block("code", node.content.strip("\n"))
    elif node.type == "table":
        rows = [[_cell(cell) for cell in row.children] for part in node.children for row in part.children]
        yield Block("table", write_table(rows if any(cell.html for cell in rows[0]) else rows[1:] or rows))
    elif node.type == "html_block":
        yield from _html(node.content)
    elif node.type in ("bullet_list", "ordered_list"):
        for number, item in enumerate(node.children, start=int(node.attrs.get("start", 1))):
            marker = "-" if node.type == "bullet_list" else f"{number}{item.markup}"
            blocks = [block for child in item.children for block in _blocks(child, depth + 1)]
            if blocks and blocks[0].label == "text":
                blocks[0] = Block("list_item", f"{marker} {blocks[0].text}", level=depth + 1)
            yield from blocks
    else:
        yield from (block for child in node.children for block in _blocks(child, depth))


def _prose(text: str, label: str = "text", level: int | None = None) -> Iterator[Block]:
    for index, part in enumerate(text.split(_IMAGE)):
        if index:
            yield Block("image")
        if lines := [line for line in (" ".join(line.split()) for line in part.split("\n")) if line]:
            yield Block(label, "\n".join(lines), level=level)


def _inline(node: SyntaxTreeNode) -> str:
    tokens: Sequence[Token] = node.children[0].to_tokens()[0].children or []
    pieces = [_shown(token) for token in tokens]
    for index, token in enumerate(tokens):
        if token.type == "softbreak":
            around = (
                "".join(pieces[max(index - 1, 0) : index])[-1:] + "".join(pieces[index + 1 : index + 2])[:1]
            )
            pieces[index] = " " if is_spaced(*around) else ""
    for index, (opening, inside, closing) in enumerate(zip(tokens, tokens[1:], tokens[2:], strict=False)):
        script = {"<sup></sup>": "^", "<sub></sub>": "_"}.get(opening.content + closing.content)
        if script and opening.type == "html_inline" and re.fullmatch(r"[\w+-]+", inside.content, re.A):
            inside.type = "maths"
            inside.content = pieces[index + 1] = f"${script}{{{inside.content}}}$"
    formulas = [token.content for token in tokens if token.type == "maths"]
    if [match[0] for match in MATHS.finditer("".join(pieces)) if match[0][0] == "$"] != formulas:
        # Plain dollar signs keep their backslash only where they would be taken for maths.
        pieces = [
            p if t.type == "maths" else p.replace("$", r"\$") for t, p in zip(tokens, pieces, strict=True)
        ]
    return "".join(pieces)


def _shown(token: Token) -> str:
    if token.type == "html_inline":
        return _TAG.sub(_shown_tag, token.content)
    return {"image": _IMAGE, "hardbreak": "\n"}.get(token.type, token.content)


def _shown_tag(tag: re.Match[str]) -> str:
    name = (tag[1] or "span").lower()
    return _IMAGE if name == "img" else "" if name in _INLINE_TAGS else "\n"


def _cell(node: SyntaxTreeNode) -> Cell:
    text = _inline(node).replace(_IMAGE, "").strip()
    return Cell(escape(text, quote=False).replace("\n", "<br>"), header=node.type == "th")


def _html(html: str) -> Iterator[Block]:
    """Outermost tables, and the text around them."""
    position = depth = 0
    for tag in _TABLE_TAG.finditer(html):
        if not tag[1] and not depth:
            yield from _html_text(html[position : tag.start()])
            position = tag.start()
        if tag[1] and depth == 1:
            yield from _html_table(html[position : tag.end()])
            position = tag.end()
        depth = max(depth + (-1 if tag[1] else 1), 0)
    yield from (_html_table if depth else _html_text)(html[position:])


def _html_table(html: str) -> Iterator[Block]:
    table = read_table(html)
    yield from _prose(unescape(_TAG.sub("", table.outside)), "image_caption")
    if table.rows:
        yield Block("table", write_table(row.cells for row in table.rows))


def _html_text(html: str) -> Iterator[Block]:
    parts = re.split(r"<h([1-6])\b[^<>]*+>|</h[1-6]>", " ".join(html.split()), flags=re.I)
    for level, part in zip([None, *parts[1::2]], parts[::2], strict=True):
        for line in unescape(_TAG.sub(_shown_tag, part)).split("\n"):
            yield from _prose(line, "title", int(level)) if level else _prose(line)
