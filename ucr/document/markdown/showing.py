"""Runs of text, maths and HTML tags, as the text that a page shows of them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from html import escape

from ucr.document.blocks import STRUCK
from ucr.document.markdown.formulas import find_formulas
from ucr.document.markdown.html_tags import INLINE_TAGS, Run, html_runs, read_tag
from ucr.document.tables import Table, write_table

IMAGE = "\0"  # holds the place of an image. Markdown replaces this character, so no text has it.

_SCRIPTS = {"sup": "^", "sub": "_"}
_SMALL_PRINT = 4  # spaces; a script of so many words is only a way to get small print
_STRIKING = ("s", "del", "strike")
_LETTER = re.compile("(?:\\\\\\$|.)[\u0300-\u0335]*+\u0336?")  # with its accents
_NESTED_TABLE = re.compile(r"</?(?:table|tr|t[dh])\b", re.I)


def show(runs: Sequence[Run]) -> str:
    """Return the text that runs show.

    Superscripts and subscripts become maths, and other tags vanish or break the line.
    """
    shown = _without_tags(runs)
    text = "".join(run.text for run in shown)
    formulas = {run.text for run in shown if run.kind == "maths"}
    if all(match[0] in formulas for match in find_formulas(text) if match[0][0] == "$"):
        return text
    # Plain dollar signs get a backslash only where they would be taken for maths.
    return "".join(run.text if run.kind == "maths" else run.text.replace("$", r"\$") for run in shown)


def show_html(runs: Sequence[Run]) -> str:
    """Return the text that runs of HTML show. HTML has no escapes, so dollar signs stay as they are."""
    return "".join(run.text for run in _without_tags(runs))


def script(sign: str, runs: Iterable[Run]) -> Run:
    """Write a superscript (^) or a subscript (_) as a formula."""
    parts = (run.text.strip("$") if run.kind == "maths" else _as_latex(run.text) for run in runs)
    latex = " ".join("".join(parts).replace(IMAGE, "").split())
    return Run("maths", f"${sign}{{{latex}}}$" if latex else "")


def _as_latex(text: str) -> str:
    if len(text) > 2 and text[0] == text[-1] == "$":  # a formula inside HTML
        return text.strip("$")
    return re.sub(r"[{}%#&_$]", r"\\\g<0>", text)


def _without_tags(runs: Sequence[Run]) -> list[Run]:
    shown: list[Run] = []
    scripts: list[int] = []  # where each open one starts in `shown`
    is_struck = False
    for run in runs:
        tag = read_tag(run.text) if run.kind == "tag" else None
        if tag is None:
            shown.append(Run("text", _strike(run.text)) if is_struck and run.kind == "text" else run)
        elif tag.name in _STRIKING:
            is_struck = not tag.closes
        elif tag.name in _SCRIPTS and not tag.closes:
            scripts.append(len(shown))
        elif tag.name in _SCRIPTS and scripts:
            start = scripts.pop()
            if sum(run.text.count(" ") for run in shown[start:]) < _SMALL_PRINT:
                shown[start:] = [script(_SCRIPTS[tag.name], shown[start:])]
        elif tag.name and tag.name not in INLINE_TAGS:
            shown.append(Run("text", IMAGE if tag.name == "img" else "\n"))
    return shown


def _strike(text: str) -> str:
    return _LETTER.sub(lambda letter: letter[0].removesuffix(STRUCK) + STRUCK, text)


def tidy_lines(text: str) -> str:
    """Remove empty lines, and collapse runs of spaces."""
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))


def cell_of(text: str) -> str:
    """Return the HTML of a cell that shows this text. An image in a cell has no words."""
    return escape(tidy_lines(text.replace(IMAGE, " ")), quote=False).replace("\n", "<br>")


def plain_html(table: Table) -> str:
    """Write a table with only its rows, cells, spans and text: no styles, images or needless entities."""
    return write_table(
        [replace(cell, html=_plain_cell(cell.html)) for cell in row.cells] for row in table.rows
    )


def _plain_cell(html: str) -> str:
    parts, pending = [], list[Run]()
    for run in html_runs(" ".join(html.split())):
        if run.kind == "tag" and _NESTED_TABLE.match(run.text):
            parts += [cell_of(show_html(pending)), run.text]
            pending = []
        else:
            pending.append(run)
    return "".join([*parts, cell_of(show_html(pending))])
