"""Clustering pages by their look, and drawing evenly from groups of them."""

import warnings
from collections.abc import Iterator, Sequence
from math import ceil, isqrt
from typing import BinaryIO

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from data_synth.curate.look import FEATURES

FITTED = 10_000  # pages that the centres are fitted to


def cluster(features: BinaryIO, pages: int, clusters: int | None, seed: int) -> np.ndarray:
    """Run k-means on a file of float32 [pages, FEATURES]. Return each page's cluster; 0 is the largest."""

    def chunks() -> Iterator[np.ndarray]:
        features.seek(0)
        while data := features.read(4 * FEATURES * FITTED):
            yield np.frombuffer(data, np.float32).reshape(-1, FEATURES)

    rng = np.random.default_rng(abs(seed))
    fitted = np.concatenate([chunk[rng.random(len(chunk)) < FITTED / pages] for chunk in chunks()])
    count = min(clusters or min(64, isqrt(pages // 2) or 1), len(np.unique(fitted, axis=0)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        centres, _ = kmeans2(fitted.astype(float), count, iter=20, minit="++", seed=rng)
    nearest = np.concatenate([vq(chunk, centres)[0] for chunk in chunks()])
    return np.argsort(np.argsort(-np.bincount(nearest), kind="stable"))[nearest]


def draw(rows: np.ndarray, levels: Sequence[np.ndarray], count: int) -> np.ndarray:
    """Draw `count` of the `rows`, preferring the earlier ones.

    Each of the `levels` gives every page a group. The count is shared evenly among the groups of the first,
    each share among those of the second, and so on. What a small group cannot fill goes to the others.
    """
    if not levels or count >= len(rows) or not count:
        return rows[:count]
    groups, drawn = sorted(_groups(rows, levels[:1]), key=len), []
    for index, group in enumerate(groups):
        drawn.append(draw(group, levels[1:], count // (len(groups) - index)))
        count -= len(drawn[-1])
    return np.concatenate(drawn)


def trim(rows: np.ndarray, levels: Sequence[np.ndarray], max_skew: float) -> np.ndarray:
    """Cut each combination of groups down to `max_skew` times the mean size, and return the rows left."""
    groups = _groups(rows, levels)
    return np.concatenate([group[: ceil(max_skew * len(rows) / len(groups))] for group in groups])


def _groups(rows: np.ndarray, levels: Sequence[np.ndarray]) -> list[np.ndarray]:
    keys = np.stack([level[rows] for level in levels])  # [levels, rows]
    order = np.lexsort(keys)
    return np.split(rows[order], 1 + np.flatnonzero(np.diff(keys[:, order]).any(axis=0)))
