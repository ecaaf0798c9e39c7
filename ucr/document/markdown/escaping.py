"""Model text made safe for Markdown: it stays text or maths, and never becomes HTML, a link or an image."""

import re

import nh3

from ucr.document.markdown.formulas import find_formulas
from ucr.document.markdown.mending import mend_decimals
from ucr.document.markdown.struck import CLOSE, OPEN, enclose_struck, strike_html, write_enclosed

_MARKUP = re.compile(
    r"""
      [`*$] | \\(?![^\W_]) | ~(?=~)
    | (?<![^\W_])_ | _(?![^\W_])  # inside a word it is no emphasis
    | \](?=[(:])  # with no target and no definition, brackets are no link
    | &(?=\#?\w++;)
    | (?<!\S)\#(?=\#*+(?!\S))
    """,
    re.X,
)
_LINE_START = re.compile(r"^(?=[>|=]|[-+](?!\S)|[-:](?![ \w])|[-: |]++$)|^[0-9]{1,9}(?=[.)](?!\S))", re.M)
_LINKING_MACRO = re.compile(r"\\(?=href|url|includegraphics)")

_CELL_TAGS = {"b", "i", "em", "strong", "u", "s", "sub", "sup", "br", "table", "tbody", "tr", "td", "th"}
_NOT_A_CELL_TAG = re.compile(rf"<(?!/?(?:{'|'.join(_CELL_TAGS)})(?:\s++\w++=[^<>]*+|\s*+/?)>)", re.I)
_SCRIPT = re.compile(rf"\$([_^])\{{((?:[^\W_]|[,*+=()∀-⋿{OPEN}{CLOSE}-])++)\}}\$")
# Some viewers run or draw a fence of another language, so only these are named.
_LANGUAGES = re.compile(
    r"ada|awk|bash|bc|c|c#|c\+\+|ceylon|clojure|cmake|cobol|crystal|css|cuda|cython|d|dart|dc|dockerfile|elixir"
    r"|erlang|forth|fortran|go|haskell|haxe|html|java|javascript|json|julia|kotlin|lisp|lua|matlab|moonscript|nim"
    r"|objectivec|ocaml|octave|pascal|perl|php|prolog|python|r|racket|ruby|rust|scala|scheme|sh|sml|sql|swift"
    r"|toml|typescript|visualbasic|xml|yaml"
)
_CELL_CLEANER = nh3.Cleaner(
    tags=_CELL_TAGS, attributes={"*": set(), "td": {"colspan", "rowspan"}, "th": {"colspan", "rowspan"}}
)


def escape_line_starts(text: str) -> str:
    """Keep the lines of escaped text from opening a list, a quotation, a heading or a table."""
    return _LINE_START.sub(r"\g<0>\\", text)


def escape_inline(text: str, *, brackets: bool) -> str:
    """Escape prose, and give its formulas the dollar delimiters that Markdown viewers know.

    `brackets` says that the model writes maths between \\( and \\).
    """
    text = "\n".join(" ".join(line.split()) for line in enclose_struck(text).strip().splitlines())
    parts, position = [], 0
    for match in find_formulas(text, brackets=brackets):
        parts.append(_escape_prose(text[position : match.start()]))
        if match.lastgroup == "escaped":
            parts.append(match[0])
        elif _SCRIPT.fullmatch(match[0]) and "*" not in match[0]:  # which would be emphasis
            parts.append(_script_as_html(match[0]))
        elif latex := escape_latex(mend_decimals(match[match.lastgroup or 0])):
            dollars = "$$" if match.lastgroup in ("display", "bracketed") else "$"
            parts.append(dollars + latex + dollars)
        else:
            parts.append(_escape_prose(match[0]))
        position = match.end()
    text = "".join([*parts, _escape_prose(text[position:])])
    return write_enclosed(text.replace("</sub><sub>", "").replace("</sup><sup>", ""))


def _script_as_html(text: str) -> str:
    """Write simple superscripts and subscripts as HTML.

    Few viewers typeset a formula that touches a word, as in km$^{2}$, or that stands inside HTML.
    """
    return _SCRIPT.sub(lambda m: f"<sup>{m[2]}</sup>" if m[1] == "^" else f"<sub>{m[2]}</sub>", text)


def _escape_prose(text: str) -> str:
    return re.sub("<(?! )", "&lt;", _MARKUP.sub(r"\\\g<0>", text))


def escape_latex(latex: str) -> str:
    """Add spaces, which LaTeX ignores, so that a formula is harmless if a viewer reads it as Markdown."""
    latex = _LINKING_MACRO.sub(r"\\backslash ", " ".join(latex.split()))
    return re.sub(r"<(?! )|\](?=[(:])", r"\g<0> ", latex)


def sanitise_cell(html: str) -> str:
    """Keep plain formatting. Any other tag is shown as text, because in `$a<b$` it is text."""
    html = _script_as_html(_plain_dollars(strike_html(html)))
    # A blank line would end the table's HTML, and what follows it would be read as Markdown.
    return " ".join(_CELL_CLEANER.clean(_NOT_A_CELL_TAG.sub("&lt;", html)).split())


def _plain_dollars(html: str) -> str:
    """Remove the backslash from escaped dollar signs, since HTML has no backslash escapes."""
    parts, position = [], 0
    for match in find_formulas(html):
        if match.lastgroup == "escaped":
            parts.append(html[position : match.start()])
            position = match.start() + 1
    return "".join([*parts, html[position:]])


def fence(code: str, language: str | None = None) -> str:
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    name = language.lower() if language and _LANGUAGES.fullmatch(language.lower()) else ""
    return f"{ticks}{name}\n{code}\n{ticks}"
