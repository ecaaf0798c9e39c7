"""The interface of a training engine. Its state is exchanged per unsharded weight, in any parallel layout."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from train import ranks
from train.config import TrainConfig
from train.engines.grouped import choose_grouped_matmul
from train.loss import Learner

# The fp32 master copy under "weight", and the optimiser's state for it under the optimiser's own keys.
WeightState = dict[str, Tensor]


def parameter_groups(weights: Mapping[str, Tensor], config: TrainConfig) -> list[dict[str, Any]]:
    """Group the weights by learning rate. The draft block and new tokens' rows have their own scales."""
    scales = {".mtp.": config.mtp.lr_scale, ".new_rows.": config.lora.rows_lr_scale}
    groups: dict[float, list[Tensor]] = {}
    for name, weight in weights.items():
        scale = next((scale for part, scale in scales.items() if part in name), 1)
        groups.setdefault(scale, []).append(weight)
    return [{"params": x, "lr_scale": scale} for scale, x in groups.items()] or [{"params": []}]


class TrainEngine(ABC):
    """Runs backward passes and optimiser updates, summing the gradients over the ranks.

    A step calls `module` and `backward` for each row, and then `update` once.
    """

    module: nn.Module  # call this for the forward pass
    masters: dict[str, Tensor]  # the tensors that the optimisers update, by weight name
    optimizers: list[torch.optim.Optimizer]

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        choose_grouped_matmul(learner.model.decoder)
        self.weights = {name: x for name, x in learner.named_parameters() if x.requires_grad}
        self.shapes = {name: weight.shape for name, weight in self.weights.items()}

    @abstractmethod
    def backward(self, loss: Tensor, is_last_row: bool) -> None: ...

    @abstractmethod
    def update(self, lr: float) -> float:
        """Take an optimiser step if the gradient's norm is finite, and return that norm before clipping."""

    def state(self, name: str) -> WeightState:
        """Return a weight's master copy and optimiser state.

        All ranks must ask for names in the same order.
        """
        master = self.masters[name]
        return {"weight": master.detach()} | self._optimizer_of(master).state.get(master, {})

    @torch.no_grad()
    def restore(self, name: str, state: WeightState) -> None:
        master = self.masters[name]
        master.copy_(state["weight"])
        self.weights[name].copy_(master)
        moments = {
            key: x.clone() if key == "step" else x.to(master, copy=True)
            for key, x in state.items()
            if key != "weight"
        }
        self._optimizer_of(master).state[master] = moments

    @contextmanager
    def whole_model(self) -> Iterator[None]:
        """Let each rank run or save the model without the others. All ranks must enter this context."""
        yield

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Let each rank decode on its own, in eval mode. All ranks must enter this context."""
        modes = {module: module.training for module in self.learner.modules()}
        with self.whole_model(), ranks.together(), torch.no_grad():
            self.learner.eval()
            yield
        for module, mode in modes.items():
            module.training = mode

    def _optimizer_of(self, master: Tensor) -> torch.optim.Optimizer:
        groups = ((optimizer, group) for optimizer in self.optimizers for group in optimizer.param_groups)
        return next(optimizer for optimizer, group in groups if any(x is master for x in group["params"]))

    def _set_lr(self, lr: float) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr * group.get("lr_scale", 1)
