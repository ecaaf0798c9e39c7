# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN201, ANN202 (Triton reads annotations as argument types)
"""RMS norms and rotary positions for inference, each in one launch.

They compute in float32, and round to the input's dtype wherever the plain modules do.
"""

import triton
import triton.language as tl
from torch import Tensor

from ucr_kernels.triton_launch import launch
from ucr_kernels.triton_tiles import load, store

ELEMENTS = 2048  # elements per program, unless one vector has more


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """Apply RMS norm over the last dimension. The weight is applied after rounding."""
    if x.shape[-1:] != weight.shape:
        raise ValueError(f"a weight {list(weight.shape)} cannot scale {list(x.shape)}")
    x, vectors = x.contiguous(), x.numel() // len(weight)
    out, (grid, shape) = x.new_empty(x.shape), _tiles(vectors, len(weight))
    launch(norm_vectors, grid, x, weight.contiguous(), out, vectors, eps, **shape)
    return out


def rotate(
    x: Tensor,
    cos: Tensor,
    signed_sin: Tensor,
    weights: Tensor | None = None,
    eps: float = 0.0,
    *,
    is_offset: bool = False,
) -> Tensor:
    """Rotate x [T, heads, D] as x * cos + (x with its halves swapped) * signed_sin, both [T, 1, D].

    With `weights` [heads, D], each head first takes an RMS norm: that of `rms_norm` or, with `is_offset`,
    one that scales by 1 + weight before it rounds.
    """
    tokens, heads, size = x.shape
    has_angles = cos.shape == signed_sin.shape == (tokens, 1, size)
    if not has_angles or (weights is not None and weights.shape != (heads, size)):
        raise ValueError(f"the angles or the norms' weights do not fit {list(x.shape)}")
    if x.stride()[1:] != (size, 1):
        x = x.contiguous()
    out, (grid, shape) = x.new_empty(x.shape), _tiles(tokens * heads, size // 2)
    tables = [table if table is None else table.contiguous() for table in (cos, signed_sin, weights)]
    options = {"HEADS": heads, "HAS_NORM": weights is not None, "IS_OFFSET": is_offset}
    launch(rotate_heads, grid, x, x.stride(0), *tables, out, tokens * heads, eps, **shape | options)
    return out


def _tiles(vectors: int, size: int) -> tuple[tuple[int], dict[str, int]]:
    padded = triton.next_power_of_2(size)
    tile = max(1, ELEMENTS // padded)
    return (triton.cdiv(vectors, tile),), {"D": size, "WIDTH": padded, "TILE": tile, "num_warps": 8}


@triton.jit(do_not_specialize=["vectors"])
def norm_vectors(X, Weight, Out, vectors, eps, D: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr):
    vector, channels = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE), tl.arange(0, WIDTH)
    x = _load(X + vector * D, vector < vectors, D, WIDTH)
    normed = _rounded(x * tl.rsqrt(tl.sum(x * x, 1) / D + eps)[:, None], Out)
    weight = tl.load(Weight + channels, channels < D, 0.0).to(tl.float32)
    store(Out + vector * D, normed * weight[None, :], vector < vectors, D, WIDTH)


@triton.jit(do_not_specialize=["vectors"])
def rotate_heads(
    X, x_token, Cos, Sin, Weights, Out, vectors, eps,
    HEADS: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
    HAS_NORM: tl.constexpr, IS_OFFSET: tl.constexpr,
):  # fmt: skip
    """A vector is one head of a token. It is held as two halves of D channels."""
    vector = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    token, head, ok = vector // HEADS, vector % HEADS, vector < vectors
    Head = X + token * x_token + head * 2 * D
    low, high = _load(Head, ok, D, WIDTH), _load(Head + D, ok, D, WIDTH)
    if HAS_NORM:
        inverse = tl.rsqrt(tl.sum(low * low + high * high, 1) / (2 * D) + eps)[:, None]
        low = _scaled(low * inverse, _load(Weights + head * 2 * D, ok, D, WIDTH), Out, IS_OFFSET)
        high = _scaled(high * inverse, _load(Weights + head * 2 * D + D, ok, D, WIDTH), Out, IS_OFFSET)
    cos, sin = _load(Cos + token * 2 * D, ok, D, WIDTH), _load(Sin + token * 2 * D + D, ok, D, WIDTH)
    store(Out + vector * 2 * D, _rounded(low * cos, Out) - high * sin, ok, D, WIDTH)
    store(Out + vector * 2 * D + D, _rounded(high * cos, Out) + low * sin, ok, D, WIDTH)


@triton.jit
def _scaled(normed, weight, Like, IS_OFFSET: tl.constexpr):
    scaled = normed * (1 + weight) if IS_OFFSET else _rounded(normed, Like) * weight
    return _rounded(scaled, Like)


@triton.jit
def _load(starts, ok, D: tl.constexpr, WIDTH: tl.constexpr):
    return load(starts, ok, D, WIDTH).to(tl.float32)


@triton.jit
def _rounded(x, Like):
    return x.to(Like.dtype.element_ty).to(tl.float32)
