"""W&B sweeps. Their one parameter is the trial's name, so the definition stays in `configs/sweep/`."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from train.sweeps.plan import SweepConfig, Trial, key_of
from train.sweeps.report.intervals import estimate
from train.sweeps.report.results import read_scores
from ucr.runtime.tracking import start_wandb
from ucr.store.files import write_text
from ucr.store.outputs import Outputs

SWEEP_FILE = "wandb.yaml"


def write_sweep_file(config: SweepConfig, arguments: Sequence[str], trials: Sequence[Trial]) -> Path:
    """`arguments` are those that define the sweep, and each run of the agent gets them again."""
    settings, kept = trials[0].training.config.wandb, [x for x in arguments if key_of(x) != "sweep.trial"]
    if "wandb.mode" not in map(key_of, kept):  # the agent's server waits for each run
        kept.append("wandb.mode=online")
    content = {
        "name": settings.group,
        "description": config.sweep.about,
        "project": settings.project,
        "program": "ucr",
        "method": "grid",
        "parameters": {"sweep.trial": {"values": [trial.name for trial in trials]}},
        "command": ["${env}", "${interpreter}", "-m", "${program}", "sweep", *kept, "${args_no_hyphens}"],
    }
    header = "# Written by `python -m train +sweep=...` at each launch. For `wandb sweep`; do not edit it.\n"
    with Outputs(config.out, "wandb").write() as staging:
        write_text(staging / SWEEP_FILE, header + yaml.safe_dump(content, sort_keys=False))
    return config.out / SWEEP_FILE


def log_trial(config: SweepConfig, trial: Trial) -> None:
    """The figures of a finished trial, as the run that the agent started."""
    figures = {}
    for evaluation in trial.evaluations:
        scores = read_scores(config.out, evaluation, config.sweep.figures)
        for figure in config.sweep.figures:
            if found := estimate([scores], figure):
                length = f"/{evaluation.pages}p" if evaluation.pages else ""
                figures[f"{evaluation.variant}{length}/{figure}"] = found.value
    if run := start_wandb(trial.training.config.wandb, trial.folder, trial.name, {}, job_type="trial"):
        with run:
            run.log(figures)
