"""Markdown read into blocks: what a page would show of it, without emphasis, link targets or boxes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import yaml
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from ucr.document.blocks import Block
from ucr.document.dialects.quoting import unquote
from ucr.document.markdown.html_blocks import html_blocks, prose_blocks
from ucr.document.markdown.html_tags import Run, resolve_entities, settle_tags
from ucr.document.markdown.showing import IMAGE, cell_of, script, show
from ucr.document.markdown.syntax import parser
from ucr.document.markdown.words import is_spaced
from ucr.document.tables import Cell, write_table

_ANSWER_FENCE = re.compile(r"```(?:markdown|md)[ \t]*+\n", re.I)
_FRONT_MATTER = re.compile(r"\A---[ \t]*+\n[\w-]++:.*?\n(?:---|\.\.\.)[ \t]*+$", re.S | re.M)
_OLMOCR_HEADER = re.compile(
    r"\A---[ \t]*+\n(?:(?:primary_language|rotation_correction|is_\w++):.*+\n)++---[ \t]*+$", re.M
)
# The second of two rules around a page's first lines would otherwise make a heading of them.
_RULED_LINES = re.compile(r"\A(-{3,}+[ \t]*+\n(?:(?!---).++\n)++)(?=-{3,}+[ \t]*+$)", re.M)
_FIXED_RUNS = {
    "image": Run("text", IMAGE),
    "hardbreak": Run("text", "\n"),
    "s_open": Run("tag", "<s>"),
    "s_close": Run("tag", "</s>"),
}


def read_markdown(text: str) -> tuple[Block, ...]:
    """Read CommonMark with pipe tables, footnotes and maths, and keep every character that it shows.

    Inline maths stays `$...$`, an image is an empty block, and a list item keeps its own number.
    """
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    tokens = parser().parse(_RULED_LINES.sub("\\1\n", _OLMOCR_HEADER.sub("", text)))
    signs = Counter(token.markup for token in tokens if token.type == "list_item_open")
    for token in tokens:
        if token.type == "list_item_open":
            token.meta["is_alone"] = signs[token.markup] == 1
        elif token.type == "inline":  # the tree would nest its emphasis, to any depth
            token.content, token.children = _shown(token.children or []), None
    return tuple(_blocks(SyntaxTreeNode(tokens), depth=0))


def without_front_matter(text: str) -> str:
    """Remove a Markdown file's YAML header. In the transcription of a page, the same lines are text."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    # YAML would take a heading for a comment.
    if (header := _FRONT_MATTER.match(text)) and not re.search(r"\n\n#+ .*\n\n", header[0]):
        with suppress(yaml.YAMLError, ValueError, RecursionError):  # it is text between two rules
            if isinstance(yaml.safe_load(header[0].rpartition("\n")[0]), dict):
                return text[header.end() :]
    return text


def unwrapped(answer: str) -> str:
    """Remove olmOCR's header, and the code fence that chat models put around their Markdown."""
    answer = unquote(answer).replace("\r\n", "\n").strip()
    if fence := _ANSWER_FENCE.match(answer):
        answer = answer[fence.end() :].removesuffix("```").strip()
    return _OLMOCR_HEADER.sub("", answer).strip()


def _shown(tokens: Sequence[Token]) -> str:
    tokens = [token for token in tokens if token.type in _FIXED_RUNS or not token.nesting]
    runs = []
    for index, token in enumerate(tokens):
        if token.type == "softbreak":
            before, after = tokens[max(index - 1, 0)], tokens[min(index + 1, len(tokens) - 1)]
            runs.append(Run("text", " " if is_spaced(*before.content[-1:], *after.content[:1]) else ""))
        elif token.type == "note_mark":
            runs.append(script("^", [Run("text", token.content)]))
        elif token.type in ("maths", "html_inline"):
            runs.append(Run("maths" if token.type == "maths" else "tag", token.content))
        else:
            runs.append(_FIXED_RUNS.get(token.type) or Run("text", token.content))
    # What looked like a tag and is text still has its entities and line breaks.
    settled = [
        Run("text", resolve_entities(run.text).replace("\n", " ")) if run.kind != old.kind else run
        for old, run in zip(runs, settle_tags(runs), strict=True)
    ]
    return show(settled)


def _blocks(node: SyntaxTreeNode, depth: int) -> Iterator[Block]:
    """Yield the blocks of a node. `depth` is the number of enclosing lists."""
    if node.type == "heading":
        yield from prose_blocks(node.children[0].content, "title", int(node.tag[1]))
    elif node.type == "paragraph":
        yield from prose_blocks(node.children[0].content)
    elif node.type == "equation" or (node.type == "fence" and node.info.strip() == "math"):
        if latex := " ".join(node.content.split()):
            yield Block("equation", f"$$ {latex} $$")
        if node.type == "equation" and node.info:
            yield Block("text", node.info)
    elif node.type in ("fence", "code_block"):
        if node.content.strip():
            yield Block("code", node.content.strip("\n"))
    elif node.type == "table":
        yield _table(node)
    elif node.type == "html_block":
        yield from html_blocks(node.content)
    elif node.type == "footnote_reference":
        yield from _footnote(node, depth)
    elif node.type == "list_item":
        yield from _list_item(node, depth)
    else:
        yield from _inner_blocks(node, depth)


def _inner_blocks(node: SyntaxTreeNode, depth: int) -> list[Block]:
    return [block for child in node.children for block in _blocks(child, depth)]


def _table(node: SyntaxTreeNode) -> Block:
    rows = [
        [Cell(cell_of(cell.children[0].content), header=cell.type == "th") for cell in row.children]
        for row in node.children
    ]
    # A pipe table must have a header, so one that shows none has an empty one.
    return Block("table", write_table(rows if any(cell.html for cell in rows[0]) else rows[1:] or rows))


def _footnote(node: SyntaxTreeNode, depth: int) -> list[Block]:
    mark, blocks = script("^", [Run("text", node.meta["label"])]).text, _inner_blocks(node, depth)
    if blocks and blocks[0].label in ("text", "list_item"):
        mark += " " + blocks.pop(0).text
    blocks.insert(0, Block("text", mark))
    return [replace(block, label="page_footnote") if block.label == "text" else block for block in blocks]


def _list_item(node: SyntaxTreeNode, depth: int) -> list[Block]:
    blocks, number = _inner_blocks(node, depth + 1), node.info
    # A sign that begins one line alone has a meaning of its own, as in "* Prices include tax".
    is_alone = not depth and node.meta["is_alone"] and all(block.label == "text" for block in blocks)
    if not blocks or (is_alone and not number and node.markup != "-"):
        return [Block("text", " ".join([number + node.markup, *(x.text for x in blocks[:1])])), *blocks[1:]]

    marker, first = number + node.markup if number else "-", blocks[0]
    if first.label == "text" or (number and _opens_with_number(node)):
        blocks[0] = Block("list_item", f"{marker} {first.text}", level=depth + 1)
    elif number and first.label == "title":
        blocks[0] = replace(first, text=f"{marker} {first.text}")
    elif number:
        blocks.insert(0, Block("text", marker))
    return blocks


def _opens_with_number(item: SyntaxTreeNode) -> bool:
    """Whether an item opens a list on the same line, as a date such as "2005. 12. 3." does."""
    inner = item.children[0]
    return inner.type == "ordered_list" and inner.map is not None and inner.map[:1] == (item.map or ())[:1]
