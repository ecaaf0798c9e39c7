"""LaTeX for the formulas that a text layer gives exactly: one line of symbols, with one level of scripts."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import groupby, pairwise

from data_synth.label.text.faces import is_bold, is_italic
from ucr.document.readers.base import Glyph
from ucr.evidence.text_layer import is_debris, is_maths

FUNCTIONS = frozenset(
    "arccos arcsin arctan arg cos cosh cot deg det dim exp gcd inf ker lim ln log max min sin sinh sup tan tanh".split()  # noqa: E501, SIM905
)
_NAMES = """
    ×times ÷div ±pm ∓mp ·cdot ⋅cdot ∘circ ◦circ ⊕oplus ⊗otimes ⊙odot ∩cap ∪cup ∧wedge ∨vee ¬neg ∖setminus
    ≤leq ≥geq ≠neq ≈approx ≡equiv ∼sim ≃simeq ≅cong ∝propto ≪ll ≫gg ≺prec ≻succ ⊥perp ⊤top ∥| ‖| ∣mid
    ∈in ∉notin ∋ni ⊂subset ⊃supset ⊆subseteq ⊇supseteq ⊊subsetneq ∅emptyset ∀forall ∃exists ∞infty
    →to ←leftarrow ↔leftrightarrow ⇒Rightarrow ⇐Leftarrow ⇔Leftrightarrow ↦mapsto ⟶longrightarrow
    ∂partial ∇nabla ℓell ℏhbar ⟨langle ⟩rangle 〈langle 〉rangle ⌊lfloor ⌋rfloor ⌈lceil ⌉rceil …ldots ⋯cdots
    ′prime †dagger ⋆star ∆Delta ϕphi φvarphi ϵepsilon εvarepsilon ϑvartheta ϱvarrho λlambda ΛLambda
    {{ }} %% ## && \\setminus \u0338not
