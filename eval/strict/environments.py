"""Convert tables and numbered equations that a parser writes as bare LaTeX environments to Markdown."""

import re
from collections.abc import Callable, Iterable

from eval.scorer.cut.latex_tables import latex_table_html
from eval.scorer.scan import MATHS, Span, outermost, spans

_EQUATIONS = [name + star for name in ("equation", "align", "gather", "multline") for star in ("", "*")]
_TABLES = ("table", "table*")
# An environment within these is left to them. `\\[2pt]` only ends a row.
_KEPT = (("```", "```"), (r"\$\$", "$$"), (r"(?<!\\)\\\[", r"\]"))
_LATEX = (*_KEPT, *((re.escape(rf"\begin{{{x}}}"), rf"\end{{{x}}}") for x in (*_EQUATIONS, *_TABLES)))
_TABULAR = r"\\begin\{tabular[*x]?\}", r"\\end\{tabular[*x]?\}"
_LAYOUT = re.compile(  # the commands around a table whose arguments are not printed
    r"\\(?:begin|end|label|[vh]space|setlength|renewcommand|resizebox|scalebox|captionsetup)\*?"
    r"(?:\\[a-z]++)?(?:\{[^{}]*+\}|\[[^\[\]]*+\])*+|(?<=[{}])%(?=\n)"
)
_COMMAND = re.compile(r"\\(?:[A-Za-z]++\*?|\\)|(?<!\\)[{}]")


def with_environments_converted(markdown: str) -> str:
    def convert(span: Span) -> str:
        source = markdown[span.start : span.end]
        if span.kind < len(_KEPT):
            return source
        if span.kind < len(_KEPT) + len(_EQUATIONS):
            return f"\n\n$$ {' '.join(source.split())} $$\n\n"
        return f"\n\n{_with_tables(source, _printed)}\n\n"

    return _rewritten(markdown, spans(markdown, _LATEX), convert, lambda text: _with_tables(text, str))


def _with_tables(text: str, around: Callable[[str], str]) -> str:
    """Convert each outermost `tabular` to HTML. Nested ones only break the lines of its cells."""

    def convert(table: Span) -> str:
        return f"\n\n{latex_table_html(table.body) or table.body}\n\n"

    return _rewritten(text, outermost(text, *_TABULAR), convert, around)


def _printed(latex: str) -> str:
    """Extract the captions and notes around a table, keeping their maths."""
    latex = " ".join(_LAYOUT.sub(" ", latex).split())
    return _rewritten(
        latex, spans(latex, MATHS), lambda span: latex[span.start : span.end], lambda x: _COMMAND.sub("", x)
    ).strip()


def _rewritten(
    text: str, found: Iterable[Span], inside: Callable[[Span], str], between: Callable[[str], str]
) -> str:
    parts, position = [], 0
    for span in found:
        parts += [between(text[position : span.start]), inside(span)]
        position = span.end
    return "".join(parts) + between(text[position:])
