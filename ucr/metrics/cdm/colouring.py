"""Rewrites a formula so that each of its tokens is drawn in a colour of its own.

The result is written anew from known commands, with every group closed. So a formula can neither run code in
TeX nor leave anything behind for the next one. Like TeX, the reader goes on after a mistake.
"""

import re
from collections.abc import Container
from typing import NamedTuple

from ucr.metrics.cdm import commands

LEVELS, STEP = 18, 15  # of each of red, green and blue
MAX_TOKENS = LEVELS**3 - 1  # black is for ink that belongs to no token
MAX_CHARACTERS = 100_000
MAX_DEPTH = 50

_LENGTH = r"\s*-?(?:\d{1,3}(?:\.\d{0,6})?|\.\d{1,6})\s*(?:pt|mm|cm|in|em|ex|mu)\s*"
_LEXEME = re.compile(
    rf"\\(?:begin|end)\s*\{{[A-Za-z* ]*\}}|\\\\\*?(?:\[{_LENGTH}\])?|\\(?:m?kern|[hm]skip){_LENGTH}"
    r"|\\(?:operatorname|hspace|tag)\*|\\[A-Za-z]+|\\.|\s+|.",
    re.DOTALL,
)
_IDEOGRAPH = re.compile("[\u4e00-\u9fff]")
_CLOSERS = ("}", r"\right", r"\end")


class TooLarge(Exception):
    """The formula is past a limit, and counts as one that cannot be rendered."""


class Coloured(NamedTuple):
    source: str  # for math mode
    tokens: tuple[str, ...]  # the token at index i has `colour(i)`
    chinese: bool


def colour(index: int) -> tuple[int, int, int]:
    number = index + 1
    return number // LEVELS**2 * STEP, number // LEVELS % LEVELS * STEP, number % LEVELS * STEP


def colour_tokens(latex: str) -> Coloured:
    if len(latex) > MAX_CHARACTERS:
        raise TooLarge
    reader = _Reader(latex)
    source = reader.sequence(until=())
    return Coloured(source, tuple(reader.tokens), reader.chinese)


def _lex(latex: str) -> list[str]:
    lexemes = []
    for lexeme in _LEXEME.findall(
        re.sub(r"\\not\s*\\in\b", r"\\notin", re.sub(r"\\not\s*=", r"\\neq ", latex))
    ):
        lexemes += _LEXEME.findall(commands.MACROS[lexeme]) if lexeme in commands.MACROS else [lexeme]
    return [" " if lexeme.isspace() else lexeme for lexeme in lexemes]


def _kind(lexeme: str) -> str:
    r"""Return the command of a lexeme that carries its argument, such as `\end{array}`."""
    head = re.match(r"\\\\|\\[A-Za-z]+", lexeme)
    return head[0] if head else lexeme


