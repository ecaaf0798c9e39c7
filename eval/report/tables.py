"""The tables and notes that the terminal and the HTML pages share, as text."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from eval.rules import rules_of

# What a reader must know about rules that are not a published benchmark's own.
_RULES = {
    "strict": "Scored by ucr's strict rules, so these scores cannot be compared with published ones.",
    "text_layer": "There are no references, so the PDFs' text layer stands in. It can be wrong, and it has "
    "no tables, formulas or reading order. A parser that copies it, as check=true does, is favoured.",
}


class ReportTable(NamedTuple):
    columns: Sequence[str]
    rows: list[list[str]]


def lower_is_better(metric: str) -> bool:
    return metric.endswith(("_edit", "_rate", "_ms", "_mb", "_per_page"))


def show(value: Any, key: str = "", sign: str = "") -> str:
    if value is None:
        return "-"
    if key.endswith("_bytes"):
        return f"{value / 1e6:,.1f} MB"
    if isinstance(value, float):
        return (
            f"{value:{sign}.2f}"
            if key.startswith("overall") or key in ("points", "tokens_per_second")
            else f"{value:{sign}.4f}"
        )
    return f"{value:,}" if isinstance(value, int) else str(value)


def label(metric: str) -> str:
    return f"{metric} {'↓' if lower_is_better(metric) else '↑'}"


def scored_keys(metrics: dict[str, Any]) -> tuple[str, ...]:
    return ("overall", *rules_of(metrics).metrics)


def scores(metrics: dict[str, Any], models: int | None = None) -> ReportTable:
    """Tabulate the measured scores beside the published ones of the first `models` models."""
    published = dict(list(metrics["published"].items())[:models])
    rows = []
    for key in scored_keys(metrics):
        measured = "absent" if metrics["summary"][key] is None else show(metrics["summary"][key], key)
        theirs = [scores.get(key) for scores in published.values()]
        # The reports give edit distances to three places.
        cells = [f"{x:.3f}" if x is not None and lower_is_better(key) else show(x, key) for x in theirs]
        rows.append([label(key), measured, *cells])
    return ReportTable(["metric", "measured", *(f"published: {model}" for model in published)], rows)


def long_outputs(metrics: dict[str, Any]) -> ReportTable:
    scored = scored_keys(metrics)
    others = {key: x for key, x in metrics["summary"].items() if key not in scored and x is not None}
    return ReportTable(["metric", "measured"], [[key, show(value, key)] for key, value in others.items()])


def records(rows: Iterable[dict[str, Any]], keys: Iterable[str] | None = None) -> ReportTable:
    """Tabulate the rows, with a column for each key that has a value in at least one of them."""
    rows = list(rows)
    wanted = keys or dict.fromkeys(key for row in rows for key in row)
    columns = [key for key in wanted if any(row.get(key) is not None for row in rows)]
    return ReportTable(columns, [[show(row.get(key), key) for key in columns] for row in rows])


def notes(metrics: dict[str, Any]) -> list[str]:
    """Return the notes that a reader needs before quoting a score."""
    found, bench, missing = [], metrics["bench"], metrics["missing"]
    if bench["generated"]:
        found.append("These documents are generated. The rules are MarathonDocBench's; the scores are not.")
    elif bench["name"] == "marathon":
        works = ", ".join(bench["digests"])
        found.append(f"These are real works that ucr has typeset, and not MarathonDocBench: {works}.")
    if metrics["scorer"] in _RULES:
        found.append(_RULES[metrics["scorer"]])
    elif bench["name"] == "folder":
        found.append(
            "Scored by MarathonDocBench's rules, which overlook signs, punctuation and invented text."
        )
    scans, pictured = bench.get("documents_without_text", ()), bench.get("pages_without_text", {})
    if scans or pictured:
        pages = sum(map(len, pictured.values()))
        found.append(
            f"Documents without a text layer, left out: {len(scans)}. Such pages in the others: {pages}."
        )
    if metrics["published"] and not bench["whole"]:
        found.append("The published scores are for the whole benchmark, and the measured ones are not.")
    if count := len(missing["documents"]):
        treatment = (
            "scored as empty" if missing["scored_as_empty"] else "left out, which can raise the scores"
        )
        if missing["scored_as_empty"] and metrics["scorer"] == "olmocr":
            treatment = "and all their tests fail"
        found.append(f"Missing predictions: {count}, {treatment}.")
    reasons: dict[str, list[str]] = {}
    for metric, reason in metrics["absent"].items():
        reasons.setdefault(reason, []).append(metric)
    found += [f"Absent: {', '.join(names)} ({reason})." for reason, names in reasons.items()]
    if count := len(metrics["cdm_failures"]):
        found.append(f"Formulas that TeX could not render: {count}. They score 0; see cdm_failures.")
    if limits := ", ".join(f"{name}: {count}" for name, count in metrics["limits"].items()):
        found.append(f"Size limits of the scorer were reached ({limits}).")
    return found


def differences(comparison: dict[str, Any]) -> ReportTable:
    rows = []
    for key, row in comparison["metrics"].items():
        interval = " to ".join(show(end, key, "+") for end in row["interval"] or ()) or "-"
        values = [show(row["before"], key), show(row["after"], key), show(row["difference"], key, "+")]
        rows.append([label(key), *values, interval, row["verdict"]])
    interval = f"{comparison['bootstrap']['confidence']:.0%} interval"
    return ReportTable(["metric", "before", "after", "difference", interval, "verdict"], rows)


def worse(comparison: dict[str, Any], metrics: int | None = None) -> ReportTable:
    """Tabulate the documents that got worse, each with up to `metrics` of the metrics that fell most."""
    rows = []
    for document in comparison["worse"]:
        fell = [f"{key} {show(old)} → {show(new)}" for key, (old, new) in document["metrics"].items()]
        rows.append([document["name"], show(document["points"], "points"), ", ".join(fell[:metrics])])
    return ReportTable(["document", "points", "what fell"], rows)
