"""A run's figures: `metrics.jsonl`, W&B, the progress bar and `loss.png`."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from pydantic_core import to_jsonable_python

from train.config import TrainConfig
from ucr.console import console, progress_bar
from ucr.files import replace_file, write_text

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


@contextmanager
def open_logs(config: TrainConfig, steps_done: int) -> Iterator[Callable[[dict[str, float]], None]]:
    """Yield a function that records one step. Lines after `steps_done`, left by a killed run, are dropped."""
    path, steps = config.out / "metrics.jsonl", config.trainer.max_steps
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    write_text(path, "".join(lines[:steps_done]))
    with ExitStack() as stack:
        file = stack.enter_context(path.open("a", buffering=1))
        if run := _start_wandb(config):
            stack.enter_context(run)
        bar = stack.enter_context(progress_bar())
        task = bar.add_task(config.name, total=steps, completed=steps_done, note="steps")

        def record(figures: dict[str, float]) -> None:
            step, note = (
                int(figures["step"]),
                f"loss {figures['loss']:.4f}, accuracy {figures['accuracy']:.2%}",
            )
            file.write(json.dumps(figures | {"format_version": FORMAT_VERSION}) + "\n")
            if run:
                run.log(figures, step=step)
            bar.update(task, completed=step, note=f"steps, {note}")
            if not console.is_terminal and step % max(10, steps // 10) == 0:  # a log file gets no live bar
                log.info("step %d of %d: %s", step, steps, note)

        yield record
    _plot(path, config.name)


def _start_wandb(config: TrainConfig) -> Any:
    if config.wandb.mode == "disabled":
        return None
    if not getattr(find_spec("wandb"), "origin", None):  # a folder of runs named wandb is not it
        log.warning("W&B is not installed, so figures go only to metrics.jsonl; install ucr's extra `train`")
        return None
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb.init(
        project=config.wandb.project,
        name=config.name,
        mode=config.wandb.mode,
        dir=config.out,
        config=to_jsonable_python(config),
        settings=wandb.Settings(silent=config.wandb.mode == "offline", console="off"),
    )


def _plot(path: Path, title: str) -> None:
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="step", ylabel="loss", yscale="log")
    axes.plot([row["step"] for row in rows], [row["loss"] for row in rows], linewidth=1)
    axes.grid(alpha=0.3)
    with replace_file(path.with_name("loss.png")) as partial:
        figure.savefig(partial, dpi=120)
