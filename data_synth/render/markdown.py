"""Convert Markdown to HTML, so that one reader serves both."""

import re
from collections.abc import Iterator, Sequence
from html import escape

from lxml.html import defs
from markdown_it.token import Token

from data_synth.render.tidying import LINE_BREAK
from ucr.document.markdown.html_tags import Run, resolve_entities, settle_tags
from ucr.document.markdown.reading import without_front_matter
from ucr.document.markdown.syntax import parser

_OPENING = re.compile(
    r"""<(?!!--)(?:/?(\w++)(?:\s++[\w:-]++(?:\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'|[^\s<>]++))?)*+\s*+/?>)?"""
)
_ELEMENTS = defs.tags | {"details", "summary", "figure", "picture", "source", "mark", "main", "svg", "path"}
_ELEMENTS |= {
    "math",
    "semantics",
    "annotation",
    "mi",
    "mo",
    "mn",
    "mtext",
    "mspace",
    "msqrt",
    "mtable",
    "mtr",
}
_ELEMENTS |= {
    "mtd",
    "mrow",
    "mstyle",
    "mfrac",
    "mroot",
    "msup",
    "msub",
    "msubsup",
    "munder",
    "mover",
    "munderover",
}
_ENVIRONMENT = re.compile(r"\\begin\{((?:equation|align|gather|eqnarray)\*?)\}.*\\end\{\1\}", re.S)
_TASKS = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}


def markdown_to_html(text: str) -> str:
    tokens = parser().parse(without_front_matter(text).replace(LINE_BREAK, "\n"))
    _keep_list_numbers(tokens)
    return "".join(_Writer(tokens).blocks())


def _keep_list_numbers(tokens: Sequence[Token]) -> None:
    """Give each item the number that it was written with. A list of equal numbers is counted on instead."""
    lists: list[list[Token]] = []
    for token in tokens:
        if token.type == "ordered_list_open":
            lists.append([])
        elif token.type == "list_item_open" and token.info:
            lists[-1].append(token)
        elif token.type == "ordered_list_close":
            items = lists.pop()
            counted = len({item.info for item in items}) == 1
            for index, item in enumerate(items):
                number = int(item.info) + index if counted and index else item.info
                item.meta["marker"] = f"{number}{item.markup}"


class _Writer:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = tokens
        self.notes: dict[str, int] = {}  # footnotes are numbered in the order of their first marks
        marks = (x.content for token in tokens for x in token.children or [] if x.type == "note_mark")
        self.has_own_numbers = all(mark.isdecimal() for mark in marks)

    def blocks(self) -> Iterator[str]:
        for index, token in enumerate(self.tokens):
            if token.type == "inline":
                if _ENVIRONMENT.fullmatch(token.content):  # a formula without dollar signs
                    yield _formula(token.content, "div")
                    continue
                opens_item = self.tokens[index - 2].type == "list_item_open"
                html = self.inline(token.children or [])
                yield _TASKS[html[:4]] + html[4:] if opens_item and html[:4] in _TASKS else html
            elif token.type == "equation":
                tag = f" \\tag{{{token.info[1:-1]}}}" if token.info else ""
                yield _formula(token.content.strip() + tag, "div")
            elif token.type == "fence" and token.info.strip() == "math":
                yield _formula(token.content, "div")
            elif token.type in ("fence", "code_block"):
                language = escape("".join(token.info.split()[:1]))
                yield f'<pre class="language-{language}">\n{escape(token.content)}</pre>'
            elif token.type == "html_block":
                yield _html_block(token.content)
            elif token.type == "footnote_reference_open":
                yield f'<div class="footnote" id="fn-{escape(token.meta["label"])}">'
            elif token.type == "footnote_reference_close":
                yield "</div>"
            elif "marker" in token.meta:
                yield f'<li data-marker="{token.meta["marker"]}">'
            else:
                yield _tag(token)

    def inline(self, tokens: Sequence[Token]) -> str:
        # An angle bracket that opens no element, as in List<T>, is text.
        runs = settle_tags([Run("tag" if x.type == "html_inline" else "text", x.content) for x in tokens])
        return "".join(
            token.content if run.kind == "tag" else self.span(token)
            for token, run in zip(tokens, runs, strict=True)
        )

    def span(self, token: Token) -> str:
        if token.type == "maths":
            size = 2 if token.content.startswith("$$") else 1
            return _formula(token.content[size:-size], "span")
        if token.type == "note_mark":
            number = self.notes.setdefault(token.content, len(self.notes) + 1)
            mark = token.content if self.has_own_numbers else number
            return f'<sup><a href="#fn-{escape(token.content)}">{mark}</a></sup>'
        if token.type == "code_inline":
            return f"<code>{escape(token.content)}</code>"
        if token.type == "image":
            return f'<img src="{escape(str(token.attrs["src"]))}">'
        if token.type == "link_open":
            return f'<a href="{escape(str(token.attrs["href"]))}">'
        if token.type == "softbreak":
            return "\n"
        if token.type == "html_inline":
            return escape(resolve_entities(token.content))
        return escape(token.content) if token.type in ("text", "text_special") else _tag(token)


def _html_block(html: str) -> str:
    """Escape each angle bracket that opens no element of HTML, as in a<b or List<T>."""

    def settled(match: re.Match[str]) -> str:
        name = (match[1] or "").lower()
        return match[0] if name in _ELEMENTS else "&lt;" + match[0][1:]

    return _OPENING.sub(settled, html)


def _formula(latex: str, tag: str) -> str:
    return f'<{tag} data-latex="{escape(latex)}"></{tag}>'


def _tag(token: Token) -> str:
    return f"<{'/' * (token.nesting < 0)}{token.tag}>" if token.tag else ""
