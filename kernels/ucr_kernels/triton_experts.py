# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN201 (Triton reads annotations as argument types)
"""Routed SwiGLU experts for a decode step, which read the weights in place.

One launch lists each expert's tokens. Two more multiply a tile of those tokens with a strip of that expert's
weights, so an expert is read once for each tile, and not at all if no token chose it. The grids depend on
the shapes alone. Shapes: T tokens of width C, each choosing K of E experts.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ucr_kernels.triton_launch import MIN_DOT, Tiling, launch
from ucr_kernels.triton_tiles import dot, within

MAX_TOKENS = 2048  # the lists take E * T entries, and a longer pass repays the sorting of a grouped matmul
ROUTED = 64  # tokens routed at a time


def experts(x: Tensor, logits: Tensor, top_k: int, gate_up: Tensor, down: Tensor) -> Tensor:
    """Return the sum [T, C] of each token's K best experts, weighted by the softmax of `logits` [T, E].

    `gate_up` is [E, 2 * size, C], and `down` is [E, C, size].
    """
    tokens, (count, width, size) = len(x), down.shape
    if (x.shape[1:], logits.shape, gate_up.shape) != ((width,), (tokens, count), (count, 2 * size, width)):
        shapes = [list(tensor.shape) for tensor in (x, logits, gate_up, down)]
        raise ValueError(f"expected [T, C], [T, E], [E, 2 * size, C] and [E, C, size], got {shapes}")
    if not x.dtype == gate_up.dtype == down.dtype:
        raise ValueError(f"the tokens are {x.dtype}, and the experts {gate_up.dtype} and {down.dtype}")
    routing = route(logits, top_k)
    hidden, out = x.new_empty(tokens * top_k, size), x.new_empty(tokens, top_k, width)
    _multiply(x.contiguous(), gate_up.contiguous(), hidden, routing, top_k, is_first=True)
    _multiply(hidden, down.contiguous(), out, routing, top_k, is_first=False)
    return out.sum(1)


def route(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return each expert's choices [E, T], their number [E], and the weight [T * K] of each choice.

    Choice t * K + k is that of token t for its k-th best expert.
    """
    tokens, count = logits.shape
    choices, counts = (logits.new_empty(shape, dtype=torch.int32) for shape in ((count, tokens), (count,)))
    shares = logits.new_empty(tokens * top_k, dtype=torch.float32)
    shape = {"E": count, "WIDTH": triton.next_power_of_2(count), "K": top_k, "STEP": ROUTED}
    launch(experts_route, (count,), logits.contiguous(), choices, counts, shares, tokens, **shape)
    return choices, counts, shares


def tiling_for(tokens: int, dtype: torch.dtype) -> tuple[Tiling, int]:
    """Return the tiling of the tokens, and the number of outputs that one program computes.

    A step of few tokens is memory-bound. It gets narrow strips, so that even six experts occupy every
    multiprocessor.
    """
    depth = 256 // dtype.itemsize
    if tokens <= 64:
        return Tiling(MIN_DOT, depth, 4, 4), 32
    tile = 32 if tokens <= 256 else 64
    return Tiling(tile, depth // 2, tile // 8, 3), 64  # with fewer warps, the larger tile spills on sm_80


def _multiply(
    x: Tensor, weights: Tensor, out: Tensor, routing: tuple[Tensor, ...], top_k: int, *, is_first: bool
) -> None:
    (count, tokens), outputs = routing[0].shape, out.shape[-1]
    tiling, strip = tiling_for(tokens, x.dtype)
    grid = triton.cdiv(tokens, tiling.tile), triton.cdiv(outputs, strip), count
    shape = {"DEPTH": x.shape[1], "OUTPUTS": outputs, "K": top_k, "STRIP": strip, "IS_FIRST": is_first}
    launch(experts_multiply, grid, x, weights, out, *routing, tokens, **shape | tiling.options)


@triton.jit(do_not_specialize=["tokens"])
def experts_route(
    Logits, Choices, Counts, Shares, tokens,
    E: tl.constexpr, WIDTH: tl.constexpr, K: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """A program finds the tokens for which fewer than K experts beat its own. Of equals the first wins."""
    expert, others = tl.program_id(0), tl.arange(0, WIDTH)[None, :]
    count = 0
    for first in range(0, tokens, STEP):
        token = first + tl.arange(0, STEP)
        Row = Logits + tl.minimum(token, tokens - 1) * E
        logits = tl.load(Row[:, None] + others, others < E, -float("inf")).to(tl.float32)
        own = tl.load(Row + expert).to(tl.float32)[:, None]
        rank = tl.sum(((logits > own) | ((logits == own) & (others < expert))).to(tl.int32), 1)
        is_chosen = (rank < K) & (token < tokens)
        place = count + tl.cumsum(is_chosen.to(tl.int32), 0) - 1
        tl.store(Choices + expert * tokens + place, token * K + rank, is_chosen)
        peak = tl.max(logits, 1)[:, None]
        share = tl.sum(tl.exp(own - peak), 1) / tl.sum(tl.exp(logits - peak), 1)
        tl.store(Shares + token * K + rank, share, is_chosen)
        count += tl.sum(is_chosen.to(tl.int32))
    tl.store(Counts + expert, count)


@triton.jit(do_not_specialize=["tokens"])
def experts_multiply(
    X, Weights, Out, Choices, Counts, Shares, tokens,
    DEPTH: tl.constexpr, OUTPUTS: tl.constexpr, K: tl.constexpr, IS_FIRST: tl.constexpr,
    TILE: tl.constexpr, STRIP: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """The first matmul takes tokens and applies SwiGLU. The second takes choices and weights them."""
    expert, members = tl.program_id(2), tl.program_id(0) * TILE + tl.arange(0, TILE)
    count = tl.load(Counts + expert)
    if tl.program_id(0) * TILE >= count:
        return
    is_member = members < count
    choices = tl.load(Choices + expert * tokens + members, is_member, 0).to(tl.int64)
    outputs = tl.program_id(1) * STRIP + tl.arange(0, STRIP)
    is_output = within(outputs, OUTPUTS, STRIP)
    if IS_FIRST:
        Rows = X + choices // K * DEPTH
        Columns = Weights + (expert.to(tl.int64) * 2 * OUTPUTS + outputs) * DEPTH
    else:
        Rows = X + choices * DEPTH
        Columns = Weights + (expert.to(tl.int64) * OUTPUTS + outputs) * DEPTH

    out, up = tl.zeros((TILE, STRIP), tl.float32), tl.zeros((TILE, STRIP), tl.float32)
    for first in range(0, DEPTH, STEP):
        depth = first + tl.arange(0, STEP)
        in_depth = within(depth, DEPTH, STEP)
        x = tl.load(Rows[:, None] + depth[None, :], is_member[:, None] & in_depth[None, :], 0.0)
        Strip, in_strip = Columns[None, :] + depth[:, None], in_depth[:, None] & is_output[None, :]
        out = dot(x, tl.load(Strip, in_strip, 0.0), out)
        if IS_FIRST:
            up = dot(x, tl.load(Strip + OUTPUTS * DEPTH, in_strip, 0.0), up)

    if IS_FIRST:
        out *= up / (1 + tl.exp(-out))
    else:
        out *= tl.load(Shares + choices, is_member, 0.0)[:, None]
    places = choices[:, None] * OUTPUTS + outputs[None, :]
    tl.store(Out + places, out, is_member[:, None] & is_output[None, :])
