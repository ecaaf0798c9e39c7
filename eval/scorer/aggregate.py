"""Aggregate pairs into a unit's totals, and units into the summary and its breakdowns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from eval.scorer.profiles import Rules
from eval.scorer.records import Pair, UnitScore

Summary = dict[str, float | None]
Totals = dict[str, tuple[float, int]]


def _pair_metrics(pair: Pair) -> dict[str, float]:
    measured = {"teds": pair.teds, "teds_s": pair.teds_s, "cdm": pair.cdm}
    return {f"{pair.kind}_{name}": value for name, value in measured.items() if value is not None}


def pair_totals(pairs: Iterable[Pair], profile: Rules) -> Totals:
    """Sum a unit's pairs into a numerator and denominator for each metric.

    Edit distance is pooled within the unit. TEDS and CDM weigh each page equally, or each table and formula
    if the unit is a document.
    """
    edits: dict[str, list[Pair]] = defaultdict(list)
    measured: dict[str, list[float]] = defaultdict(list)
    for pair in pairs:
        edits[f"{pair.kind}_edit"].append(pair)
        for metric, value in _pair_metrics(pair).items():
            measured[metric].append(value)
    totals: Totals = {}
    for metric, pooled in edits.items():
        if length := sum(pair.length for pair in pooled):
            totals[metric] = (sum(pair.edits for pair in pooled) / length, 1)
    for metric, values in measured.items():
        totals[metric] = (sum(values), len(values)) if profile.documents else (fmean(values), 1)
    return {metric: totals[metric] for metric in profile.metrics if metric in totals}


def add_cdm(
    scores: Sequence[UnitScore], profile: Rules, cdm: Callable[[list[tuple[str, str]]], Sequence[float]]
) -> list[UnitScore]:
    """Return the scores with CDM filled in. `cdm` is called once, on the `formula_pairs` of all of them."""
    formulas = [pair for score in scores for pair in score.formula_pairs]
    if len(results := cdm(formulas)) != len(formulas):
        raise ValueError(f"CDM gave {len(results)} values for {len(formulas)} pairs")
    values = iter(results)
    filled = []
    for score in scores:
        pairs = [replace(pair, cdm=next(values)) if pair.kind == "formula" else pair for pair in score.pairs]
        filled.append(replace(score, pairs=tuple(pairs), totals=score.totals | pair_totals(pairs, profile)))
    return filled


def summarise(scores: Iterable[UnitScore], profile: Rules) -> Summary:
    """Average the units' metrics as fractions, with `overall` from 0 to 100.

    A metric that no unit has is None, and so is an Overall that needs it.
    """
    sums: dict[str, float] = defaultdict(float)
    counts: dict[str, int] = defaultdict(int)
    for score in scores:
        for metric, (total, count) in score.totals.items():
            sums[metric] += total
            counts[metric] += count
    means = {metric: sums[metric] / count for metric, count in counts.items()}
    parts, overall = profile.overall, means.get("overall")
    if parts and all(metric in means for metric in parts):
        overall = 100 * fmean(1 - means[part] if part.endswith("_edit") else means[part] for part in parts)
    return {"overall": overall} | {metric: means.get(metric) for metric in profile.metrics}


def breakdown(scores: Iterable[UnitScore], profile: Rules) -> dict[str, Summary]:
    """Summarise the units that have each attribute, with their number under `units`."""
    groups = defaultdict(list)
    for score in scores:
        for attribute in score.attributes:
            groups[attribute].append(score)
    return {name: summarise(groups[name], profile) | {"units": len(groups[name])} for name in sorted(groups)}


def block_breakdown(scores: Iterable[UnitScore]) -> dict[str, Summary]:
    """Average the pairs that have each block attribute, with their number under `pairs`."""
    groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    counts: dict[str, int] = defaultdict(int)
    for pair in (pair for score in scores for pair in score.pairs if not pair.kind.startswith("truncated")):
        measured = {f"{pair.kind}_edit": pair.edits / max(pair.length, 1)} | _pair_metrics(pair)
        for attribute in pair.attributes:
            counts[attribute] += 1
            for metric, value in measured.items():
                groups[attribute][metric].append(value)
    means: dict[str, Summary] = {name: {"pairs": counts[name]} for name in sorted(groups)}
    for name, summary in means.items():
        summary.update((metric, fmean(values)) for metric, values in groups[name].items())
    return means
