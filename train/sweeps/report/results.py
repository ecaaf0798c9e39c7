"""A sweep's files: the manifest and the trials' records in its folder, and the result file made of them."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Any, TypeVar

from pydantic import Field
from pydantic_core import to_jsonable_python

from eval.scorer import PROFILES
from eval.summary import LONG_METRICS
from ucr.bounds import NonNegativeFloat
from ucr.errors import InputError
from ucr.settings import build
from ucr.store.files import read_json, write_json, write_text

T = TypeVar("T")

FORMAT_VERSION = 2  # of the manifest and the results. Version 1 lacks the keys that have defaults.
RECORD_VERSION = 1
MANIFEST, RECORD, RESULTS = "sweep.json", "trial.json", "results.json"
VARIANT = "variant"  # the variant's name as a factor

Total = tuple[float, float]  # a document's share of a metric's numerator and denominator
# Each cost is computed from a document's `stats` and its page count.
COSTS: dict[str, Callable[[dict[str, float], int], Total]] = {
    "step_ms": lambda stats, _: (1000 * stats["seconds"], stats["decode_steps"]),
    "kv_mb": lambda stats, _: (stats["peak_kv_bytes"] / 1e6, 1),
    "steps_per_page": lambda stats, pages: (stats["decode_steps"], pages),
    "seconds_per_page": lambda stats, pages: (stats["seconds"], pages),
    "forced_per_page": lambda stats, pages: (stats["forced_tokens"], pages),
}
METRICS = (*PROFILES["marathon"].metrics, "number_error_rate", *LONG_METRICS, *COSTS)


@dataclass(frozen=True)
class Evaluation:
    variant: str
    seed: int
    pages: int | None  # of each document; None if the bench's own
    training: Path  # this and the next are within the sweep's folder
    folder: Path

    def __str__(self) -> str:
        return self.folder.name


@dataclass(frozen=True, kw_only=True)
class _Described:
    format_version: int = FORMAT_VERSION
    name: str
    about: str
    overrides: list[str]  # that all variants share
    variants: dict[str, list[str]]  # each one's own
    figures: Annotated[list[str], Field(min_length=1)]
    # Of a grid, whose cells are the variants here: the value that each has for each factor.
    points: dict[str, dict[str, Any]] = field(default_factory=dict)
    # What each variant is compared with, where that is not the first.
    baselines: dict[str, str] = field(default_factory=dict)
    # The metrics that get differences, each with its margin. The default is the first, with no margin.
    margins: dict[str, NonNegativeFloat] = field(default_factory=dict)

    @property
    def factors(self) -> list[str]:
        return list(next(iter(self.points.values()), {}))


@dataclass(frozen=True, kw_only=True)
class SweepManifest(_Described):
    evaluations: list[Evaluation]
    draws: list[dict[str, Any]] = field(default_factory=list)  # the variant and point that agents have added


@dataclass(frozen=True, kw_only=True)
class TrialRecord:
    """The steps of a trial that have finished, and its errors."""

    format_version: int = RECORD_VERSION
    finished: dict[str, dict[str, Any]] = field(default_factory=dict)  # each step's settings, by its folder
    errors: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Scores:
    variant: str
    seed: int
    pages: int | None
    bench: str
    device: str
    totals: dict[str, Annotated[list[Total], Field(min_length=1)]]  # by metric, in the benchmark's order

    @property
    def documents(self) -> int:
        return max(map(len, self.totals.values()), default=0)


@dataclass(frozen=True, kw_only=True)
class Training:
    trial: str
    steps: int
    tokens: int
    loss: float  # over the last twentieth of the steps
    step_seconds: float  # the median


@dataclass(frozen=True, kw_only=True)
class Results(_Described):
    missing: list[str]
    trainings: list[Training]
    scores: Annotated[list[Scores], Field(min_length=1)]

    def __post_init__(self) -> None:
        if unknown := {*self.margins} - {*self.figures}:
            raise InputError(f"there is a margin for {min(unknown)}, but no scores; make the results again")
        if self.points and any({*self.points.get(x, ())} != {*self.factors} for x in self.variants):
            raise InputError("the variants do not all have the same factors; make the results again")
        for scores in self.scores:
            counts = {
                len(x) for other in self.of(scores.variant, scores.pages) for x in other.totals.values()
            }
            if len(counts) != 1 or scores.variant not in self.variants or {*scores.totals} != {*self.figures}:
                raise InputError(
                    f"the scores of {scores.variant} do not fit together; make the results again"
                )
        first: dict[tuple[Any, ...], Scores] = {}
        for scores in self.scores:
            # Repeating pages changes a suite's checksum, and a sweep may be about just that.
            repeats = [x for x in self.variants[scores.variant] if x.startswith("bench.repeats=")]
            chosen = bench_factors(self.points.get(scores.variant, {}))
            other = first.setdefault((scores.pages, *repeats, repr(chosen)), scores)
            if other.bench != scores.bench:
                raise InputError(
                    f"{other.variant} was scored on {other.bench} and {scores.variant} on {scores.bench}, "
                    "which cannot be compared; give all variants one bench, and run the sweep in another out="
                )

    @property
    def lengths(self) -> list[int | None]:
        return sorted({scores.pages for scores in self.scores}, key=lambda pages: pages or 0)

    def of(self, variant: str, pages: int | None) -> list[Scores]:
        """Return a variant's scores at one document length, with an entry for each seed that has finished."""
        return [scores for scores in self.scores if (scores.variant, scores.pages) == (variant, pages)]


