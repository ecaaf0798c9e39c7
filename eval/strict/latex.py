r"""Convert LaTeX to the characters that it draws, so that `\frac{1}{2} \le x^{2}` equals `½ ≤ x²`."""

import re
from functools import cache

from pylatexenc.latex2text import LatexNodes2Text

from eval.strict.characters import FRACTION, NEXT_COLUMN, NEXT_ROW, fold, grouped
from ucr.metrics.cdm import commands

MAX_DEPTH = 50  # deeper braces and commands count as they are written


def _named(names: str) -> list[str]:
    return ["\\" + name for name in names.split()]


_TOKEN = re.compile(
    r"\\(?:begin|end)\s*\{[A-Za-z* ]*\}|\\\\\*?(?:\[[\d. -]+[a-z]{2}\])?|\\(?:operatorname|hspace|tag)\*"
    r"|\\[A-Za-z]+|\\.|\s+|.",
    re.S,
)
_GAP = "\0"  # a space that TeX draws. It counts only between digits, since `1\,5` is not `15`.
_GAPS = {*_named(", ; : > quad qquad enspace enskip thinspace medspace thickspace space"), "~", "\\ "}
_SIZES = {*commands.SIZES, *_named("left middle right")}
_SILENT = {*commands.SWITCHES, *_named("limits nolimits nonumber notag hline boldmath small tiny large")}
_HIDDEN = dict.fromkeys(_named("phantom hphantom vphantom hspace label"), 1) | commands.DROPPED
_STYLES = {
    *(name for name, arguments in commands.WRAPPERS.items() if arguments == 1),
    *_named("bm pmb bold operatorname underline boxed fbox overbrace underbrace substack ce"),
}
_ALPHABETS = {name: name for name in _named("mathbb mathcal mathfrak")}
_ALPHABETS |= {r"\mathscr": r"\mathcal", r"\Bbb": r"\mathbb", r"\frak": r"\mathfrak"}
_ACCENTS = {
    name: mark
    for mark, names in {
        "\u0300": "grave",
        "\u0301": "acute",
        "\u0302": "hat widehat",
        "\u0303": "tilde widetilde",
        "\u0304": "bar overline",
        "\u0306": "breve",
        "\u0307": "dot",
        "\u0308": "ddot",
        "\u030a": "mathring",
        "\u030c": "check",
        "\u0338": "not",
        "\u20d7": "vec overrightarrow",
    }.items()
    for name in _named(names)
}
# Those that pylatexenc lacks, or spells otherwise than their synonyms.
_SYMBOLS = {
    name: symbol
    for symbol, names in {
        "...": "dots ldots cdots dotsb dotsc dotsi dotsm dotso",
        "|": "vert lvert rvert mid",
        "‖": "| Vert lVert rVert parallel",
        "{": "{ lbrace",
        "}": "} rbrace",
        "[": "lbrack",
        "]": "rbrack",
        "<": "lt",
        ">": "gt",
        "≤": "le",
        "≥": "ge",
        "≠": "ne neq",
        "→": "to xrightarrow",
        "←": "gets xleftarrow",
        "⇒": "implies",
        "⇔": "iff",
        "∧": "land",
        "∨": "lor",
        "¬": "neg lnot",
        "⊥": "bot perp",
        "∅": "emptyset varnothing",
        "°": "degree textdegree",
        "$": "textdollar",
        "□": "square Box",
        "•": "bullet",
        "✓": "checkmark",
        ":": "colon",
        ":=": "coloneqq",
        "\\": "backslash setminus",
        "mod": "bmod mod",
    }.items()
    for name in _named(names)
}
_BRACKETS = {".": "", r"\{": "{", r"\}": "}", r"\|": "‖"}
_CONVERTER = LatexNodes2Text()


def drawn(latex: str) -> str:
    text = _Reader(latex).sequence()
    return " ".join(fold(re.sub(rf"(?<=\d){_GAP}+(?=\d)", " ", text).replace(_GAP, "")).split())


@cache
def _symbol(command: str) -> str:
    r"""Return the symbol that a command draws. An unknown command counts as its name, as `\sin` does."""
    if command in _SYMBOLS:
        return _SYMBOLS[command]
    command = re.sub(r"^\\var(?=[A-Z])", r"\\", command)  # a Greek capital in italics
    command = "\\" + commands.UPRIGHT_GREEK.get(command, command[1:])
    try:
        symbol = _CONVERTER.latex_to_text(command).strip()
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):  # it wanted arguments
        symbol = ""
    return symbol if len(symbol) == 1 else command[1:]


@cache
def _letter(alphabet: str, letter: str) -> str:
    return _CONVERTER.latex_to_text(f"{alphabet}{{{letter}}}") if letter.isalnum() else letter


