"""Weights & Biases, which is optional and offline unless asked."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Self

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class WandbConfig:
    """The settings of W&B. A key that is null follows W&B's own environment variable."""

    # Whether the run is stored locally, uploaded, or not logged at all. With null, it follows `WANDB_MODE`,
    # and is `offline` if that is not set.
    mode: Literal["offline", "online", "disabled"] | None = None
    # The W&B project. With null, it follows `WANDB_PROJECT`, and is `ucr` if that is not set.
    project: str | None = None
    # The W&B user or team that owns the run. With null, it follows `WANDB_ENTITY`.
    entity: str | None = None
    # The W&B group of the run. With null, it follows `WANDB_RUN_GROUP`.
    group: str | None = None

    def resolved(self) -> "WandbConfig":
        mode: Any = self.mode or os.environ.get("WANDB_MODE") or "offline"
        return WandbConfig(
            mode=mode,
            project=self.project or os.environ.get("WANDB_PROJECT") or "ucr",
            entity=self.entity or os.environ.get("WANDB_ENTITY") or None,
            group=self.group or os.environ.get("WANDB_RUN_GROUP") or None,
        )


class Tracker:
    """A W&B run, which ends as failed if its `with` block raises. Without a run it is false, and idle."""

    def __init__(self, out: Path, run: Any = None) -> None:
        self._out, self._run = out, run

    def __bool__(self) -> bool:
        return self._run is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.finish(int(error_type is not None))

    def plot_against(self, axis: str, figures: str) -> None:
        """Use `axis` as the x-axis of the metrics named by `figures`, which may end in a star."""
        if self:
            with self._surviving():
                self._run.define_metric(figures, step_metric=axis)

    def describe(self, name: str, settings: dict[str, Any]) -> None:
        """Name the run, and add the settings that it lacks."""
        if self:
            with self._surviving():
                self._run.name = name
                self._run.config.setdefaults(settings)

    def log(self, figures: dict[str, Any]) -> None:
        if self:
            with self._surviving():
                self._run.log(figures)

    def finish(self, exit_code: int) -> None:
        if self:
            with self._surviving():
                self._run.finish(exit_code=exit_code)
            self._run = None

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """Carry on without W&B if it fails.

        Slurm's SIGTERM also ends W&B's service process, and training must still reach its checkpoint.
        """
        import wandb
        from wandb.sdk.mailbox import HandleAbandonedError, MailboxClosedError

        try:
            yield
        except (ConnectionError, wandb.Error, HandleAbandonedError, MailboxClosedError) as error:
            log.warning("W&B has stopped (%s), so figures go only to %s", error, self._out)
            self._run = None
            with suppress(ConnectionError, wandb.Error):
                wandb.teardown()  # or it is tried at exit, with a traceback


def start_wandb(
    settings: WandbConfig,
    out: Path,
    name: str | None,
    config: dict[str, Any],
    job_type: str,
    run_id: str | None = None,
) -> Tracker:
    """Start a W&B run. With a `run_id`, the run of that id is resumed if there is one."""
    settings = settings.resolved()
    if settings.mode == "disabled":
        return Tracker(out)
    if not getattr(find_spec("wandb"), "origin", None):  # a folder of runs named wandb is not it
        log.info("W&B is not installed, so figures go only to %s; install ucr's extra `train`", out)
        return Tracker(out)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    # An agent's run belongs to its sweep's project, and W&B warns if it is given one.
    is_drawn = "WANDB_SWEEP_ID" in os.environ
    try:
        run = wandb.init(
            project=None if is_drawn else settings.project,
            entity=None if is_drawn else settings.entity,
            group=settings.group,
            name=name,
            id=run_id,
            resume="allow" if run_id else None,
            job_type=job_type,
            mode=settings.mode,
            dir=out.absolute(),  # W&B's service may be a parent process's, with another working directory
            config=config,
            settings=wandb.Settings(silent=settings.mode == "offline", console="off"),
        )
    except (wandb.Error, ValueError) as error:  # the second is for a WANDB_ variable that it rejects
        log.warning("W&B failed, so figures go only to %s: %s", out, error)
        return Tracker(out)
    return Tracker(out, run)
