"""Weights & Biases, which is optional and offline unless asked."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from eval.config import EvalConfig, WandbConfig

log = logging.getLogger(__name__)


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


def log_metrics(metrics: dict[str, Any], config: EvalConfig) -> None:
    """The summary, and the text edit distance by page position as a curve."""
    name = f"{metrics['bench']['name']}-{config.out.resolve().name}"
    described = {key: metrics[key] for key in ("bench", "scorer", "model", "run", "predictions")}
    if (run := start_wandb(config.wandb, config.out, name, described, job_type="eval")) is None:
        return
    with run:
        run.define_metric("text_edit_by_position", step_metric="page")
        for group in metrics["by_position"]:
            run.log({"page": int(group["page"].split("-")[0]), "text_edit_by_position": group["text_edit"]})
        run.log({key: value for key, value in metrics["summary"].items() if value is not None})
