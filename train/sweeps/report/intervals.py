"""The bootstrap of `eval.compare`, over seeds as well as documents. The two are drawn independently."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eval.compare import SEED, difference, draws, interval
from train.sweeps.report.results import Scores


class Estimate(NamedTuple):
    value: float
    interval: list[float] | None  # None for one seed on one document


def estimate(seeds: Sequence[Scores], figure: str) -> Estimate | None:
    """None if no document has the figure."""
    if not seeds or not (present := _totals(seeds, figure)[..., 1] > 0).any():
        return None
    values = _resampled(seeds, figure)
    return Estimate(float(values[0]), interval(values) if present.sum() > 1 else None)


def paired(baseline: Sequence[Scores], variant: Sequence[Scores], figure: str) -> dict[str, Any] | None:
    """As `compare.difference`, over the seeds that both have. None if they share none, or no documents."""
    shared = {x.seed for x in baseline} & {x.seed for x in variant}
    sides = [
        sorted((x for x in side if x.seed in shared), key=lambda x: x.seed) for side in (baseline, variant)
    ]
    if not shared or sides[0][0].documents != sides[1][0].documents:
        return None
    has_figure = np.all([(_totals(side, figure)[..., 1] > 0).any(axis=0) for side in sides], axis=0)
    if not has_figure.any():
        return None
    return difference(
        figure, np.stack([_resampled(side, figure) for side in sides], 1), int(has_figure.sum())
    )


def _totals(seeds: Sequence[Scores], figure: str) -> np.ndarray:
    """[seed, document, numerator and denominator]"""
    return np.array([scores.totals[figure] for scores in seeds], float)


def _resampled(seeds: Sequence[Scores], figure: str) -> np.ndarray:
    """The figure in each resample. The draws depend only on the counts, so all variants get the same."""
    totals = _totals(seeds, figure)
    by_seed = np.tensordot(draws(totals.shape[1]), totals, (1, 1))  # [resample, seed, 2]
    sums = (draws(len(seeds), SEED + 1)[..., None] * by_seed).sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):  # a resample may hold no table, say
        return sums[:, 0] / sums[:, 1]
