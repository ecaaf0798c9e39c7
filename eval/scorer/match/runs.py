"""Fuse runs of predicted lines that are the pieces of one line of the ground truth."""

from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import LCSseq

from eval.scorer.limits import Limits, comparison_cost
from eval.scorer.match.distances import Matrix, lengths, ned
from eval.scorer.match.windows import Windows
from eval.scorer.profiles import Profile

_WINDOW_THRESHOLD = 0.6
_MAX_REVISED_RUN = 160
# The budget of the search is ample for a page, and grows for a document.
_PAGE_OF_LINES, _STEPS_PER_LINE = 100, 10_000


class Proposal(NamedTuple):
    cost: float
    start: int
    end: int


def fuse(truths: list[str], lines: list[str], costs: Matrix, profile: Profile, limits: Limits) -> list[range]:
    """Partition the lines into ranges: one for each winning run, and one for each other line."""
    close = costs < profile.lock_threshold
    seekers, free = np.flatnonzero(~close.any(axis=1)), np.flatnonzero(~close.any(axis=0))
    ends = {}
    if len(seekers) and len(free):
        limits.grant("run_search", max(len(seekers) - _PAGE_OF_LINES, 0) * _STEPS_PER_LINE)
        search = _Search([truths[row] for row in seekers], lines, free, profile, limits)
        proposals = [search.best_run(index, costs[row]) for index, row in enumerate(seekers)]
        ends = {run.start: run.end for run in resolve_overlaps(proposals)}
    ranges, start = [], 0
    while start < len(lines):
        ranges.append(range(start, start := ends.get(start, start + 1)))
    return ranges


class _Search:
    """Finds each line's best run. The official scorers try every free start; this skips hopeless ones."""

    def __init__(
        self, truths: list[str], lines: list[str], free: np.ndarray, profile: Profile, limits: Limits
    ) -> None:
        self.truths, self.lines, self.free, self.limits = truths, lines, free, limits
        self.longest = _MAX_REVISED_RUN if profile.revised else len(lines)
        # Every run has a line with an even index, so it is enough to sift those.
        self.even = free[(free % 2 == 0) & (np.isin(free + 1, free) | np.isin(free - 1, free))]
        spend = partial(limits.spend, "run_search")
        self.windows = Windows([lines[line] for line in self.even], truths, _WINDOW_THRESHOLD, spend)
        self.sizes = lengths(lines)
        self.offsets = np.concatenate([[0], np.cumsum(self.sizes + 1)])  # in the lines joined by spaces
        self.repeats = _repeats(lines)

    def best_run(self, index: int, costs: Matrix) -> Proposal:
        truth, start = self.truths[index], int(self.free[costs[self.free].argmin()])
        best = Proposal(costs[start], start, start + 1)
        even = self.even[self.windows.possible[:, index]]
        starts = np.intersect1d(np.concatenate([even - 1, even, even + 1]), self.free)
        starts = starts[self.sizes[starts] <= len(truth)]
        # A run ends at the first line that cannot be in the truth, or once it is longer than the truth.
        breaks = np.setdiff1d(starts + 1, starts)
        overlong = np.searchsorted(self.offsets, self.offsets[starts] + len(truth) + 1, side="right")
        ends = np.minimum(breaks[np.searchsorted(breaks, starts)], np.maximum(overlong, starts + 2))
        ends = np.minimum(ends, starts + self.longest)
        # Each character that a run lacks costs an edit, and a run that occurred earlier wins any tie.
        bounds = (len(truth) - (self.offsets[ends] - self.offsets[starts] - 1)) / len(truth)
        hopeful = (ends - starts > np.maximum(self.repeats[starts], 1)) & (bounds <= best.cost)
        candidates = zip(
            bounds[hopeful].tolist(), starts[hopeful].tolist(), ends[hopeful].tolist(), strict=True
        )
        for bound, start, end in sorted(candidates):
            if bound > best.cost or not self.limits.afford("run_search"):
                break
            # So does each character of the truth that the longest run from here does not share.
            text = " ".join(self.lines[start:end])
            self.limits.spend("run_search", comparison_cost(len(truth), len(text)) + (end - start) // 50)
            if (len(truth) - LCSseq.similarity(truth, text)) / len(truth) <= best.cost:
                run = self._grow(truth, Proposal(costs[start], start, start + 1), end)
                best = run if run[:2] <= best[:2] else best
        return best

    def _grow(self, truth: str, run: Proposal, end: int) -> Proposal:
        text = self.lines[run.start]
        if not self.windows.within(text, truth, inclusive=True):
            return run
        for line in range(run.end, end):
            text += " " + self.lines[line]
            self.limits.spend("run_search", comparison_cost(len(truth), len(text)))
            if (cost := ned(truth, text)) > run.cost or not self.windows.within(self.lines[line], truth):
                break
            run = Proposal(cost, run.start, line + 1)
        return run


def _repeats(lines: list[str]) -> np.ndarray:
    """Count from each line how many lines repeat those that followed its previous occurrence."""
    seen: dict[str, int] = {}
    previous = []
    for index, line in enumerate(lines):
        previous.append(seen.get(line))
        seen[line] = index
    repeats = np.zeros(len(lines), dtype=int)
    for index in reversed(range(len(lines))):
        if (earlier := previous[index]) is not None:
            continues = index + 1 < len(lines) and previous[index + 1] == earlier + 1
            repeats[index] = 1 + (repeats[index + 1] if continues else 0)
    return repeats


def resolve_overlaps(proposals: list[Proposal]) -> list[Proposal]:
    """Choose the alternative with the lowest mean cost in each cluster of overlapping proposals."""
    clusters: list[list[list[Proposal]]] = []
    reach = 0
    for proposal in sorted(proposals, key=lambda proposal: proposal.start):
        if proposal.start >= reach:
            clusters.append([])
        reach, placed = max(reach, proposal.end), False
        for runs in clusters[-1]:  # the runs are in order, so only the last can be in the way
            if runs[-1][1:] == proposal[1:]:
                runs[-1], placed = min(runs[-1], proposal), True
            elif runs[-1].end <= proposal.start:
                runs.append(proposal)
                placed = True
        if not placed:
            clusters[-1].append([proposal])
    return [run for cluster in clusters for run in min(cluster, key=lambda runs: fmean(r.cost for r in runs))]
