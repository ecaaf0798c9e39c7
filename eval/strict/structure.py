"""What the characters alone do not show: the cells of tables, the outline, and the LaTeX for CDM."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from html import escape

from rapidfuzz.distance import Levenshtein

from eval.scorer.limits import Limits
from eval.scorer.match.distances import ned_matrix
from eval.scorer.measure.headings import Heading, outline
from eval.strict.characters import BULLET, LINE_END_HYPHEN
from eval.strict.content import Item
from eval.strict.latex import drawn
from eval.strict.stream import Stream
from ucr.document.tables import write_table
from ucr.metrics.teds import table_similarity
from ucr.metrics.trees import tree_distance

_WORD = re.compile(rf"(?:[^\W\d_]|{LINE_END_HYPHEN})++")


def group_tables(
    reference: Sequence[Item], prediction: Sequence[Item], homes: tuple[dict[int, int], dict[int, int]]
) -> list[tuple[list[int], list[int]]]:
    """Group the tables of both sides that hold the same text. One side may split what the other joins."""
    sides = reference, prediction
    leaders = {
        (side, n): (side, n) for side in (0, 1) for n, x in enumerate(sides[side]) if x.kind == "table"
    }

    def leader(table: tuple[int, int]) -> tuple[int, int]:
        while leaders[table] != table:
            table = leaders[table]
        return table

    for side, index in list(leaders):
        if (home := (1 - side, homes[side].get(index, -1))) in leaders:
            leaders[leader((side, index))] = leader(home)
    groups: dict[tuple[int, int], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, index in leaders:
        groups[leader((side, index))][side].append(index)
    return list(groups.values())


def table_scores(
    reference: Sequence[Item], prediction: Sequence[Item], limits: Limits
) -> tuple[float, float]:
    """Return the TEDS and TEDS-S, from 0 to 1, of a group of tables with each side's rows concatenated."""
    if not reference or not prediction:
        return 0.0, 0.0
    written, wanted = _html(prediction, reference), _html(reference, prediction)
    teds, teds_s = (table_similarity(written, wanted, structure_only) for structure_only in (False, True))
    if not teds.exact:
        limits.reached["tree_size"] += 1
    return max(teds.value, 0.0), max(teds_s.value, 0.0)


def _html(tables: Sequence[Item], others: Sequence[Item]) -> str:
    rows = [row for table in tables for row in table.rows]
    texts = iter(_compared((cell.html for row in rows for cell in row), others))
    return write_table([replace(cell, html=escape(next(texts))) for cell in row] for row in rows)


def _compared(texts: Iterable[str], others: Sequence[Item]) -> list[str]:
    """Keep only the spaces that count in each text, and join broken words that the other side has whole."""
    whole = {word for item in others for word in _WORD.findall(item.text.replace(LINE_END_HYPHEN, ""))}

    def mended(word: re.Match[str]) -> str:
        joined = word[0].replace(LINE_END_HYPHEN, "")
        return joined if joined in whole else word[0].replace(LINE_END_HYPHEN, "-")

    text = Stream.of([f"{' '.join(text.replace(BULLET, ' ').split())}\n" for text in texts]).text
    return _WORD.sub(mended, text).split("\n")[:-1]


def heading_teds(reference: Sequence[Item], prediction: Sequence[Item], limits: Limits) -> float | None:
    """Return the TEDS of the outlines, or None if neither has a heading. The roots are not counted."""
    trees = []
    for side, other in ((reference, prediction), (prediction, reference)):
        titles = [(item.level, item.text) for item in side if item.level]
        labels = _compared((text for _, text in titles), [item for item in other if item.level])
        trees.append(
            outline([Heading(level, label) for (level, _), label in zip(titles, labels, strict=True)])
        )
    if (size := max(map(len, trees)) - 1) == 0:
        return None
    distance = tree_distance(trees[0], trees[1], ned_matrix)
    if not distance.exact:
        limits.reached["tree_size"] += 1
    return max(1 - distance.value / size, 0.0)


def predicted_latex(formula: Item, written: Sequence[Item]) -> str:
    """Return the LaTeX that is most like a formula, among the predicted items aligned with it."""
    displayed = r" \\ ".join(item.formulas[0] for item in written if item.kind == "formula")
    choices = [displayed, *(latex for item in written for latex in item.formulas)]
    return min(choices, key=lambda latex: Levenshtein.distance(drawn(latex), formula.text))