def check_metrics(metrics: Sequence[str]) -> None:
    if unknown := [metric for metric in metrics if metric not in METRICS]:
        raise InputError(f"sweep.figures: no metric {unknown[0]}; choose from {', '.join(METRICS)}")


def bench_factors(point: dict[str, Any]) -> dict[str, Any]:
    """Return the factors that select different documents. Cells that differ in one are not compared."""
    same_documents = ("bench.repeats", "bench.dpi")
    return {key: x for key, x in point.items() if key.split(".")[0] == "bench" and key not in same_documents}


def earlier_draws(folder: Path, name: str, factors: Collection[str]) -> list[dict[str, Any]]:
    """Return the draws already recorded in the folder.

    A folder that holds another sweep is refused, because that sweep's results would drop out of the report.
    """
    if not (folder / MANIFEST).exists():
        return []
    earlier = _read(SweepManifest, folder / MANIFEST)
    if earlier.name != name:
        raise InputError(f"{folder} holds the sweep {earlier.name}; choose another out=")
    if (varied := {*earlier.factors} - {VARIANT}) == {*factors}:
        return earlier.draws
    if any(_is_finished(folder, evaluation) for evaluation in earlier.evaluations):
        grid = f"a grid over {', '.join(sorted(varied))}" if varied else "this sweep without a grid"
        raise InputError(f"{folder} holds {grid}; choose another out=")
    return []


def write_manifest(folder: Path, manifest: SweepManifest) -> None:
    """Write the manifest, refusing a grid that omits a finished cell, which would drop out of the report."""
    if {*manifest.factors} - {VARIANT} and (folder / MANIFEST).exists():
        kept = {evaluation.variant for evaluation in manifest.evaluations}
        for evaluation in _read(SweepManifest, folder / MANIFEST).evaluations:
            if evaluation.variant not in kept and _is_finished(folder, evaluation):
                raise InputError(
                    f"{folder} holds the finished cell {evaluation.variant}, which this grid lacks; "
                    "add its values, or choose another out="
                )
    write_json(folder / MANIFEST, to_jsonable_python(manifest))


def read_record(trial: Path) -> TrialRecord:
    path = trial / RECORD
    return _read(TrialRecord, path, RECORD_VERSION) if path.exists() else TrialRecord()


def read_results(path: Path) -> Results:
    return _read(Results, path)


