"""The dense specification of the operator: Tq x Tk memory, gradients by autograd."""

import math

import torch
from torch import Tensor

from ucr_kernels.visibility import Ranges, Selection


def dense_mask(ranges: Ranges, selection: Selection | None, keys: int, dtype: torch.dtype) -> Tensor:
    """Return the additive mask [Tq, Tk]: 0 in a range, else the bias of a selected block, else -inf."""
    position = torch.arange(keys, device=ranges.bounds.device)
    mask = torch.full((len(ranges.bounds), keys), -math.inf, dtype=dtype, device=position.device)
    if selection is not None:
        query, slot = torch.nonzero(selection.index >= 0, as_tuple=True)
        first = selection.starts[selection.index[query, slot].long()]
        block_keys = first[:, None] + torch.arange(selection.block_size, device=position.device)
        mask[query[:, None], block_keys] = selection.bias[query, slot, None].to(dtype)
    for start, end in ranges.bounds.permute(1, 2, 0):
        mask = mask.masked_fill((start[:, None] <= position) & (position < end[:, None]), 0.0)
    return mask


def attention(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, selection: Selection | None) -> Tensor:
    dtype = torch.promote_types(q.dtype, torch.float32)
    group = q.shape[1] // k.shape[1]
    k, v = (x.to(dtype).repeat_interleave(group, dim=1) for x in (k, v))
    logits = torch.einsum("qhd,khd->hqk", q.to(dtype), k) / math.sqrt(q.shape[2])
    weights = (logits + dense_mask(ranges, selection, len(k), dtype)).softmax(dim=-1)
    return torch.einsum("hqk,khd->qhd", weights, v).to(q.dtype)
