"""v1.6's "multi-granularity adaptive matching": several ways to match the formulas, of which the best wins."""

from collections.abc import Iterator
from itertools import pairwise, product
from math import prod

import numpy as np
from rapidfuzz.distance import Levenshtein

from eval.scorer.cut.elements import Element
from eval.scorer.cut.rows import cases_as_arrays
from eval.scorer.limits import comparison_cost
from eval.scorer.match.distances import assign, ned, ned_matrix
from eval.scorer.match.lines import Line, Normaliser, Row, inline_last
from eval.scorer.match.quick import quick_match
from eval.scorer.match.sequences import align
from eval.scorer.records import Block
from eval.scorer.scan import peel

_MAX_REGROUPED_ROWS = 8
_MAX_REGROUPINGS = 128

Formulas = list[list[Line[Element]]]  # the lines of each predicted formula


def match_formulas(
    truths: list[Line[Block]], quick_rows: list[Row], elements: list[Element], normaliser: Normaliser
) -> list[Row]:
    """A row for each line of the ground truth. Quirk: a prediction may serve here and as text too."""
    if not truths:
        return []
    pool = sorted(elements, key=lambda element: (element.start, element.inline, element.end))
    rewritten = [element._replace(content=cases_as_arrays(element.content)) for element in pool]
    candidates = [(quick_rows, False)]
    candidates += [(rows, False) for rows in _candidates(truths, pool, normaliser)]
    if rewritten != pool:
        candidates += [(rows, True) for rows in _candidates(truths, rewritten, normaliser)]

    def is_valid(rows: list[Row]) -> bool:
        return len(rows) == len(truths) and all(
            len(r.truths) == 1 and r.predicted_kind != "text" for r in rows
        )

    return min((pair for pair in candidates if is_valid(pair[0])), key=lambda pair: _rank(*pair))[0]


def _rank(rows: list[Row], rewritten: bool) -> tuple[float, float, int, bool, int]:
    matched = [row for row in rows if row.lines]
    total = sum(ned(row.reference, row.prediction) for row in matched) + len(rows) - len(matched)
    edits = sum(Levenshtein.distance(row.reference, row.prediction) for row in matched)
    length = sum(max(len(row.reference), len(row.prediction)) for row in matched)
    sources = {line.source.end for row in matched for line in row.lines}  # rows keep their formula's end
    return (
        round(total, 12),
        round(edits / length if length else 1, 12),
        -len(sources),
        not rewritten,
        -len(matched),
    )


def _candidates(
    truths: list[Line[Block]], pool: list[Element], normaliser: Normaliser
) -> Iterator[list[Row]]:
    limits = normaliser.limits
    lines = normaliser.predicted_lines(inline_last(pool), cut=False)
    yield quick_match(truths, lines, normaliser.profile, limits)[0]

    whole = [lines for element in pool if (lines := normaliser.predicted_lines([element], cut=False))]
    cut = [
        [Line(r.text, r.source, r.source) for r in normaliser.predicted_lines([line.source])] or [line]
        for (line,) in whole
    ]
    yield _one_to_one(truths, [line for (line,) in whole])
    yield from align(truths, whole, limits)
    if any(len(rows) > 1 for rows in cut):
        size = sum(len(line.text) for rows in cut for line in rows)
        cost = len(truths) * len(cut) // 10 + comparison_cost(size, sum(len(truth.text) for truth in truths))
        for lines in _regroupings(whole, cut, normaliser):
            if not limits.afford("formula_search", cost):
                break
            yield _one_to_one(truths, lines)
        yield from align(truths, cut, limits)


def _one_to_one(truths: list[Line[Block]], lines: list[Line[Element]]) -> list[Row]:
    costs = ned_matrix([truth.text for truth in truths], [line.text for line in lines])
    # The official matrix is padded to a square. That decides ties only, so it is spared where it is large.
    if (size := max(costs.shape)) <= 1000:
        costs = np.pad(costs, [(0, size - side) for side in costs.shape], constant_values=1)
    partners = {row: [column] for row, column in assign(costs).items() if column < len(lines)}
    return [Row.of([truth], lines, partners.get(row, []), 0) for row, truth in enumerate(truths)]


def _regroupings(whole: Formulas, cut: Formulas, normaliser: Normaliser) -> Iterator[list[Line[Element]]]:
    """The lines for each way of putting consecutive rows of the same formula back together."""
    counts = [len(rows) if len(rows) <= _MAX_REGROUPED_ROWS else 1 for rows in cut]
    if not 1 < prod(2 ** (count - 1) for count in counts) <= _MAX_REGROUPINGS:
        return

    def stack(rows: list[Line[Element]]) -> Line[Element]:
        latex = r" \\ ".join(peel(row.source.content) for row in rows)
        element = rows[0].source._replace(content=rf"\[{latex}\]")
        return Line(normaliser.formula(element.content), element, element)

    def groupings(rows: list[Line[Element]]) -> Iterator[list[Line[Element]]]:
        for breaks in product((False, True), repeat=len(rows) - 1):
            edges = [0, *(row for row, is_break in enumerate(breaks, 1) if is_break), len(rows)]
            yield [stack(rows[start:end]) for start, end in pairwise(edges)]

    options = [
        groupings(rows) if count > 1 else [line] for line, rows, count in zip(whole, cut, counts, strict=True)
    ]
    for choice in product(*options):
        yield [line for lines in choice for line in lines]
