"""A LaTeX `tabular` as HTML. OmniDocBench v1.6 uses LaTeXML, which would run a model's output as code."""

import re
from html import escape

from pylatexenc.latex2text import LatexNodes2Text

from eval.scorer.scan import INLINE_MATHS, closing_braces, spans
from ucr.document.tables import MAX_SPAN, Cell, write_table

_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"  # with braces three deep
_OPTION = r"(?:\[[^][]*+\])?"
_OPENING = re.compile(rf"\\begin\{{tabular\}}\s*+{_OPTION}\s*+(?P<columns>{_GROUP})")
_CLOSING = r"\end{tabular}"
_INVISIBLE = re.compile(
    rf"\\(?:hline|toprule|midrule|bottomrule|addlinespace)\b{_OPTION}"
    rf"|\\(?:cline|cmidrule|rowcolor|cellcolor|color|textcolor|[hv]space)\b{_OPTION}(?:\(\w*+\))?{_GROUP}"
)
_MARK = re.compile(r"\\(?:begin|end)\{|\\\\\*?(?:\[[\d. -]++[a-z]{2}\])?|\\.|[&{}]", re.S)
_MULTICOLUMN = re.compile(rf"\\multicolumn\s*+\{{(\d{{1,9}})\}}\s*+{_GROUP}\s*+(?=\{{)")
_MULTIROW = re.compile(rf"\\multirow{_OPTION}\s*+\{{(\d{{1,9}})\}}\s*+(?:\*|{_GROUP})\s*+(?=\{{)")
_COMMAND = re.compile(r"[\\{}~]|--|``|''")
_BARE_SCRIPT = re.compile(r"([_^])\s*+(\\[A-Za-z]++(?![{A-Za-z])|[^\\{\s])")
_LONGEST_CONVERTED = 2000  # characters of text; a longer stretch stays as it is written
_CONVERTER = LatexNodes2Text()


def latex_table_html(latex: str) -> str:
    """The first `tabular`, with its maths between dollar signs. Empty if there is none."""
    if not (opening := _OPENING.search(latex)):
        return ""
    end = latex.rfind(_CLOSING)
    body = _INVISIBLE.sub("", latex[opening.end() : end if end >= 0 else None])
    rows = [[_cell(text) for text in row] for row in _split(body) if len(row) > 1 or row[0].strip()]
    width = min(max((sum(cell.colspan for cell in row) for row in rows), default=0), MAX_SPAN)
    return write_table(_without_covered(rows, width))


def _split(body: str) -> list[list[str]]:
    """At each `&` and `\\\\` outside braces and environments."""
    rows, depth, start = [list[str]()], 0, 0
    for mark in _MARK.finditer(body):
        if depth or not (mark[0] == "&" or mark[0].startswith("\\\\")):
            # The brace that closes an environment's name counts too.
            depth = max(depth + {"{": 1, "}": -1, "\\begin{": 2}.get(mark[0], 0), 0)
            continue
        rows[-1].append(body[start : mark.start()])
        start = mark.end()
        if mark[0] != "&":
            rows.append([])
    rows[-1].append(body[start:])
    return rows


def _cell(latex: str) -> Cell:
    counts = []
    for command in (_MULTICOLUMN, _MULTIROW):
        found = command.match(latex := latex.strip())
        counts.append(min(max(int(found[1]), 1), MAX_SPAN) if found else 1)
        if found and (end := closing_braces(latex).get(found.end())):
            latex = latex[found.end() + 1 : end - 1] + latex[end:]
    parts, position, latex = [], 0, latex.replace(r"\$", "\0")
    for maths in spans(latex, INLINE_MATHS):
        formula = _BARE_SCRIPT.sub(r"\1{\2}", maths.body)  # spelled as LaTeXML spells it
        formula = re.sub(r"(\\[A-Za-z]++) ++(?=[A-Za-z])|\s++", lambda m: f"{m[1]} " if m[1] else "", formula)
        parts += [_text(latex[position : maths.start]), f"${formula}$"]
        position = maths.end
    text = "".join([*parts, _text(latex[position:])]).replace("\0", "$")
    return Cell(escape(" ".join(text.split()), quote=False), colspan=counts[0], rowspan=counts[1])


def _text(latex: str) -> str:
    if not _COMMAND.search(latex) or len(latex) > _LONGEST_CONVERTED:
        return latex
    latex = re.sub(r"\\(?:makecell|shortstack|thead)\b" + _OPTION, "", re.sub(r"(?<!\\)%", r"\\%", latex))
    try:
        return _CONVERTER.latex_to_text(latex)
    except (AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError):
        return latex  # a command lacks its arguments


def _without_covered(rows: list[list[Cell]], width: int) -> list[list[Cell]]:
    """LaTeX leaves empty cells under a `\\multirow`, and may end a row early. HTML does neither."""
    covered_until: dict[int, int] = {}
    table: list[list[Cell]] = []
    for number, row in enumerate(rows):
        table.append([])
        column = 0
        for cell in [*row, *(Cell() for _ in range(width - sum(cell.colspan for cell in row)))]:
            if cell.html or covered_until.get(column, 0) <= number:
                table[-1].append(cell)
                covered_until |= dict.fromkeys(range(column, column + cell.colspan), number + cell.rowspan)
            column += cell.colspan
    return table
