"""Weights & Biases, which is optional and offline unless asked."""

import logging
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class WandbConfig:
    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = "ucr"
    group: str | None = None


def start_wandb(settings: WandbConfig, out: Path, name: str, config: dict[str, Any], job_type: str) -> Any:
    """The run, or None if W&B is disabled or not installed."""
    if settings.mode == "disabled":
        return None
    if not getattr(find_spec("wandb"), "origin", None):  # a folder of runs named wandb is not it
        log.info("W&B is not installed, so figures go only to %s; install ucr's extra `train`", out)
        return None
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    options = wandb.Settings(silent=settings.mode == "offline", console="off")
    try:
        return wandb.init(
            project=settings.project,
            group=settings.group,
            name=name,
            job_type=job_type,
            mode=settings.mode,
            dir=out.absolute(),  # W&B's service may be a parent process's, with another working directory
            config=config,
            settings=options,
        )
    except wandb.Error as error:
        log.warning("W&B failed, so figures go only to %s: %s", out, error)
        return None
