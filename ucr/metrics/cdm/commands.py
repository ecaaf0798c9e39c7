"""The LaTeX that a formula may use. TeX runs nothing else, apart from what it knows as a plain symbol."""


def _commands(names: str) -> frozenset[str]:
    return frozenset("\\" + name for name in names.split())


# Symbols that are macros. The rest (\alpha, \leq, \boxplus...) are recognised by TeX as math characters.
SYMBOLS = _commands(
    r"""
    { } | % # & _ $ S P dag ddag pounds copyright checkmark circledR maltese yen neq ne notin cong doteq
    models bowtie Join iff implies impliedby mapsto longmapsto hookleftarrow hookrightarrow longleftarrow
    longrightarrow longleftrightarrow Longleftarrow Longrightarrow Longleftrightarrow dashrightarrow
    dashleftarrow rightleftharpoons int oint iint iiint iiiint idotsint sum prod coprod bigcup bigcap bigvee
    bigwedge bigoplus bigotimes bigodot biguplus bigsqcup vdots ddots hbar angle surd colon And
    """
)
TEXT_SYMBOLS = _commands(
    """
    textbackslash textdegree textperiodcentered textbullet textendash textemdash textasciitilde textless
    textgreater textbar textregistered texttrademark AA aa O o ss ae AE
    """
)
DELIMITERS = frozenset("()[]<>|/.") | _commands(
    """
    { } | lbrace rbrace lbrack rbrack langle rangle lfloor rfloor lceil rceil vert Vert lvert rvert lVert
    rVert backslash uparrow downarrow updownarrow Uparrow Downarrow Updownarrow lgroup rgroup lmoustache
    rmoustache ulcorner urcorner llcorner lrcorner
    """
)
SIZES = frozenset(
    rf"\{size}{side}" for size in ("big", "Big", "bigg", "Bigg") for side in ("", "l", "m", "r")
)
# Commands without ink or arguments.
SWITCHES = _commands(
    """
    , ; : ! > quad qquad enspace enskip thinspace medspace thickspace negthinspace negmedspace negthickspace
    displaystyle textstyle scriptstyle scriptscriptstyle bf rm it sf tt cal strut mathstrut
    """
)
# Commands with ink of their own, and their number of arguments.
MARKS = dict.fromkeys(
    _commands(
        """
        hat widehat tilde widetilde bar vec dot ddot dddot ddddot acute grave breve check mathring overline
        underline overbrace underbrace overrightarrow overleftarrow overleftrightarrow underrightarrow
        underleftarrow underleftrightarrow boxed sqrt xrightarrow xleftarrow
        """
    ),
    1,
) | dict.fromkeys(_commands("frac dfrac tfrac cfrac"), 2)
WITH_OPTION = _commands("sqrt xrightarrow xleftarrow smash")
# These only style or place their arguments.
WRAPPERS = dict.fromkeys(
    _commands(
        """
        mathbf mathrm mathit mathsf mathtt mathcal mathbb mathfrak mathnormal boldsymbol mathop mathbin
        mathrel mathord mathopen mathclose mathpunct mathinner phantom hphantom vphantom smash
        """
    ),
    1,
) | dict.fromkeys(_commands("overset underset stackrel"), 2)
TEXT = _commands("text textrm textbf textit textsf texttt textup textnormal emph mbox hbox")
# These commands are dropped, with this many of their arguments.
DROPPED = dict.fromkeys(_commands("tag label ref eqref color textcolor vspace mspace cline raisebox"), 1)
DROPPED |= {r"\multicolumn": 2, r"\genfrac": 4}
# Drawn as the usual letters, which take the same room, because Debian has upgreek only in a large package.
_GREEK = """
    alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi pi varpi rho
    varrho sigma varsigma tau upsilon phi varphi chi psi omega
"""
UPRIGHT_GREEK = {rf"\up{name}": name for name in _GREEK.split()}
UPRIGHT_GREEK |= {rf"\Up{name}": name.capitalize() for name in _GREEK.split()}
# Spelled out, so that \sin equals \mathrm{sin}. The second set takes its limits below.
FUNCTIONS = _commands(
    "arccos arcsin arctan arg cos cosh cot coth csc deg dim exp hom ker lg ln log sec sin sinh tan tanh"
)
LIMIT_FUNCTIONS = _commands("det gcd inf lim liminf limsup max min Pr sup")

