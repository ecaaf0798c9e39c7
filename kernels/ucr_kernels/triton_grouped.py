# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN201, ANN202 (Triton reads annotations as argument types)
"""The grouped matmul of routed experts, with gradients, for the GPUs on which PyTorch has no kernel for it.

There PyTorch fetches the groups' sizes from the device and multiplies one group at a time. These kernels read
the sizes where they are. Shapes: N rows, sorted into E groups. Offsets of rows are computed in 64 bits.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from ucr_kernels.triton_launch import Tiling, launch
from ucr_kernels.triton_tiles import dot, within


def grouped_linear(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """Multiply the rows of x [N, in] by their group's matrix in `weights` [E, out, in], giving [N, out].

    Group e ends before row `ends[e]`. The kernels trust `ends` [E] to ascend to N.
    """
    if x.ndim != 2 or weights.ndim != 3 or (*ends.shape, x.shape[1]) != weights.shape[::2]:
        shapes = [list(tensor.shape) for tensor in (x, weights, ends)]
        raise ValueError(f"expected [N, in], [E, out, in] and [E], got {shapes}")
    if x.dtype != weights.dtype:
        raise ValueError(f"the rows are {x.dtype}, and the weights {weights.dtype}")
    return _GroupedLinear.apply(x.contiguous(), weights.contiguous(), ends.int().contiguous())


class _GroupedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
        # Frozen weights, as under LoRA, have no use for the rows.
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weights, ends)
        return _multiply(x, weights.mT, ends)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights, ends), grad = ctx.saved_tensors, grad.contiguous()
        dx = _multiply(grad, weights, ends) if ctx.needs_input_grad[0] else None
        if x is None:
            return dx, None, None
        (groups, outputs, inputs), tiling = weights.shape, _tiling(x.dtype)
        d_weights = torch.empty_like(weights)
        grid = triton.cdiv(inputs, tiling.tile), triton.cdiv(outputs, tiling.tile), groups
        launch(grouped_weights, grid, grad, x, d_weights, ends, OUT=outputs, IN=inputs, **tiling.options)
        return dx, d_weights, None


def _tiling(dtype: torch.dtype) -> Tiling:
    return Tiling(128, 32, 4, 4) if dtype.itemsize == 2 else Tiling(64, 32, 4, 2)


def _multiply(x: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    """Multiply x [N, depth] by each group's matrix [E, depth, outputs], giving [N, outputs]."""
    (groups, depth, outputs), tiling = matrices.shape, _tiling(x.dtype)
    out = x.new_empty(len(x), outputs)
    most_tiles = len(x) // tiling.tile + groups  # each group may end in a short one
    shape = {"E": groups, "WIDTH": triton.next_power_of_2(groups), "DEPTH": depth, "OUTPUTS": outputs}
    strides = {"DOWN": matrices.stride(1), "ACROSS": matrices.stride(2)}
    grid = (most_tiles * triton.cdiv(outputs, tiling.tile),)
    launch(grouped_rows, grid, x, matrices, out, ends, **shape | strides | tiling.options)
    return out


@triton.jit
def grouped_rows(
    X, Matrices, Out, Ends,
    E: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr, OUTPUTS: tl.constexpr,
    DOWN: tl.constexpr, ACROSS: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """A program owns a square of Out. Neighbouring programs read the same rows, so those stay cached."""
    strips = (OUTPUTS + TILE - 1) // TILE
    tile, strip = tl.program_id(0) // strips, tl.program_id(0) % strips
    groups = tl.arange(0, WIDTH)
    sizes = tl.load(Ends + groups, groups < E, 0) - _starts(Ends, groups, groups < E)
    tiles = (sizes + TILE - 1) // TILE
    is_earlier = tl.cumsum(tiles, 0) <= tile
    group = tl.sum(is_earlier.to(tl.int32))
    if group >= E:
        return
    first = _starts(Ends, group, True) + (tile - tl.sum(tl.where(is_earlier, tiles, 0))) * TILE
    X, Out = X + first.to(tl.int64) * DEPTH, Out + first.to(tl.int64) * OUTPUTS
    Matrix = Matrices + group.to(tl.int64) * (DEPTH * OUTPUTS)
    rows, columns = tl.arange(0, TILE)[:, None], strip * TILE + tl.arange(0, TILE)[None, :]
    row_ok, column_ok = rows < tl.load(Ends + group) - first, within(columns, OUTPUTS, TILE)

    out = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, DEPTH, STEP):
        depth = start + tl.arange(0, STEP)
        depth_ok = within(depth, DEPTH, STEP)
        x = tl.load(X + rows * DEPTH + depth[None, :], row_ok & depth_ok[None, :], 0.0)
        matrix = tl.load(
            Matrix + depth[:, None] * DOWN + columns * ACROSS, depth_ok[:, None] & column_ok, 0.0
        )
        out = dot(x, matrix, out)
    tl.store(Out + rows * OUTPUTS + columns, out, row_ok & column_ok)


@triton.jit
def grouped_weights(
    DOut, X, DWeights, Ends, OUT: tl.constexpr, IN: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr
):
    """A program sums a square of one group's gradient over its rows. An empty group gets zeros."""
    group = tl.program_id(2)
    inputs = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    outputs = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    input_ok, output_ok = within(inputs, IN, TILE), within(outputs, OUT, TILE)
    rows, end = tl.arange(0, STEP), tl.load(Ends + group)

    total = tl.zeros((TILE, TILE), tl.float32)
    for first in range(_starts(Ends, group, True), end, STEP):
        row, row_ok = tl.cast(first, tl.int64), rows < end - first
        d_out = tl.load(DOut + row * OUT + (rows[None, :] * OUT + outputs), row_ok[None, :] & output_ok, 0.0)
        x = tl.load(X + row * IN + (rows[:, None] * IN + inputs), row_ok[:, None] & input_ok, 0.0)
        total = dot(d_out, x, total)
    tl.store(
        DWeights + group.to(tl.int64) * (OUT * IN) + (outputs * IN + inputs), total, output_ok & input_ok
    )


@triton.jit
def _starts(Ends, groups, ok):
    return tl.load(Ends + groups - 1, (groups > 0) & ok, 0)