class _Reader:
    """A LaTeX parser that, like TeX, goes on after a mistake. An unmatched brace counts as a character."""

    def __init__(self, latex: str) -> None:
        self.rest: list[str] = _TOKEN.findall(latex)[::-1]
        self.depth = 0
        self.is_text = False
        self.column, self.row = "", " "  # what `&` and `\\` stand for

    def peek(self) -> str:
        while self.rest and self.rest[-1].isspace() and not self.is_text:
            self.rest.pop()
        return self.rest[-1] if self.rest else ""

    def take(self, token: str) -> bool:
        return self.peek() == token and bool(self.rest.pop())

    def sequence(self, closer: str | None = None) -> str:
        parts: list[str] = []
        above = None  # what came before an \over or a \choose, and that command
        while (token := self.peek()) and not (closer and token.startswith(closer)):
            if token in (r"\over", r"\choose") and above is None:
                above, parts = ("".join(parts), self.rest.pop()), []
            elif token in ("^", "_", "'") and not self.is_text:
                parts.append(self.scripts())
            elif part := self.atom(parts[-1] if parts else ""):
                parts.append(part)
        if above is None:
            return "".join(parts)
        return _stacked(above[0], "".join(parts), is_fraction=above[1] == r"\over")

    def scripts(self) -> str:
        """Read primes, subscript and superscript, and return them in a fixed order, as `x_a^b` is `x^b_a`."""
        primes, found = "", dict[str, str]()
        while (token := self.peek()) in ("^", "_", "'") and token not in found:
            self.rest.pop()
            if token == "'":
                primes += token
            else:
                found[token] = self.argument()
        lower, upper = found.get("_", ""), found.get("^", "")
        if upper == "∘":
            return primes + ("_" + grouped(lower)) * bool(lower) + "°"
        primes, upper = primes + upper[: len(upper) - len(upper.lstrip("'"))], upper.lstrip("'")
        return primes + ("_" + grouped(lower)) * bool(lower) + ("^" + grouped(upper)) * bool(upper)

    def argument(self) -> str:
        return "" if self.peek() in ("", "}") else fold(self.atom().strip(_GAP))

    def option(self) -> str:
        if not self.take("["):
            return ""
        text = self.sequence("]")
        self.take("]")
        return text

    def atom(self, before: str = "") -> str:
        token = self.rest.pop()
        if self.depth == MAX_DEPTH:
            return token
        self.depth += 1
        text = self.command(token, before) if token[0] == "\\" and token[1:] else self.character(token)
        self.depth -= 1
        return text

    def character(self, token: str) -> str:
        if token == "{":
            text = self.sequence("}")
            return text if self.take("}") else "{" + text
        if token == "$" and self.is_text:
            self.is_text = False
            text = self.sequence("$")
            self.take("$")
            self.is_text = True
            return text
        return {"&": self.column, "~": _GAP}.get(token, token)

    def command(self, token: str, before: str) -> str:
        if token.startswith("\\\\"):
            return self.row
        if token.startswith(r"\begin") and token.endswith("}"):
            return self.environment(token.partition("{")[2].strip("}* "), before)
        name = token.removesuffix("*") if token[1].isalpha() else token
        if name in _GAPS:
            return _GAP
        if name in _SIZES:
            self.take(".")
            return ""
        if name in _SILENT:
            return ""
        if name == r"\tag":
            return f"({self.argument()})"
        if name in _HIDDEN:
            for _ in range(_HIDDEN[name]):
                self.argument()
            return ""
        if name in commands.TEXT:
            return self.text()
        if name in _ALPHABETS:
            return "".join(_letter(_ALPHABETS[name], letter) for letter in self.argument())
        if name in _STYLES:
            return self.argument()
        if name in _ACCENTS:
            return grouped(self.argument()) + _ACCENTS[name]
        return self.construct(name, before)

    def construct(self, name: str, before: str) -> str:
        if name in _named("frac dfrac tfrac cfrac binom dbinom tbinom"):
            return _stacked(self.argument(), self.argument(), is_fraction=name.endswith("frac"))
        if name in _named("overset stackrel underset"):
            script, base = self.argument(), self.argument()
            return base + ("_" if name == r"\underset" else "^") + grouped(script)
        if name in _named("xrightarrow xleftarrow"):
            lower, upper = self.option(), self.argument()
            return _symbol(name) + ("_" + grouped(lower)) * bool(lower) + ("^" + grouped(upper)) * bool(upper)
        if name == r"\sqrt":
            degree = self.option()
            root = ("^" + grouped(degree)) * bool(degree) + "√" + grouped(self.argument())
            # The degree is no exponent of the factor before it.
            return grouped(root) if degree and (before[-1:].isalnum() or before.endswith(")")) else root
        if name == r"\pmod":
            return f"(mod{self.argument()})"
        return _symbol(name)

    def text(self) -> str:
        """Read a text argument. Spaces between its words count, and those at its ends become gaps."""
        self.peek()
        was_text, self.is_text = self.is_text, True
        text = self.argument()
        self.is_text = was_text
        return re.sub(r"\A\s+|\s+\Z", _GAP, text)

    def environment(self, name: str, before: str) -> str:
        left, typeset, right = commands.ENVIRONMENTS.get(name, commands.OTHER_ENVIRONMENT)
        left, right = _BRACKETS.get(left, left), _BRACKETS.get(right, right)
        if typeset in ("array", "subarray") or name.endswith("at"):
            self.option()
            self.argument()  # its columns
        outer = self.column, self.row
        # An array is a matrix between brackets. Elsewhere it only lines up the rows of one formula.
        is_matrix = (left or before) in ("(", "[", "|", "‖")
        self.column, self.row = (NEXT_COLUMN, NEXT_ROW) if is_matrix else (_GAP, " ")
        rows = (row.rstrip(NEXT_COLUMN) for row in self.sequence(r"\end").split(NEXT_ROW))
        body = NEXT_ROW.join(rows).strip(f" {NEXT_ROW}")
        self.column, self.row = outer
        if self.rest:
            self.rest.pop()
        return left + body + right


def _stacked(upper: str, lower: str, is_fraction: bool) -> str:
    return grouped(upper) + FRACTION + grouped(lower) if is_fraction else f"({upper}{NEXT_ROW}{lower})"
