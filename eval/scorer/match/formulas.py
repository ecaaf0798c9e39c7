"""v1.6's "multi-granularity adaptive matching": the best of several ways to match the formulas."""

from collections.abc import Iterator
from itertools import chain, compress, pairwise, product
from math import prod

import numpy as np
from rapidfuzz.distance import Levenshtein

from eval.scorer.cut.elements import Element
from eval.scorer.cut.rows import cases_as_arrays, element_rows
from eval.scorer.limits import comparison_cost
from eval.scorer.match.distances import assign, ned_matrix
from eval.scorer.match.lines import MatchLine, MatchRow, Normaliser, inline_last
from eval.scorer.match.quick import quick_match
from eval.scorer.match.sequences import align
from eval.scorer.records import TrueBlock
from eval.scorer.scan import peel

_MAX_REGROUPED_ROWS = 8
_MAX_REGROUPINGS = 128


def match_formulas(
    truths: list[MatchLine[TrueBlock]],
    quick_rows: list[MatchRow],
    elements: list[Element],
    normaliser: Normaliser,
) -> list[MatchRow]:
    """Match the formulas, and return a row for each line of the ground truth.

    Quirk: a prediction may be matched both here and as text.
    """
    if not truths:
        return []
    pool = sorted(elements, key=lambda element: (element.start, element.inline, element.end))
    rewritten = [element._replace(content=cases_as_arrays(element.content)) for element in pool]
    candidates = [(quick_rows, False)]
    candidates += [(rows, False) for rows in _candidates(truths, pool, normaliser)]
    if rewritten != pool:
        candidates += [(rows, True) for rows in _candidates(truths, rewritten, normaliser)]

    def is_valid(rows: list[MatchRow]) -> bool:
        return len(rows) == len(truths) and all(
            len(r.truths) == 1 and r.predicted_kind != "text" for r in rows
        )

    return min((pair for pair in candidates if is_valid(pair[0])), key=lambda pair: _rank(*pair))[0]


def _rank(rows: list[MatchRow], rewritten: bool) -> tuple[float, float, int, bool, int]:
    matched = [row for row in rows if row.lines]
    total = sum(row.cost for row in rows)
    edits = sum(Levenshtein.distance(row.reference, row.prediction) for row in matched)
    length = sum(max(len(row.reference), len(row.prediction)) for row in matched)
    sources = {line.slot.origin for row in matched for line in row.lines}
    return (
        round(total, 12),
        round(edits / length if length else 1, 12),
        -len(sources),
        not rewritten,
        -len(matched),
    )


def _candidates(
    truths: list[MatchLine[TrueBlock]], pool: list[Element], normaliser: Normaliser
) -> Iterator[list[MatchRow]]:
    limits = normaliser.limits
    lines = normaliser.predicted_lines(inline_last(pool), cut=False)
    yield quick_match(truths, lines, normaliser.profile, limits)[0]

    whole = normaliser.predicted_lines(pool, cut=False)
    yield _one_to_one(truths, whole)
    yield from align(truths, whole, limits)
    rows = [element_rows(element, normaliser.profile) for element in pool]
    if any(len(formula) > 1 for formula in rows):
        cut = normaliser.predicted_lines(chain.from_iterable(rows), cut=False)
        characters = [sum(len(line.text) for line in side) for side in (truths, cut)]
        for elements in _regroupings(pool, rows):
            if not limits.afford(
                "formula_search", len(cut) * (3 + len(truths) // 10) + comparison_cost(*characters)
            ):
                break
            yield _one_to_one(truths, normaliser.predicted_lines(elements, cut=False))
        yield from align(truths, cut, limits)


def _one_to_one(truths: list[MatchLine[TrueBlock]], lines: list[MatchLine[Element]]) -> list[MatchRow]:
    costs = ned_matrix([truth.text for truth in truths], [line.text for line in lines])
    # The official matrix is padded to a square. That decides ties only, so it is spared where it is large.
    if (size := max(costs.shape)) <= 1000:
        costs = np.pad(costs, [(0, size - side) for side in costs.shape], constant_values=1)
    partners = {row: [column] for row, column in assign(costs).items() if column < len(lines)}
    return [MatchRow.of([truth], lines, partners.get(row, [])) for row, truth in enumerate(truths)]


def _regroupings(pool: list[Element], rows: list[list[Element]]) -> Iterator[list[Element]]:
    """Yield the pool for each way of putting consecutive rows of the same formula back together."""
    regrouped = [1 < len(formula) <= _MAX_REGROUPED_ROWS for formula in rows]
    if not 1 < prod(2 ** (len(formula) - 1) for formula in compress(rows, regrouped)) <= _MAX_REGROUPINGS:
        return
    options = [_groupings(rows[index]) if regrouped[index] else [[whole]] for index, whole in enumerate(pool)]
    for choice in product(*options):
        yield list(chain.from_iterable(choice))


def _groupings(rows: list[Element]) -> Iterator[list[Element]]:
    def stack(start: int, end: int) -> Element:
        latex = r" \\ ".join(peel(row.content) for row in rows[start:end])
        return rows[start]._replace(content=rf"\[{latex}\]")

    for breaks in product((False, True), repeat=len(rows) - 1):
        yield [stack(*edges) for edges in pairwise([0, *compress(range(1, len(rows)), breaks), len(rows)])]
