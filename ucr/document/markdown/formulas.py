"""Which dollar signs and brackets in running text enclose maths, and which are prices or shell variables."""

import re
from collections.abc import Iterator

MATHS = re.compile(
    r"""
      (?P<escaped>\\\$)
    | \$ (?P<script>[_^]\{[^${}]++\}) \$
    | \$\$ (?P<display>[^$]++) \$\$
    | (?<!\\)\\\[ (?P<bracketed>(?:[^\\]|\\[^\[\]])++) \\\]
    | (?<!\\)\\\( (?P<inline>(?:[^\\]|\\[^()])++) \\\)
    | \$ (?P<padded>\s[^$]++) (?<=\s)\$ (?!\d)
    | \$ (?P<tight>[^\s$][^$]*+) (?<![\s\\])\$ (?!\d)  # so that "$5 or $6" stays text
    """,
    re.X,
)

_ARGUMENT = re.compile(r"(?:[_^]|\\[a-zA-Z]++) ?\{|[_^] ?\\[a-zA-Z]")  # nothing but LaTeX has these
_LATEX = re.compile(r"\\[a-zA-Z]|\^|(?<![^\W\d_]{2})_")  # though a path may have them too
_OPERATOR = re.compile(r"[=<>+]")
_FUNCTION = r"(?:arc)?(?:sin|cos|tan|cot)h?|log|exp|max|min|lim|det|mod|sup|inf|dim|ker|arg|gcd|var|cov"
_WORD = rf"(?<![\\\w])(?!(?:{_FUNCTION})\b)[^\W\d_][a-zà-öø-ÿа-я]{{2,}}+(?![(^])"
_ONE_WORD, _TWO_WORDS = re.compile(_WORD), re.compile(rf"{_WORD},? {_WORD}")
_SMALL_WORD = re.compile(r"(?<![\\\w])(?:and|or|to|of|in|is|for|per|vs|und|oder|bis|et|ou|à)\b|[ぁ-鿿，。]")
_ENDING = re.compile(r"(?:th|st|nd|rd|s)\b|[A-Z]")  # the $n$th, $k$NN


def find_formulas(text: str, *, brackets: bool = True) -> Iterator[re.Match[str]]:
    r"""Yield each formula and escaped dollar sign. Without `brackets`, \( \) must hold evident LaTeX."""
    position = 0
    while match := MATHS.search(text, position):
        kind = match.lastgroup
        if kind in ("bracketed", "inline"):
            found = brackets or bool(_ARGUMENT.search(match[kind]) or re.search(r"\w\^\w", match[kind]))
        else:
            found = kind == "escaped" or is_formula(match)
        if found:
            yield match
        # A sign that closes no formula may open the next.
        position = match.end() if found else match.start() + (2 if kind == "display" else 1)


def is_formula(match: re.Match[str]) -> bool:
    """Whether the dollar signs that MATHS matched enclose maths."""
    inside = match[match.lastgroup or 0].strip()
    before = match.string[max(match.start() - 2, 0) : match.start()]
    after = match.string[match.end() : match.end() + 3]
    if _ARGUMENT.search(inside):
        return True
    if not inside or _TWO_WORDS.search(inside):
        return False
    if re.match(r"[a-zA-Z{(]", after) and re.search(r"[^_^][/:;,=.|&-]$", inside):  # $TARGET/$USER
        return False
    if _LATEX.search(inside):
        return True
    if re.search(r"[a-zA-Z\d]$", before) or re.match(r"[)\],;:/\"'”’].|\.\D", inside):  # US$, 5$ and ($)
        return False
    if re.match("[a-zA-Z]", after) and not (len(inside) == 1 and _ENDING.match(after)):
        return False
    if match.lastgroup == "display" and not re.search(r"\w", inside):  # rated $$ - $$$
        return False
    is_price = re.fullmatch(r"\d\s", before) and inside[-1].isdigit()  # 5 $ - 7 $
    if match.lastgroup == "padded" and (is_price or (inside[0].isdigit() and re.match(r"\s\d", after))):
        return False
    has_words = _SMALL_WORD.search(inside) or (" " in inside and _ONE_WORD.search(inside))
    return not has_words or bool(_OPERATOR.search(inside))