# Other spellings of the same picture.
MACROS = {
    **dict.fromkeys(_commands("dots ldots cdots dotsb dotsc dotsi dotsm dotso hdots mathellipsis"), "..."),
    **dict.fromkeys(_commands("bmod mod"), r"\;\mathrm{mod}\;"),
    r"\lt": "<",
    r"\gt": ">",
    r"\bm": r"\boldsymbol",
    r"\pmb": r"\boldsymbol",
    r"\mathscr": r"\mathcal",
    r"\Bbb": r"\mathbb",
    r"\bold": r"\mathbf",
    r"\frak": r"\mathfrak",
    r"\varlimsup": r"\overline{\lim}",
    r"\varliminf": r"\underline{\lim}",
    **{name: name.lower() for name in _commands("Hat Tilde Bar Vec Dot Ddot Acute Grave Breve Check")},
    r"\fbox": r"\boxed",
    "%": r"\%",
}

# Each environment as what stands left of it, the one that is typeset, and what stands right of it.
ENVIRONMENTS = {
    **{name: (".", name, ".") for name in ("array", "subarray", "matrix", "smallmatrix", "gathered")},
    **dict.fromkeys(("gather", "multline", "equation", "displaymath"), (".", "gathered", ".")),
    "tabular": (".", "array", "."),
    "pmatrix": ("(", "matrix", ")"),
    "bmatrix": ("[", "matrix", "]"),
    "Bmatrix": (r"\{", "matrix", r"\}"),
    "vmatrix": ("|", "matrix", "|"),
    "Vmatrix": (r"\|", "matrix", r"\|"),
    "cases": (r"\{", "cases", "."),
    "dcases": (r"\{", "cases", "."),
    "rcases": (".", "cases", r"\}"),
}
OTHER_ENVIRONMENT = (".", "aligned", ".")

_SYNONYMS = {
    "<": r"\langle",
    ">": r"\rangle",
    "|": r"\vert \lvert \rvert \mid",
    r"\|": r"\Vert \lVert \rVert \parallel",
    r"\{": r"\lbrace",
    r"\}": r"\rbrace",
    "[": r"\lbrack",
    "]": r"\rbrack",
    ".": r"\cdot",
    ":": r"\colon",
    "*": r"\ast",
    "T": r"\top",
    r"\le": r"\leq \leqslant",
    r"\ge": r"\geq \geqslant",
    r"\ne": r"\neq",
    r"\frac": r"\dfrac \tfrac \cfrac",
    r"\bar": r"\overline",
    r"\wedge": r"\land",
    r"\vee": r"\lor",
    r"\neg": r"\lnot",
    r"\perp": r"\bot",
    r"\backslash": r"\setminus",
    r"\emptyset": r"\varnothing",
    r"\rightarrow": r"\to \longrightarrow \xrightarrow",
    r"\leftarrow": r"\gets \longleftarrow \xleftarrow",
    r"\Rightarrow": r"\Longrightarrow \implies",
    r"\Leftrightarrow": r"\Longleftrightarrow \iff",
    r"\vec": r"\overrightarrow",
}
_PLAIN = {synonym: plain for plain, synonyms in _SYNONYMS.items() for synonym in synonyms.split()}


def plain_name(token: str) -> str:
    r"""Return the name that a token shares with its synonyms. A sized bracket is named as in `\left (`."""
    token = token.split(" ")[-1]
    if token in _PLAIN:
        return _PLAIN[token]
    for prefix in (r"\var", r"\wide"):
        if token.startswith(prefix):
            return "\\" + token.removeprefix(prefix)
    return token
