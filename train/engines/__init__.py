"""Training engines, which turn gradients into updates: DeepSpeed or plain PyTorch."""

import math
from importlib.util import find_spec

from train.config import OptimizerConfig, TrainConfig
from train.engines.base import TrainEngine
from train.engines.plain import TorchEngine
from train.engines.zero import DeepSpeedEngine
from train.loss import Learner
from ucr.errors import InputError

__all__ = [
    "DeepSpeedEngine",
    "TorchEngine",
    "TrainEngine",
    "engine_name",
    "learning_rate",
    "make_engine",
    "uses_deepspeed",
]


def learning_rate(config: OptimizerConfig, step: int, steps: int) -> float:
    """Return the learning rate at `step`, counted from 1.

    It warms up linearly, and decays along a cosine once the fraction `hold` of the run is done.
    """
    decayed = max(0.0, ((step - 1) / steps - config.hold) / (1 - config.hold))
    return config.lr * min(1.0, step / max(1, config.warmup_steps)) * (1 + math.cos(math.pi * decayed)) / 2


def uses_deepspeed(config: TrainConfig) -> bool:
    wanted, is_muon = config.trainer.engine, config.optimizer.name == "muon"
    installed = find_spec("deepspeed") is not None
    if not installed and (wanted == "deepspeed" or config.parallel.ep > 1):
        key = "trainer.engine=deepspeed" if wanted == "deepspeed" else "parallel.ep"
        raise InputError(f"{key} needs DeepSpeed; install ucr's extra `train`")
    if wanted == "deepspeed" and is_muon:
        raise InputError("optimizer.name=muon does not run under DeepSpeed; use trainer.engine=torch")
    return wanted != "torch" and installed and not is_muon


def engine_name(config: TrainConfig) -> str:
    return f"DeepSpeed ZeRO-{config.trainer.zero_stage}" if uses_deepspeed(config) else "plain PyTorch"


def make_engine(learner: Learner, config: TrainConfig) -> TrainEngine:
    return (DeepSpeedEngine if uses_deepspeed(config) else TorchEngine)(learner, config)
