"""What turns gradients into updates: DeepSpeed, or plain PyTorch where that is missing or Muon is wanted."""

import logging
import math
import os
from abc import ABC, abstractmethod
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from train.config import OptimizerConfig, TrainConfig
from train.muon import Muon
from ucr.errors import InputError


def learning_rate(config: OptimizerConfig, step: int, steps: int) -> float:
    """For `step` from 1: linear warm-up, and cosine decay once the share `hold` of the run is done."""
    decayed = max(0.0, ((step - 1) / steps - config.hold) / (1 - config.hold))
    return config.lr * min(1.0, step / max(1, config.warmup_steps)) * (1 + math.cos(math.pi * decayed)) / 2


class Engine(ABC):
    """A step is `module` and `backward` for each row, then one `update`. Ranks' gradients are summed."""

    name: str
    module: nn.Module

    @abstractmethod
    def backward(self, loss: Tensor, is_last_row: bool) -> None: ...

    @abstractmethod
    def update(self, lr: float) -> float:
        """Change the weights, and return the gradient's norm before clipping."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the weights and the optimiser's state. All ranks call this."""

    @abstractmethod
    def load(self, folder: Path) -> None: ...


def make_engine(objective: nn.Module, config: TrainConfig) -> Engine:
    wanted, is_muon = config.trainer.engine, config.optimizer.name == "muon"
    installed = find_spec("deepspeed") is not None
    if wanted == "deepspeed" and not installed:
        raise InputError("trainer.engine=deepspeed needs DeepSpeed; install ucr's extra `train`")
    if wanted == "deepspeed" and is_muon:
        raise InputError("optimizer.name=muon does not run under DeepSpeed; use trainer.engine=torch")
    if wanted != "torch" and installed and not is_muon:
        return DeepSpeedEngine(objective, config)
    if config.trainer.precision != "fp32":
        raise InputError("trainer.precision=bf16 needs DeepSpeed and AdamW; use trainer.precision=fp32")
    return TorchEngine(objective, config.optimizer)


class TorchEngine(Engine):
    name = "plain PyTorch"

    def __init__(self, objective: nn.Module, config: OptimizerConfig) -> None:
        self.module, self.clip = objective, config.clip
        self.weights = {name: weight for name, weight in objective.named_parameters() if weight.requires_grad}
        # Muon is for the matrices inside layers. Embeddings, norms, gates and stacked experts take AdamW.
        matrices = {
            name: weight
            for name, weight in self.weights.items()
            if config.name == "muon" and weight.ndim == 2 and ".layers." in name and name.endswith("weight")
            if ".gate." not in name
        }
        others = [weight for name, weight in self.weights.items() if name not in matrices]
        shared: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay}
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, betas=config.betas, **shared)
        ]
        if matrices:
            self.optimizers.append(Muon(matrices.values(), momentum=config.betas[0], **shared))

    def backward(self, loss: Tensor, is_last_row: bool) -> None:
        loss.backward()

    def update(self, lr: float) -> float:
        if dist.get_world_size() > 1:
            for weight in self.weights.values():
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.contiguous()
                dist.all_reduce(weight.grad)
        norm = nn.utils.clip_grad_norm_(self.weights.values(), self.clip)
        for optimizer in self.optimizers:
            _set_lr(optimizer, lr)
            optimizer.step()
            optimizer.zero_grad()
        return float(norm)

    def save(self, folder: Path) -> None:
        if dist.get_rank() == 0:
            save_file({name: x.detach().contiguous() for name, x in self.weights.items()}, folder / "weights")
            torch.save([optimizer.state_dict() for optimizer in self.optimizers], folder / "optimizers")

    def load(self, folder: Path) -> None:
        self.module.load_state_dict(load_file(folder / "weights"), strict=False)  # frozen ones are not saved
        states = torch.load(folder / "optimizers", map_location="cpu", weights_only=True)
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(state)


class DeepSpeedEngine(Engine):
    def __init__(self, objective: nn.Module, config: TrainConfig) -> None:
        os.environ.setdefault("LOCAL_RANK", "0")  # DeepSpeed reads it even when no launcher has set it
        os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")
        import deepspeed

        logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
        # On a CPU, DeepSpeed would spend minutes compiling collectives that gloo already has.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

        trainer, optimizer = config.trainer, config.optimizer
        self.name = f"DeepSpeed ZeRO-{trainer.zero_stage}"
        adamw = {"lr": optimizer.lr, "betas": optimizer.betas, "weight_decay": optimizer.weight_decay}
        settings = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": trainer.rows_per_step // dist.get_world_size(),
            "optimizer": {"type": "AdamW", "params": adamw | {"torch_adam": True}},
            "gradient_clipping": optimizer.clip,
            "bf16": {"enabled": trainer.precision == "bf16"},
            "zero_optimization": {"stage": trainer.zero_stage, "reduce_bucket_size": 2**24},
        }
        weights = [weight for weight in objective.parameters() if weight.requires_grad]
        self.deepspeed = deepspeed.initialize(model=objective, model_parameters=weights, config=settings)[0]
        self.module = self.deepspeed

    def backward(self, loss: Tensor, is_last_row: bool) -> None:
        # DeepSpeed averages over rows and ranks, but each loss is already its share of the step's.
        self.deepspeed.backward(loss * dist.get_world_size() * self.deepspeed.gradient_accumulation_steps())
        if not is_last_row:
            self.deepspeed.step()  # only counts the row

    def update(self, lr: float) -> float:
        _set_lr(self.deepspeed.optimizer, lr)
        # ZeRO has taken the gradients away, and reports their norm. Stage 0 does neither.
        local = nn.utils.get_total_norm([x.grad for x in self.module.parameters() if x.grad is not None])
        self.deepspeed.step()
        return float(self.deepspeed.get_global_grad_norm() or local)

    def save(self, folder: Path) -> None:
        self.deepspeed.save_checkpoint(folder, "deepspeed", save_latest=False, exclude_frozen_parameters=True)

    def load(self, folder: Path) -> None:
        from deepspeed.runtime.fp16.loss_scaler import LossScaler
        from deepspeed.runtime.zero.config import ZeroStageEnum
        from deepspeed.utils.tensor_fragment import fragment_address

        # DeepSpeed would unpickle anything, and a run's folder may come from someone else.
        self.deepspeed.checkpoint_engine.load = partial(torch.load, weights_only=True)
        with torch.serialization.safe_globals([LossScaler, ZeroStageEnum, fragment_address]):
            path, _ = self.deepspeed.load_checkpoint(folder, "deepspeed", load_module_strict=False)
        if path is None:
            raise FileNotFoundError(f"{folder} holds no DeepSpeed checkpoint")


def _set_lr(optimizer: torch.optim.Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = lr
