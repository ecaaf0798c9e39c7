"""Align two long texts character by character, in about linear time.

Stretches that both texts share, and that the reference has only once, are taken as aligned. The gaps between
them are short, and are aligned by Levenshtein's algorithm. The edit distance is therefore never understated.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein, Prefix

from eval.strict.stream import Indices, Mask, Stream

ANCHOR = 10  # characters
MAX_CELLS = 4_000_000_000  # of Levenshtein's table for one gap, which takes under a second
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Run = tuple[int, int, int]  # where it starts in the reference and in the prediction, and its length


@dataclass(frozen=True)
class Alignment:
    partners: Indices  # for each character of the reference, its index in the prediction, or -1
    equal: Mask  # for each character of the reference, whether its partner is the same
    anchored: Mask  # for each character of the prediction, whether it is in a shared stretch
    anchors: Indices  # [2, n]: where each anchor starts on either side, also those that are out of order
    approximated: int  # gaps that were too large to align exactly


def align(reference: Stream, prediction: Stream) -> Alignment:
    anchors = _anchors(reference.codes, prediction.codes)
    shared = _runs(anchors[:, _ascending(anchors[1])])
    runs, approximated, i, j = list(shared), 0, 0, 0
    for start, other_start, length in [*shared, (len(reference), len(prediction), 0)]:
        a, b = reference.text[i:start], prediction.text[j:other_start]
        if a and b:
            pieces = _pieces(a, b)
            approximated += len(pieces) > 1
            runs += [run for piece in pieces for run in _gap_runs(a, b, piece, i, j)]
        i, j = start + length, other_start + length

    partners, anchored = np.full(len(reference), -1), np.zeros(len(prediction), bool)
    left, right = _expanded(runs)
    partners[left] = right
    equal = np.zeros(len(reference), bool)
    equal[left] = reference.codes[left] == prediction.codes[right]
    anchored[_expanded(shared)[1]] = True
    return Alignment(partners, equal, anchored, anchors, approximated)


def _hashes(codes: NDArray[np.uint32]) -> NDArray[np.uint64]:
    count = max(len(codes) - ANCHOR + 1, 0)
    hashes = np.zeros(count, np.uint64)
    for offset in range(ANCHOR):
        hashes = hashes * _MULTIPLIER + codes[offset : offset + count]
    return hashes


def _anchors(reference: NDArray[np.uint32], prediction: NDArray[np.uint32]) -> Indices:
    """Return the anchors' starts [2, n] in the reference's order.

    A prediction may loop, so an anchor that it has several times is taken at its first place.
    """
    wanted, starts, counts = np.unique(_hashes(reference), return_index=True, return_counts=True)
    written, other_starts = np.unique(_hashes(prediction), return_index=True)
    _, left, right = np.intersect1d(wanted[counts == 1], written, assume_unique=True, return_indices=True)
    anchors = np.stack([starts[counts == 1][left], other_starts[right]])
    return anchors[:, np.argsort(anchors[0])]


def _ascending(values: Indices) -> Indices:
    """Return the indices of a longest ascending subsequence."""
    if (np.diff(values) > 0).all():
        return np.arange(len(values))
    tails: list[int] = []  # the smallest value that a subsequence of each length can end with
    ranks = []
    for value in values.tolist():
        rank = len(tails) if not tails or value > tails[-1] else bisect_left(tails, value)
        tails[rank : rank + 1] = [value]
        ranks.append(rank)
    chosen, rank = [], len(tails) - 1
    for index in reversed(range(len(ranks))):
        if ranks[index] == rank:
            chosen.append(index)
            rank -= 1
    return np.array(chosen[::-1])


def _runs(anchors: Indices) -> list[Run]:
    """Join overlapping anchors into stretches that do not overlap."""
    if not anchors.size:
        return []
    starts, shifts = anchors[0], anchors[1] - anchors[0]
    breaks = np.flatnonzero((np.diff(shifts) != 0) | (np.diff(starts) > ANCHOR))
    first, last = np.append(0, breaks + 1), np.append(breaks, len(starts) - 1)
    lengths = starts[last] - starts[first] + ANCHOR
    # A short stretch that lines up with neither neighbour is likely a phrase that two passages share.
    lines_up = np.pad(abs(np.diff(shifts[first])) <= 2 * ANCHOR, 1)
    trusted = (lengths >= 2 * ANCHOR) | lines_up[:-1] | lines_up[1:]
    runs, end, other_end = [], 0, 0
    for i, j, length in np.vstack([anchors[:, first], lengths]).T[trusted].tolist():
        overlap = max(end - i, other_end - j, 0)
        if overlap < length:
            runs.append((i + overlap, j + overlap, length - overlap))
            end, other_end = i + length, j + length
    return runs


def _pieces(a: str, b: str) -> list[tuple[slice, slice]]:
    """Cut a large gap into even pieces, unless its sides are similar enough for a banded alignment."""
    band = 5 * MAX_CELLS // max(len(a), len(b))
    if len(a) * len(b) <= MAX_CELLS or Levenshtein.distance(a, b, score_cutoff=band, score_hint=64) <= band:
        return [(slice(0, len(a)), slice(0, len(b)))]
    same = Prefix.similarity(a, b)
    count = (len(a) - same) * (len(b) - same) // MAX_CELLS + 1
    cuts = [[0, *np.linspace(same, len(side), count + 1, dtype=int)[1:].tolist()] for side in (a, b)]
    return [(slice(*left), slice(*right)) for left, right in zip(*map(pairwise, cuts), strict=True)]


def _gap_runs(a: str, b: str, piece: tuple[slice, slice], i: int, j: int) -> Iterator[Run]:
    left, right = piece
    for tag, start, end, other_start, _ in Levenshtein.opcodes(a[left], b[right], score_hint=64).as_list():
        if tag in ("equal", "replace"):
            yield i + left.start + start, j + right.start + other_start, end - start


def _expanded(runs: list[Run]) -> tuple[Indices, Indices]:
    """Return the index of each character of the runs, on either side."""
    left, right, lengths = np.array(runs, np.intp).reshape(-1, 3).T
    steps = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return np.repeat(left, lengths) + steps, np.repeat(right, lengths) + steps
