"""Strip LaTeX of its styling, for matching and for formula edit distance. CDM gets the raw LaTeX."""

import re

from eval.scorer.limits import Limits
from eval.scorer.normalise.text import replace_circled
from eval.scorer.profiles import Profile
from eval.scorer.scan import MATHS, delete_commands, peel, rewrite, spans

_STYLES = """mathbf mathrm mathnormal mathit mathbb mathcal mathscr mathfrak mathsf mathtt textbf text
boldmath boldsymbol operatorname bm symbfit mathbfcal symbf scriptscriptstyle notag setlength coloneqq space
thickspace thinspace medspace nobreakspace negmedspace quad qquad enspace substackw"""
# Quirk: these go as plain substrings, so `\rightarrow` and `\leftarrow` both end up as "arrow".
_DROPPED = (
    *(f"\\{name}" for name in _STYLES.split()),
    " ",
    "$$",
    r"\left",
    r"\right",
    r"\displaystyle",
    r"\text",
)
_LAYOUT = (r"\\hspace\{", r"\\begin\{", r"\\end\{", r"\\arraycolsep")
_BRACKETS, _PARENTHESES = MATHS[1], MATHS[3]


def strip_tags(latex: str) -> str:
    return re.sub(r"\\(?:notag|nonumber)(?![A-Za-z])", "", delete_commands(latex, r"\\tag\*?"))


def normalise_formula(latex: str, profile: Profile, limits: Limits) -> str:
    if not profile.revised:
        latex = latex.strip().strip("$").strip("\n")
        if inner := next(spans(latex, [_BRACKETS], one_line=True), None):
            latex = inner.body.strip()
        return _drop_styles(_delete(latex, (r"\\tag\{", *_LAYOUT))).lower()

    latex = strip_tags(peel(replace_circled(latex)))
    if inner := next(spans(latex, [_BRACKETS, _PARENTHESES], one_line=True), None):
        latex = inner.body.strip()
    latex = re.sub(r"\\[!,;:]|(?<!\\)&", "", delete_commands(latex, r"\\phantom"))
    latex = re.sub(r"\\[{}]|~", "", re.sub(r"\\(?:mid|vert)(?![A-Za-z])", "|", latex))
    # Quirk: meant for the columns of an array, this also takes the subscript from `x_{c}`.
    latex = _drop_styles(re.sub(r"\{[lcr| ]++\}", "", _delete(latex, _LAYOUT)))
    return "".join(_unwrap_groups(latex, limits).lower().split())


def _delete(latex: str, openers: tuple[str, ...]) -> str:
    for opener in openers:
        latex = rewrite(latex, spans(latex, [(opener, "}")], one_line=True), lambda _: "")
    return latex


def _drop_styles(latex: str) -> str:
    latex = latex.strip(".")
    for dropped in _DROPPED:
        latex = latex.replace(dropped, "")
    return latex


def _unwrap_groups(latex: str, limits: Limits) -> str:
    def unwrap(group: re.Match[str]) -> str:
        return group[1] if re.search(r"[=+\-^_\[\]()]|\\\\", group[1]) else group[0]

    previous, depth = None, 0
    while latex != previous and limits.allow("formula_depth", depth):
        previous, depth = latex, depth + 1
        latex = re.sub(r"\{([A-Za-z0-9.+\-]++)\}", r"\1", latex).replace("{}", "")
        latex = re.sub(r"([{}])\1+", r"\1", latex)
        latex = re.sub(r"\{([^{}]{1,160}+)\}", unwrap, latex)
    return latex
