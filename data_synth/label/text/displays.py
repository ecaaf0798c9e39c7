"""The rows of a column that are set off from its prose: listings, displayed formulas and unruled tables."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from data_synth.label.text.faces import glyphs_of
from data_synth.label.text.latex import FUNCTIONS
from data_synth.label.text.sheet import Sheet
from data_synth.label.text.spelling import code_of, formula_of
from ucr.check.claims import EQUATION_NUMBER
from ucr.evidence.ink import window
from ucr.evidence.layout.lines import Line, rows_of
from ucr.evidence.layout.paragraphs import BULLETS, LEADER
from ucr.evidence.layout.tables import join_cells
from ucr.evidence.text_layer import is_variable

Row = list[Line]

ITEM = re.compile(
    rf"(?P<bullet>[{BULLETS}✓➢➤□\ue000-\uf8ff]\s*+|[-–—*∗·∙⋆]\s++)"
    r"|(?P<number>\d{1,3}[.)]\s++|\d{1,3}、)"
    r"|\((?:\d{1,3}|[a-zA-Z]|[ivx]{2,4})\)\s++|(?:[a-z]|[ivx]{2,4})[.)]\s++|[A-Z]\)\s++"
)
ENDED = re.compile(r"(?:[.!?:。！？：][\"'”’)）]*+|\.\$\^\{\w{1,3}\}\$)$")
_COMMENT = re.compile(r"(?:^| )(?:#|//|/\*)")
_WORD = re.compile(r"[(„“]?[^\W\d]{2,}+(?:-\w++)*+\W{0,2}")
_SECTION_NUMBER = re.compile(r"[A-Z\d]{1,2}(?:\.\d{1,2})*+\.?|\[\w{1,8}\]")


def lines_of(column: Sequence[Line], sheet: Sheet) -> Iterator[Line]:
    """Yield a line for each row of prose, and a labelled one for each listing, formula and table."""
    rows = _with_fragments(rows_of(column))
    wholes = [row[0] if len(row) == 1 else Line.of(row) for row in rows]
    right, kinds = max(line.right for line in column), list[str]()
    for index, (row, whole) in enumerate(zip(rows, wholes, strict=True)):
        before = wholes[index - 1] if index else None
        kinds.append(_kind(row, whole, before, kinds[-1] if kinds else "", right, sheet))
    _add_fraction_parts(wholes, kinds)
    for kind, run in groupby(zip(kinds, rows, wholes, strict=True), lambda x: x[0]):
        _, own, joined = zip(*run, strict=True)
        if kind == "code":
            yield from (
                Line.of(part, code_of(part, sheet.typewriters), "code") for part in _listings(joined, sheet)
            )
        elif kind == "equation":
            yield from _equations(own, sheet)
        else:
            cut = [
                [whole] if _is_one_text(row, sheet) else row for row, whole in zip(own, joined, strict=True)
            ]
            yield from join_cells(cut, sheet.evidence.height)


def _with_fragments(rows: list[Row]) -> list[Row]:
    """Merge a formula's scripts and brackets, which stand on lines of their own, into the row they touch."""
    merged: list[Row] = []
    for row in rows:
        if merged and not (row[0].label or merged[-1][0].label):
            above, below = (max(x, key=lambda line: line.width) for x in (merged[-1], row))
            has_maths = any(word.is_maths or word.script for x in merged[-1] + row for word in x.words)
            is_small = min(above.letters, below.letters) < 12
            if has_maths and is_small and above.bottom - below.top > 0.4 * min(above.height, below.height):
                merged[-1] = sorted(merged[-1] + row, key=lambda line: line.left)
                continue
        merged.append(row)
    return merged


def _kind(row: Row, whole: Line, before: Line | None, kind_before: str, right: float, sheet: Sheet) -> str:
    if whole.label:
        return ""
    height = whole.height
    is_next = before is not None and whole.top - before.bottom < 0.35 * height
    # The last line of a paragraph may well hold nothing but an address or a formula.
    if (
        before
        and whole.top - before.bottom < (0.35 if ENDED.search(before.text) else 0.6) * height
        and not (kind_before or before.label)
    ):
        is_cut = any(x.font in sheet.typewriters for x in before.words[-1].glyphs[-1:]) or not ENDED.search(
            before.text
        )
        is_full = right - before.right < whole.words[0].box[2] - whole.left + 2 * height
        if is_cut and is_full and -3 * height < whole.left - before.left < 1.5 * height:
            return ""
    if _is_code(whole, sheet, goes_on=kind_before == "code" and is_next):
        return "code"
    glyphs = glyphs_of(whole)
    is_numbered = (
        len(row) > 1 and EQUATION_NUMBER.fullmatch(row[-1].text) and re.search("[=<>≤≥]", whole.text)
    )
    is_maths = any(map(is_variable, glyphs)) or any(x.is_maths and not x.confidence for x in whole.words)
    letters = _prose_letters(whole)
    is_set_off = (is_numbered and letters < 0.3 * whole.letters) or (is_maths and not letters)
    return "equation" if is_set_off and not ITEM.match(whole.text) else ""


