"""The tiled backend's short cut for decoding: a few queries, no gradient, one fused call."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ucr_kernels.runs import key_runs
from ucr_kernels.visibility import Ranges, Selection, in_ranges

MAX_QUERIES = 128
MAX_COPIED = 2**18  # elements of k in the ranges; beyond this, patches that read them in place are cheaper
MAX_SPREAD = 1.5  # gaps between ranges are masked and not cut out, up to this many keys per key in a range


def applies(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, selection: Selection | None) -> bool:
    inputs = (q, k, v) if selection is None else (q, k, v, selection.bias)
    if (
        len(q) > MAX_QUERIES
        or not q.is_cpu
        or (torch.is_grad_enabled() and any(x.requires_grad for x in inputs))
    ):
        return False
    keys, _ = ranges._plan(_range_keys)
    return len(keys) * k.shape[1] * k.shape[2] <= MAX_COPIED or (selection is None and _consecutive(keys))


def attention(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, selection: Selection | None) -> Tensor:
    keys, mask = ranges._plan(_range_keys)
    if selection is not None:
        keys, mask = _with_blocks(keys, mask, ranges._host, selection)
    if _consecutive(keys):
        k, v = (x[keys[0] : keys[-1] + 1] for x in (k, v))
    else:
        k, v = (x.index_select(0, torch.from_numpy(keys)) for x in (k, v))
    dtype = torch.promote_types(q.dtype, torch.float32)
    query, key, value = (x.to(dtype).transpose(0, 1)[None] for x in (q, k, v))
    out = F.scaled_dot_product_attention(query, key, value, torch.from_numpy(mask).to(dtype), enable_gqa=True)
    return out[0].transpose(0, 1).to(q.dtype).contiguous()


def _consecutive(keys: np.ndarray) -> bool:
    return bool((keys[1:] - keys[:-1] == 1).all())


def _range_keys(bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return keys [N] that cover all queries' ranges, and the additive mask [Tq, N] of their logits."""
    spans = key_runs(bounds, len(bounds)).spans
    if spans[-1, 1] - spans[0, 0] <= MAX_SPREAD * np.diff(spans).sum():
        spans = spans.ravel()[None, [0, -1]]
    keys = np.concatenate([np.arange(start, end) for start, end in spans])
    return keys, np.where(in_ranges(bounds, keys), np.float32(0), np.float32(-np.inf))


def _with_blocks(
    keys: np.ndarray, mask: np.ndarray, bounds: np.ndarray, selection: Selection
) -> tuple[np.ndarray, np.ndarray]:
    """Append the keys of every selected block. A key may then occur twice, but no query sees both."""
    index = selection.index.numpy()
    query, slot = np.nonzero(index >= 0)
    chosen = index[query, slot]
    blocks = np.unique(chosen)
    bias = np.full((len(index), len(blocks)), -np.inf)
    bias[query, blocks.searchsorted(chosen)] = selection.bias.detach().double().numpy()[query, slot]
    more = (selection.starts.numpy()[blocks, None] + np.arange(selection.block_size)).ravel()
    more_mask = np.where(in_ranges(bounds, more), -np.inf, bias.repeat(selection.block_size, axis=1))
    return np.concatenate([keys, more]), np.concatenate([mask, more_mask], axis=1)
