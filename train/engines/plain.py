"""Data-parallel training in plain PyTorch. In bf16, gradients accumulate on fp32 master weights."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from train.config import TrainConfig
from train.engines.base import TrainEngine, parameter_groups
from train.loss import Learner
from train.muon import Muon


class TorchEngine(TrainEngine):
    def __init__(self, learner: Learner, config: TrainConfig) -> None:
        super().__init__(learner)
        self.module, self.clip, self.masters = learner, config.optimizer.clip, dict(self.weights)
        if config.trainer.precision == "bf16":
            self.masters = {name: x.detach().to(torch.float32, copy=True) for name, x in self.weights.items()}
            for weight in learner.parameters():
                weight.data = weight.data.bfloat16()
        # Muon is for the matrices inside layers. Embeddings, norms, gates and stacked experts take AdamW.
        optimizer = config.optimizer
        matrices = {
            name: weight
            for name, weight in self.masters.items()
            if optimizer.name == "muon"
            and weight.ndim == 2
            and (".layers." in name or ".mtp." in name)
            and name.endswith("weight")
            if ".gate." not in name
        }
        others = {name: weight for name, weight in self.masters.items() if name not in matrices}
        shared: dict[str, Any] = {"lr": optimizer.lr, "weight_decay": optimizer.weight_decay}
        self.optimizers = [
            torch.optim.AdamW(parameter_groups(others, config), betas=optimizer.betas, **shared)
        ]
        if matrices:
            self.optimizers.append(
                Muon(parameter_groups(matrices, config), momentum=optimizer.betas[0], **shared)
            )

    def backward(self, loss: Tensor, is_last_row: bool) -> None:
        loss.backward()
        for weight, master in zip(self.weights.values(), self.masters.values(), strict=True):
            if master is not weight and weight.grad is not None:
                master.grad = weight.grad.float() if master.grad is None else master.grad.add_(weight.grad)
                weight.grad = None

    @torch.no_grad()
    def update(self, lr: float) -> float:
        if dist.get_world_size() > 1:
            for master in self.masters.values():
                master.grad = torch.zeros_like(master) if master.grad is None else master.grad.contiguous()
                dist.all_reduce(master.grad)
        norm = nn.utils.clip_grad_norm_(self.masters.values(), self.clip)
        self._set_lr(lr)
        for optimizer in self.optimizers:
            if norm.isfinite():
                optimizer.step()
            optimizer.zero_grad()
        for weight, master in zip(self.weights.values(), self.masters.values(), strict=True):
            weight.copy_(master)
        return float(norm)
