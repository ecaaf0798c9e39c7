"""Compare two runs by their paired differences, with a bootstrap over the documents."""

import logging
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from scipy.special import stdtrit

from data_synth.marathon.styles import kind_of
from eval.report import print_comparison, write_comparison
from eval.report.tables import lower_is_better
from eval.rules import rules_of
from eval.scorer import Rules
from eval.summary import LONG_METRICS
from ucr.errors import InputError
from ucr.store.files import read_json, write_json
from ucr.store.outputs import Outputs

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RESAMPLES, SEED, CONFIDENCE = 10_000, 0, 0.95
# With fewer, even documents that all move the same way do so by chance more than one time in twenty.
FEWEST_DOCUMENTS = 6

Totals = dict[str, tuple[float, float]]  # a document's share of each metric's numerator and denominator


@dataclass(frozen=True)
class ScoredRun:
    label: dict[str, Any]
    truth: dict[str, Any]  # equal for two runs whose documents of one name are the same
    rules: Rules
    documents: dict[str, Totals]
    digests: dict[str, str]  # of each document, where the keys in `truth` do not decide its pages


def read_run(path: Path) -> ScoredRun:
    """Read a run's scores from its `metrics.json`, given that file or its folder."""
    file = path / "metrics.json" if path.is_dir() else path
    stored = read_json(file)
    try:
        bench, label = stored["bench"], {"path": str(path), "model": stored["model"]}
        is_marathon = bench["name"] == "marathon"
        keys = ("style", "seed", "min_pages", "max_pages") if is_marathon else ("sha256",)
        truth = {key: bench[key] for key in ("name", *keys)}
        if truth.get("style") == "prose":
            truth["signs"] = bench.get("signs") is not False
        if is_marathon:
            truth["repeats"] = bench.get("repeats", 1)
        if stored["format_version"] == 2:
            totals = {
                d["name"]: {metric: (float(a), float(b)) for metric, (a, b) in d["totals"].items()}
                for d in stored["documents"]
            }
            return ScoredRun(label, truth, rules_of(stored), totals, dict(bench.get("digests", {})))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{file}: not the metrics of an evaluation; name the `out` of `python -m eval`"
        ) from None
    raise InputError(f"{file}: format version {stored['format_version']} is unknown here; upgrade ucr")


def compare(before: Path, after: Path, out: Path) -> dict[str, Any]:
    """Write `comparison.json` and `comparison.html`. Differences are `after` minus `before`."""
    a, b = read_run(before), read_run(after)
    if a.rules.name != b.rules.name:
        raise InputError(
            f"{before} is scored by the rules {a.rules.name}, and {after} by {b.rules.name}; "
            "score both alike. predictions=DIR scores a run's predictions again, and runs no model"
        )
    for key, value in a.truth.items():
        if b.truth.get(key) != value:
            raise InputError(
                f"{before} and {after} have different ground truth (bench.{key}: {value} and "
                f"{b.truth.get(key)}); score both on the same"
            )
    names = [name for name in a.documents if name in b.documents]
    if not names:
        raise InputError(f"{before} and {after} have no document in common; score both on the same")
    if other := [name for name in names if a.digests.get(name) != b.digests.get(name)]:
        raise InputError(
            f"{before} and {after} have different ground truth ({other[0]} has other pages or labels, or no "
            "checksum); score both again, with the same bench.suite"
        )
    if unpaired := sorted(a.documents.keys() ^ b.documents.keys()):
        log.warning(
            "%d documents are in only one run, and are left out (missing=empty scores lost ones): %s",
            len(unpaired),
            ", ".join(unpaired[:5]),
        )

    wanted, parts = ("overall", *a.rules.metrics, *LONG_METRICS), a.rules.overall
    sides = [[run.documents[name] for name in names] for run in (a, b)]
    comparison = {
        "format_version": FORMAT_VERSION,
        "bench": a.truth | {"generated": a.truth.get("style", "works") != "works", "title": _title(a.truth)},
        "scorer": a.rules.name,
        "before": a.label,
        "after": b.label,
        "documents": len(names),
        "unpaired": unpaired,
        "bootstrap": {"resamples": RESAMPLES, "seed": SEED, "confidence": CONFIDENCE},
        "metrics": bootstrap(sides[0], sides[1], wanted, parts),
        "worse": _worse(names, sides[0], sides[1], parts or ("overall",), parts or a.rules.metrics),
    }
    outputs = Outputs(out, "comparison")
    outputs.check()
    with outputs.write() as staging:
        write_json(staging / "comparison.json", comparison)
        write_comparison(staging / "comparison.html", comparison)
    print_comparison(comparison, out)
    return comparison


