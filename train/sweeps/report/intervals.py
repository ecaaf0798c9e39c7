"""Confidence intervals over both seeds and documents, and the rule that turns one into a verdict.

Every seed's model reads every document, so the two are crossed random effects. A bootstrap would not do: with
three seeds, its interval contains the true value only about three times in four.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from eval.compare import CONFIDENCE, FEWEST_DOCUMENTS
from eval.report.tables import lower_is_better
from train.sweeps.report.results import COSTS, Scores

FEWEST_SEEDS = 3  # a verdict from fewer is marked
DIGITS = 12  # beyond which a difference is rounding error


class Estimate(NamedTuple):
    value: float
    interval: list[float] | None  # None for one seed on one document


class Difference(NamedTuple):
    estimate: Estimate
    seeds: int  # the number that both sides have
    documents: int  # the number that have the metric on both sides


def estimate(seeds: Sequence[Scores], metric: str) -> Estimate | None:
    """Return a metric's value and interval over seeds and documents, or None if no document has it."""
    if not seeds or not (present := _has_metric(totals := _totals(seeds, metric))).any():
        return None
    value, deviations = _linearised(totals[:, present])
    if (interval := _interval(value, deviations)) is None:
        return Estimate(value, None)
    is_share = metric not in COSTS and (totals[..., 0] <= totals[..., 1]).all()
    return Estimate(value, np.clip(interval, 0, 1 if is_share else None).tolist())


def paired(baseline: Sequence[Scores], variant: Sequence[Scores], metric: str) -> Difference | None:
    """Return the variant minus the baseline over their shared seeds, or None if they share nothing."""
    shared = {x.seed for x in baseline} & {x.seed for x in variant}
    sides = [
        sorted((x for x in side if x.seed in shared), key=lambda x: x.seed) for side in (baseline, variant)
    ]
    if not shared or sides[0][0].documents != sides[1][0].documents:
        return None
    totals = [_totals(side, metric) for side in sides]
    present = np.array([_has_metric(side) for side in totals])  # [side, document]
    if not (documents := int(present.all(axis=0).sum())):
        return None
    (before, old), (after, new) = (_linearised(side[:, present.any(axis=0)]) for side in totals)
    value = round(after - before, DIGITS)
    return Difference(Estimate(value, _interval(value, new - old)), len(shared), documents)


def verdict(difference: Difference, metric: str, margin: float) -> str:
    if difference.documents < FEWEST_DOCUMENTS or difference.estimate.interval is None:
        return "too few documents"
    low, high = difference.estimate.interval
    if low > 0 or high < 0:
        word = "better" if (high < 0) == lower_is_better(metric) else "worse"
    else:
        word = "same" if -margin <= low and high <= margin else "unclear"
    if difference.seeds < FEWEST_SEEDS:
        return f"{word} ({difference.seeds} seed{'s' * (difference.seeds > 1)})"
    return word


def _totals(seeds: Sequence[Scores], metric: str) -> np.ndarray:
    """Return a metric's numerators and denominators, as [seed, document, 2]."""
    return np.array([scores.totals[metric] for scores in seeds], float)


def _has_metric(totals: np.ndarray) -> np.ndarray:
    """Return a mask [document] of the documents that have the metric."""
    return np.any(totals[..., 1] > 0, axis=0)


def _linearised(totals: np.ndarray) -> tuple[float, np.ndarray]:
    """Return a ratio of sums, and deviations [seed, document] whose mean has its variance (delta method)."""
    above, below = totals[..., 0], totals[..., 1]
    value = float(above.sum() / below.sum())
    return value, (above - value * below) / below.mean()


def _interval(value: float, deviations: np.ndarray) -> list[float] | None:
    """Return a t-interval from two-way analysis of variance, with Satterthwaite's degrees of freedom."""
    if deviations.size == 1:
        return None
    if 1 in deviations.shape:
        variance, freedom = deviations.var(ddof=1), deviations.size - 1.0
    else:
        seeds, documents = deviations.shape
        by_seed, by_document = deviations.mean(axis=1), deviations.mean(axis=0)
        residuals = deviations - by_seed[:, None] - by_document  # the deviations' own mean is 0
        # The mean squares of seeds, documents and the residual, and their degrees of freedom.
        freedoms = np.array([seeds - 1, documents - 1, (seeds - 1) * (documents - 1)])
        sums = [documents * (by_seed**2).sum(), seeds * (by_document**2).sum(), (residuals**2).sum()]
        squares = np.array(sums) / freedoms
        # The first two each contain the residual, which must count once. One that is below it adds nothing.
        counts = squares[:2] > squares[2]
        terms = squares * [*counts, 1 - counts.sum()]
        variance = terms.sum()
        freedom = max(variance**2 / (terms**2 / freedoms).sum(), freedoms.min()) if variance else 1.0
    half = stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance / deviations.size)
    return [round(float(end), DIGITS) for end in (value - half, value + half)]
