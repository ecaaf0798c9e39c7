"""The official "quick match" of text and formulas, which allows for paragraphs that were split or merged."""

from functools import partial

import numpy as np

from eval.scorer.cut.elements import Element
from eval.scorer.limits import Limits
from eval.scorer.match.distances import Matrix, assign, ned, ned_matrix
from eval.scorer.match.lines import Line, Row
from eval.scorer.match.runs import fuse
from eval.scorer.match.windows import Windows
from eval.scorer.profiles import FORMULA, IGNORABLE_CATEGORIES, Profile
from eval.scorer.records import Block

_REJECT_ABOVE = 0.7
_CONTAINED_BELOW = 0.4

Groups = dict[range, list[int]]  # predicted lines, and the lines of the ground truth that they stand for


def quick_match(
    truths: list[Line[Block]], lines: list[Line[Element]], profile: Profile, limits: Limits
) -> tuple[list[Row], set[int]]:
    """A row for every scored line of the ground truth, and the predicted lines that ignorable ones absorbed.

    Quirk: predicted lines that are left over cost nothing, so neither do invented or repeated paragraphs.
    """
    scored = [truth for truth in truths if truth.source.category not in IGNORABLE_CATEGORIES]
    if len(truths) == len(lines) == 1:
        return [Row.of([truth], lines, [0], ned(truth.text, lines[0].text)) for truth in scored], set()

    # Quirk: a real title that resembles the running header is absorbed too.
    ignorable = [truth.text for truth in truths if truth.source.category in IGNORABLE_CATEGORIES]
    absorbed = (ned_matrix(ignorable, [line.text for line in lines]) < profile.lock_threshold).any(axis=0)
    kept = np.flatnonzero(~absorbed).tolist()
    references, texts = [truth.text for truth in scored], [lines[index].text for index in kept]

    costs = ned_matrix(references, texts)
    groups = _assign_runs(references, texts, costs, fuse(references, texts, costs, profile, limits))
    left = _ungrouped(len(scored), groups)
    seekers = [row for row in left if not (profile.revised and scored[row].source.category == FORMULA)]
    unused = _add_contained(groups, seekers, references, texts, len(seekers) < len(left), limits)

    rows = []
    for run, members in groups.items():
        members.sort()
        cost = ned("".join(references[row] for row in members), " ".join(texts[run.start : run.stop]))
        rows.append(Row.of([scored[row] for row in members], lines, kept[run.start : run.stop], cost))
    left = _ungrouped(len(scored), groups)
    partners = assign(costs[np.ix_(left, unused)])
    rows += [Row.of([scored[left[i]]], lines, [kept[unused[j]]], 1.0) for i, j in partners.items()]
    rows += [Row.of([scored[row]], lines, [], 1.0) for i, row in enumerate(left) if i not in partners]
    return rows, set(np.flatnonzero(absorbed).tolist())


def _ungrouped(count: int, groups: Groups) -> list[int]:
    return sorted(set(range(count)).difference(*groups.values()))


def _assign_runs(references: list[str], texts: list[str], costs: Matrix, runs: list[range]) -> Groups:
    costs = costs[:, [run.start for run in runs]]
    fused = [column for column, run in enumerate(runs) if len(run) > 1]
    costs[:, fused] = ned_matrix(
        references, [" ".join(texts[line] for line in runs[column]) for column in fused]
    )
    return {
        runs[column]: [row] for row, column in assign(costs).items() if costs[row, column] <= _REJECT_ABOVE
    }


def _add_contained(
    groups: Groups,
    seekers: list[int],
    references: list[str],
    texts: list[str],
    others_left: bool,
    limits: Limits,
) -> list[int]:
    """Each seeker joins the first predicted line that contains it. Returns the lines that are still unused."""
    windows = Windows(
        [references[row] for row in seekers], texts, _CONTAINED_BELOW, partial(limits.spend, "containment")
    )

    def contains(line: int, seeker: int) -> bool:
        return windows.within(references[seekers[seeker]], texts[line])

    hits = []
    for seeker, row in enumerate(seekers):
        for line in np.flatnonzero(windows.possible[seeker]).tolist():
            if not limits.afford("containment", 1):
                break
            if contains(line, seeker):
                hits.append((line, row))
                break
    for line, row in sorted(hits):
        # Quirk: if the line is part of a longer run, its text now counts in two groups.
        groups.setdefault(range(line, line + 1), []).append(row)
    if len(hits) == len(seekers) and not others_left:
        return []

    # Quirk: a line that contains a seeker counts as used, even if the seeker has joined an earlier one.
    found = np.flatnonzero(np.isin(seekers, [row for _, row in hits]))
    unused = []
    for line in sorted(set(range(len(texts))).difference(*groups)):
        candidates = found[windows.possible[found, line]].tolist()
        if not (
            candidates and limits.afford("containment", 1) and any(contains(line, s) for s in candidates)
        ):
            unused.append(line)
    return unused
