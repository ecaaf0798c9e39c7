"""`python -m train -m +sweep=NAME`: plan the trials, run those that are left, and report."""

import logging
import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass, replace
from threading import Event

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from eval.report.tables import ReportTable
from eval.report.terminal import draw, output
from train.preflight import check_inputs
from train.sweeps import agent
from train.sweeps.grid import Cell, is_override, key_of, parse, probes, refuse_shared_folder, values_of
from train.sweeps.plan import SweepConfig, Trial, manifest, plan_cells, plan_trials
from train.sweeps.report import report
from train.sweeps.report.results import MANIFEST, earlier_draws, read_record, write_manifest
from train.sweeps.trials import LOG, await_lock, pending, run_trial
from ucr.console import progress_bar, show_error, show_logs
from ucr.errors import InputError
from ucr.runtime.arguments import check_config_files, quote_path
from ucr.runtime.command import BAD_INPUT, checked, launch, one_line
from ucr.runtime.workers import cores
from ucr.settings import build

log = logging.getLogger(__name__)

PRIMARY = "sweeping"  # the name of Hydra's primary config
OWN_KEYS = ("sweep", "out", "dry_run", "hydra")
TERMINATED = 128 + signal.SIGTERM


@dataclass(frozen=True)
class CommandLine:
    own: list[str]  # for the sweep's config and for Hydra
    overrides: list[str]  # for every training or evaluation
    grid: dict[str, object]
    defining: list[str]  # all that an agent must be given again
    draw: str | None


def sweep(arguments: Sequence[str]) -> int:
    """Run a sweep and return its exit code, which is 1 if a trial failed."""
    parent, jobs = os.getppid(), list[Callable[[], int]]()

    def prepare(values: DictConfig) -> int:
        config = _with_grid(checked(SweepConfig, values, "train +sweep=NAME"), line)
        hydra = HydraConfig.get()
        sources = hydra.runtime.config_sources
        flags = [f"--config-dir={x.path}" for x in sources if x.provider == "command-line"]
        if line.draw is not None:
            return _run_draw(config, line, flags, parent)
        # Agents may be adding their draws to the manifest, which is read and then written anew.
        with await_lock(config.out, Event()) if (config.out / agent.SWEEP_FILE).exists() else nullcontext():
            trials = _prepare(config, line, flags)
        is_local = hydra.runtime.choices["hydra/launcher"] == "basic"
        if trials and not config.dry_run:  # outside this job, as a launcher needs a Hydra of its own
            jobs.append(lambda: _run(config, trials, line.own, is_local))
        return 0

    try:
        check_config_files(arguments)
        line = _read_command_line(arguments)
        code = launch("train +sweep=NAME", line.own, prepare, PRIMARY)
        return jobs[0]() if jobs else code
    except BAD_INPUT as error:
        show_error(one_line(error, "train +sweep=NAME"))
        return 2
    except KeyboardInterrupt:
        show_error("interrupted; the same command goes on")
        return 130


def check_multirun(arguments: Sequence[str]) -> int:
    """Check a --multirun that is not a sweep. Return 2 if its runs would share a folder, and otherwise 0."""
    try:
        refuse_shared_folder(arguments)
    except BAD_INPUT as error:
        show_error(one_line(error, "train"))
        return 2
    return 0


