"""The operator in plain PyTorch, a patch at a time, with memory linear in length. This is the CPU path.

Forward keeps a running softmax per query; backward recomputes each patch's weights from the saved
log-sum-exp. Logits are in base 2, because PyTorch's exp is many times slower on -inf and its exp2 is not.

Tensors are head-major here: keys [Hkv, Tk, D], and queries [Hkv, Tq, G, D], so that the G heads which
share a KV head are rows of one product.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ucr_kernels.patches import Patch, cover_ranges, cover_selection
from ucr_kernels.visibility import Ranges, Selection

LOG2_E = math.log2(math.e)


def attention(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, selection: Selection | None) -> Tensor:
    patches = ranges._plan(cover_ranges, q.device)
    if selection is not None:
        patches = patches + cover_selection(ranges._host, selection, q.device)
    with torch.autocast(q.device.type, enabled=False):
        return _Attention.apply(q, k, v, None if selection is None else selection.bias, patches)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, patches: list[Patch]
    ) -> Tensor:
        queries, keys, values, biases = _prepare(q, k, v, bias)
        out = torch.zeros_like(queries)
        # A finite floor, so that a query with no key in its first patch does not compute inf - inf.
        peak = torch.full_like(queries[..., :1], torch.finfo(queries.dtype).min)
        total = torch.zeros_like(peak)
        for patch in patches:
            logits = _logits(patch, _rows(queries, patch), _columns(keys, patch), biases)
            old = peak[:, patch.tile]
            new = _raised(old, logits.amax(-1, keepdim=True), patch)
            decay = (old - new).exp2_()
            old.copy_(new)
            out[:, patch.tile].mul_(decay)
            total[:, patch.tile].mul_(decay)
            weights = logits.sub_(_rows(peak, patch)).exp2_()
            _add_rows(total, patch, weights.sum(-1, keepdim=True))
            _add_rows(out, patch, torch.bmm(weights, _columns(values, patch)))
        result = _token_major(out.div_(total), q)
        ctx.save_for_backward(q, k, v, bias, result, total.log2_().add_(peak))
        ctx.patches = patches
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, bias, result, lse = ctx.saved_tensors
        queries, keys, values, biases = _prepare(q, k, v, bias)
        d_out = _grouped(grad, len(keys))
        delta = (d_out * _grouped(result, len(keys))).sum(-1, keepdim=True)
        dq, dk, dv, d_biases = (torch.zeros_like(x) for x in (queries, keys, values, biases))
        for patch in ctx.patches:
            q_patch, k_patch, d_patch = _rows(queries, patch), _columns(keys, patch), _rows(d_out, patch)
            weights = _logits(patch, q_patch, k_patch, biases).sub_(_rows(lse, patch)).exp2_()
            _add_columns(dv, patch, torch.bmm(weights.mT, d_patch))
            d_logits = torch.bmm(d_patch, _columns(values, patch).mT).sub_(_rows(delta, patch)).mul_(weights)
            _add_rows(dq, patch, torch.bmm(d_logits, k_patch))
            _add_columns(dk, patch, torch.bmm(d_logits.mT, q_patch))
            if patch.pairs is not None:
                n, m, blocks = patch.pairs.shape
                by_key = d_logits.view(len(keys), n, m, queries.shape[2], -1).sum((0, 3))
                d_biases.put_(patch.pairs, by_key.view(n, m, blocks, -1).sum(-1))
        return (
            _token_major(dq.mul_(q.shape[2] ** -0.5), q),
            _token_major(dk.div_(LOG2_E), k),  # the queries already carry the scale, in base 2
            _token_major(dv, v),
            None if bias is None else d_biases[:-1].view(bias.shape).to(bias.dtype),
            None,
        )


def _prepare(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Scaled queries, keys, values, and the flattened bias followed by -inf for unselected blocks."""
    queries = _grouped(q, k.shape[1]) * (LOG2_E / math.sqrt(q.shape[2]))
    keys, values = (_grouped(x, k.shape[1]).squeeze(2) for x in (k, v))
    biases = queries.new_full((1,), -math.inf)
    if bias is not None:
        biases = torch.cat([bias.flatten().to(queries.dtype) * LOG2_E, biases])
    return queries, keys, values, biases


def _grouped(x: Tensor, kv_heads: int) -> Tensor:
    """[T, H, D] -> [Hkv, T, G, D], in float32 or wider."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    return x.unflatten(1, (kv_heads, -1)).transpose(0, 1).contiguous().to(dtype)


def _token_major(x: Tensor, like: Tensor) -> Tensor:
    result = like.new_empty(like.shape)
    result.view(x.transpose(0, 1).shape).copy_(x.transpose(0, 1))
    return result


def _logits(patch: Patch, queries: Tensor, keys: Tensor, biases: Tensor) -> Tensor:
    """[Hkv * n, M * G, N], masked and biased."""
    logits = torch.bmm(queries, keys.mT)
    mask = patch.mask() if callable(patch.mask) else patch.mask
    if patch.pairs is not None:
        by_key = biases.take(patch.pairs).repeat_interleave(keys.shape[1] // patch.pairs.shape[2], dim=2)
        mask = by_key if mask is None else by_key.add_(mask)
    if mask is not None:
        n, m, width = mask.shape
        logits.view(-1, n, m, logits.shape[1] // m, width).add_(mask.unsqueeze(2))
    return logits


def _rows(x: Tensor, patch: Patch) -> Tensor:
    """The patch's queries: [Hkv, Tq, G, C] -> [Hkv * n, M * G, C]."""
    x = x[:, patch.tile]
    if patch.members is None:
        return x.flatten(1, 2)
    return x.index_select(1, patch.members.flatten()).view(len(x) * len(patch.members), -1, x.shape[3])


def _columns(x: Tensor, patch: Patch) -> Tensor:
    """The patch's keys: [Hkv, Tk, D] -> [Hkv * n, N, D]."""
    if isinstance(patch.keys, slice):
        return x[:, patch.keys]
    n = 1 if patch.members is None else len(patch.members)
    return x.index_select(1, patch.keys).view(len(x) * n, -1, x.shape[2])


def _add_rows(x: Tensor, patch: Patch, update: Tensor) -> None:
    where = patch.members.flatten() if patch.members is not None else slice(None)
    _add(x[:, patch.tile], where, update.view(len(x), -1, *x.shape[2:]))


def _add_columns(x: Tensor, patch: Patch, update: Tensor) -> None:
    _add(x, patch.keys, update.view(len(x), -1, x.shape[2]))


def _add(x: Tensor, where: slice | Tensor, update: Tensor) -> None:
    if isinstance(where, slice):
        x[:, where].add_(update)
    else:
        x.index_add_(1, where, update)


def _raised(peak: Tensor, patch_peak: Tensor, patch: Patch) -> Tensor:
    """The tile's running maximum [Hkv, queries, G, 1] once the patch's is taken in."""
    patch_peak = patch_peak.view(len(peak), -1, *peak.shape[2:])
    if patch.members is None:
        return torch.maximum(peak, patch_peak)
    return peak.scatter_reduce(1, patch.members.view(1, -1, 1, 1).expand_as(patch_peak), patch_peak, "amax")