def write_results(path: Path, results: Results) -> None:
    """Write the results with one line for each training and evaluation, to keep files and diffs small."""
    entries = []
    for key, value in to_jsonable_python(results).items():
        text = json.dumps(value)
        if key in ("trainings", "scores"):
            text = "[\n" + ",\n".join(f"    {json.dumps(row)}" for row in value) + "\n  ]"
        entries.append(f'  "{key}": {text}')
    write_text(path, "{\n" + ",\n".join(entries) + "\n}\n")


def collect(folder: Path) -> Results:
    """Collect the results of the evaluations that have finished so far."""
    if not (folder / MANIFEST).exists():
        raise InputError(f"{folder}: no {MANIFEST} here; name the `out` of a sweep, or a {RESULTS}")
    manifest = _read(SweepManifest, folder / MANIFEST)
    finished = [x for x in manifest.evaluations if _is_finished(folder, x)]
    if not finished:
        raise InputError(f"{folder}: no evaluation has finished; run the sweep again")
    scorers = {read_json(folder / x.folder / "metrics.json").get("scorer"): x.folder for x in finished}
    if len(scorers) > 1:
        named = " and ".join(f"{path} by {rules}" for rules, path in scorers.items())
        raise InputError(
            f"{folder}: its evaluations are scored by different rules ({named}); score all alike"
        )
    runs = dict.fromkeys(x.training for x in finished)
    return Results(
        **{key: value for key, value in vars(manifest).items() if key not in ("evaluations", "draws")},
        missing=[str(x) for x in manifest.evaluations if x not in finished],
        trainings=[_training(folder / run) for run in runs if _takes_steps(folder / run)],
        scores=[read_scores(folder, x, manifest.figures) for x in finished],
    )


def read_scores(folder: Path, evaluation: Evaluation, metrics: Sequence[str]) -> Scores:
    stored = read_json(path := folder / evaluation.folder / "metrics.json")
    try:
        totals = {
            metric: [_total(document, metric) for document in stored["documents"]] for metric in metrics
        }
        bench, device = stored["bench"]["title"], stored["run"]["device"]
    except (KeyError, TypeError):
        raise InputError(f"{path}: damaged; delete its folder, and run the sweep again") from None
    variant, seed, pages = evaluation.variant, evaluation.seed, evaluation.pages
    return Scores(variant=variant, seed=seed, pages=pages, bench=bench, device=device, totals=totals)


def _total(document: dict[str, Any], metric: str) -> Total:
    """Return a document's numerator and denominator for a metric, or zeros if it lacks that metric."""
    if metric in COSTS:
        above, below = COSTS[metric](document["stats"], document["pages_in"])
    else:
        above, below = document["totals"].get(metric, (0, 0))
    return round(float(above), 6), float(below)


def _is_finished(folder: Path, evaluation: Evaluation) -> bool:
    trial = evaluation.training.parent
    name = evaluation.folder.relative_to(trial).as_posix()
    return name in read_record(folder / trial).finished and (folder / evaluation.folder).exists()


def _takes_steps(run: Path) -> bool:
    return read_record(run.parent).finished.get(run.name, {}).get("trainer.max_steps") != 0


def _training(run: Path) -> Training:
    try:
        lines = (run / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
        steps = [json.loads(line) for line in lines]
        return Training(
            trial=run.parent.name,
            steps=steps[-1]["step"],
            tokens=sum(step["tokens"] for step in steps),
            loss=round(fmean(step["loss"] for step in steps[-1 - len(steps) // 20 :]), 6),
            step_seconds=round(median(step["seconds"] for step in steps), 4),
        )
    except (OSError, LookupError, ValueError):
        raise InputError(
            f"{run}: no whole metrics.jsonl; delete the folder, and run the sweep again"
        ) from None


def _read(schema: type[T], path: Path, newest: int = FORMAT_VERSION) -> T:
    stored = read_json(path)
    if "format_version" not in stored:
        raise InputError(f"{path} is not from a sweep; move it, or name another path")
    if stored["format_version"] not in range(1, newest + 1):
        raise InputError(f"{path}: format version {stored['format_version']} is unknown here; upgrade ucr")
    return build(schema, stored | {"format_version": newest}, path)