def _is_code(line: Line, sheet: Sheet, *, goes_on: bool) -> bool:
    """Return whether a line is code. Its number, its comment and any Chinese may be in other fonts."""
    words = line.words[1:] if line.words[0].text.isdigit() and line.words[1:] else line.words
    glyphs = [glyph for word in words for glyph in word.glyphs]
    if not glyphs or glyphs[0].font not in sheet.typewriters or any(word.is_field for word in line.words):
        return False
    typed = sum(glyph.font in sheet.typewriters for glyph in glyphs)
    narrow = sum(glyph.font in sheet.typewriters or glyph.text < "\u2e80" for glyph in glyphs)
    has_comment = bool(_COMMENT.search(line.text)) and (goes_on or line.text[0] in "#$>")
    is_entry = ". . . ." in line.text and line.text[-1].isdigit()
    return not is_entry and (typed > 0.9 * (narrow if goes_on else len(glyphs)) or has_comment)


def _prose_letters(line: Line) -> int:
    """Count the letters of the words between spaces. A function's name is followed by a bracket instead."""
    apart = [*(word.is_after_space for word in line.words[1:]), True]
    words = (
        x.text
        for x, is_apart in zip(line.words, apart, strict=True)
        if is_apart and not (x.is_maths or x.script)
    )
    prose = [text for text in words if _WORD.fullmatch(text) and text not in FUNCTIONS]
    return sum(map(len, prose)) + sum(2 * ("\u3040" < word.text < "\ua000") for word in line.words)


def _add_fraction_parts(rows: Sequence[Line], kinds: list[str]) -> None:
    """Mark rows that touch a formula as part of it. A numerator or a limit may have no maths font."""
    for a, b in pairwise(range(len(rows))):
        for own, other in ((a, b), (b, a)):
            line, formula = rows[own], rows[other]
            is_within = formula.left - line.height < line.left and line.right < formula.right + line.height
            is_touching = rows[b].top - rows[a].bottom < 0 and not line.label and line.letters < 20
            if kinds[other] == "equation" and is_touching and is_within:
                kinds[own] = "equation"


def _listings(rows: Sequence[Line], sheet: Sheet) -> Iterator[list[Line]]:
    """Split rows of code into listings. An empty line does not end one, but a wider gap or a rule does."""
    part = [rows[0]]
    for last, row in pairwise(rows):
        between = sheet.evidence.rules[round(last.bottom) : max(round(row.top), 0), max(round(row.left), 0) :]
        if row.top - last.bottom > 1.7 * row.height or between[:, : round(row.height)].all(axis=1).any():
            yield part
            part = []
        part.append(row)
    yield part


def _equations(rows: Sequence[Row], sheet: Sheet) -> Iterator[Line]:
    """Yield the displayed formulas. One that cannot be written as LaTeX has its box and no text."""
    groups = [[rows[0]]]
    for last, row in pairwise(rows):
        if Line.of(row).top - Line.of(last).bottom > 0.8 * sheet.evidence.height:
            groups.append([])
        groups[-1].append(row)
    for group in groups:
        texts = [_equation(row, sheet) for row in group]
        is_stacked = any(Line.of(b).top < Line.of(a).bottom for a, b in pairwise(group))
        whole = Line.of([line for row in group for line in row], "", "equation")
        has_bar = len(group) > 1 and sheet.drawn[window(whole.box)].any()
        if all(texts) and not (is_stacked or has_bar):
            yield from (Line.of(row, text, "equation") for row, text in zip(group, texts, strict=True))
        else:
            yield whole


def _equation(row: Row, sheet: Sheet) -> str:
    number = EQUATION_NUMBER.fullmatch(row[-1].text) if len(row) > 1 else None
    latex = formula_of([word for line in (row[:-1] if number else row) for word in line.words], sheet.drawn)
    if not latex:
        return ""
    return f"$$ {latex} \\tag{{{number[1]}}} $$" if number else f"$$ {latex} $$"


def _is_one_text(row: Row, sheet: Sheet) -> bool:
    """Return whether a row's pieces are a list item, a heading or a contents entry, rather than cells."""
    if len(row) < 2:
        return False
    is_marked = ITEM.fullmatch(row[0].text + " ") or _SECTION_NUMBER.fullmatch(row[0].text)
    is_heading = sheet.face(row[-1]).size > 1.1 * sheet.body.size
    if is_marked and len(row) == 2 and (is_heading or not row[0].text.isalnum()):
        return any(map(str.isalpha, row[1].text)) or row[0].text in BULLETS
    return any(LEADER.search(line.text.replace("...", "", 1)) for line in row)
