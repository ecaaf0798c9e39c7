"""`python -m train -m +sweep=NAME`: plan the trials, hand those that are left to Hydra, and report."""

import logging
import os
import signal
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from eval.report.tables import ReportTable
from eval.report.terminal import draw, output
from train.preflight import check_inputs
from train.sweeps.agent import log_trial, write_sweep_file
from train.sweeps.plan import SweepConfig, Trial, key_of, manifest, plan_trials
from train.sweeps.report import report
from train.sweeps.report.results import check_folder, read_record, write_manifest
from train.sweeps.trials import LOG, pending, run_trial
from ucr.console import progress_bar, show_error, show_logs
from ucr.errors import InputError
from ucr.runtime.arguments import check_config_files, quote_path
from ucr.runtime.command import BAD_INPUT, checked, launch, one_line
from ucr.runtime.workers import cores

log = logging.getLogger(__name__)

PRIMARY = "sweeping"  # the config
OWN_KEYS = ("sweep", "out", "dry_run", "hydra")


@dataclass(frozen=True)
class Plan:
    config: SweepConfig
    trials: list[Trial]
    is_local: bool


def sweep(arguments: Sequence[str]) -> int:
    """Returns the exit code, which is 1 if a trial failed."""
    arguments = [x for x in arguments if x not in ("-m", "--multirun")]
    arguments.sort(key=_is_override, reverse=True)  # Hydra takes no flag between two overrides
    overrides = [x for x in arguments if _is_override(x) and _root(x) not in OWN_KEYS]
    own, plans = [x for x in arguments if x not in overrides], []

    def prepare(config: DictConfig) -> None:
        plans.append(_prepare(checked(SweepConfig, config, "train +sweep=NAME"), arguments, overrides))

    try:
        check_config_files(arguments)
        _refuse_ranges(arguments)
        code = launch("train +sweep=NAME", own, prepare, PRIMARY)
        return code if code or not plans or plans[0].config.dry_run else _run(plans[0], own)
    except BAD_INPUT as error:
        show_error(one_line(error, "train +sweep=NAME"))
        return 2
    except KeyboardInterrupt:
        show_error("interrupted; the same command goes on")
        return 130


def _is_override(argument: str) -> bool:
    return argument.startswith("~") or ("=" in argument and not argument.startswith("-"))


def _root(override: str) -> str:
    return key_of(override).replace("/", ".").partition(".")[0]


def _refuse_ranges(arguments: Sequence[str]) -> None:
    for override in OverridesParser.create().parse_overrides(
        [quote_path(argument, sweeps=True) for argument in arguments if _is_override(argument)]
    ):
        if override.is_sweep_override():
            raise InputError(
                f"{override.input_line}: a sweep's variants come from its file; give one value, "
                "or a list in brackets where the key takes one"
            )


def _prepare(config: SweepConfig, arguments: Sequence[str], overrides: Sequence[str]) -> Plan:
    """Everything that can be refused is refused here, before any trial runs."""
    hydra = HydraConfig.get()
    flags = [f"--config-dir={x.path}" for x in hydra.runtime.config_sources if x.provider == "command-line"]
    trials = plan_trials(config, overrides, flags)
    check_folder(config.out, config.sweep.name)
    chosen = [trial for trial in trials if config.sweep.trial in (None, trial.name)]
    left = {trial.name: pending(trial) for trial in chosen}
    defining = [x for x in arguments if _root(x) not in ("dry_run", "hydra")]
    if config.dry_run:
        rows = [
            [
                x.name,
                ", ".join(dict.fromkeys(e.variant for e in x.evaluations)),
                f"{len(left[x.name])} of {len(x.steps)}",
            ]
            for x in chosen
        ]
        output().print(draw(ReportTable(["trial", "variants", "processes left"], rows)))
        log.info("for `wandb sweep`: %s", write_sweep_file(config, defining, trials))
    else:
        for trial in chosen:
            if trial.training in left[trial.name]:
                check_inputs(trial.training.config, config.sweep.setup)
        write_manifest(config.out, manifest(config.sweep, overrides, trials))
        write_sweep_file(config, defining, trials)
    return Plan(config, chosen, hydra.runtime.choices["hydra/launcher"] == "basic")


def _run(plan: Plan, arguments: Sequence[str]) -> int:
    show_logs()
    config, left = plan.config, {trial.name: trial for trial in plan.trials if pending(trial)}
    log.info("%s: %d of %d trials to run, in %s", config.sweep.name, len(left), len(plan.trials), config.out)
    if left:
        others = [x for x in arguments if key_of(x) not in ("sweep.trial", "out")]
        multirun = ["--multirun", f"sweep.trial={','.join(left)}", quote_path(f"out={config.out}"), *others]
        code = (
            _run_here(left, multirun, config.sweep.side_by_side) if plan.is_local else _submit(left, multirun)
        )
        if code:
            return code

    failed = [trial for trial in plan.trials if pending(trial)]
    if config.sweep.trial is None and any(len(pending(x)) < len(x.evaluations) for x in plan.trials):
        report(config.out, config.out / "report")
    if config.sweep.trial and not failed and "WANDB_SWEEP_ID" in os.environ:
        log_trial(config, plan.trials[0])
    for trial in failed:
        errors = read_record(trial.folder).errors or ["it did not finish"]
        details = f" (see {path})" if (path := trial.folder / LOG).exists() else ""
        show_error(f"trial {trial.name} failed: {errors[0]}{details}")
    return int(bool(failed))


def _run_here(trials: dict[str, Trial], multirun: list[str], side_by_side: int) -> int:
    """Hydra's own launcher takes one job at a time, so each job only joins a queue."""
    stop, futures = Event(), list[Future[None]]()
    threads = {"OMP_NUM_THREADS": str(max(cores() // side_by_side, 1))} if side_by_side > 1 else {}
    before = signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with progress_bar() as bar, ThreadPoolExecutor(side_by_side) as pool:
        task = bar.add_task("sweep", total=len(trials), note="trials")

        def work(trial: Trial) -> None:
            if not stop.is_set():
                run_trial(trial, stop, threads)
                bar.advance(task, not stop.is_set())

        def enqueue(job: DictConfig) -> None:
            futures.append(pool.submit(work, trials[job.sweep.trial]))

        try:
            if code := launch("train", multirun, enqueue, PRIMARY):
                return code
            for future in futures:
                future.result()
            if stop.is_set():
                log.warning("stopped by SIGTERM; the same command goes on")
                return 128 + signal.SIGTERM
            return 0
        finally:
            stop.set()
            signal.signal(signal.SIGTERM, before)


def _submit(trials: dict[str, Trial], multirun: list[str]) -> int:
    """Through a launcher plugin, whose jobs each run a trial and leave its outcome in its folder."""
    log.info("waiting for the launcher's jobs; each trial's folder has its %s", LOG)
    try:
        return launch("train", multirun, lambda job: run_trial(trials[job.sweep.trial], Event(), {}), PRIMARY)
    except RuntimeError as error:  # submitit's, as for a job that was cancelled or ran out of time
        log.warning("the launcher gave up, and has cancelled no job: %s", str(error).strip())
        return 0
