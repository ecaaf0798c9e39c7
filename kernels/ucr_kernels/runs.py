"""What a tile of the attention matrix must visit, as runs of consecutive keys or queries."""

from typing import NamedTuple

import numpy as np


class Runs(NamedTuple):
    """Tile i visits `spans[offsets[i] : offsets[i + 1]]`: half-open, ascending and disjoint."""

    offsets: np.ndarray  # [tiles + 1]
    spans: np.ndarray  # [runs, 2]

    @property
    def owners(self) -> np.ndarray:
        """The tile of each run [runs]."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @property
    def lengths(self) -> np.ndarray:
        """The number of keys or queries that each tile visits [tiles]."""
        return np.diff(np.append(0, np.diff(self.spans).cumsum())[self.offsets])


class Visits(NamedTuple):
    """A tile's runs, cut into steps of one size. Only the last step of a masked run may be short."""

    whole: Runs  # every query sees every key
    masked: Runs


def key_runs(bounds: np.ndarray, height: int) -> Runs:
    """Return, for each tile of `height` queries, exactly the keys in their ranges [Tq, R, 2]."""
    query, slot = np.nonzero(bounds[..., 0] < bounds[..., 1])
    start, end = bounds[query, slot].T
    return _merge(query // height, start, end, -(-len(bounds) // height))


def key_visits(bounds: np.ndarray, tile: int, step: int) -> Visits:
    """Return, for each tile of `tile` queries, the keys that it reads in steps of `step`."""
    return _cut(key_runs(bounds, tile), _common_runs(bounds, tile), step)


def query_visits(bounds: np.ndarray, tile: int, step: int, keys: int) -> Visits:
    """Return, for each tile of `tile` keys, the queries that read it in steps of `step`."""
    sizes = step, len(bounds), tile, keys
    some = _turn(key_runs(bounds, step), *sizes, inside=False)
    return _cut(some, _turn(_common_runs(bounds, step), *sizes, inside=True), step)


def _common_runs(bounds: np.ndarray, height: int) -> Runs:
    """Return, for each tile of `height` queries, the keys that all of them read."""
    padded = np.pad(bounds, ((0, -len(bounds) % height), (0, 0), (0, 0)), mode="edge")
    padded = padded.reshape(len(padded) // height, -1, 2)
    start, end = np.sort(padded[..., 0]), np.sort(np.maximum(padded[..., 0], padded[..., 1]))
    # A query's ranges are disjoint, so these are the keys where `height` more have started than ended.
    start, end = start[:, height - 1 :], end[:, : end.shape[1] - height + 1]
    filled = start < end
    return _merge(np.nonzero(filled)[0], start[filled], end[filled], len(padded))


def _turn(runs: Runs, height: int, queries: int, size: int, keys: int, *, inside: bool) -> Runs:
    """Transpose runs of keys for each `height` queries into runs of queries for each `size` keys.

    A run counts for the tiles of keys that it touches, or only for those `inside` it.
    """
    start, end = runs.spans.T
    first, last = (-(-start // size), end // size) if inside else (start // size, -(-end // size))
    count = (last - first).clip(0)
    key_tile = np.arange(count.sum()) + np.repeat(first - (count.cumsum() - count), count)
    query = np.repeat(runs.owners, count) * height
    return _merge(key_tile, query, np.minimum(query + height, queries), -(-keys // size))


def _cut(runs: Runs, common: Runs, step: int) -> Visits:
    """Split runs into whole steps, which lie within `common`, and masked ones.

    Steps count from the start of a run, so that it takes the fewest.
    """
    pitch, tiles = runs.spans.max() + 1, len(runs.offsets) - 1
    (start, end), (low, high) = ((x.spans + pitch * x.owners[:, None]).T for x in (runs, common))
    origin = start[np.searchsorted(start, low, side="right") - 1]
    low, high = low + (origin - low) % step, high - (high - origin) % step
    low, high = low[low < high], high[low < high]
    start, end = np.sort(np.append(start, high)), np.sort(np.append(end, low))
    masked = _fold(start[start < end], end[start < end], pitch, tiles)
    return Visits(_fold(low, high, pitch, tiles), masked)


def _merge(tile: np.ndarray, start: np.ndarray, end: np.ndarray, tiles: int) -> Runs:
    """Return the union of each tile's non-empty intervals."""
    # Laid end to end on one axis, all tiles merge in one sweep: a run ends where every open interval has.
    pitch = end.max(initial=0) + 1
    start, end = np.sort(tile * pitch + start), np.sort(tile * pitch + end)
    gap = start[1:] > end[:-1]
    return _fold(np.append(start[:1], start[1:][gap]), np.append(end[:-1][gap], end[-1:]), pitch, tiles)


def _fold(start: np.ndarray, end: np.ndarray, pitch: int, tiles: int) -> Runs:
    """Build `Runs` from ascending runs on one axis, on which tile i begins at i * pitch."""
    return Runs(np.searchsorted(start, np.arange(tiles + 1) * pitch), np.stack([start, end], axis=1) % pitch)