def _title(truth: dict[str, Any]) -> str:
    return f"marathon ({kind_of(truth['style'])})" if "style" in truth else truth["name"]


def bootstrap(
    before: list[Totals], after: list[Totals], wanted: tuple[str, ...], overall: tuple[str, ...] = ()
) -> dict[str, dict[str, Any]]:
    """Bootstrap the difference in each metric that both runs have, and in Overall if they have its parts."""
    shared = [m for m in wanted if all(any(m in totals for totals in side) for side in (before, after))]
    totals = np.array([[[d.get(m, (0, 0)) for m in shared] for d in side] for side in (before, after)], float)
    count = len(before)
    totals = totals.reshape(2, count, len(shared), 2)  # [run, document, metric, numerator and denominator]
    sums = np.tensordot(draws(count), totals, (1, 1))  # [resample, run, metric, 2]
    with np.errstate(invalid="ignore"):  # a resample may hold no table, say
        values = dict(zip(shared, np.moveaxis(sums[..., 0] / sums[..., 1], 2, 0), strict=True))
    support = dict(zip(shared, (totals[..., 1] > 0).all(axis=0).sum(axis=0).tolist(), strict=True))
    if overall and all(part in values for part in overall):
        mean = np.mean(
            [1 - values[part] if lower_is_better(part) else values[part] for part in overall], axis=0
        )
        values, support["overall"] = {"overall": 100 * mean} | values, count
    return {metric: difference(metric, value, support[metric]) for metric, value in values.items()}


def draws(count: int) -> np.ndarray:
    """Return how often each item is drawn, as [resample, count]. The first row is the original sample."""
    drawn = np.random.default_rng(SEED).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return np.vstack([np.ones(count), drawn])


def interval(values: np.ndarray, documents: int) -> list[float]:
    """Return a t-interval from the spread of `values`, which has an entry for each row of `draws`.

    Percentiles would be too narrow: with six documents, they contain the true value about 85 times in 100.
    """
    freedom = max(documents - 1, 1)
    error = np.nanstd(values[1:]) * ((freedom + 1) / freedom) ** 0.5
    half = stdtrit(freedom, (1 + CONFIDENCE) / 2) * error
    return [float(values[0] - half), float(values[0] + half)]


def difference(metric: str, values: np.ndarray, documents: int) -> dict[str, Any]:
    """Return a metric's difference, interval and verdict from its `values` [resample, run]."""
    differences = (values[:, 1] - values[:, 0]).round(12)
    low, high = interval(differences, documents)
    if not np.nan_to_num(differences).any():
        verdict = "same"
    elif documents < FEWEST_DOCUMENTS:
        verdict = "too few documents"
    elif low <= 0 <= high:
        verdict = "unclear"
    else:
        verdict = "better" if (high < 0) == lower_is_better(metric) else "worse"
    return {
        "before": float(values[0, 0]),
        "after": float(values[0, 1]),
        "difference": float(differences[0]),
        "interval": [low, high] if documents > 1 else None,
        "documents": documents,
        "verdict": verdict,
    }


def _worse(
    names: list[str],
    before: list[Totals],
    after: list[Totals],
    parts: tuple[str, ...],
    shown: tuple[str, ...],
) -> list[dict[str, Any]]:
    """List the documents whose mean over `parts` fell, worst first, with the `shown` metrics that fell."""
    worse: list[dict[str, Any]] = []
    for name, a, b in zip(names, before, after, strict=True):
        pairs = {m: (a[m][0] / a[m][1], b[m][0] / b[m][1]) for m in (*parts, *shown) if m in a and m in b}
        gains = {m: old - new if lower_is_better(m) else new - old for m, (old, new) in pairs.items()}
        points = [gains[m] * (1 if m == "overall" else 100) for m in parts if m in gains]
        if points and (change := round(fmean(points), 9)) < 0:
            fell = {m: pairs[m] for m in sorted(gains, key=gains.__getitem__) if m in shown and gains[m] < 0}
            worse.append({"name": name, "points": change, "metrics": fell})
    return sorted(worse, key=lambda document: document["points"])
