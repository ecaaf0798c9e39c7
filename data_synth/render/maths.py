"""Convert LaTeX to typst maths, refusing any formula that cannot be drawn exactly.

A formula's text reaches typst only as single escaped symbols and as string literals.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from data_synth.render import maths_names as names
from data_synth.render.items import Unsettable
from data_synth.render.latex import ROW_SKIP, TOKEN
from data_synth.render.literals import literal, symbol

MAX_LENGTH, MAX_DEPTH = 4000, 24
_END = re.compile(r"\\end\b")
_ENDS = ("}", "&", "\\\\", "\\right", "")
_EMPTY = '""'


@lru_cache(maxsize=4096)
def to_typst(latex: str) -> str:
    if len(latex) > MAX_LENGTH:
        raise Unsettable(f"a formula may have {MAX_LENGTH:,} characters")
    parser = _Parser(latex)
    rows = parser.rows()
    if token := parser.peek():
        raise Unsettable(f"{token} closes nothing")
    source = _lines(rows) if len(rows) > 1 or len(rows[0]) > 1 else rows[0][0]
    if not parser.has_ink:
        raise Unsettable("it shows nothing")
    return f"{source} {parser.tag}".strip()


@dataclass
class _Atom:
    base: str
    above: str | None = None
    below: str | None = None
    primes: int = 0
    brace: str = ""  # overbrace or underbrace, whose script is its annotation

    def __str__(self) -> str:
        base, above, below = self.base, self.above, self.below
        if self.brace == "overbrace":
            base, above = f"overbrace({base}{f', {above}' if above else ''})", None
        elif self.brace:
            base, below = f"underbrace({base}{f', {below}' if below else ''})", None
        if self.primes and above:
            above = f"{' '.join([symbol('′')] * self.primes)} {above}"
        elif self.primes:
            return f"attach({base}, tr: primes(#{self.primes}){f', b: {below}' if below else ''})"
        scripts = "".join(f", {key}: {value}" for key, value in (("t", above), ("b", below)) if value)
        return f"attach({base}{scripts})" if scripts else base


class _Parser:
    def __init__(self, latex: str) -> None:
        self.latex, self.position, self.depth = latex, 0, 0
        self.tag, self.has_ink = "", False

    def peek(self) -> str:
        while self.latex[self.position : self.position + 1].isspace():
            self.position += 1
        match = TOKEN.match(self.latex, self.position)
        return match[0] if match else ""

    def take(self) -> str:
        token = self.peek()
        self.position += len(token)
        return token

    def expect(self, token: str) -> None:
        if "".join(self.take().split()) != token:
            raise Unsettable(f"{token} is missing")

    def rows(self, rules: list[int] | None = None) -> list[list[str]]:
        """Read cells up to the end of an environment. `rules` collects the rows that \\hline stands above."""
        rows: list[list[str]] = [[]]
        while True:
            while rules is not None and self.peek() == "\\hline":
                self.take()
                rules.append(len(rows) - 1)
            rows[-1].append(self.sequence())
            if self.peek() not in ("&", "\\\\"):
                return rows[:-1] if len(rows) > 1 and rows[-1] == [_EMPTY] else rows
            if self.take() == "\\\\":
                if skip := ROW_SKIP.match(self.latex, self.position):
                    self.position = skip.end()
                rows.append([])

    def sequence(self, until: str = "") -> str:
        atoms: list[_Atom] = []
        while (token := self.peek()) not in (*_ENDS, until) and not _END.match(token):
            if token in ("^", "_", "'", "\\limits", "\\nolimits"):
                if not atoms:
                    atoms.append(_Atom(_EMPTY))
                self.attach(atoms[-1])
            elif token in ("\\over", "\\choose"):
                self.take()
                function = "frac" if token == "\\over" else "binom"
                return f"{function}({_joined(atoms)}, {self.nested(until)})"
            elif token in names.SWITCHES:
                self.take()
                atoms.append(_Atom(names.SWITCHES[token].format(self.nested(until))))
            elif token in ("\\overbrace", "\\underbrace"):
                self.take()
                atoms.append(_Atom(self.argument(), brace=token[1:]))
            else:
                atoms.append(_Atom(self.atom(whole_number=True)))
        return _joined(atoms)

    def nested(self, until: str = "") -> str:
        self.descend()
        source = self.sequence(until)
        self.depth -= 1
        return source

    def descend(self) -> None:
        self.depth += 1
        if self.depth > 2 * MAX_DEPTH:
            raise Unsettable(f"a formula may be nested {MAX_DEPTH} deep")

    def attach(self, atom: _Atom) -> None:
        token = self.take()
        if token == "'":
            atom.primes += 1
        elif token in ("\\limits", "\\nolimits"):
            atom.base = f"{'limits' if token[1] == 'l' else 'scripts'}({atom.base})"
        elif (atom.above if token == "^" else atom.below) is not None:
            raise Unsettable(f"it has a double {token}")
        elif token == "_":
            atom.below = self.argument()
        elif (above := self.argument()) == symbol("′"):
            atom.primes += 1
        else:
            atom.above = above

    def argument(self) -> str:
        if self.peek() in (*_ENDS, "^", "_"):
            raise Unsettable("an argument is missing")
        return self.atom() or _EMPTY

    def verbatim(self) -> str:
        """Read an argument in braces as it is written."""
        self.expect("{")
        start, depth = self.position, 1
        while depth:
            if not (token := self.take()):
                raise Unsettable("} is missing")
            depth += (token == "{") - (token == "}")
        return self.latex[start : self.position - 1]

    def atom(self, whole_number: bool = False) -> str:
        self.descend()
        token = self.take()
        if token == "{":
            source = self.sequence()
            self.expect("}")
        elif token.startswith("\\begin"):
            source = self.environment(token[token.index("{") + 1 : -1])
        elif token in names.SPACES:
            source = names.SPACES[token]
        elif token.startswith("\\"):
            source = self.command(token)
        elif whole_number and (number := names.NUMBER.match(self.latex, self.position - 1)):
            source, self.position, self.has_ink = number[0], number.end(), True
        elif token in "$#" or unicodedata.category(token)[0] in "CM":
            raise Unsettable(f"{token!r} cannot stand in a formula")
        else:
            source, self.has_ink = names.character(token), True
        self.depth -= 1
        return source

    def command(self, token: str) -> str:
        if token in names.FORMS:
            if self.peek() == "[" and token in ("\\xrightarrow", "\\xleftarrow", "\\cfrac"):
                raise Unsettable(f"the optional argument of {token} is not supported")
            form = names.FORMS[token]
            return form.format(*(self.argument() for _ in range(1 + ("{1}" in form))))
        if token in names.TEXTS:
            return names.TEXTS[token].format(self.text(self.verbatim()))
        if token in ("\\operatorname", "\\operatorname*"):
            return f"op(upright({self.argument()}), limits: #{str(token[-1] == '*').lower()})"
        if token == "\\sqrt":
            if self.peek() != "[":
                return f"sqrt({self.argument()})"
            self.take()
            index = self.sequence(until="]")
            self.expect("]")
            return f"root({index}, {self.argument()})"
        if token == "\\left":
            opening, inside = self.delimiter(), self.sequence()
            self.expect("\\right")
            return f"lr({opening} {inside} {self.delimiter()})"
        if token == "\\middle":
            return f"mid({self.delimiter()})"
        if size := names.BIG.fullmatch(token):
            return f"stretch({self.delimiter()}, size: #{names.BIG_SIZES[size[1]]}em)"
        if token == "\\substack":
            self.expect("{")
            rows = self.rows()
            self.expect("}")
            return _lines(rows)
        if token == "\\not":
            negated = unicodedata.normalize("NFC", names.sign(self.take()) + "\u0338")
            if len(negated) > 1:
                raise Unsettable("\\not stands before a sign that has no negation")
            self.has_ink = True
            return symbol(negated)
        if token == "\\tag" and not self.tag:
            self.tag = f"wide {self.text(f'({self.verbatim()})')}"
            return ""
        if token == "\\hspace" and (length := names.LENGTH.fullmatch(self.verbatim())):
            return f"#h({length[1]}{length[2]})"
        self.has_ink = True
        return names.OPERATORS.get(token) or names.character(token)

    def text(self, words: str) -> str:
        words = re.sub(r"\\[ ,;]|~", " ", words)
        if re.search(r"\\(?![%&_#$])|(?<!\\)[${}^_]", words):
            raise Unsettable("text in a formula may hold no commands or maths")
        self.has_ink |= bool(words.strip())
        return f"#{literal(words.replace(chr(92), ''))}"

    def delimiter(self) -> str:
        if (token := self.take()) == ".":
            return _EMPTY
        if (sign := {"<": "⟨", ">": "⟩"}.get(token) or names.sign(token)) not in names.DELIMITERS:
            raise Unsettable(f"{token} is no delimiter")
        self.has_ink = True
        return symbol(sign)

    def environment(self, name: str) -> str:
        columns = self.verbatim().replace(" ", "") if name in ("array", "subarray", "alignedat") else ""
        rules: list[int] = []
        rows = self.rows(rules if name == "array" else None)
        self.expect(f"\\end{{{name}}}")
        if name in ("aligned", "alignedat", "split", "gathered"):
            return _aligned(rows)
        if name == "subarray":
            return _lines(rows)
        if name == "array":
            return _array(rows, columns, rules)
        if name in ("cases", "dcases"):
            return f"mat(delim: #({literal('{')}, none), align: #left, column-gap: #1em, {_cells(rows)})"
        if name == "smallmatrix":
            return f"script(mat(delim: #none, {_cells(rows)}))"
        if name not in names.MATRICES:
            raise Unsettable(f"the environment {name} is not known")
        return f"mat(delim: #{names.MATRICES[name]}, column-gap: #0.9em, {_cells(rows)})"


def _joined(atoms: list[_Atom]) -> str:
    """Join atoms with empty comments, because typst would show a space that stands beside text."""
    return "/**/".join(filter(None, map(str, atoms))) or _EMPTY


def _lines(rows: list[list[str]]) -> str:
    return " \\ ".join(" & ".join(row) for row in rows)


def _cells(rows: list[list[str]]) -> str:
    width = max(map(len, rows))
    return " ; ".join(" , ".join(row + [_EMPTY] * (width - len(row))) for row in rows) + " ;"


def _aligned(rows: list[list[str]]) -> str:
    """Write aligned rows as a one-column matrix, which like the environment can stand beside other terms."""
    lines = []
    for row in rows:
        # Every second & parts two equations that stand side by side.
        cells = (
            f"display({'wide ' * (index > 0 and index % 2 == 0)}{cell})" for index, cell in enumerate(row)
        )
        lines.append([" & ".join(cells)])
    return f"mat(delim: #none, row-gap: #0.55em, {_cells(lines)})"


def _array(rows: list[list[str]], columns: str, rules: list[int]) -> str:
    sides = columns.replace("|", "")
    if not re.fullmatch("[lcr]+", sides) or max(map(len, rows)) > len(sides):
        raise Unsettable(f"an array's columns must be l, c, r or |, one for each cell, and not {columns}")
    bars = [len(columns[:index].replace("|", "")) for index, x in enumerate(columns) if x == "|"]
    if len(set(bars)) < len(bars) or len(set(rules)) < len(rules):
        raise Unsettable("an array may have no double rules")
    # An alignment point before or after a cell pushes it to the left or to the right.
    forms = {"l": "& {}", "c": "{}", "r": "{} &"}
    cells = [[forms[side].format(cell) for cell, side in zip(row, sides, strict=False)] for row in rows]
    hline, vline = ("".join(f"{index}," for index in lines) for lines in (rules, bars))
    augment = f"augment: #(hline: ({hline}), vline: ({vline})), " if rules or bars else ""
    return f"mat(delim: #none, column-gap: #0.9em, {augment}{_cells(cells)})"
