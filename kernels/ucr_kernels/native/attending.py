"""The launchers of the kernels in `attention.cpp`."""

import struct

import numpy as np
import torch
from torch import Tensor

from ucr_kernels.native.build import library
from ucr_kernels.native.operators import address, checked
from ucr_kernels.step import Blocks, Step
from ucr_kernels.visibility import Ranges, Selection

_CALL = struct.Struct("27q")


def attention(
    q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, selection: Selection | None
) -> tuple[Tensor, Tensor]:
    """Return the output, and the base-2 log-sum-exp [Tq, H] for a backward pass.

    The arguments must already have been checked.
    """
    if k.stride() != v.stride() or k.stride(2) != 1:
        k, v = k.contiguous(), v.contiguous()
    blocks = None
    if selection is not None and len(selection.starts):
        rows = selection.starts.long()[selection.index.long()].where(selection.index >= 0, -1)
        blocks = Blocks(rows, selection.bias, selection.block_size)
    cache, lse = torch.tensor([k.data_ptr(), v.data_ptr(), *k.stride()[:2]]), q.new_empty(q.shape[:2])
    bounds = torch.from_numpy(np.ascontiguousarray(ranges._host))
    return _attend(q, k, v, lse, cache, torch.tensor([0, len(q)]), None, bounds, blocks), lse


def cached_attention(
    q: Tensor, k: Tensor, v: Tensor, step: Step, layer: int, blocks: Blocks | None
) -> Tensor:
    row = step.storages[0].keys[layer]
    if not (
        q.dtype == k.dtype == v.dtype == row.dtype
        and k.shape == v.shape == (*step.rows.shape, *row.shape[1:])
        and (q.shape[0], q.shape[1] % k.shape[1], q.shape[2]) == (k.shape[0], 0, k.shape[2])
    ):
        raise ValueError(
            f"q {list(q.shape)} and k {list(k.shape)} in {q.dtype} do not fit this step's caches"
        )
    out = _attend(q, k, v, None, step.addresses[layer], step.offsets, step.rows, step.bounds, blocks)
    if step.tokens < q.shape[0]:
        out[step.tokens :] = 0
    return out


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lse: Tensor | None,
    caches: Tensor,
    offsets: Tensor,
    rows: Tensor | None,
    bounds: Tensor,
    blocks: Blocks | None,
) -> Tensor:
    """Launch the attention kernel. If `rows` is given, k and v are first written to those cache rows."""
    q, k, v = [x if x.stride(2) == 1 else x.contiguous() for x in (q, k, v)]
    out, starts, bias, top_k, block_size = q.new_empty(q.shape), None, None, 0, 0
    if blocks:
        top_k, block_size = blocks.rows.shape[1], blocks.size
        starts, bias = (
            checked(blocks.rows, q.shape[0], top_k, dtype=torch.int64),
            checked(blocks.bias.float(), q.shape[0], top_k),
        )
    heads = [field for x in (q, k, v, out) for field in (x.data_ptr(), *x.stride()[:2])]
    pointers = map(address, (lse, caches, offsets, rows, bounds, starts, bias))
    sizes = offsets.shape[0] - 1, q.shape[1], k.shape[1], q.shape[2], bounds.shape[1], top_k, block_size
    library().attend(_CALL.pack(*heads, *pointers, *sizes, torch.get_num_threads()))
    return out
