"""Plans and launches for the Triton kernels. Importing this module imports Triton."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from ucr_kernels import triton_kernels as kernels
from ucr_kernels.runs import Runs, key_runs, query_runs
from ucr_kernels.visibility import Ranges, Selection

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
MAX_HEAD_SIZE = 256
MIN_DOT = 16  # the shortest side that tl.dot accepts


def attention(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, selection: Selection | None) -> Tensor:
    if q.dtype not in DTYPES or q.shape[2] > MAX_HEAD_SIZE:
        raise ValueError(
            f"the triton backend takes float32, float16 or bfloat16 heads of up to {MAX_HEAD_SIZE}, "
            f"not {q.dtype} heads of {q.shape[2]}; use 'tiled'"
        )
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
        config = _config(q, k, ranges)
        tile = config["TILE"]
        unions = _unions(selection, bias, tile)
        out, lse = torch.empty_like(q), q.new_empty(q.shape[:2], dtype=torch.float32)
        _launch(
            kernels.forward,
            (triton.cdiv(len(q), tile), q.shape[1]),
            *(q, k, v, out, lse, *ranges._plan(_visits, key_runs, q.device, tile), *unions, len(q)),
            BLOCK=_block_size(selection),
            **config,
        )
        ctx.save_for_backward(q, k, v, bias, out, lse, *unions)
        ctx.ranges, ctx.selection = ranges, selection
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, bias, out, lse, *unions = ctx.saved_tensors
        ranges, selection, grad = ctx.ranges, ctx.selection, grad.contiguous()
        config, block = _config(q, k, ranges), _block_size(selection)
        tile = config["TILE"]

        dq, delta = torch.empty_like(q), torch.empty_like(lse)
        visits = ranges._plan(_visits, key_runs, q.device, tile)
        _launch(
            kernels.backward_queries,
            (triton.cdiv(len(q), tile), q.shape[1]),
            *(q, k, v, out, grad, lse, delta, dq, *visits, *unions, len(q)),
            BLOCK=block,
            **config,
        )

        # With blocks, a second kernel adds to these, so they are rounded only after it.
        dk, dv = (torch.empty_like(x, dtype=torch.float32 if block else x.dtype) for x in (k, v))
        bounds, *runs = ranges._plan(_visits, query_runs, q.device, tile, len(k))
        shared = (q, k, v, grad, lse, delta, dk, dv, bounds)
        grid = (triton.cdiv(len(k), tile), k.shape[1])
        _launch(kernels.backward_ranges, grid, *shared, *runs, len(k), **config)
        if not block:
            return dq, dk, dv, None if bias is None else torch.zeros_like(bias), None, None

        part = min(tile, max(MIN_DOT, triton.next_power_of_2(block)))
        parts, blocks = triton.cdiv(block, part), len(selection.starts)
        chosen, pairs = selection.index.flatten().sort(stable=True)
        d_bias = bias.new_zeros(*bias.shape, parts * q.shape[1])
        _launch(
            kernels.backward_blocks,
            (blocks, k.shape[1], parts),
            *(*shared, selection.starts.int().contiguous(), _offsets(chosen, blocks), pairs.int()),
            *(bias, d_bias, bias.shape[1]),
            BLOCK=block,
            PART=part,
            **config,
        )
        return dq, dk.to(k.dtype), dv.to(v.dtype), d_bias.sum(-1), None, None


def _config(q: Tensor, k: Tensor, ranges: Ranges) -> dict[str, Any]:
    """The arguments and launch options that all kernels share. Nothing is tuned at run time."""
    _, heads, size = q.shape
    width = max(MIN_DOT, triton.next_power_of_2(size))
    return {
        "scale": size**-0.5,
        "H": heads,
        "HKV": k.shape[1],
        "D": size,
        "R": ranges.bounds.shape[1],
        "WIDTH": width,
        # At most 16 KiB a tile of vectors, which keeps every kernel within shared memory.
        "TILE": min(64, 2**14 // (width * q.element_size())),
        "num_warps": 8 if width > 64 else 4,
        "num_stages": 2,
    }


def _launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **config: Any) -> None:
    with torch.cuda.device_of(
        arguments[0]
    ):  # Triton launches on the current device, wherever the tensors are
        kernel[grid](*arguments, **config)


def _block_size(selection: Selection | None) -> int:
    """0 if there is no block to select."""
    return selection.block_size if selection is not None and len(selection.starts) else 0


def _visits(bounds: np.ndarray, runs: Callable[..., Runs], device: torch.device, *sizes: int) -> list[Tensor]:
    """The bounds, then the offsets and spans of the runs, on the device."""
    return [
        torch.from_numpy(x.astype(np.int32, order="C")).to(device) for x in (bounds, *runs(bounds, *sizes))
    ]


def _unions(selection: Selection | None, bias: Tensor | None, tile: int) -> tuple[Tensor | None, ...]:
    """The blocks that any query of a tile selects, tile after tile, U in all.

    Returns where each tile's blocks begin [tiles + 1], their first keys [U], and their bias for each query
    of the tile [U, tile], which is -inf where the query did not select the block.
    """
    if selection is None or bias is None or not _block_size(selection):
        return None, None, None
    blocks = len(selection.starts)
    query, slot = torch.nonzero(selection.index >= 0, as_tuple=True)
    members, member = torch.unique(query // tile * blocks + selection.index[query, slot], return_inverse=True)
    table = bias.new_full((len(members), tile), -math.inf)
    table[member, query % tile] = bias[query, slot]
    offsets = _offsets(members // blocks, triton.cdiv(len(bias), tile))
    return offsets, selection.starts[members % blocks].int(), table


def _offsets(owners: Tensor, count: int) -> Tensor:
    """Where each of 0..count begins in the sorted `owners`."""
    return torch.searchsorted(owners, torch.arange(count + 1, device=owners.device), out_int32=True)
