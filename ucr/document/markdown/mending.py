"""Repairing a model's unambiguous slips: LaTeX that cannot be typeset, and debris of PDF text."""

import re
import unicodedata

_TOKEN = re.compile(r"\\(?:begin|end|left|right|middle)(?![a-zA-Z])|\\.|[{}&]", re.S)
_SIZED = re.compile(r"\\\\|\\(?:left|right|middle)(?![a-zA-Z])(?:\s*+\.)?")
_OPENER = {"}": "{", "\\end": "\\begin", "\\right": "\\left"}
# granite-docling learnt these from the text layers of PDFs that TeX made.
_GLYPHS = {"\uf638": "∅", "\u0338 =": "≠", "\u0338=": "≠", "↦→": "↦"}
_UMLAUT = re.compile(r"¨ ?(?=[aouAOU])")
# A space before a loose umlaut may part two words, or stand inside one. These German words tell which.
_STARTS_WORD = re.compile(
    "über|übrig|üblich|übung|üppig|äquival|ähnlich|ähnel|äußer|äusser|ästhet|ärzt|öffentlich|öffn|öfter|öko|österr"
)
_MAY_START_WORD = re.compile("änder|älte[rs]|ärger|ängst|örtlich|östlich|übel|üb[et]|öl")
_PREFIX = re.compile("ge|be|ver|er|un|ur|dar|wor|hier|gegen|vor|her|hin|vorn|kopf|tags|dr|r|tr")
_WHOLE_WORD = re.compile(
    r"d(?:er|as|en|em|es)|[sk]?ein(?:e[mnrs])?|und|oder|ist|sind|wird|sich|nicht|auch|als|mit|von|im|es|wir|zu"
)
_DECIMAL = re.compile(r"(?<=\d) \. (?=\d)")
_DIGITS = re.compile(r"\\(?:text\w*+|mbox|tag) ?\{[^{}]*+\}|(?P<number>\d(?: ?(?:\. ?)?\d)*+)")
_LAST_TAG = re.compile(r"\\tag\*? ?\{[^{}]*+\}\s*+$")
_LOOSE = re.compile(r"(?<=[^\s.,\\]) (?=,(?!\S)|\.(?: (?!\.)|$))")


def mend_decimals(latex: str) -> str:
    """Remove the spaces in a decimal. 0 . 2 5 is typeset as 0.25 is, but nobody could search for it."""
    return _DIGITS.sub(
        lambda match: match[0].replace(" ", "") if "." in (match["number"] or "") else match[0], latex
    )


def mend_latex(latex: str) -> str:
    """Repair display maths so that it can be typeset. Its number stays last, outside any environment."""
    latex = mend_decimals(latex)
    if (tag := _LAST_TAG.search(latex)) and latex.count("\\tag") == 1:
        return f"{_mend_groups(latex[: tag.start()].rstrip())} {tag[0].rstrip()}"
    return _mend_groups(latex)


def _mend_groups(latex: str) -> str:
    r"""Close a formula's braces, drop a lone \left or \right, and put its rows in an environment."""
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
        return latex if plain == latex else _mend_groups(plain)
    if "\\begin" in opened:
        return latex
    latex = re.sub(r"\\colon\s*+=", ":=", latex) + " }" * len(opened)
    if not outer & {"&", "\\\\"}:
        return latex
    if "\\tag" in latex:  # only these let each row have a number
        name = "align*" if "&" in outer else "gather*"
    else:
        name = "aligned" if "&" in outer else "gathered"
    return f"\\begin{{{name}}} {latex} \\end{{{name}}}"


def mend_text(text: str) -> str:
    for debris, glyph in _GLYPHS.items():
        text = text.replace(debris, glyph)
    if "¨" in text:
        text = _mend_umlauts(text)
    return _LOOSE.sub("", _DECIMAL.sub(".", text))


def _mend_umlauts(text: str) -> str:
    """Put each loose diaeresis on its vowel, as in "R ¨ aume"."""
    first, *others = _UMLAUT.split(text)
    parts = [first]
    for rest in others:
        before = re.split(r"\W", parts[-1][-40:].removesuffix(" "))[-1]
        word = unicodedata.normalize("NFC", rest[0] + "\u0308") + rest[1:]
        if _is_inside_word(before, word):
            parts[-1] = parts[-1].removesuffix(" ")
        parts.append(word)
    return "".join(parts)


def _is_inside_word(before: str, rest: str) -> bool:
    """Whether the letters `before` a loose umlaut are the start of its word."""
    if not before.isalpha():
        return False
    if rest[0].isupper():
        return before.isupper() and not rest[1:2].islower() and not _WHOLE_WORD.fullmatch(before.lower())
    if _PREFIX.fullmatch(before.lower()):
        return True
    if _WHOLE_WORD.fullmatch(before.lower()) or _STARTS_WORD.match(rest):
        return False
    # "Werte ändern", but "Länder" and "Behälter"
    return not (before.endswith(("e", "en", "ung")) and (_MAY_START_WORD.match(rest) or before[-1] == "e"))
