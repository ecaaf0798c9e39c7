"""The official "quick match" of text and formulas, which allows for paragraphs that were split or merged."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from eval.scorer.cut.elements import Element
from eval.scorer.limits import Limits
from eval.scorer.match.distances import Matrix, assign, ned_matrix
from eval.scorer.match.lines import MatchLine, MatchRow
from eval.scorer.match.runs import fuse
from eval.scorer.match.windows import Windows
from eval.scorer.profiles import FORMULA, IGNORABLE_CATEGORIES, Profile
from eval.scorer.records import TrueBlock

_REJECT_ABOVE = 0.7
_CONTAINED_BELOW = 0.4

Groups = dict[range, list[int]]  # predicted lines, and the lines of the ground truth that they stand for


def quick_match(
    truths: list[MatchLine[TrueBlock]], lines: list[MatchLine[Element]], profile: Profile, limits: Limits
) -> tuple[list[MatchRow], set[int]]:
    """Return a row for each scored ground truth line, and the predicted lines that ignorable ones absorbed.

    Quirk: predicted lines that are left over cost nothing, so neither do invented or repeated paragraphs.
    """
    scored = [truth for truth in truths if truth.source.category not in IGNORABLE_CATEGORIES]
    if len(truths) == len(lines) == 1:
        return [MatchRow.of([truth], lines, [0]) for truth in scored], set()

    # Quirk: a real title that resembles the running header is absorbed too.
    ignorable = [truth.text for truth in truths if truth.source.category in IGNORABLE_CATEGORIES]
    absorbed = (ned_matrix(ignorable, [line.text for line in lines]) < profile.lock_threshold).any(axis=0)
    kept = np.flatnonzero(~absorbed).tolist()
    references, texts = [truth.text for truth in scored], [lines[index].text for index in kept]

    costs = ned_matrix(references, texts)
    groups = _assign_runs(references, texts, costs, fuse(references, texts, costs, profile, limits))
    left = sorted(_others(len(scored), groups.values()))
    seekers = [row for row in left if not (profile.revised and scored[row].source.category == FORMULA)]
    containing = _add_contained(groups, seekers, references, texts, len(seekers) < len(left), limits)

    rows = [
        MatchRow.of([scored[row] for row in sorted(members)], lines, kept[run.start : run.stop])
        for run, members in groups.items()
    ]
    left = _others(len(scored), groups.values())
    unused = _others(len(texts), [*groups, containing])
    partners = assign(costs[np.ix_(left, unused)])
    rows += [
        MatchRow.of([scored[left[i]]], lines, [kept[unused[j]]], leftover=True) for i, j in partners.items()
    ]
    rows += [MatchRow.of([scored[row]], lines, []) for i, row in enumerate(left) if i not in partners]
    return rows, set(np.flatnonzero(absorbed).tolist())


def _others(count: int, taken: Iterable[Iterable[int]]) -> list[int]:
    # Quirk: they come in the order of this very set, which breaks the ties among the leftovers.
    return list(set(range(count)) - set().union(*taken))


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
    """Add each seeker to the group of the first predicted line that contains it.

    Return the other predicted lines that contain a seeker.
    """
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
    return [
        line
        for line in _others(len(texts), groups)
        if (candidates := found[windows.possible[found, line]].tolist())
        and limits.afford("containment", 1)
        and any(contains(line, seeker) for seeker in candidates)
    ]
