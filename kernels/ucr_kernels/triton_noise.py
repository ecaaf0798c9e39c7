# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN201 (Triton reads annotations as argument types)
"""Gumbel noise for all rows of a step in one launch, each row from a seed of its own."""

import triton
import triton.language as tl
from torch import Tensor

from ucr_kernels.triton_launch import launch

TILE = 1024


def add_gumbel_noise(logits: Tensor, seeds: Tensor, temperatures: Tensor) -> None:
    """Divide each row of [T, vocab] by its temperature [T] and add noise, unless the temperature is 0."""
    rows, vocab = logits.shape
    if not (logits.is_contiguous() and seeds.shape == temperatures.shape == (rows,)):
        raise ValueError("the logits must be contiguous, with a seed and a temperature for each row")
    launch(gumbel_noise, (rows, triton.cdiv(vocab, TILE)), logits, seeds, temperatures, vocab, TILE=TILE)


@triton.jit
def gumbel_noise(Logits, Seeds, Temperatures, vocab, TILE: tl.constexpr):
    row, tokens = tl.program_id(0).to(tl.int64), tl.program_id(1) * TILE + tl.arange(0, TILE)
    temperature = tl.load(Temperatures + row)
    if temperature > 0:
        # A rare token wins by a tiny exponential, which log(1 - uniform) would round to zero.
        uniform = tl.maximum(tl.rand(tl.load(Seeds + row), tokens), 1e-10)
        exponential = tl.where(uniform < 1e-3, uniform * (1 + uniform / 2), -tl.log(1 - uniform))
        logits = tl.load(Logits + row * vocab + tokens, tokens < vocab)
        tl.store(Logits + row * vocab + tokens, logits / temperature - tl.log(exponential), tokens < vocab)
