"""Convert a LaTeX `tabular` to HTML.

OmniDocBench v1.6 uses LaTeXML for this, which would run a model's output as code.
"""

import re
from contextlib import suppress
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


def latex_table_html(latex: str, like_latexml: bool = False) -> str:
    """Convert the first `tabular` to HTML, with maths between dollar signs. Return "" if there is none.

    With `like_latexml`, write maths as `math` elements, curl apostrophes, and drop empty rows and columns.
    """
    if not (opening := _OPENING.search(latex)):
        return ""
    end = latex.rfind(_CLOSING)
    body = _INVISIBLE.sub("", latex[opening.end() : end if end >= 0 else None])
    rows = [
        [_cell(text, like_latexml) for text in row] for row in _split(body) if len(row) > 1 or row[0].strip()
    ]
    if like_latexml and all(cell.colspan == cell.rowspan == 1 for row in rows for cell in row):
        filled = {column for row in rows for column, cell in enumerate(row) if cell.html}
        rows = [[cell for column, cell in enumerate(row) if column in filled] for row in rows]
        rows = [row for row in rows if any(cell.html for cell in row)]
    width = min(max((sum(cell.colspan for cell in row) for row in rows), default=0), MAX_SPAN)
    return write_table(_without_covered(rows, width))


def _split(body: str) -> list[list[str]]:
    r"""Split a table's body into rows and cells at each `&` and `\\` outside braces and environments."""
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


def _cell(latex: str, like_latexml: bool) -> Cell:
    counts = []
    for command in (_MULTICOLUMN, _MULTIROW):
        found = command.match(latex := latex.strip())
        counts.append(min(max(int(found[1]), 1), MAX_SPAN) if found else 1)
        if found and (end := closing_braces(latex).get(found.end())):
            latex = latex[found.end() + 1 : end - 1] + latex[end:]
    html, position, latex = "", 0, latex.replace(r"\$", "\0")
    for maths in spans(latex, INLINE_MATHS):
        html += _text(latex[position : maths.start], like_latexml)
        html += _math_element(maths.body) if like_latexml else f"${escape(maths.body)}$"
        position = maths.end
    html = (html + _text(latex[position:], like_latexml)).replace("\0", "$")
    return Cell(" ".join(html.split()), colspan=counts[0], rowspan=counts[1])


def _math_element(latex: str) -> str:
    """Write a `math` element.

    Scripts get braces, and a space stays only between a command and a letter or digit.
    """
    latex = _BARE_SCRIPT.sub(r"\1{\2}", latex)
    latex = re.sub(r"(\\[A-Za-z]++) ++(?=[A-Za-z0-9])|\s++", lambda x: f"{x[1]} " if x[1] else "", latex)
    return f'<math alttext="{escape(latex)}"></math>'


def _text(latex: str, curls: bool) -> str:
    if _COMMAND.search(latex) and len(latex) <= _LONGEST_CONVERTED:
        bare = re.sub(r"\\(?:makecell|shortstack|thead)\b" + _OPTION, "", re.sub(r"(?<!\\)%", r"\\%", latex))
        # It raises any of these if a command lacks its arguments.
        with suppress(AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError):
            latex = _CONVERTER.latex_to_text(bare)
    return escape(latex.replace("'", "’") if curls else latex, quote=False)


def _without_covered(rows: list[list[Cell]], width: int) -> list[list[Cell]]:
    r"""Drop the empty cells that LaTeX leaves under a `\multirow`, and pad rows that end early."""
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
