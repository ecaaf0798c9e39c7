"""The Muon optimiser: momentum, with each matrix's update made orthogonal.

`torch.optim.Muon` does that in bfloat16, which takes half of a nano step on a CPU without bfloat16 units.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

QUINTIC = (3.4445, -4.7750, 2.0315)  # the published coefficients
ITERATIONS = 5
ADAMW_RMS = 0.2  # updates are scaled to the size of AdamW's, so that the two share a learning rate


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: ParamsT, lr: float, momentum: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            lr, momentum = group["lr"], group["momentum"]
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - momentum)
                update = orthogonalise(weight.grad.lerp(average, momentum))  # Nesterov's look ahead
                weight.mul_(1 - lr * group["weight_decay"])
                weight.sub_(update, alpha=lr * ADAMW_RMS * max(weight.shape[-2:]) ** 0.5)


def orthogonalise(x: Tensor) -> Tensor:
    """Move the singular values of each matrix [..., rows, columns] near to 1, by Newton-Schulz iteration."""
    if x.shape[-2] > x.shape[-1]:
        return orthogonalise(x.mT).mT  # so that the Gram matrix is the smaller one
    linear, cubic, quintic = QUINTIC
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = linear * x + (cubic * gram + quintic * gram @ gram) @ x
    return x
