"""The Triton backend for packed sequences: its plans and launches. Importing it imports Triton.

The key ranges are computed first, and give a complete softmax. The selected blocks are then merged into it.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from triton import cdiv

from ucr_kernels import triton_launch
from ucr_kernels.runs import Visits, key_visits, query_visits
from ucr_kernels.transfer import upload
from ucr_kernels.triton_blocks import add_shares, blocks_backward, blocks_forward, merge_shares
from ucr_kernels.triton_launch import Tiling, Tilings, for_short_ranges, launch, tilings_for, width
from ucr_kernels.triton_ranges import deltas, ranges_backward, ranges_forward
from ucr_kernels.visibility import Ranges, Selection

SHARE_BYTES = 2**29  # shares are K times the size of q, so beyond this the KV heads take turns
STREAMED = 4096  # elements in a tile of the kernels that multiply no matrices


class Choosers(NamedTuple):
    """An inverted selection: block b was chosen at `pairs[offsets[b] : offsets[b + 1]]`. All are int32."""

    starts: Tensor  # [B]
    offsets: Tensor  # [B + 1]
    pairs: Tensor  # [Tq * K], places in the flattened `chosen`
    chosen: Tensor  # [Tq, K], the selection's `index`

    @staticmethod
    def of(selection: Selection) -> "Choosers":
        """Invert a selection on the device, without waiting for it."""
        starts, index = selection.starts.int().contiguous(), selection.index.int().contiguous()
        chosen, pairs = index.flatten().sort(stable=True)
        blocks = torch.arange(len(starts) + 1, dtype=torch.int32, device=index.device)
        return Choosers(starts, torch.searchsorted(chosen, blocks, out_int32=True), pairs.int(), index)


def attention(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, selection: Selection | None) -> Tensor:
    bias = None if selection is None else selection.bias.float().contiguous()
    return _Attention.apply(q.contiguous(), k.contiguous(), v.contiguous(), bias, ranges, selection)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        bias: Tensor | None,
        ranges: Ranges,
        selection: Selection | None,
    ) -> Tensor:
        (queries, heads, _), tilings, shape = q.shape, _tilings(q, ranges), _shape(q, k, ranges)
        out, lse = torch.empty_like(q), q.new_empty(heads, queries, dtype=torch.float32)
        bounds, tiling = ranges._plan(_on_device, q.device), tilings.ranges_forward
        jobs, spans = ranges._plan(_jobs, key_visits, q.device, tiling.tile, tiling.step)
        arguments = (q, k, v, out, lse, bounds, jobs, spans, queries)
        launch(ranges_forward, (len(jobs), heads), *arguments, **shape | tiling.options)

        ctx.ranges, ctx.choosers = ranges, None
        if selection is not None and len(selection.starts) and selection.index.numel():
            ctx.block_size, ctx.choosers = selection.block_size, Choosers.of(selection)
            *by_block, index = ctx.choosers
            options = shape | _block_options(tilings.blocks_forward, selection.block_size)
            for turn, shares in _turns(q, k, index, options):
                share_lse = lse.new_empty(shares.shape[1], len(shares))
                grid = (len(selection.starts), shares.shape[1], options["PARTS"])
                launch(
                    blocks_forward,
                    grid,
                    q,
                    k,
                    v,
                    shares,
                    share_lse,
                    bounds,
                    *by_block,
                    bias,
                    *turn,
                    **options,
                )
                _stream(merge_shares, shares.shape[1], options, out, lse, shares, share_lse, index, *turn)
        ctx.save_for_backward(q, k, v, bias, out, lse)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, bias, out, lse = ctx.saved_tensors
        ranges, grad, delta = ctx.ranges, grad.contiguous(), torch.empty_like(lse)
        (queries, heads, _), tilings, shape = q.shape, _tilings(q, ranges), _shape(q, k, ranges)
        _stream(deltas, heads, shape, out, grad, delta, queries)

        dq, dk, dv = map(torch.empty_like, (q, k, v))
        bounds, tiling = ranges._plan(_on_device, q.device), tilings.ranges_backward
        of_keys = ranges._plan(_jobs, query_visits, q.device, tiling.tile, tiling.step, len(k))
        of_queries = ranges._plan(_jobs, key_visits, q.device, tiling.tile, tiling.step)
        inputs, grid = (q, k, v, grad, lse, delta), (cdiv(max(queries, len(k)), tiling.tile), heads, 2)
        arguments = (*inputs, dq, dk, dv, bounds, *of_keys, *of_queries, queries, len(k))
        launch(ranges_backward, grid, *arguments, **shape | tiling.options)
        if ctx.choosers is None:
            return dq, dk, dv, None if bias is None else torch.zeros_like(bias), None, None

        *by_block, index = ctx.choosers
        options = shape | _block_options(tilings.blocks_backward, ctx.block_size)
        d_bias = bias.new_zeros(heads, *bias.shape, options["PARTS"])
        for turn, shares in _turns(q, k, index, options):
            grid = (len(ctx.choosers.starts), shares.shape[1] * k.shape[1] // heads, options["PARTS"])
            arguments = (*inputs, shares, dk, dv, d_bias, bounds, *by_block, bias, *turn)
            launch(blocks_backward, grid, *arguments, **options)
            _stream(add_shares, shares.shape[1], options, dq, shares, index, *turn)
        return dq, dk, dv, d_bias.sum((0, 3)), None, None


def _tilings(q: Tensor, ranges: Ranges) -> Tilings:
    if not triton_launch.gpu(q.device).processors:  # in the interpreter, fewer steps are faster
        return tilings_for(q)
    return for_short_ranges(tilings_for(q), ranges._plan(_mean_keys))


def _mean_keys(bounds: np.ndarray) -> float:
    return float(np.diff(bounds).sum() / len(bounds))


def _shape(q: Tensor, k: Tensor, ranges: Ranges) -> dict[str, Any]:
    _, heads, size = q.shape
    per_query = ranges.bounds.shape[1]
    return {
        "scale": size**-0.5,
        "H": heads,
        "HKV": k.shape[1],
        "D": size,
        "WIDTH": width(size),
        "R": per_query,
    }


def _block_options(tiling: Tiling, block_size: int) -> dict[str, int]:
    tile = min(tiling.tile, width(block_size))
    blocks = {"BLOCK": block_size, "PARTS": cdiv(block_size, tile)}
    return tiling._replace(tile=tile).options | blocks


def _turns(
    q: Tensor, k: Tensor, index: Tensor, options: dict[str, Any]
) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    """Split the heads into groups whose partial results (shares) fit SHARE_BYTES.

    For each group, yield (queries, K, first head, number of heads) and a buffer for its shares.
    """
    _, heads, size = q.shape
    group, shares = heads // k.shape[1], index.numel() * options["PARTS"]
    at_once = min(heads, group * max(1, SHARE_BYTES // (shares * group * size * q.element_size())))
    room = q.new_empty(shares * at_once * size)
    for first in range(0, heads, at_once):
        count = min(at_once, heads - first)
        yield (*index.shape, first, count), room[: shares * count * size].view(shares, count, size)


def _stream(kernel: Any, heads: int, options: dict[str, Any], *arguments: Any) -> None:
    """Launch a kernel that passes once over the queries, which are the rows of its first argument."""
    tile = STREAMED // options["WIDTH"]
    options = options | {"TILE": tile, "num_warps": 4, "num_stages": 1, "maxnreg": None}
    launch(kernel, (cdiv(len(arguments[0]), tile), heads), *arguments, **options)


def _on_device(array: np.ndarray, device: torch.device) -> Tensor:
    return upload(array.astype(np.int32, order="C"), device)


def _jobs(
    bounds: np.ndarray, plan: Callable[..., Visits], device: torch.device, *sizes: int
) -> tuple[Tensor, Tensor]:
    """Return Jobs [tiles, 5] and Spans, as `triton_ranges` reads them. The longest jobs start first."""
    whole, masked = plan(bounds, *sizes)
    first, second = masked.offsets, whole.offsets + len(masked.spans)
    jobs = np.stack([np.arange(len(first) - 1), first[:-1], first[1:], second[:-1], second[1:]], axis=1)
    order = np.argsort(-(masked.lengths + whole.lengths), kind="stable")
    return _on_device(jobs[order], device), _on_device(np.concatenate([masked.spans, whole.spans]), device)
