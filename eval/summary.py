"""Aggregate the documents' results into the contents of `metrics.json`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from eval.results import CaseResult
from eval.scorer import PROFILES, Rules, block_breakdown, breakdown, summarise

LONG_METRICS = ("plain_edit", "distinct_20", "distinct_35", "loop_rate", "early_stop_rate", "lost_page_rate")
LENGTHS = (1, 2, 5, 10, 15, 20, 40, 100, 200)  # where the groups of page counts begin
POSITIONS = (1, 2, 3, 6, 11, 21, 41, 71, 101, 151, 201)  # where the groups of page numbers begin


def tabulate(results: Sequence[CaseResult], profile: Rules, no_cdm: str | None) -> dict[str, Any]:
    """Build the summary, its breakdowns and each document's entry. `no_cdm` says why CDM is absent."""
    scores = [result.score for result in results]
    scored = summarise(scores, profile)
    standard = PROFILES["marathon"].metrics if profile.documents else ()  # null where the rules lack them
    own = dict.fromkeys(name for result in results for name in result.case.metrics)
    return {
        "summary": scored
        | dict.fromkeys(key for key in standard if key not in scored)
        | _means(results, (*own, *LONG_METRICS))
        | _counts([result.details for result in results]),
        "absent": _reasons(scored, profile, no_cdm),
        "limits": dict(sum((Counter(score.limits) for score in scores), Counter[str]())),
        "by_attribute": breakdown(scores, profile),
        "by_block_attribute": block_breakdown(scores),
        "by_length": _by_length(results),
        "by_position": _by_position(results),
        "documents": [
            {"name": r.case.input.name, "attributes": r.score.attributes}
            | dict.fromkeys((*profile.metrics, *standard, *LONG_METRICS))
            | r.score.metrics
            | r.details
            | {"limits": r.score.limits, "totals": r.score.totals}
            for r in results
        ],
    }


def _means(results: Sequence[CaseResult], names: Iterable[str]) -> dict[str, float | None]:
    means: dict[str, float | None] = {}
    for metric in names:
        totals = [result.score.totals[metric] for result in results if metric in result.score.totals]
        means[metric] = sum(total for total, _ in totals) / sum(n for _, n in totals) if totals else None
    return means


def _counts(documents: list[dict[str, Any]]) -> dict[str, float | None]:
    """Sum the counts and rates. One that needs the parse JSON is None unless every prediction has that."""
    present = [document for document in documents if not document["missing"]]
    located = [document["lost_pages"] for document in documents if document["lost_pages"] is not None]
    parsed = present if all(document["stats"] is not None for document in present) else []

    def stat(key: str) -> list[float]:
        values = [document["stats"].get(key) for document in parsed]
        return values if all(isinstance(value, int | float) for value in values) else []

    seconds = sum(stat("seconds"))
    return {
        "documents": len(documents),
        "pages_in": sum(document["pages_in"] for document in documents),
        "pages_out": sum(document["pages_out"] for document in parsed) if parsed else None,
        "pages_incomplete": sum(len(document["incomplete_pages"]) for document in parsed) if parsed else None,
        "pages_lost": sum(map(len, located)) if located else None,
        # The guard keeps the page count right, so this tells how far the model did it alone.
        "forced_tokens": sum(stat("forced_tokens")) if parsed else None,
        "pages_per_second": sum(document["pages_in"] for document in parsed) / seconds if seconds else None,
        "tokens_per_second": sum(stat("tokens")) / seconds if seconds else None,
        "peak_kv_bytes": max(stat("peak_kv_bytes"), default=None),
    }


def _reasons(scored: dict[str, float | None], profile: Rules, no_cdm: str | None) -> dict[str, str]:
    reasons = {metric: "nothing of this kind was scored" for metric, value in scored.items() if value is None}
    if no_cdm:
        reasons["formula_cdm"] = no_cdm
    if "overall" in reasons:
        reasons["overall"] = "it needs " + ", ".join(part for part in profile.overall if part in reasons)
    return reasons


def _group(number: int, starts: Sequence[int]) -> int:
    return max(start for start in starts if start <= number)


def _span(numbers: Sequence[int]) -> str:
    return str(numbers[0]) if min(numbers) == max(numbers) else f"{min(numbers)}-{max(numbers)}"


def _by_length(results: Sequence[CaseResult]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for result in results:
        groups[_group(result.case.pages, LENGTHS)].append(result)
    return [
        {"pages": _span([result.case.pages for result in group]), "documents": len(group)}
        | _means(group, ("text_edit", "distinct_20", "distinct_35", "loop_rate"))
        for _, group in sorted(groups.items())
    ]


def _by_position(results: Sequence[CaseResult]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for result in results:
        for number, edit in enumerate(result.details["page_edits"], 1):
            if edit is not None:
                groups[_group(number, POSITIONS)].append((number, edit))
    return [
        {"page": _span([n for n, _ in group]), "pages": len(group), "text_edit": fmean(e for _, e in group)}
        for _, group in sorted(groups.items())
    ]
