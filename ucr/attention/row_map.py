"""Maps token indices to rows of KV-cache storage, for all the caches of a step at once."""

from collections.abc import Sequence

import numpy as np


class RowMap:
    """The block tables of several caches, joined so that one call searches them all.

    Each cache gives the start, end and shift [3, runs] of its runs of adjacent rows. The argument `owners`
    says which cache each index belongs to.
    """

    def __init__(self, runs: Sequence[np.ndarray]) -> None:
        start, end, shift = np.concatenate(runs, axis=1)
        self._pitch = end.max() + 1
        base = np.arange(len(runs)).repeat([part.shape[1] for part in runs]) * self._pitch
        self._start, self._end, self._shift = start + base, end + base, shift - base

    def rows_of(self, owners: np.ndarray | int, index: np.ndarray) -> np.ndarray:
        index = index + owners * self._pitch
        return index + self._shift[self._start.searchsorted(index, side="right") - 1]

    def ranges_of(self, owners: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Map ranges of indices [T, R, 2] to ranges of rows [T, R', 2], split where rows are not adjacent."""
        start, end = (bounds + owners[:, None, None] * self._pitch).reshape(-1, 2).T
        first = self._end.searchsorted(start, side="right")
        count = (self._start.searchsorted(end) - first) * (start < end)
        source = np.arange(len(count)).repeat(count)  # the range that each piece comes from
        piece = np.arange(len(source))
        run = piece + (first + count - count.cumsum())[source]
        low, high = np.maximum(start[source], self._start[run]), np.minimum(end[source], self._end[run])
        assert (high - low).sum() == np.maximum(end - start, 0).sum(), "a row was freed too early"
        token = source // bounds.shape[1]
        slot = piece - token.searchsorted(token)
        # A power of two, because Triton compiles its kernels anew for each number of ranges.
        ranges = np.zeros((len(bounds), 1 << int(slot.max(initial=0)).bit_length(), 2), dtype=np.int64)
        ranges[token, slot, 0], ranges[token, slot, 1] = low + self._shift[run], high + self._shift[run]
        return ranges
