"""olmOCR-Bench's rules: a page's output passes or fails each of its tests (docs/olmocr-bench.md)."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from eval.olmocr.facts import TYPES, Fact
from eval.scorer import Rules, UnitScore

OLMOCR = "olmocr"
RESAMPLES, SEED, CONFIDENCE = 10_000, 0, 0.95


def olmocr_rules(categories: Iterable[str]) -> Rules:
    """Build the rules for these categories, each of which is a file of tests.

    Overall is the mean of their pass rates, whatever their sizes.
    """
    rates = tuple(f"passed_in_{category}" for category in categories)
    return Rules(OLMOCR, (*rates, *(f"passed_{kind}" for kind in TYPES)), rates, scores_missing=True)


def score_page(name: str, facts: Sequence[tuple[str, Fact]], *outputs: str) -> UnitScore:
    """Run a page's (category, test) pairs. A test passes if it holds in most of the outputs."""
    passed, counts, failed = Counter[str](), Counter[str](), {}
    for category, fact in facts:
        holds = 2 * sum(map(fact.holds_in, outputs)) > len(outputs)
        for metric in (f"passed_in_{category}", f"passed_{fact.type}"):
            passed[metric] += holds
            counts[metric] += 1
        if not holds:
            failed[fact.id] = fact.describe()
    totals = {metric: (float(passed[metric]), count) for metric, count in counts.items()}
    return UnitScore(name, (), totals, (), failed_tests=failed)


def overall_interval(rules: Rules, scores: Sequence[UnitScore]) -> dict[str, float]:
    """Return Overall's interval by the benchmark's own bootstrap, which draws tests within each category."""
    totals = [np.sum([score.totals.get(rate, (0, 0)) for score in scores], axis=0) for rate in rules.overall]
    passed, counts = np.array(totals).T
    if not counts.all():
        return {}
    # The number of passes among n tests drawn from n is binomial.
    drawn = np.random.default_rng(SEED).binomial(
        counts.astype(int), passed / counts, (RESAMPLES, len(counts))
    )
    low, high = 100 * np.quantile((drawn / counts).mean(axis=1), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return {"overall_low": float(low), "overall_high": float(high), "tests": int(counts.sum())}