class _Reader:
    """A recursive-descent parser, in which each method reads a construct and returns its TeX."""

    def __init__(self, latex: str) -> None:
        self.rest = _lex(latex)[::-1]
        self.tokens: list[str] = []
        self.chinese = bool(_IDEOGRAPH.search(latex))
        self.depth = 0

    def peek(self) -> str:
        """Return the kind of the next lexeme that is not a space, or "" at the end."""
        while self.rest and self.rest[-1] == " ":
            self.rest.pop()
        return _kind(self.rest[-1]) if self.rest else ""

    def take(self, *kinds: str) -> str:
        return self.rest.pop() if self.peek() in kinds else ""

    def start(self, token: str) -> str:
        """Open the colour of a new token. `\\Off` returns to the colour before it."""
        if len(self.tokens) == MAX_TOKENS:
            raise TooLarge
        self.tokens.append(token)
        return r"\On{{{:.4f} {:.4f} {:.4f}}}".format(*(level / 255 for level in colour(len(self.tokens) - 1)))

    def sequence(self, until: Container[str]) -> str:
        """Read maths up to a lexeme of a kind in `until`, which is left unread."""
        parts: list[str] = []
        while (kind := self.peek()) and kind not in until:
            if kind in (r"\over", r"\atop", r"\choose"):
                self.rest.pop()
                split = rf"{{{''.join(parts)}}}{{{self.nested(until)}}}"
                rule = "" if kind == r"\over" else "0pt"
                parts = [self.start(r"\frac") + rf"\genfrac{{}}{{}}{{{rule}}}{{}}{split}\Off "]
                if kind == r"\choose":
                    parts = [self.fenced("(", parts[0], ")") + r"\Off "]
            else:
                parts.append(self.atom(scripts=True))
        return "".join(parts)

    def nested(self, until: Container[str]) -> str:
        self.descend(1)
        source = self.sequence(until)
        self.descend(-1)
        return source

    def descend(self, levels: int) -> None:
        self.depth += levels
        if self.depth > 2 * MAX_DEPTH:  # a group counts once as an atom, and once as a sequence
            raise TooLarge

    def atom(self, scripts: bool) -> str:
        self.descend(1)
        source, coloured = ("{}", False) if scripts and self.peek() in ("^", "_", "'") else self.nucleus()
        # The colour is closed after the scripts, or TeX would not attach them to this nucleus.
        if scripts and (source or coloured):
            source += self.scripts()
        self.descend(-1)
        return source + r"\Off " * coloured

    def scripts(self) -> str:
        limits, written = "", {}
        while True:
            if switch := self.take(r"\limits", r"\nolimits"):
                limits = switch
            elif self.peek() == "'" and "^" not in written:
                written["^"] = ""
                while self.take("'"):
                    written["^"] += self.start(r"\prime") + r"\prime\Off "
                if self.take("^"):
                    written["^"] += self.argument()
            elif (kind := self.peek()) in ("^", "_") and kind not in written:
                self.rest.pop()
                written[kind] = self.argument()
            else:
                return limits + "".join(f"{kind}{{{source}}}" for kind, source in written.items())

    def argument(self) -> str:
        if self.peek() in ("", "&", "\\\\", *_CLOSERS):
            return "{}"
        source = self.atom(scripts=False)
        return source if source.startswith("{") else f"{{{source}}}"

    def group(self, closer: str) -> str:
        source = self.nested({closer, r"\end"})
        self.take(closer)
        return f"{{{source}}}"

    def raw_argument(self) -> str:
        """Read an argument that is no formula, such as a length. The caller checks it before TeX sees it."""
        if not self.take("{"):
            return ""
        lexemes, depth = [], 1
        while self.rest and (depth := depth + {"{": 1, "}": -1}.get(lexeme := self.rest.pop(), 0)):
            lexemes.append(lexeme)
        return "".join(lexemes)

    def nucleus(self) -> tuple[str, bool]:
        """Return the TeX of an atom without its scripts, and whether it leaves a colour open."""
        lexeme = self.rest.pop()
        kind = _kind(lexeme)
        if kind == "{":
            return self.group("}"), False
        if kind == r"\left":
            return self.left_right(), True
        if kind == r"\begin":
            return self.environment(lexeme[len(kind) :].strip("{}* \t\r\n"))
        if kind in commands.SIZES:
            return self.bracket(kind, self.delimiter()), True
        if kind in commands.MARKS or kind in commands.WRAPPERS:
            start = self.start(kind) if kind in commands.MARKS else ""
            option = f"[{self.group(']')}]" if kind in commands.WITH_OPTION and self.take("[") else ""
            arguments = "".join(self.argument() for _ in range((commands.MARKS | commands.WRAPPERS)[kind]))
            return start + kind + option * (kind != r"\smash") + arguments, bool(start)
        if kind in (r"\binom", r"\dbinom", r"\tbinom"):
            return self.fenced("(", r"\genfrac{}{}{0pt}{}" + self.argument() + self.argument(), ")"), True
        if kind == r"\pmod":
            opening = r"\quad" + self.start("(") + r"(\Off " + self.word("mod") + r"\;"
            return opening + self.argument() + self.start(")") + ")", True
        if kind == r"\substack" and self.take("{"):
            return rf"\begin{{subarray}}{{c}}{self.rows('}', columns=1)}\end{{subarray}}", False
        if kind in commands.FUNCTIONS | commands.LIMIT_FUNCTIONS:
            return rf"\mathop{{{self.word(kind[1:])}}}" + r"\nolimits" * (kind in commands.FUNCTIONS), False
        if kind == r"\operatorname":
            return rf"\mathop{{\mathrm{self.argument()}}}" + r"\nolimits" * (lexeme == kind), False
        if kind in commands.TEXT:
            return kind + (self.text() if self.take("{") else f"{{${self.argument()}$}}"), False
        return self.symbol(lexeme)

    def symbol(self, lexeme: str) -> tuple[str, bool]:
        """Read a lexeme that takes no formula as an argument."""
        kind = _kind(lexeme)
        if kind in commands.SWITCHES or kind in ("~", "\\ "):
            return kind + " ", False
        if kind in commands.DROPPED:
            for _ in range(commands.DROPPED[kind]):
                self.raw_argument()
        elif kind in (r"\hspace", r"\kern", r"\hskip", r"\mkern", r"\mskip"):
            length = self.raw_argument() if kind == r"\hspace" else lexeme[len(kind) :]
            if re.fullmatch(_LENGTH, length, re.ASCII):
                return (r"\mkern" if "mu" in length else r"\kern") + "".join(length.split()) + " ", False
        elif kind in commands.SYMBOLS or kind in commands.DELIMITERS:
            return self.start(kind) + kind + " ", True
        elif kind in commands.TEXT_SYMBOLS:
            return self.start(kind) + rf"\text{{{kind}}}", True
        elif re.fullmatch(r"\\[A-Za-z]+", lexeme):
            return self.start(kind) + rf"\Symbol{{{commands.UPRIGHT_GREEK.get(kind, kind[1:])}}}", True
        elif len(lexeme) == 1 and lexeme.isprintable() and lexeme not in "\\{}$&#^_":
            if lexeme.isascii():
                return self.start(lexeme) + lexeme, True
            # Quirk: pdflatex has no other character in math mode, unless Chinese brings its font.
            if self.chinese:
                return self.start(lexeme) + rf"\text{{{lexeme}}}", True
        return "", False

    def word(self, letters: str) -> str:
        return r"\mathrm{" + "".join(self.start(letter) + letter + r"\Off " for letter in letters) + "}"

    def text(self) -> str:
        """Read text mode, up to the brace that closes it."""
        self.descend(2)
        parts = []
        while self.rest and (lexeme := self.rest[-1]) != "}" and _kind(lexeme) != r"\end":
            if lexeme in (" ", "{", "$", r"\("):
                self.rest.pop()
                if lexeme in ("$", r"\("):
                    parts.append("${" + self.nested({"$", r"\)", "}"}) + "}$")
                    self.take("$", r"\)")
                else:
                    parts.append(self.text() if lexeme == "{" else "\\ ")
            elif len(lexeme) == 1 and lexeme.isprintable() and lexeme not in "\\&#^_~<>|":
                parts.append(self.start(self.rest.pop()) + lexeme + r"\Off ")
            else:
                parts.append(f"${{{self.atom(scripts=False)}}}$")
        self.take("}")
        self.descend(-2)
        return f"{{{''.join(parts)}}}"

    def delimiter(self) -> str:
        return self.take(*commands.DELIMITERS) or "."

    def bracket(self, size: str, delimiter: str) -> str:
        return self.start(f"{size} {delimiter}") + f"{size}{delimiter} "

    def left_right(self) -> str:
        body = self.bracket(r"\left", self.delimiter())
        while True:
            body += self.nested({r"\middle", "&", "\\\\", *_CLOSERS})
            if not self.take(r"\middle"):
                break
            body += r"\Off " + self.bracket(r"\middle", self.delimiter())
        right = self.delimiter() if self.take(r"\right") else "."
        return body + r"\Off " + self.bracket(r"\right", right)

    def fenced(self, left: str, body: str, right: str) -> str:
        """Put brackets around `body`, leaving the colour of the right one open."""
        opening = self.bracket(r"\left", left)
        return opening + body + r"\Off " + self.bracket(r"\right", right)

    def environment(self, name: str) -> tuple[str, bool]:
        left, typeset, right = commands.ENVIRONMENTS.get(name, commands.OTHER_ENVIRONMENT)
        opening = self.bracket(r"\left", left) if (left, right) != (".", ".") else ""
        columns = ""
        if typeset in ("array", "subarray") or name.endswith("at"):
            if self.take("["):
                self.group("]")
            columns = re.sub("[^lcr|]", "", re.sub(r"[pmb]\{.*?\}", "l", self.raw_argument()))[:200]
        if typeset == "cases":
            typeset, columns = "array", r"@{}l@{\quad}l@{}"
        # Spare columns, because TeX would start a new row at each cell too many.
        preamble = {"array": f"{{{columns}*{{40}}{{c}}}}", "subarray": "{c}"}.get(typeset, "")
        body = self.rows(r"\end", columns=1 if typeset in ("gathered", "subarray") else 40)
        source = rf"\begin{{{typeset}}}{preamble}{body}\end{{{typeset}}}"
        if not opening:
            return source, False
        return opening + source + r"\Off " + self.bracket(r"\right", right), True

    def rows(self, closer: str, columns: int) -> str:
        source, column = "", 1
        while True:
            source += self.nested({"&", "\\\\", closer})
            if self.take("&"):
                source += "&" * (column < columns)
                column += 1
            elif self.take("\\\\"):
                source, column = source + r"\\\relax ", 1
            else:
                self.take(closer)
                return r"\relax " + source
