"""The vocabulary of LaTeX and amsmath, and how typst draws each word of it."""

import re
import unicodedata

from matplotlib._mathtext_data import tex2uni

from data_synth.render.items import Unsettable
from data_synth.render.literals import literal, symbol

NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
LENGTH = re.compile(r"\s*(-?\d{0,2}\.?\d+)\s*(pt|em|mm|cm)\s*")
BIG = re.compile(r"\\([bB]igg?)[lrm]?")
BIG_SIZES = {"big": 1.2, "Big": 1.8, "bigg": 2.4, "Bigg": 3.0}
DELIMITERS = set("()[]{}|‖⟨⟩⌊⌋⌈⌉/\\↑↓⟦⟧")
MATRICES = {
    "matrix": "none",
    "pmatrix": '"("',
    "bmatrix": '"["',
    "Bmatrix": '"{"',
    "vmatrix": '"|"',
    "Vmatrix": '"‖"',
}

SPACES = {
    **dict.fromkeys(["\\,", "\\thinspace"], "thin"),
    **dict.fromkeys(["\\:", "\\>", "\\medspace"], "med"),
    **dict.fromkeys(["\\;", "\\thickspace", "\\ ", "~"], "thick"),
    **dict.fromkeys(["\\allowbreak", "\\mathstrut", "\\strut"], ""),
    "\\!": "#h(-0.167em)",
    "\\enspace": "#h(0.5em)",
    "\\quad": "quad",
    "\\qquad": "wide",
}

# These apply to the rest of their group.
SWITCHES = {
    "\\displaystyle": "display({})",
    "\\textstyle": "inline({})",
    "\\scriptstyle": "script({})",
    "\\scriptscriptstyle": "sscript({})",
    "\\rm": "upright({})",
    "\\bf": "bold(upright({}))",
    "\\it": "italic({})",
    "\\cal": "cal({})",
    "\\sf": "sans(upright({}))",
    "\\tt": "mono(upright({}))",
}

TEXTS = {
    **dict.fromkeys(["\\text", "\\textrm", "\\textnormal", "\\textup", "\\mbox", "\\hbox"], "upright({})"),
    "\\textbf": "bold(upright({}))",
    "\\textit": "italic({})",
    "\\textsf": "sans(upright({}))",
    "\\texttt": "mono(upright({}))",
}

_ACCENTS = {
    "hat widehat": "\u0302",
    "tilde widetilde": "\u0303",
    "bar": "\u0304",
    "breve": "\u0306",
    "dot": "\u0307",
    "ddot": "\u0308",
    "dddot": "\u20db",
    "mathring": "\u030a",
    "check": "\u030c",
    "acute": "\u0301",
    "grave": "\u0300",
    "vec overrightarrow": "\u20d7",
    "overleftarrow": "\u20d6",
}
_CLASSES = {"op": "large", "bin": "binary", "rel": "relation", "ord": "normal", "punct": "punctuation"}

# Commands of one or two arguments.
FORMS = {
    "\\frac": "frac({0}, {1})",
    "\\dfrac": "display(frac({0}, {1}))",
    "\\cfrac": "display(frac({0}, {1}))",
    "\\tfrac": "inline(frac({0}, {1}))",
    "\\binom": "binom({0}, {1})",
    "\\dbinom": "display(binom({0}, {1}))",
    "\\tbinom": "inline(binom({0}, {1}))",
    "\\overset": "attach(limits({1}), t: {0})",
    "\\stackrel": "attach(limits({1}), t: {0})",
    "\\underset": "attach(limits({1}), b: {0})",
    "\\overline": "overline({0})",
    "\\underline": "underline({0})",
    "\\cancel": "cancel({0})",
    "\\boxed": "#box(stroke: 0.5pt, inset: 3pt, $display({0})$)",
    "\\pmod": 'quad \\u{{28}} op(#"mod") {0} \\u{{29}}',
    "\\xrightarrow": "attach(limits(stretch(\\u{{2192}})), t: thick {0} thick)",
    "\\xleftarrow": "attach(limits(stretch(\\u{{2190}})), t: thick {0} thick)",
    "\\mathrm": "upright({0})",
    "\\mathit": "italic({0})",
    "\\mathbf": "bold(upright({0}))",
    "\\boldsymbol": "bold({0})",
    "\\bm": "bold({0})",
    "\\mathsf": "sans(upright({0}))",
    "\\mathtt": "mono(upright({0}))",
    "\\mathbb": "bb({0})",
    "\\mathcal": "cal({0})",
    "\\mathscr": "#text(stylistic-set: 1, $cal({0})$)",
    "\\mathfrak": "frak({0})",
    **{f"\\math{name}": f'class(#"{kind}", {{0}})' for name, kind in _CLASSES.items()},
    **{
        f"\\{name}": f"accent({{0}}, #{literal(accent)})"
        for spellings, accent in _ACCENTS.items()
        for name in spellings.split()
    },
}

