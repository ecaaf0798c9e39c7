"""A sweep's tables, as text. A line break in a cell comes before its interval."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from typing import Any

from eval.compare import CONFIDENCE, FEWEST_DOCUMENTS
from eval.report.tables import ReportTable, label, records, show
from train.sweeps.report.intervals import FEWEST_SEEDS, Estimate, estimate, paired, verdict
from train.sweeps.report.results import COSTS, VARIANT, Results


def sections(results: Results) -> dict[str, ReportTable]:
    """Return the tables by title: one for each document length, the paired differences, and the trainings."""
    found = {title(results, pages): _table(results, pages) for pages in results.lengths}
    for metric, margin in (results.margins or {results.figures[0]: 0.0}).items():
        if (differences := _differences(results, metric, margin)).rows:
            found[f"Differences in {metric}, with a margin of {margin:g}"] = differences
    if results.trainings:
        found["Training"] = records(map(asdict, results.trainings))
    return found


def title(results: Results, pages: int | None) -> str:
    documents = max(scores.documents for scores in results.scores if scores.pages == pages)
    return _counted(documents, "document") + (f" of {_counted(pages, 'page')}" if pages else "")


def notes(results: Results) -> list[str]:
    """Return the notes that a reader needs before quoting a score."""
    benches, devices = (
        ", ".join(sorted({getattr(x, key) for x in results.scores})) for key in ("bench", "device")
    )
    varying = "seeds and documents"
    if len({scores.seed for scores in results.scores}) == 1:
        varying = "documents. With one seed, they leave out how much trainings vary"
    found = [
        f"Bench: {benches}. Device: {devices}.",
        f"In brackets are {CONFIDENCE:.0%} t-intervals over {varying}.",
    ]
    if len(results.variants) > 1:
        found.append(
            "A difference is the variant minus its baseline, paired by seed and document. It is better or "
            "worse if its interval excludes 0, else the same if the interval lies within the margin, and "
            f"else unclear. A verdict needs {FEWEST_DOCUMENTS} documents, and is marked if it has fewer than "
            f"{FEWEST_SEEDS} seeds."
        )
    if {"step_ms", "seconds_per_page"} & {*results.figures}:
        found.append("Times are a document's share of its batch's, with encoding and prefill.")
    if results.missing:
        found.append(f"Not finished, and left out: {', '.join(results.missing)}.")
    return found


def markdown(results: Results, sections: dict[str, ReportTable], notes: list[str], plot: str) -> str:
    parts = [f"# {_text(results.name)}", _text(results.about), f"![A plot of the metrics]({plot})"]
    variants = [[name, " ".join(overrides) or "-"] for name, overrides in results.variants.items()]
    settings = ReportTable(["variant", "overrides"], [["all", " ".join(results.overrides)], *variants])
    for heading, (columns, rows) in (sections | {"Settings": settings}).items():
        lines = (" | ".join(map(_text, row)) for row in (columns, ["---"] * len(columns), *rows))
        parts += [f"## {heading}", "\n".join(f"| {line} |" for line in lines)]
    return "\n\n".join([*parts, "\n".join(f"- {_text(note)}" for note in notes)]) + "\n"


def level(value: Any) -> str:
    """Format a factor's value for the tables and plots."""
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value)


def fitted(table: ReportTable, width: int, factors: Sequence[str] = ()) -> list[ReportTable]:
    """Split a table into parts no wider than `width`, repeating the columns that name each row."""
    names = list(range(max(sum(column in factors for column in table.columns), 1)))
    widths = [
        3 + max(len(line) for cell in column for line in cell.split("\n"))
        for column in zip(table.columns, *table.rows, strict=True)
    ]
    parts = [[*names]]
    for index in range(len(names), len(widths)):
        if len(parts[-1]) > len(names) and sum(widths[x] for x in (*parts[-1], index)) >= width:
            parts.append([*names])
        parts[-1].append(index)
    return [
        ReportTable([table.columns[x] for x in part], [[row[x] for x in part] for row in table.rows])
        for part in parts
    ]


def _table(results: Results, pages: int | None) -> ReportTable:
    rows = []
    for variant in results.variants:
        seeds = results.of(variant, pages)
        cells = [_cell(estimate(seeds, metric), metric) for metric in results.figures]
        rows.append([*_names(results, variant), str(len(seeds)), *cells])
    return ReportTable([*(results.factors or [VARIANT]), "seeds", *map(label, results.figures)], rows)


def _differences(results: Results, metric: str, margin: float) -> ReportTable:
    rows = []
    for variant, pages in product(results.variants, results.lengths):
        baseline = results.baselines.get(variant, next(iter(results.variants)))
        sides = results.of(baseline, pages), results.of(variant, pages)
        if variant != baseline and (gap := paired(*sides, metric)):
            cell = _cell(gap.estimate, metric, "+").replace("\n", " ")
            names = [*_names(results, variant), ", ".join(_names(results, baseline))]
            rows.append([*names, show(pages), cell, verdict(gap, metric, margin)])
    return ReportTable([*(results.factors or [VARIANT]), "baseline", "pages", "difference", "verdict"], rows)


def _names(results: Results, variant: str) -> list[str]:
    return [level(results.points[variant][factor]) for factor in results.factors] or [variant]


def _cell(found: Estimate | None, metric: str, sign: str = "") -> str:
    if found is None:
        return "-"
    digits = 3 if metric not in COSTS or abs(found.value) < 1 else 2 if abs(found.value) < 10 else 1
    value, *ends = (f"{x:{sign},.{digits}f}" for x in (found.value, *(found.interval or ())))
    return f"{value}\n({' to '.join(ends)})" if {*ends} - {value} else value


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _text(text: str) -> str:
    return re.sub(r"([\\|<\[*`])", r"\\\1", text.replace("\n", " "))
