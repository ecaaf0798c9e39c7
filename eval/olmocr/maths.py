"""Find a formula in a page. The benchmark compares KaTeX's rendering in a browser; we compare the LaTeX."""

import re
from functools import lru_cache

from eval.scorer.scan import rewrite, spans
from eval.strict.characters import NEXT_COLUMN
from eval.strict.latex import drawn

# In the order in which the bench takes them out of a page.
_BRACKETS, _DOLLARS = ((r"\\\(", r"\)"), (r"\\\[", r"\]")), ((r"\$\$", "$$"), (r"\$", "$"))
# The bench sees characters, and neither their fonts nor the lines and radicals that are drawn around them.
_UNSEEN = re.compile(r"\\(?:math(?:bb|cal|scr|frak)|overline|sqrt(?!\s*\[))(?![A-Za-z])")
# These are other characters to KaTeX, though the strict rules take them for the same.
_DISTINCT = {
    "varepsilon": "ɛ",
    "varphi": "ɸ",
    "vartheta": "ɵ",
    "varrho": "ƍ",
    "varnothing": "ø",
    "leqslant": "≼",
    "geqslant": "≽",
    "longrightarrow": "⇢",
    "Longrightarrow": "⇨",
    "cdots": "┄",
}
_FULL_WIDTH = re.compile("[\uff01-\uff5e]")
_COMMAND = re.compile(r"\\([A-Za-z]+)")
_NESTING = re.compile(r"\\(?:left|right|begin|end)(?![A-Za-z])|\\.|[{}]", re.S)
_CLOSERS = {"{": "}", r"\left": r"\right", r"\begin": r"\end"}


def has_formula(markdown: str, latex: str, with_dollars: bool) -> bool:
    written = _formulas(markdown, with_dollars)
    return latex in written or any(_seen(latex) in _seen(other) for other in written if _is_closed(other))


@lru_cache(maxsize=8)
def _formulas(markdown: str, with_dollars: bool) -> list[str]:
    formulas: list[str] = []
    for delimiters in _BRACKETS + _DOLLARS * with_dollars:
        found = [span for span in spans(markdown, [delimiters]) if span.body]
        formulas += [span.body.strip() for span in found]
        markdown = rewrite(markdown, found, lambda _: "")
    return formulas


@lru_cache(maxsize=4096)
def _seen(latex: str) -> str:
    latex = _COMMAND.sub(lambda command: _DISTINCT.get(command[1], command[0]), _UNSEEN.sub(" ", latex))
    return drawn(_FULL_WIDTH.sub(r"█\g<0>", latex)).replace(" ", "").replace(NEXT_COLUMN, "")


def _is_closed(latex: str) -> bool:
    """Return whether every group is closed. KaTeX draws nothing for a formula with an unclosed group."""
    awaited = []
    for mark in _NESTING.findall(latex):
        if mark in _CLOSERS:
            awaited.append(_CLOSERS[mark])
        elif mark in _CLOSERS.values() and (not awaited or awaited.pop() != mark):
            return False
    return not awaited
