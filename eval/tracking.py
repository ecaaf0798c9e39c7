"""Weights & Biases, which is optional and offline unless asked."""

import logging
import os
from importlib.util import find_spec
from typing import Any

from eval.config import EvalConfig

log = logging.getLogger(__name__)


def log_metrics(metrics: dict[str, Any], config: EvalConfig) -> None:
    """The summary, and the text edit distance by page position as a curve."""
    if config.wandb.mode == "disabled":
        return
    if not getattr(find_spec("wandb"), "origin", None):  # a folder of runs named wandb is not it
        log.info("W&B is not installed, so figures go only to metrics.json; install ucr's extra `train`")
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        with wandb.init(
            project=config.wandb.project,
            name=f"{metrics['bench']['name']}-{config.out.resolve().name}",
            job_type="eval",
            mode=config.wandb.mode,
            dir=config.out,
            config={key: metrics[key] for key in ("bench", "scorer", "model", "run", "predictions")},
            settings=wandb.Settings(silent=config.wandb.mode == "offline", console="off"),
        ) as run:
            run.define_metric("text_edit_by_position", step_metric="page")
            for group in metrics["by_position"]:
                run.log(
                    {"page": int(group["page"].split("-")[0]), "text_edit_by_position": group["text_edit"]}
                )
            run.log({key: value for key, value in metrics["summary"].items() if value is not None})
    except wandb.Error as error:  # the scores are written by now
        log.warning("W&B failed, so figures go only to metrics.json: %s", error)
