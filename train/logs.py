"""Log a run's metrics on rank 0, to `metrics.jsonl`, `eval.jsonl`, W&B, the progress bar and `loss.png`."""

import json
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from pydantic_core import to_jsonable_python

from train import ranks
from train.config import TrainConfig
from ucr.console import console, progress_bar
from ucr.runtime.tracking import Tracker, start_wandb
from ucr.store.files import replace_file, write_text, writing

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
STEPS, EVALUATIONS = "metrics.jsonl", "eval.jsonl"
RUN_ID = "wandb/run-id.txt"
# A metric is null if no sample has its kind of content, and absent from the lines of earlier releases.
STRICT_SCORES = ("overall", "text_edit", "number_error_rate", "table_teds", "formula_edit")
SCORES = (*STRICT_SCORES, "edit_distance", "loop_rate", "early_stop_rate")


class Logs:
    """The logging interface. This base class discards everything, and serves the ranks other than 0."""

    def step(self, metrics: dict[str, Any]) -> None:
        pass

    def evaluation(self, step: int, metrics: dict[str, Any]) -> None:
        pass

    def has_evaluation(self, step: int) -> bool:
        return False

    def stop(self, exit_code: int) -> None:
        pass


class _WrittenLogs(Logs):
    def __init__(self, config: TrainConfig, steps_done: int, stack: ExitStack) -> None:
        self._out, self._steps = config.out, config.trainer.max_steps
        # Lines that a killed run wrote after its last checkpoint are about to be written again.
        for name in (STEPS, EVALUATIONS):
            _cut_after(config.out / name, steps_done)
        self._run = stack.enter_context(_start_run(config, is_resumed=steps_done > 0))
        self._bar = stack.enter_context(progress_bar())
        self._task = self._bar.add_task(config.name, total=self._steps, completed=steps_done, note="steps")

    def step(self, metrics: dict[str, Any]) -> None:
        step, load = metrics["step"], metrics.pop("expert_load", None)
        for depth, share in enumerate(metrics.pop("mtp_accuracy", ()), start=1):
            metrics[f"mtp_accuracy_{depth}"] = share
        self._append(STEPS, metrics)
        if self._run:
            import wandb

            histogram = {"expert_load": wandb.Histogram(np.ravel(load), num_bins=16)} if load else {}
            self._run.log(metrics | histogram)
        note = f"loss {metrics['loss']:.4f}, accuracy {metrics['accuracy']:.2%}"
        if "reward" in metrics:
            note = f"reward {metrics['reward']:.4f}"
        self._bar.update(self._task, completed=step, note=f"steps, {note}")
        every = max(10, min(100, self._steps // 10))
        if not console.is_terminal and step % every == 0:  # a file shows no live bar
            log.info(
                "step %d of %d: %s, %.0f tokens/s", step, self._steps, note, metrics["tokens_per_second"]
            )

    def evaluation(self, step: int, metrics: dict[str, Any]) -> None:
        self._append(EVALUATIONS, {"step": step} | metrics)
        first = _read(self._out / EVALUATIONS)[0]
        keys = [key for key in SCORES if metrics.get(key) is not None]
        initial = {key: first[key] for key in keys if first.get(key) is not None}
        scores = (
            f"{key.replace('_', ' ')} {metrics[key]:.3f}"
            + (f" (from {initial[key]:.3f})" if key in initial and step > first["step"] else "")
            for key in keys
        )
        log.info("step %d, by generation: %s", step, ", ".join(scores))
        if self._run:
            import wandb

            rows = [[pair["reference"], pair["prediction"]] for pair in metrics["predictions"]]
            logged = {f"eval/{key}": metrics[key] for key in (*keys, "tokens_per_step")}
            logged |= {f"eval/{key}_at_step_{first['step']}": value for key, value in initial.items()}
            logged["eval/predictions"] = wandb.Table(["reference", "prediction"], rows)
            self._run.log(logged | {"step": step})

    def has_evaluation(self, step: int) -> bool:
        return any(line["step"] == step for line in _read(self._out / EVALUATIONS))

    def stop(self, exit_code: int) -> None:
        """Finish the W&B run with this exit code, so that an interrupted run is not shown as finished."""
        self._run.finish(exit_code)

    def _append(self, name: str, metrics: dict[str, Any]) -> None:
        with writing(self._out / name), (self._out / name).open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics | {"format_version": FORMAT_VERSION}) + "\n")


