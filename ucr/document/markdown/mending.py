"""Slips of a model's that have one right reading: LaTeX that cannot be typeset, and debris of PDF text."""

import re
import unicodedata

_TOKEN = re.compile(r"\\(?:begin|end|left|right|middle)(?![a-zA-Z])|\\.|[{}&]", re.S)
_SIZED = re.compile(r"\\\\|\\(?:left|right|middle)(?![a-zA-Z])(?:\s*+\.)?")
_OPENER = {"}": "{", "\\end": "\\begin", "\\right": "\\left"}
# granite-docling learnt these from the text layers of PDFs that TeX made.
_GLYPHS = {"\uf638": "∅", "\u0338 =": "≠", "\u0338=": "≠", "↦→": "↦"}
# The space before a capital umlaut parts two words, unless it follows another capital.
_UMLAUT = re.compile(r"(?:(?<=[A-Z]) | (?=¨ ?[aou]))?¨ ?([aouAOU])")
_LOOSE = re.compile(r"(?<=[^\s.,\\]) (?=,(?!\S)|\.(?: (?!\.)|$))")


def mend_latex(latex: str) -> str:
    """Display maths with its braces closed, no lone \\left or \\right, and its rows in an environment."""
    opened: list[str] = []
    outer: set[str] = set()  # the tokens that stand in no group
    paired = True
    for token in _TOKEN.findall(latex):
        if token in _OPENER.values():
            opened.append(token)
        elif token in _OPENER:
            if opened[-1:] == [_OPENER[token]]:
                opened.pop()
            else:
                paired = False
        elif not opened:
            outer.add(token)
        elif opened[-1] == "\\left" and token in ("&", "\\\\"):  # a pair cannot span cells
            paired = False
    if not paired or "\\left" in opened:
        plain = _SIZED.sub(lambda match: match[0] if match[0] == "\\\\" else " ", latex)
        return latex if plain == latex else mend_latex(plain)
    if "\\begin" in opened:
        return latex
    latex = re.sub(r"\\colon\s*+=", ":=", latex) + " }" * len(opened)
    if not outer & {"&", "\\\\"} or "\\tag" in latex:
        return latex
    name = "aligned" if "&" in outer else "gathered"
    return f"\\begin{{{name}}} {latex} \\end{{{name}}}"


def mend_text(text: str) -> str:
    for debris, glyph in _GLYPHS.items():
        text = text.replace(debris, glyph)
    text = _UMLAUT.sub(lambda match: unicodedata.normalize("NFC", match[1] + "\u0308"), text)
    return _LOOSE.sub("", text)
