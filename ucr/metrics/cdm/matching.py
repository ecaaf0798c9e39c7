"""The score of two renderings: tokens are paired, and the pairs that keep their places count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ucr.metrics.cdm.commands import plain_name
from ucr.metrics.cdm.tex import Glyph

PLACE_WEIGHT, ORDER_WEIGHT = 0.05, 0.15


@dataclass(frozen=True)
class Matching:
    synonym_cost: float
    rounds: int  # of RANSAC. Each fits what the last left over, so a formula may be broken into lines.
    sample: int
    tolerance: float  # pixels at 200 dpi
    trials: int
    seed: int
    both_empty: float  # the score of two formulas that draw nothing


V1_6 = Matching(synonym_cost=0.005, rounds=5, sample=2, tolerance=30, trials=500, seed=2026, both_empty=1.0)
V1_5 = Matching(synonym_cost=0.05, rounds=3, sample=3, tolerance=25, trials=50, seed=42, both_empty=0.0)


def score(reference: Sequence[Glyph], prediction: Sequence[Glyph], matching: Matching) -> float:
    """Return the F1 score of the tokens, rounded as the official scorer does."""
    if not reference or not prediction:
        return 0.0 if reference or prediction else matching.both_empty
    sides = (reference, prediction)
    names = [np.array([glyph[0] for glyph in side]) for side in sides]
    plain = [np.array([plain_name(glyph[0]) for glyph in side]) for side in sides]
    boxes = [np.array([glyph[1:] for glyph in side]) for side in sides]  # [tokens, 4]
    places = [side / np.tile(side[:, 2:].max(axis=0).clip(min=1), 2) for side in boxes]
    orders = [np.arange(len(side)) / len(side) for side in sides]

    alike = plain[0][:, None] == plain[1]
    cost = np.where(names[0][:, None] == names[1], 0, np.where(alike, matching.synonym_cost, 1))
    cost += PLACE_WEIGHT * cdist(*places, "cityblock") / 4 + ORDER_WEIGHT * abs(
        orders[0][:, None] - orders[1]
    )
    rows, columns = linear_sum_assignment(cost)
    source, target = ((side[:, :2] + side[:, 2:]) / 2 for side in (boxes[0][rows], boxes[1][columns]))
    kept = _in_place(source, target, matching) & alike[rows, columns]
    return round(2 * int(kept.sum()) / (len(reference) + len(prediction)), 3)


def _in_place(source: np.ndarray, target: np.ndarray, matching: Matching) -> np.ndarray:
    """Mark the pairs [pairs] whose centres [pairs, 2] one of a few shifts and scalings explains."""
    kept = np.full(len(source), len(source) <= matching.sample)
    rng = np.random.default_rng(matching.seed)
    for _ in range(matching.rounds):
        left = np.flatnonzero(~kept)
        if len(left) <= matching.sample:
            break
        kept[left] = _ransac(source[left], target[left], matching, rng)
    return kept


def _ransac(
    source: np.ndarray, target: np.ndarray, matching: Matching, rng: np.random.Generator
) -> np.ndarray:
    drawn = rng.random((matching.trials, len(source))).argpartition(matching.sample)[:, : matching.sample]
    samples = np.stack([source[drawn], target[drawn]])  # [2, trials, sample, 2]
    centres = samples.mean(axis=2, keepdims=True)
    spreads = np.linalg.norm(samples - centres, axis=-1).mean(axis=-1)  # [2, trials]
    scale = (spreads[1] / (spreads[0] + 1e-10))[:, None, None]
    errors = np.linalg.norm(scale * (source - centres[0]) + centres[1] - target, axis=-1)  # [trials, pairs]
    fits = errors < matching.tolerance
    return fits[np.lexsort(((errors**2).sum(axis=1), -fits.sum(axis=1)))[0]]