_FUNCTIONS = (
    "arccos arcsin arctan arg cos cosh cot coth csc deg dim exp hom ker lg ln log sec sin sinh tan tanh"
)
_WITH_LIMITS = {name: name for name in ("det", "gcd", "inf", "lim", "max", "min", "Pr", "sup")}
_WITH_LIMITS |= {"liminf": "lim inf", "limsup": "lim sup"}
OPERATORS = {
    **{f"\\{name}": f'op(#"{name}")' for name in _FUNCTIONS.split()},
    **{f"\\{name}": f'op(#"{shown}", limits: #true)' for name, shown in _WITH_LIMITS.items()},
    "\\bmod": 'class(#"binary", upright(#"mod"))',
    "\\mod": 'quad op(#"mod")',
    "\\colon": 'class(#"punctuation", \\u{3a})',
}

# matplotlib's table of symbols, corrected and completed where it differs from LaTeX.
SIGNS = {name: chr(code) for name, code in tex2uni.items() if len(name) > 1 and name.isalpha()}
SIGNS = {name: sign for name, sign in SIGNS.items() if unicodedata.category(sign)[0] in "LPS"}
_CORRECTIONS = r"""
epsilon ϵ  varepsilon ε  phi ϕ  varphi φ  le ≤  ge ≥  ne ≠  lt <  gt >  to →  gets ←  land ∧  lor ∨  lnot ¬
iff ⟺  implies ⟹  impliedby ⟸  dots …  dotsc …  dotso …  dotsb ⋯  cdots ⋯  cdot ⋅  ast ∗  star ⋆  circ ∘
bullet ∙  setminus ∖  backslash \  emptyset ∅  varnothing ⌀  hbar ℏ  prime ′  perp ⟂  bot ⊥  mid ∣  parallel ∥
vert |  lvert |  rvert |  Vert ‖  lVert ‖  rVert ‖  | ‖  langle ⟨  rangle ⟩  lbrace {  rbrace }
lbrack [  rbrack ]  { {  } }  % %  & &  # #  _ _  $ $  square □  Box □  triangle △  preceq ⪯  succeq ⪰
coloneqq ≔  imath ı  jmath ȷ
""".split()  # noqa: SIM905
SIGNS |= dict(zip(_CORRECTIONS[::2], _CORRECTIONS[1::2], strict=True))
_TYPED = {"-": "−", "*": "∗"}


def sign(token: str) -> str:
    """Return the character that a token shows."""
    if not token.startswith("\\"):
        return _TYPED.get(token, token)
    if token[1:] not in SIGNS:
        raise Unsettable(f"{token} is not known")
    return SIGNS[token[1:]]


def character(token: str) -> str:
    shown = sign(token)
    if shown in "|‖":  # typst would space a bar as a relation
        return f'class(#"normal", {symbol(shown)})'
    if unicodedata.east_asian_width(shown) in "WF":
        return f"#{literal(shown)}"
    return symbol(shown)
