"""The launchers of the stateless kernels. Each checks its shapes, since C++ takes them on trust."""

import numpy as np
import torch
from torch import Tensor

from ucr_kernels.native.build import is_available, library
from ucr_kernels.step import Blocks, Offers, Sieve, Step


def applies(x: Tensor) -> bool:
    """Whether these kernels can stand in for PyTorch on x. They have no gradients, and cannot be traced."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return x.is_cpu and x.dtype is torch.float32 and is_available()


def checked(x: Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Check that x is a CPU tensor of this shape and dtype, and return it contiguous."""
    if x.shape != shape or x.dtype is not dtype or not x.is_cpu:
        raise ValueError(
            f"expected {dtype} {list(shape)} on the CPU, got {x.dtype} {list(x.shape)} on {x.device}"
        )
    return x.contiguous()


def address(x: Tensor | None) -> int:
    return 0 if x is None else x.data_ptr()


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """Apply RMS norm over the last dimension."""
    *rows, width = x.shape
    x, weight = checked(x, *rows, width), checked(weight, width)
    return _launch("rms_norm", [x, weight, torch.empty_like(x)], x.numel() // width, width, eps)


def gelu_tanh(x: Tensor) -> Tensor:
    x = checked(x, *x.shape)
    return _launch("gelu_tanh", [x, torch.empty_like(x)], x.numel())


def rotate(x: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """Rotate x [T, heads, D] as x * cos + (x with its halves swapped) * signed_sin, both [T, 1, D]."""
    tokens, heads, size = x.shape
    if x.stride()[1:] != (size, 1) or not applies(x):
        x = checked(x, tokens, heads, size)
    tensors = [x, checked(cos, tokens, 1, size), checked(signed_sin, tokens, 1, size), x.new_empty(x.shape)]
    return _launch("rotate", tensors, tokens, x.stride(0), heads, size)


def experts(x: Tensor, chosen: Tensor, shares: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    """Return the sum [T, C] of each token's `chosen` SwiGLU experts [T, K], weighted by `shares` [T, K].

    `gate_up` is [E, 2 * size, C], and `down` is [E, C, size].
    """
    (tokens, top_k), (count, width, size) = chosen.shape, down.shape
    inputs = (
        _indices(chosen, count - 1, tokens, top_k),
        checked(x, tokens, width),
        checked(shares, tokens, top_k),
    )
    weights = checked(gate_up, count, 2 * size, width), checked(down, count, width, size)
    return _launch(
        "experts", [*inputs, *weights, x.new_empty(tokens, width)], tokens, top_k, count, width, size
    )


def sieve(queries: Tensor, keys: Tensor, settings: Sieve, step: Step, offers: Offers, layer: int) -> Blocks:
    """Store a step's router keys [T, D], and select the blocks of its queries [T, D]."""
    offers.check(queries, keys, settings)
    (tokens, width), top_k = queries.shape, settings.top_k
    plan = offers.addresses[layer], step.offsets, step.rows, offers.key_rows, offers.candidates
    rows, bias = step.rows.new_empty(tokens, top_k), queries.new_empty(tokens, top_k)
    _launch(
        "sieve",
        [queries, keys, settings.head.float(), *plan, rows, bias],
        *(queries.stride(0), tokens, step.offsets.shape[0] - 1, width, offers.candidates.shape[1]),
        *(settings.block_size, settings.shortlist, top_k, settings.scale, settings.floor, settings.sigma),
    )
    return Blocks(rows, bias, settings.block_size)


def _indices(x: Tensor, largest: int, *shape: int) -> Tensor:
    x = checked(x, *shape, dtype=torch.int64)
    if x.numpy().view(np.uint64).max(initial=0) > largest:
        raise ValueError(f"indices must lie in 0..{largest}")
    return x


def _launch(kernel: str, tensors: list[Tensor], *numbers: float) -> Tensor:
    """Call a C++ kernel, and return the last tensor, which is its output."""
    getattr(library(), kernel)(*[x.data_ptr() for x in tensors], *numbers, torch.get_num_threads())
    return tensors[-1]
