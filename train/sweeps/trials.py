"""Run a trial, with a fresh process for each step that has not finished."""

import logging
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from threading import Event
from typing import Any

from train.config import TrainConfig, former_positions
from train.inputs import input_digests, rule_digest
from train.sweeps.plan import Step, Trial
from train.sweeps.report.results import RECORD, RECORD_VERSION, read_record
from ucr.errors import InputError
from ucr.model.sources import is_at_hand
from ucr.store.files import lock_folder, make_folder, read_json, write_json
from ucr.store.runs import RUN_RECORD

log = logging.getLogger(__name__)

LOG = "log.txt"
# These name the run that `wandb agent` started, and its service. A trial's steps are runs of their own.
AGENT_VARIABLES = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_SERVICE")
# The watchdog's input closes when the sweep's process dies, even of SIGKILL. It then ends the step.
WATCHDOG = "import os, signal, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), signal.SIGTERM)"
# Stored trials have these values where the default is now null, which means the same for a trained model.
FORMER_DEFAULTS = {
    "decoding.no_repeat": 0,
    "decoding.batch": 16,
    "decoding.branches": 64,
    "bench.dpi": 144,
    "bench.documents": 3,
}

_input_digests = cache(input_digests)  # trials share them, and hashing a model takes seconds


def pending(trial: Trial) -> list[Step]:
    """Return the steps that have not finished, and refuse any that finished with other settings."""
    finished, steps = read_record(trial.folder).finished, []
    for step in trial.steps:
        if (before := finished.get(_name(step))) is None or not step.config.out.exists():
            if step is trial.training:
                return trial.steps
            steps.append(step)
            continue
        if step is trial.training:
            _check_inputs(step.config)
        now, key = step.settings, "attention.positions"
        if now.get(key) == "auto" and before.get(key) == former_positions(now.get("attention.rule")):
            before = before | {key: "auto"}
        before = before | {
            k: None for k, x in FORMER_DEFAULTS.items() if (before.get(k), now.get(k)) == (x, None)
        }
        if changed := [
            f"{k} (was {was}, now {now.get(k)})" for k, was in before.items() if was != now.get(k)
        ]:
            raise InputError(
                f"{step.config.out} was made with another {', '.join(changed)}; "
                "choose another out=, or delete that folder"
            )
    return steps


def _check_inputs(config: TrainConfig) -> None:
    """Refuse a finished training whose base model or data has been replaced. Either may have been deleted."""
    try:
        recorded = read_json(config.out / RUN_RECORD).get("settings", {})
        now = (
            _input_digests(config.model, tuple(x.path for x in config.sources))
            if is_at_hand(config.model)
            else {}
        )
    except (InputError, OSError):
        return
    for name, digest in (now | rule_digest(config.attention.get("rule"))).items():
        is_generated = name == "data set" and not config.sources
        if recorded.get(name, digest) != digest and not is_generated:
            raise InputError(f"{config.out} was trained before a change to its {name}; choose another out=")


def run_trial(trial: Trial, stop: Event, defaults: Mapping[str, str], *, waits: bool = False) -> None:
    """Run a trial's pending steps, logging any failure and adding it to the trial's record.

    `defaults` are default environment variables. With `waits`, wait for another launch that is working on the
    trial instead of failing.
    """
    environment = {k: v for k, v in {**defaults, **os.environ}.items() if k not in AGENT_VARIABLES}
    try:
        with await_lock(trial.folder, stop) if waits else lock_folder(trial.folder):
            _run_steps(trial, stop, environment)
    except (InputError, OSError) as error:
        log.warning("%s: %s", trial.name, error)


@contextmanager
def await_lock(folder: Path, stop: Event) -> Iterator[None]:
    make_folder(folder)
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(lock_folder(folder))
                break
            except InputError:
                if stop.wait(0.2):
                    raise
        yield


def _run_steps(trial: Trial, stop: Event, environment: dict[str, str]) -> None:
    steps = pending(trial)
    finished: dict[str, Any] = {} if trial.training in steps else read_record(trial.folder).finished
    finished = {name: x for name, x in finished.items() if name not in map(_name, steps)}
    errors: list[str] = []

    def save() -> None:
        record = {"format_version": RECORD_VERSION, "finished": finished, "errors": errors}
        write_json(trial.folder / RECORD, record)

    save()
    for step in steps:
        if stop.is_set():
            return
        started, scores = time.monotonic(), step.config.out / "metrics.json"
        before = _written(scores)
        code = _execute(_command(step, trial.ranks), trial.folder / LOG, stop, environment)
        # An evaluation also exits with 1 if the model cut a page off, which is a result like any other.
        if code == 0 or (step.command == "eval" and _written(scores) != before and _is_whole(scores)):
            finished[_name(step)] = step.settings
            took = timedelta(seconds=round(time.monotonic() - started))
            log.info("%s: %s took %s", trial.name, _name(step), took)
        elif not stop.is_set():
            errors.append(f"{_name(step)} exited with {code}: {_last_words(trial.folder / LOG)}")
            log.warning("%s: %s", trial.name, errors[-1])
        save()
        if _name(trial.training) not in finished:
            return


def _name(step: Step) -> str:
    return "train" if step.command == "train" else f"eval/{step.config.out.name}"


def _command(step: Step, ranks: int) -> list[str]:
    torchrun = [
        *("-m", "ucr.runtime.torchrun", f"--nproc-per-node={ranks}"),
        # Use a free port, since trials may share a node.
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
    ]
    launcher = torchrun if ranks > 1 else []
    return [sys.executable, *launcher, "-m", "ucr", step.command, *step.arguments]


def _execute(command: list[str], log_file: Path, stop: Event, environment: dict[str, str]) -> int:
    with log_file.open("a", encoding="utf-8") as file:
        print(f"\n$ {shlex.join(command)}", file=file, flush=True)
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment
        )
        watching = [sys.executable, "-S", "-I", "-c", WATCHDOG, str(process.pid)]
        with subprocess.Popen(watching, stdin=subprocess.PIPE, stderr=file, start_new_session=True) as dog:
            try:
                while process.poll() is None and not stop.wait(0.1):
                    pass
            finally:
                process.terminate()  # a training saves before it exits
                dog.kill()
                process.wait()
    return process.returncode


def _written(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _is_whole(scores: Path) -> bool:
    with suppress(InputError, KeyError):
        return not read_json(scores)["missing"]["documents"]
    return False


def _last_words(log_file: Path) -> str:
    """Return the last process's error message from the log, or else its last line."""
    lines = log_file.read_text(encoding="utf-8", errors="replace").rpartition("\n$ ")[2].strip().splitlines()
    errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    return (errors or lines[1:] or ["it printed nothing"])[-1]