def _start_run(config: TrainConfig, is_resumed: bool) -> Tracker:
    """Start the W&B run. A resumed training continues its earlier one."""
    kept = config.out / RUN_ID
    earlier = (
        kept.read_text(encoding="utf-8", errors="replace").strip() if is_resumed and kept.exists() else ""
    )
    run_id = os.environ.get("WANDB_RUN_ID") or earlier or secrets.token_hex(4)
    run = start_wandb(config.wandb, config.out, config.name, to_jsonable_python(config), "train", run_id)
    if run:
        write_text(kept, run_id + "\n")
    # W&B drops rows whose built-in step does not increase, such as those replayed after a checkpoint.
    run.plot_against("step", "*")
    return run


@contextmanager
def open_logs(config: TrainConfig, steps_done: int) -> Iterator[Logs]:
    if ranks.rank():
        yield Logs()
        return
    with ExitStack() as stack:
        yield _WrittenLogs(config, steps_done, stack)
    if not config.trainer.max_steps:
        # Every finished run has this file, which keeps a run with other settings out of its folder.
        (config.out / STEPS).touch()
    _plot(config.out, config.name)


def final_mean(out: Path, key: str) -> float:
    """Return the mean of a logged metric over the last twentieth of the steps."""
    values = [line[key] for line in _read(out / STEPS) if key in line] or [0.0]
    return float(np.mean(values[-1 - len(values) // 20 :]))


def _read(path: Path) -> list[dict[str, Any]]:
    return [metrics for line in _lines(path) if (metrics := _parsed(line))]


def _cut_after(path: Path, step: int) -> None:
    """Remove the log's lines after `step`. A damaged line is kept, but nothing reads it."""
    kept = []
    for number, line in enumerate(_lines(path), start=1):
        if (metrics := _parsed(line)) is None and line.strip():
            log.warning("%s: line %d is damaged, and is left out of the plot", path, number)
        if metrics is None or (step and metrics["step"] <= step):
            kept.append(line)
    if path.exists():
        with replace_file(path) as partial:
            partial.write_bytes(b"".join(kept))


def _lines(path: Path) -> list[bytes]:
    """Return the file's complete lines, dropping a last line that a kill cut short."""
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    return [line for line in lines if line.endswith(b"\n")]


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        metrics = json.loads(line)
    except ValueError:
        return None
    is_whole = isinstance(metrics, dict) and isinstance(metrics.get("step"), int)
    return metrics if is_whole and ("loss" in metrics or "edit_distance" in metrics) else None


def _plot(out: Path, title: str) -> None:
    rows, evaluations = _read(out / STEPS), _read(out / EVALUATIONS)
    if not rows:
        return
    figure = Figure(figsize=(11 if evaluations else 6, 3.5), layout="constrained")
    key, scale = ("reward", "linear") if "reward" in rows[0] else ("loss", "log")
    axes = figure.add_subplot(1, 1 + bool(evaluations), 1, xlabel="step", ylabel=key, yscale=scale)
    axes.set_title(title, parse_math=False)
    axes.plot([row["step"] for row in rows], [row[key] for row in rows], linewidth=1)
    axes.grid(alpha=0.3)
    if evaluations:
        axes = figure.add_subplot(1, 2, 2, title="held-out pages, by generation", xlabel="step")
        for key in SCORES:
            divisor, name = (100, "overall / 100") if key == "overall" else (1, key.replace("_", " "))
            if points := [(x["step"], x[key] / divisor) for x in evaluations if x.get(key) is not None]:
                axes.plot(*zip(*points, strict=True), ".-", label=name)
        axes.legend()
        axes.grid(alpha=0.3)
    with replace_file(out / "loss.png") as partial:
        figure.savefig(partial, dpi=120)
