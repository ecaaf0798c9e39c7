"""Test whether a short line occurs, with errors, inside a long one."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from eval.scorer.limits import comparison_cost
from eval.scorer.match.distances import code_points, distinct, lengths


class Windows:
    """Speeds up the official test, which takes the best of all the long line's windows of the short length.

    One distance to a stretch of the long line rules out all the windows in it: no window is closer than
    that distance less the stretch's surplus length. `possible` [shorts, longs] holds the pairs that this
    leaves, and `within` decides one of them.
    """

    def __init__(
        self, shorts: Sequence[str], longs: Sequence[str], threshold: float, spend: Callable[[int], None]
    ) -> None:
        self.threshold, self.spend = threshold, spend
        self._known: dict[tuple[str, str, bool], bool] = {}
        (a, a_indices), (b, b_indices) = distinct(shorts), distinct(longs)
        self.possible = self._sift(a, b)[np.ix_(a_indices, b_indices)]

    def within(self, short: str, long: str, inclusive: bool = False) -> bool:
        """Return whether any window's normalised distance is below the threshold, or at it if `inclusive`."""
        if (key := (short, long, inclusive)) not in self._known:
            self._known[key] = short in long or self._search(short, long, inclusive)
        return self._known[key]

    def _stride(self, size: int) -> int:
        """Return the step between stretches.

        A longer step is faster, but lets more unrelated text through.
        """
        return max(4, int(size * 1.5 * (0.8 - self.threshold)))

    def _search(self, short: str, long: str, inclusive: bool) -> bool:
        size, stride = len(short), self._stride(len(short))
        edits = int(size * self.threshold) + 1
        while edits / size > self.threshold or (edits / size == self.threshold and not inclusive):
            edits -= 1
        last = len(long) - size
        pending = [(start, min(start + stride - 1, last)) for start in range(0, last + 1, stride)]
        while pending:
            first, last = pending.pop()
            self.spend(comparison_cost(size, size))
            surplus = last - first
            if Levenshtein.distance(short, long[first : last + size]) - surplus <= edits:
                if not surplus:
                    return True
                pending += [(first, first + surplus // 2), (first + surplus // 2 + 1, last)]
        return False

    def _sift(self, shorts: list[str], longs: list[str]) -> NDArray[np.bool_]:
        possible = np.zeros((len(shorts), len(longs)), dtype=bool)
        sizes, folded = lengths(shorts), [_fold(long) for long in longs]
        low = 1
        while low <= min(max(sizes, default=0), max(map(len, longs), default=0)):
            # Lines of about the same length share their stretches.
            high, stride = low + max(3, low // 8), self._stride(low)
            if len(rows := np.flatnonzero((low <= sizes) & (sizes <= high))):
                starts = [range(0, len(long) - low + 1, stride) for long in folded]
                stretches = [
                    long[start : start + high + stride - 1]
                    for long, offsets in zip(folded, starts, strict=True)
                    for start in offsets
                ]
                owners = np.repeat(np.arange(len(longs)), lengths(starts))
                widths = lengths(stretches)
                for batch in np.array_split(rows, len(rows) * len(stretches) // 4_000_000 + 1):
                    edits = cdist(
                        [_fold(shorts[row]) for row in batch], stretches, scorer=Levenshtein.distance
                    )
                    size = sizes[batch, None]
                    row, stretch = np.nonzero(
                        edits <= widths + (size * self.threshold + 1e-9).astype(int) - size
                    )
                    possible[batch[row], owners[stretch]] = True
            low = high + 1
        return possible & (sizes[:, None] <= lengths(longs))


def _fold(text: str) -> bytes:
    """Reduce each character to one byte, which compares faster. Collisions can only lower a distance."""
    return code_points(text).astype(np.uint8).tobytes()
