"""LaTeX as text: how a formula is labelled, and which letters it must show."""

import re
import unicodedata

from data_synth.render import maths_names as names

TOKEN = re.compile(r"\\(?:begin|end)\s*\{[a-zA-Z]+\*?\}|\\operatorname\*|\\[a-zA-Z]+|\\.|.", re.S)
_INVISIBLE = re.compile(
    r"(?<!\\)%.*|\\label\s*\{[^{}]*\}|\\(?:nonumber|notag)(?![a-zA-Z])|\\[hv]?phantom\s*\{[^{}]*\}"
)
# a percent sign that starts no comment, though it is not escaped
_PERCENT = re.compile(r"(?<=[0-9])%|(?<!\\)%(?!.*\n)")
_DISPLAY = re.compile(r"\\(begin|end)\s*\{(align|gather|eqnarray|equation|displaymath|math)\*?\}")
_INNER = {"align": "aligned", "eqnarray": "aligned", "gather": "gathered"}
ROW_SKIP = re.compile(r"\[\s*-?[\d.]+\s*(?:pt|em|ex|mm|cm)\s*\]")
_UNSHOWN = re.compile(
    r"\\begin\s*\{(?:array|subarray|alignedat)\}\s*\{[^{}]*\}|\\\\"
    + ROW_SKIP.pattern
    + r"|\\hspace\s*\{[^{}]*\}"
)
_DOTTED = str.maketrans("ıȷ", "ij")  # as a PDF names these two
_LETTERS = ("Lu", "Ll", "Lo", "Nd")


def tidy(latex: str) -> str:
    """Return a formula as it is labelled: on one line, without comments, labels and automatic numbers."""

    def unnumbered(match: re.Match[str]) -> str:
        return f"\\{match[1]}{{{_INNER[match[2]]}}}" if match[2] in _INNER else ""

    return " ".join(_DISPLAY.sub(unnumbered, _INVISIBLE.sub(" ", _PERCENT.sub(r"\\%", latex))).split())


def letters_of(latex: str) -> str:
    """Return the letters and digits that a formula should show, without regard to how it is converted."""
    shown = []
    for token in TOKEN.findall(_UNSHOWN.sub(" ", latex)):
        if token in names.OPERATORS or token == "\\pmod":
            shown.append({"\\colon": "", "\\bmod": "mod", "\\pmod": "mod"}.get(token, token))
        else:
            shown.append(names.SIGNS.get(token[1:], "") if token.startswith("\\") else token)
    return sorted_letters("".join(shown))


def sorted_letters(text: str) -> str:
    """Return its letters and digits in any style as plain ones, sorted, since scripts stand in no order."""
    plain = unicodedata.normalize("NFKD", text).translate(_DOTTED)
    return "".join(sorted(c for c in plain if unicodedata.category(c) in _LETTERS))