def _read_command_line(given: Sequence[str]) -> CommandLine:
    arguments, drawn = [x for x in given if x not in ("-m", "--multirun")], None
    if agent.DRAW in arguments:
        index = arguments.index(agent.DRAW)
        drawn = "".join(arguments[index + 1 : index + 2])
        del arguments[index : index + 2]
    arguments.sort(key=is_override, reverse=True)  # Hydra takes no flag between two overrides
    own, overrides, grid = [], [], dict[str, object]()
    for argument in arguments:
        values = values_of(argument) if is_override(argument) else None
        if not is_override(argument) or _root(argument) in OWN_KEYS:
            if values is not None:
                raise InputError(
                    f"{argument}: only keys of a training or an evaluation make a grid; give one value, "
                    "or a list in brackets where the key takes one"
                )
            own.append(argument)
        elif key_of(argument) == "seed" and not isinstance(values, dict):
            seeds = build(list[int], values or [parse(argument).value()], "seed")
            own.append(f"sweep.seeds={seeds}")
        elif values is None:
            overrides.append(argument)
        else:
            grid[argument.partition("=")[0]] = values
    defining = [x for x in arguments if _root(x) not in ("dry_run", "hydra") and key_of(x) != "sweep.trial"]
    return CommandLine(own, overrides, grid, defining, drawn)


def _root(override: str) -> str:
    return key_of(override).replace("/", ".").partition(".")[0]


def _with_grid(config: SweepConfig, line: CommandLine) -> SweepConfig:
    """Merge the command line into the grid: a list replaces a factor's values, and one value removes it."""
    fixed = {*map(key_of, line.overrides)}
    grid = {key: values for key, values in config.sweep.grid.items() if key_of(key) not in fixed}
    return replace(config, sweep=replace(config.sweep, grid=grid | line.grid))


def _cells(config: SweepConfig, *drawn: Cell) -> list[Cell]:
    earlier = earlier_draws(config.out, config.sweep.name, config.sweep.factors)
    return plan_cells(config.sweep, [*build(list[Cell], earlier, config.out / MANIFEST), *drawn])


def _prepare(config: SweepConfig, line: CommandLine, flags: Sequence[str]) -> list[Trial]:
    """Plan and validate the trials, and write the sweep's files, before any trial runs."""
    sweep, cells = config.sweep, _cells(config)
    trials = examples = plan_trials(config, line.overrides, flags, cells)
    if sweep.method != "grid":
        corners = [Cell(variant, point) for variant in sweep.named for point in probes(sweep.factors)]
        examples = plan_trials(config, line.overrides, flags, corners)
        if not config.dry_run:
            _check_inputs(config, examples)
    if sweep.trial not in (None, *(names := [trial.name for trial in trials])):
        raise InputError(f"{sweep.name} has no trial {sweep.trial}; choose one of {', '.join(names)}")
    chosen = [trial for trial in trials if sweep.trial in (None, trial.name)]
    left = {trial.name: pending(trial) for trial in chosen}
    if chosen and config.dry_run:
        rows = [
            [
                x.name,
                ", ".join(dict.fromkeys(e.variant for e in x.evaluations)),
                f"{len(left[x.name])} of {len(x.steps)}",
            ]
            for x in chosen
        ]
        output().print(draw(ReportTable(["trial", "variants", "processes left"], rows)))
    elif chosen:
        _check_inputs(config, chosen)
        write_manifest(config.out, manifest(sweep, line.overrides, cells, trials))
    file = agent.write_sweep_file(config, line.defining, examples[0].training.config.wandb)
    if sweep.method != "grid":
        log.info("W&B draws the points of a search: run `wandb sweep %s`, and then its agents", file)
    elif config.dry_run:
        log.info("for `wandb sweep`: %s", file)
    return chosen


def _check_inputs(config: SweepConfig, trials: Sequence[Trial]) -> None:
    for trial in trials:
        if trial.training in pending(trial):
            check_inputs(trial.training.config, config.sweep.setup)


def _run(config: SweepConfig, trials: Sequence[Trial], arguments: Sequence[str], is_local: bool) -> int:
    show_logs()
    left = {trial.name: trial for trial in trials if pending(trial)}
    log.info("%s: %d of %d trials to run, in %s", config.sweep.name, len(left), len(trials), config.out)
    if left:
        others = [x for x in arguments if key_of(x) not in ("sweep.trial", "out")]
        multirun = ["--multirun", f"sweep.trial={','.join(left)}", quote_path(f"out={config.out}"), *others]
        if code := _run_here(config, list(left.values())) if is_local else _submit(left, multirun):
            return code
    if config.sweep.trial is None and any(len(pending(x)) < len(x.evaluations) for x in trials):
        report(config.out, config.out / "report")
    return _name_failures(trials)


