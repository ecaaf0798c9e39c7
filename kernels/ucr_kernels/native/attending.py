"""Launches of `attention.cpp`."""

import struct

import numpy as np
import torch
from torch import Tensor

from ucr_kernels.native.build import library
from ucr_kernels.step import Blocks, Step
from ucr_kernels.visibility import Ranges, Selection

_CALL = struct.Struct("26q")


def attention(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, selection: Selection | None) -> Tensor:
    if k.stride() != v.stride() or k.stride(2) != 1:
        k, v = k.contiguous(), v.contiguous()
    blocks = None
    if selection is not None and len(selection.starts):
        rows = selection.starts.long()[selection.index.long()].where(selection.index >= 0, -1)
        blocks = Blocks(rows, selection.bias.float(), selection.block_size)
    cache, offsets = torch.tensor([k.data_ptr(), v.data_ptr(), *k.stride()[:2]]), torch.tensor([0, len(q)])
    bounds = torch.from_numpy(np.ascontiguousarray(ranges._host))
    return _attend(q, k, v, cache.data_ptr(), offsets, 0, bounds, blocks)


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
    caches = step.addresses[layer].data_ptr()
    out = _attend(q, k, v, caches, step.offsets, step.rows.data_ptr(), step.bounds, blocks)
    if step.tokens < len(q):
        out[step.tokens :] = 0
    return out


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    caches: int,
    offsets: Tensor,
    rows: int,
    bounds: Tensor,
    blocks: Blocks | None,
) -> Tensor:
    """`caches` and `rows` are addresses. With rows, k and v are first written there."""
    q, k, v = (x if x.stride(2) == 1 else x.contiguous() for x in (q, k, v))
    out = q.new_empty(q.shape)
    heads = [field for x in (q, k, v, out) for field in (x.data_ptr(), *x.stride()[:2])]
    chosen, top_k, block_size = (0, 0), 0, 0
    if blocks:
        starts, bias = blocks.rows.contiguous(), blocks.bias.contiguous()
        chosen, top_k, block_size = (starts.data_ptr(), bias.data_ptr()), starts.shape[1], blocks.size
    pointers = caches, offsets.data_ptr(), rows, bounds.data_ptr(), *chosen
    sizes = offsets.shape[0] - 1, q.shape[1], k.shape[1], q.shape[2], bounds.shape[1], top_k, block_size
    library().attend(_CALL.pack(*heads, *pointers, *sizes, torch.get_num_threads()))
    return out
