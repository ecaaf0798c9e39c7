"""W&B sweeps: the file that defines one, and the run that trains and scores what an agent draws."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from eval.report.tables import lower_is_better
from train.sweeps.grid import Cell, Range, key_of, parse
from train.sweeps.plan import Sweep, SweepConfig, Trial
from train.sweeps.report.intervals import estimate
from train.sweeps.report.results import VARIANT, read_scores
from ucr.errors import InputError
from ucr.runtime.tracking import Tracker, WandbConfig, start_wandb
from ucr.settings import build
from ucr.store.files import make_folder, write_text
from ucr.store.outputs import Outputs

log = logging.getLogger(__name__)

SWEEP_FILE = "wandb.yaml"
DRAW = "--draw"  # the flag before the values that an agent drew, as JSON
CURVE = ("loss", "accuracy", "reward")


def parameters(sweep: Sweep) -> dict[str, Any]:
    """Return the sweep's parameters in W&B's format.

    A search does not get the seed, since it would look for a lucky one. Each of its runs trains all seeds.
    """
    found: dict[str, Any] = {}
    if len(sweep.named) > 1 or not sweep.factors:
        found[VARIANT] = {"values": list(sweep.named)}
    for key, values in sweep.factors.items():
        given = asdict(values) if isinstance(values, Range) else {"values": values}
        found[key] = {name: x for name, x in given.items() if x is not None}
    if sweep.method == "grid" and len(sweep.seeds) > 1:
        found["seed"] = {"values": list(sweep.seeds)}
    return found


def write_sweep_file(config: SweepConfig, arguments: Sequence[str], settings: WandbConfig) -> Path:
    """Write the file for `wandb sweep`. Each run of an agent is given the sweep's `arguments` again."""
    sweep, settings, metric = config.sweep, settings.resolved(), config.sweep.figures[0]
    content = {
        "name": settings.group,
        "description": sweep.about,
        "entity": settings.entity,
        "project": settings.project,
        "program": "ucr",
        "method": sweep.method,
        "run_cap": sweep.runs,
        "metric": {"name": metric, "goal": "minimize" if lower_is_better(metric) else "maximize"},
        "parameters": parameters(sweep),
        "command": [
            "${env}",
            "${interpreter}",
            "-m",
            "${program}",
            "sweep",
            *arguments,
            DRAW,
            "${args_json}",
        ],
    }
    text = yaml.safe_dump({key: value for key, value in content.items() if value}, sort_keys=False)
    header = "# Written by `python -m train +sweep=...` at each launch. For `wandb sweep`; do not edit it.\n"
    with Outputs(config.out, "wandb").write() as staging:
        write_text(staging / SWEEP_FILE, header + text)
    return config.out / SWEEP_FILE


def read_draw(sweep: Sweep, text: str) -> tuple[Cell, tuple[int, ...]]:
    """Parse an agent's draw into a cell and the seeds to train. A value need not be one of the grid's."""
    try:
        drawn = json.loads(text)
    except ValueError:
        drawn = None
    if not isinstance(drawn, dict) or drawn.keys() != parameters(sweep).keys():
        raise InputError(
            f"{DRAW} needs a JSON object with the keys {', '.join(parameters(sweep))}; if the sweep has "
            f"changed, give its new {SWEEP_FILE} to `wandb sweep`"
        )
    variant = drawn.get(VARIANT, next(iter(sweep.named)))
    seeds = tuple(seed for seed in sweep.seeds if drawn.get("seed", seed) == seed)
    if variant not in list(sweep.named) or not seeds:
        raise InputError(f"{sweep.name} has no such variant or seed as in {text}")
    return Cell(variant, {key: drawn[key] for key in sweep.factors}), seeds


class DrawRun:
    """The W&B run of an agent's draw. Its trainings and evaluations also have runs of their own."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._read = 0  # bytes of metrics.jsonl that have been read

    def describe(self, name: str, trial: Trial) -> None:
        """Give the run all the settings, so that W&B can also plot by those in which variants differ."""
        settings = list(trial.evaluations.values())[-1].settings | trial.training.settings
        self._tracker.describe(name, settings)

    def follow(self, trial: Trial) -> None:
        """Log the steps that the training has taken since the last call."""
        path = trial.training.config.out / "metrics.jsonl"
        if not path.exists():
            return
        with path.open("rb") as file:
            # A training that resumes cuts the file back to its checkpoint.
            file.seek(self._read if self._read <= path.stat().st_size else 0)
            text = file.read()
            whole = text[: text.rfind(b"\n") + 1]
            self._read = file.tell() - len(text) + len(whole)
        for line in whole.splitlines():
            with suppress(ValueError, LookupError, TypeError):  # the training itself warns of a damaged line
                metrics = json.loads(line)
                curve = {f"train/{key}": metrics[key] for key in CURVE if key in metrics}
                self._tracker.log({"step": metrics["step"]} | curve)

    def log_scores(self, config: SweepConfig, trials: Sequence[Trial]) -> None:
        """Log the scores over all seeds.

        A metric's plain name, which the search reads, holds its value on the longest documents.
        """
        metrics, logged = config.sweep.figures, {}
        scores = [read_scores(config.out, x, metrics) for trial in trials for x in trial.evaluations]
        longest = max(config.sweep.pages, default=None)
        for pages in config.sweep.pages or [longest]:
            for metric in metrics:
                if found := estimate([x for x in scores if x.pages == pages], metric):
                    logged[metric if pages == longest else f"{pages}p/{metric}"] = found.value
        if metrics[0] not in logged:
            log.warning(
                "no document has %s, so a search learns nothing; put another metric first", metrics[0]
            )
        self._tracker.log(logged)

    def finish(self, exit_code: int) -> None:
        self._tracker.finish(exit_code)


@contextmanager
def open_run(config: SweepConfig, overrides: Sequence[str]) -> Iterator[DrawRun]:
    """Open a draw's W&B run before the draw is checked, so that any error shows there as a failure."""
    if "WANDB_SWEEP_ID" in os.environ:
        os.environ.setdefault("WANDB_MODE", "online")  # the agent's server waits for the run
    given = {key_of(x): x for x in (*config.sweep.train, *overrides) if key_of(x).startswith("wandb.")}
    keys = {key.removeprefix("wandb."): parse(x).value() for key, x in given.items()}
    settings = build(WandbConfig, {"group": config.group} | keys, "wandb")
    with start_wandb(settings, make_folder(config.out), None, {}, job_type="trial") as tracker:
        tracker.plot_against("step", "train/*")
        yield DrawRun(tracker)
