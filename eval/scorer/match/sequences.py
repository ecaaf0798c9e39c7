"""Match formulas in their order, each line of the ground truth to a sequence of predicted ones."""

from collections.abc import Iterator
from itertools import combinations, pairwise

import numpy as np

from eval.scorer.cut.elements import Element
from eval.scorer.limits import Limits, comparison_cost
from eval.scorer.match.distances import lengths, ned_matrix
from eval.scorer.match.lines import MatchLine, MatchRow
from eval.scorer.records import TrueBlock

Sequence = tuple[int, ...]


def align(
    truths: list[MatchLine[TrueBlock]], lines: list[MatchLine[Element]], limits: Limits
) -> Iterator[list[MatchRow]]:
    """Yield the best alignment, and then the best one in which a sequence may skip rows of its formula."""
    has_rows = any(a.slot.origin == b.slot.origin for a, b in pairwise(lines))
    difference = abs(len(truths) - len(lines))
    longest = 12 if len(truths) > 1 and difference >= 2 else 10
    gaps = 2 if difference >= 3 else int(difference > 0 or len(lines) >= 4)
    for allowed in (0, gaps) if gaps and has_rows else (0,):
        sequences: list[list[Sequence]] = []
        sizes, reference = lengths([line.text for line in lines]).tolist(), sum(len(t.text) for t in truths)
        for start in range(len(lines)):
            sequences.append(list(_sequences(start, lines, longest, allowed)))
            size = sum(sizes[index] for sequence in sequences[-1] for index in sequence)
            cost = (
                len(sequences[-1]) * (len(truths) // 4 + 5)
                + 12 * len(truths)
                + comparison_cost(reference, size)
            )
            if not limits.afford("formula_search", cost):
                return
        yield _cheapest(truths, lines, sequences)


def _sequences(start: int, lines: list[MatchLine[Element]], longest: int, gaps: int) -> Iterator[Sequence]:
    yield (start,)
    for last in range(start + 1, min(start + longest + gaps, len(lines))):
        between = range(start + 1, last)
        if lines[last].slot.origin == lines[start].slot.origin:
            for count in range(max(len(between) + 2 - longest, 0), gaps + 1):
                for left_out in combinations(between, count):
                    yield (start, *(index for index in between if index not in left_out), last)
        elif last - start >= longest or any(line.slot.inline for line in lines[start : last + 1]):
            return
        else:
            yield (start, *between, last)


def _cheapest(
    truths: list[MatchLine[TrueBlock]], lines: list[MatchLine[Element]], sequences: list[list[Sequence]]
) -> list[MatchRow]:
    """Find the cheapest alignment, in which skipping a line of either side costs 1.

    Ties go to the lower pooled ratio, and then to fewer inline formulas.
    """
    flat = [sequence for starting in sequences for sequence in starting]
    # Quirk: the spaces that join a sequence stay in the scored string.
    texts = [" ".join(lines[index].text for index in sequence) for sequence in flat]
    references = [truth.text for truth in truths]
    costs, longer = ned_matrix(references, texts), np.maximum.outer(lengths(references), lengths(texts))
    inline = np.array([lines[sequence[0]].slot.inline for sequence in flat], dtype=float)
    after = np.array([sequence[-1] + 1 for sequence in flat], dtype=int)
    edges = np.cumsum([0, *map(len, sequences)]).tolist()

    def key(state: list[float]) -> tuple[float, float, float]:
        cost, edits, length, inlines = state
        return round(cost, 12), round(edits / length, 12) if length else 1, inlines

    # For the rest of the truths and the lines from each start: cost, edits, length and inline matches.
    states = [[float(len(lines) - start), 0, 0, 0] for start in range(len(lines) + 1)]
    moves: list[list[int | str]] = []
    for row in reversed(range(len(truths))):
        gains = np.column_stack([costs[row], np.rint(costs[row] * longer[row]), longer[row], inline])
        matched = np.array(states)[after] + gains
        lowest = np.minimum.reduceat(matched[:, 0], edges[:-1]) if flat else np.zeros(0)
        options: list[list[tuple[list[float], int | str]]] = [[] for _ in states]
        for index in np.flatnonzero(matched[:, 0] <= np.repeat(lowest, np.diff(edges)) + 1e-12).tolist():
            options[flat[index][0]].append((matched[index].tolist(), index))
        moves.insert(0, [0] * len(states))
        for start in reversed(range(len(states))):
            options[start].append(([states[start][0] + 1, *states[start][1:]], "skip truth"))
            if start < len(lines):
                options[start].append(([states[start + 1][0] + 1, *states[start + 1][1:]], "skip line"))
            states[start], moves[0][start] = min(options[start], key=lambda option: key(option[0]))

    rows, start = [], 0
    for truth, choices in zip(truths, moves, strict=True):
        while (move := choices[start]) == "skip line":
            start += 1
        if isinstance(move, int):
            rows.append(MatchRow.of([truth], lines, flat[move])._replace(prediction=texts[move]))
            start = flat[move][-1] + 1
        else:
            rows.append(MatchRow.of([truth], lines, []))
    return rows
