"""Sampling as greedy decoding: with Gumbel noise, a row's best token is a sample from its softmax.

Guards and drafts therefore work as they do without it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ucr_kernels import resolve_backend
from ucr_kernels.transfer import upload


class Draw(NamedTuple):
    seed: int
    temperature: float  # 0 leaves the row as it is


def add_noise(logits: Tensor, draws: Sequence[Draw], backend: str) -> None:
    """Add Gumbel noise to each row of logits [T, vocab] in place.

    Triton's random numbers are not PyTorch's.
    """
    if resolve_backend(backend, logits.device) == "triton":
        from ucr_kernels.triton_noise import add_gumbel_noise  # Triton is optional, and slow to import

        seeds = torch.tensor([draw.seed for draw in draws])
        temperatures = torch.tensor([draw.temperature for draw in draws], dtype=torch.float32)
        return add_gumbel_noise(logits, upload(seeds, logits.device), upload(temperatures, logits.device))
    generator, noise = torch.Generator(logits.device), torch.empty_like(logits[0])
    for row, (seed, temperature) in zip(logits, draws, strict=True):
        if temperature:
            row.div_(temperature).sub_(noise.exponential_(generator=generator.manual_seed(seed)).log_())
