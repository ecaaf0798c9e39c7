"""What a run asks of an engine. Its state is told per weight of the plain model, whatever the layout."""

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

# The fp32 master under "weight", and what the optimiser keeps for it under the optimiser's own keys.
WeightState = dict[str, Tensor]


def parameter_groups(weights: Mapping[str, Tensor], config: TrainConfig) -> list[dict[str, Any]]:
    """One group, and one more each for a draft block and for new tokens' rows with their own rates."""
    scales = {".mtp.": config.mtp.lr_scale, ".new_rows.": config.lora.rows_lr_scale}
    groups: dict[float, list[Tensor]] = {}
    for name, weight in weights.items():
        scale = next((scale for part, scale in scales.items() if part in name), 1)
        groups.setdefault(scale, []).append(weight)
    return [{"params": x, "lr_scale": scale} for scale, x in groups.items()] or [{"params": []}]


class TrainEngine(ABC):
    """A step is `module` and `backward` for each row, then one `update`. Ranks' gradients are summed."""

    module: nn.Module  # to call
    masters: dict[str, Tensor]  # what the optimisers update, by the name of its weight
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
        """Return the gradient's norm before clipping. The weights change only if it is finite."""

    def state(self, name: str) -> WeightState:
        """All ranks ask for the same names in the same order."""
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
        """Within this, each rank can run or save the model without the others. All ranks enter."""
        yield

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Within this, each rank decodes on its own. All ranks enter."""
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
