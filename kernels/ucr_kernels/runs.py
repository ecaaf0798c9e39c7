"""What a tile of the attention matrix must visit, as runs of consecutive keys or queries."""

from typing import NamedTuple

import numpy as np


class Runs(NamedTuple):
    """Tile i visits `spans[offsets[i] : offsets[i + 1]]`: half-open, ascending and disjoint."""

    offsets: np.ndarray  # [tiles + 1]
    spans: np.ndarray  # [runs, 2]


def key_runs(bounds: np.ndarray, height: int) -> Runs:
    """For each tile of `height` queries, exactly the keys in their ranges [Tq, R, 2]."""
    query, slot = np.nonzero(bounds[..., 0] < bounds[..., 1])
    start, end = bounds[query, slot].T
    return _merge(query // height, start, end, -(-len(bounds) // height))


def query_runs(bounds: np.ndarray, size: int, keys: int) -> Runs:
    """For each tile of `size` keys, the tiles of `size` queries that read any of it, in queries."""
    offsets, spans = key_runs(bounds, size)
    first = spans[:, 0] // size
    count = -(-spans[:, 1] // size) - first
    key_tile = np.arange(count.sum()) + np.repeat(first - (count.cumsum() - count), count)
    start = np.repeat(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), count) * size
    return _merge(key_tile, start, np.minimum(start + size, len(bounds)), -(-keys // size))


def _merge(tile: np.ndarray, start: np.ndarray, end: np.ndarray, tiles: int) -> Runs:
    """The union of each tile's non-empty intervals."""
    # Laid end to end on one axis, all tiles merge in one sweep: a run ends where every open interval has.
    pitch = end.max() + 1
    start, end = np.sort(tile * pitch + start), np.sort(tile * pitch + end)
    gap = start[1:] > end[:-1]
    start, end = start[np.append(True, gap)], end[np.append(gap, True)]
    return Runs(np.searchsorted(start, np.arange(tiles + 1) * pitch), np.stack([start, end], axis=1) % pitch)