"""
_SYMBOLS = {entry[0]: "\\" + entry[1:] for entry in _NAMES.split()} | {
    "−": "-",
    "∗": "*",
    "\u2126": r"\Omega",
}
_SYMBOLS |= {character: character for character in "0123456789+-=<>()[]|/.,;:!*'"}
_GREEK = "αβγδζηθικμνξπρστυχψωΓΔΘΞΠΣΥΦΨΩ"
_SYMBOLS |= {x: "\\" + unicodedata.name(x).split()[-1].lower() for x in _GREEK if x.islower()}
_SYMBOLS |= {x: "\\" + unicodedata.name(x).split()[-1].title() for x in _GREEK if x.isupper()}
_ACCENTS = {"ˆ": r"\hat", "˜": r"\tilde", "¯": r"\bar", "˙": r"\dot"}
_COMBINING = {"\u0302": r"\hat", "\u0303": r"\tilde", "\u0304": r"\bar", "\u0307": r"\dot"}

# An alphabet is named by the font in TeX's own fonts, and by the character in Unicode.
_ALPHABETS = (
    (r"\mathbb", re.compile(r"msbm|bbm|dsrom|double-struck", re.I)),
    (r"\mathfrak", re.compile(r"euf|fraktur|black-letter", re.I)),
    (r"\mathcal", re.compile(r"cmb?sy|mathsymbols|(?:mt|[tp]x)sy|rsfs|eus|\bscript\b", re.I)),
    (r"\boldsymbol", re.compile(r"cmmib|mathitalic\d*-bold|mathematical bold italic", re.I)),
    (r"\mathbf", re.compile(r"mathematical bold", re.I)),
)
# Where a font does not say what its codes mean, its symbols come out as these letters and signs.
_MISREAD = (
    (re.compile(r"cmb?sy|mathsymbols|(?:mt|[tp]x)sy", re.I), re.compile(r"[\da-z!-)+,.:-@\[\]]")),
    (re.compile(r"cmmi|mathitalic", re.I), re.compile(r"[!-'*+:;=?\[\]-]")),
    (re.compile(r"msam|stmary|wasy", re.I), re.compile(r"[!-~]")),
    (re.compile(r"msbm", re.I), re.compile(r"[!-@\[-~]")),
)
# TeX builds these from several glyphs.
_BUILT = {
    "...": r"\ldots ",
    r"\cdot \cdot \cdot ": r"\cdots ",
    r"\not =": r"\neq ",
    r"=\Rightarrow ": r"\Longrightarrow ",
    r"-\to ": r"\longrightarrow ",
    r"\Leftarrow \Rightarrow ": r"\iff ",
}


def latex_of(glyphs: Sequence[Glyph], baseline: float, size: float) -> str | None:
    """Write glyphs as LaTeX. Return None unless each is known, and on the baseline or in a plain script."""
    symbols = _symbols(glyphs)
    if symbols is None:
        return None
    parts, opened = [], ""
    for script, group in groupby(symbols, lambda symbol: _script(symbol[1], baseline, size)):
        names, own = zip(*group, strict=True)
        is_level = all(
            abs(x.origin[1] - own[0].origin[1]) < size / 12 and x.size > 0.9 * own[0].size for x in own
        )
        is_forward = all(b.origin[0] > a.origin[0] - size / 6 for a, b in pairwise(own))
        if script is None or (script and script in opened) or not (is_level and is_forward):
            return None
        opened = opened + script if script else ""
        parts.append(f"{script}{{{_joined(names)}}}" if script else _joined(names) + " ")
    return re.sub(r" +(?=[_^]\{)", "", "".join(parts)).replace(r"^{\prime}", "'").strip()


def _script(glyph: Glyph, baseline: float, size: float) -> str | None:
    rise = (baseline - glyph.origin[1]) / size
    if abs(rise) < 0.08:
        return ""
    if glyph.size > 0.9 * size or glyph.size < 0.6 * size or not -0.4 < rise < 0.6:
        return None
    return "^" if rise > 0.2 else "_" if rise < 0 else None


def _symbols(glyphs: Sequence[Glyph]) -> list[tuple[str, Glyph]] | None:
    """Pair each glyph with its LaTeX, or return None. An accent becomes part of the letter under it."""
    symbols: list[tuple[str, Glyph]] = []
    accent = None
    for glyph in glyphs:
        if glyph.text in _ACCENTS and not accent:
            accent = glyph
        elif glyph.text in _COMBINING and symbols:
            symbols[-1] = (f"{_COMBINING[glyph.text]}{{{symbols[-1][0]}}}", symbols[-1][1])
        elif (name := _symbol(glyph.text, glyph.font)) is None:
            return None
        elif accent:
            if not glyph.box[0] < (accent.box[0] + accent.box[2]) / 2 < glyph.box[2] + glyph.size / 8:
                return None
            symbols.append((f"{_ACCENTS[accent.text]}{{{name}}}", glyph))
            accent = None
        else:
            before = symbols[-1][0] if symbols and glyph.is_after_space else ""
            are_letters = before and symbols[-1][1].text.isalnum() and glyph.text.isalnum()
            is_word = are_letters and r"\mathrm" in before + name and _gap(symbols[-1][1], glyph) > 0.28
            symbols.append((r"\ " + name if is_word else name, glyph))
    return None if accent or not symbols else symbols


def _gap(last: Glyph, glyph: Glyph) -> float:
    return (glyph.box[0] - last.box[2]) / max(glyph.size, 1)


@cache
def is_misread(character: str, font: str) -> bool:
    return any(name.search(font) and codes.match(character) for name, codes in _MISREAD)


@cache
def _symbol(character: str, font: str) -> str | None:
    if is_debris(character, font) or is_misread(character, font):
        return None
    letter = character if character in _SYMBOLS else _without_style(character)
    name = letter if letter.isascii() and letter.isalpha() else _SYMBOLS.get(letter)
    if name is None or not letter.isalpha():
        return name
    for command, pattern in _ALPHABETS:
        if pattern.search(f"{font} {unicodedata.name(character) * (character not in _SYMBOLS)}"):
            return f"{command}{{{name}}}"
    if is_bold(font):
        return rf"\mathbf{{{name}}}" if letter.isascii() else rf"\boldsymbol{{{name}}}"
    is_tex_italic = is_maths(character, font) and not re.search("math(?!italic)", font, re.I)
    is_upright = character.isascii() and not (is_italic(font) or is_tex_italic)
    return rf"\mathrm{{{name}}}" if is_upright else name


def _without_style(character: str) -> str:
    """Remove a character's font style. Full Unicode decomposition would also turn ϕ into φ."""
    kind, _, code = unicodedata.decomposition(character).partition(" ")
    return chr(int(code, 16)) if kind == "<font>" else character


def _joined(names: Sequence[str]) -> str:
    latex = "".join(name + " " * bool(re.fullmatch(r"\\[a-zA-Z]+", name)) for name in names)
    latex = re.sub(r"(?:\\mathrm\{\w\})+", _upright, latex)
    for pieces, whole in _BUILT.items():
        latex = latex.replace(pieces, whole)
    return latex.strip()


def _upright(letters: re.Match[str]) -> str:
    word = "".join(re.findall(r"\{(\w)\}", letters[0]))
    return f"\\{word} " if word in FUNCTIONS else rf"\mathrm{{{word}}}"
