"""Write the HTML reports.

Their plots are SVG templates, as importing matplotlib takes longer than scoring.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from eval.report import tables
from eval.report.worst import worst_pages
from eval.results import CaseResult
from ucr.store.files import write_text

DOTS = 3000  # the most pages that the plot by position draws singly
FAILED_TESTS = 300  # the most that are listed
SETTINGS = ("bench", "scorer", "predictions", "run", "ucr")


def write_report(path: Path, metrics: dict[str, Any], results: Sequence[CaseResult]) -> None:
    scored = tables.scored_keys(metrics)
    documents = sorted(metrics["documents"], key=lambda document: _badness(document), reverse=True)
    counted = [
        {"document": document["name"], "pages": document["pages_in"]}
        | {key: document.get(key) for key in (*scored, "loop_rate")}
        | {key: len(document[key] or ()) or None for key in ("incomplete_pages", "lost_pages")}
        for document in documents
    ]
    attributes = [
        {"attribute": _attribute(name), "units": row["units"]} | row
        for name, row in metrics["by_attribute"].items()
    ]
    blocks = [
        {"attribute": _attribute(name), "pairs": row["pairs"]} | row
        for name, row in metrics["by_block_attribute"].items()
    ]
    failed = [
        {"document": document["name"], "test": name, "asks_for": wanted}
        for document in documents
        for name, wanted in document.get("failed_tests", {}).items()
    ]
    _render(
        path,
        "report",
        metrics=metrics,
        notes=tables.notes(metrics),
        scores=tables.scores(metrics),
        long_outputs=tables.long_outputs(metrics),
        by_length=tables.records(metrics["by_length"]),
        position=_position(metrics),
        histogram=_histogram([d["text_edit"] for d in documents if d.get("text_edit") is not None]),
        bars=[(row["attribute"], row["text_edit"]) for row in attributes if row.get("text_edit") is not None],
        by_attribute=tables.records(attributes),
        by_block_attribute=tables.records(blocks),
        documents=tables.records(counted),
        failed=tables.records(failed[:FAILED_TESTS]),
        failures=len(failed),
        worst=list(worst_pages(results)),
        settings=json.dumps({key: metrics[key] for key in SETTINGS}, indent=2, ensure_ascii=False),
    )


def _badness(document: dict[str, Any]) -> float:
    return document.get("text_edit") or len(document.get("failed_tests", ()))


def _attribute(name: str) -> str:
    """Return a readable name for an attribute.

    OmniDocBench writes ["None"] for a page without special issues, and a null value also reads as None.
    """
    return "no special issue" if name == "None" else re.sub(r": None$", ": not given", name)


def write_comparison(path: Path, comparison: dict[str, Any]) -> None:
    intervals = []
    for metric, row in comparison["metrics"].items():
        # Scale to points out of 100, with better to the right.
        scale = (1 if metric == "overall" else 100) * (-1 if tables.lower_is_better(metric) else 1)
        low, high = sorted(scale * end for end in row["interval"] or [row["difference"]] * 2)
        intervals.append((metric, low, scale * row["difference"], high, row["verdict"]))
    _render(
        path,
        "comparison",
        comparison=comparison,
        differences=tables.differences(comparison),
        intervals=intervals,
        reach=_axis_end(max((abs(x) for row in intervals for x in row[1:4]), default=0), 0.1),
        worse=tables.worse(comparison),
    )


def _render(path: Path, template: str, **values: Any) -> None:
    # Autoescaping is what keeps a model's output from becoming markup.
    loader = FileSystemLoader(Path(__file__).parent / "templates")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    write_text(path, environment.get_template(f"{template}.html.jinja").render(values))


def _axis_end(value: float, least: float) -> float:
    return next(
        end for power in range(-2, 9) for m in (1, 2, 4) if (end := m * 10**power) >= max(value, least)
    )


def _position(metrics: dict[str, Any]) -> dict[str, Any] | None:
    pages = [
        (number, edit)
        for document in metrics["documents"]
        for number, edit in enumerate(document["page_edits"], 1)
        if edit is not None
    ]
    if (last := max((number for number, _ in pages), default=0)) < 2:
        return None
    steps = []
    for group in metrics["by_position"]:
        ends = group["page"].split("-")
        steps += [(int(ends[0]) - 0.5, group["text_edit"]), (int(ends[-1]) + 0.5, group["text_edit"])]
    every = int(_axis_end(last / 10, 1))
    return {
        "dots": pages[:: len(pages) // DOTS + 1],
        "steps": steps,
        "last": last,
        "ticks": range(every, last + 1, every),
        "top": _axis_end(max(edit for _, edit in pages), 0.04),
    }


def _histogram(edits: list[float]) -> dict[str, Any] | None:
    if len(edits) < 10:
        return None
    counts = [0] * 20
    for edit in edits:
        counts[min(int(edit * 20), 19)] += 1
    return {"counts": counts, "top": 4 * -(-max(counts) // 4)}