def _run_draw(config: SweepConfig, line: CommandLine, flags: Sequence[str], parent: int) -> int:
    """Add what an agent drew to the sweep, and run only that. `parent` is the agent's process."""
    if config.dry_run:
        raise InputError(f"{agent.DRAW} runs what was drawn; leave it or dry_run=true out")
    with agent.open_run(config, line.overrides) as run:
        cell, seeds = agent.read_draw(config.sweep, line.draw or "")
        with await_lock(config.out, Event()):  # other agents add their draws too
            cells = _cells(config, cell)
            planned, trials = plan_trials(config, line.overrides, flags, cells), []
            for trial in planned:
                pending(trial)  # this refuses earlier draws that had other settings
                own = {x: step for x, step in trial.evaluations.items() if x.variant == cell.name()}
                if own and trial.training.config.seed in seeds:
                    trials.append(replace(trial, evaluations=own))
            _check_inputs(config, trials)
            write_manifest(config.out, manifest(config.sweep, line.overrides, cells, planned))
        run.describe(cell.name() + f"-seed{seeds[0]}" * (len(seeds) == 1), trials[0])

        def goes_on() -> bool:
            run.follow(trials[0])
            # An agent that is ended by a signal does not pass it on.
            return os.getppid() == parent or "WANDB_SWEEP_ID" not in os.environ

        code = _run_here(config, trials, goes_on) or _name_failures(trials)
        if not code:
            run.log_scores(config, trials)
        run.finish(code)
        return code


def _name_failures(trials: Sequence[Trial]) -> int:
    failed = [trial for trial in trials if pending(trial)]
    for trial in failed:
        errors = read_record(trial.folder).errors or ["it did not finish"]
        details = f" (see {path})" if (path := trial.folder / LOG).exists() else ""
        show_error(f"trial {trial.name} failed: {errors[0]}{details}")
    return int(bool(failed))


def _run_here(config: SweepConfig, trials: Sequence[Trial], goes_on: Callable[[], bool] | None = None) -> int:
    """Run the trials on this machine and return an exit code.

    For an agent's draw, `goes_on` is polled every second, and a training may be shared with another draw.
    """
    stop, side_by_side = Event(), config.sweep.side_by_side
    threads = {"OMP_NUM_THREADS": str(max(cores() // side_by_side, 1))} if side_by_side > 1 else {}
    before = signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with progress_bar() as bar, ThreadPoolExecutor(side_by_side) as pool:
        task = bar.add_task("sweep", total=len(trials), note="trials")

        def work(trial: Trial) -> None:
            if not stop.is_set():
                run_trial(trial, stop, threads, waits=goes_on is not None)
                bar.advance(task, not stop.is_set())

        try:
            running = {pool.submit(work, trial) for trial in trials}
            while running:
                done, running = wait(running, timeout=1)
                for future in done:
                    future.result()
                if goes_on and not goes_on():
                    stop.set()
            if stop.is_set():
                log.warning("stopped by SIGTERM or with its agent; the same command goes on")
                return TERMINATED
            return 0
        finally:
            stop.set()
            signal.signal(signal.SIGTERM, before)


def _submit(trials: dict[str, Trial], multirun: list[str]) -> int:
    """Submit the trials through a launcher plugin. Each job runs one and leaves the outcome in its folder."""
    log.info("waiting for the launcher's jobs; each trial's folder has its %s", LOG)
    try:
        return launch("train", multirun, lambda job: run_trial(trials[job.sweep.trial], Event(), {}), PRIMARY)
    except RuntimeError as error:  # submitit's, as for a job that was cancelled or ran out of time
        log.warning("the launcher gave up, and has cancelled no job: %s", str(error).strip())
        return 0
