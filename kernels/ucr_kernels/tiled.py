"""The operator in plain PyTorch, a patch at a time, with memory linear in length. This is the CPU path.
In float32, `native` stands in for its forward pass.

Forward keeps a running softmax per query; backward recomputes each patch's weights from the saved
log-sum-exp. Logits are in base 2, because PyTorch's exp is many times slower on -inf and its exp2 is not.

Tensors are seen head-major, as views: keys [Hkv, Tk, 1, D] and queries [Hkv, Tq, G, D], so that the G heads
which share a KV head are rows of one product.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ucr_kernels import few_queries, native
from ucr_kernels.patches import Patch, cover_ranges, cover_selection
from ucr_kernels.visibility import Ranges, Selection

LOG2_E = math.log2(math.e)


def attention(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, selection: Selection | None) -> Tensor:
    if native.applies(q):
        return native.attention(q, k, v, ranges, selection)[0]
    if few_queries.applies(q, k, v, ranges, selection):
        return few_queries.attention(q, k, v, ranges, selection)
    return _Attention.apply(q, k, v, None if selection is None else selection.bias, ranges, selection)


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
        patches = ranges._plan(cover_ranges, q.device)
        if selection is not None:
            patches = patches + cover_selection(ranges._host, selection, q.device)
        if native.applies(q):
            result, lse = native.attention(q, k, v, ranges, selection)
            lse = _head_major(lse[..., None], k.shape[1])
        else:
            result, lse = _forward(q, k, v, bias, patches)
        ctx.save_for_backward(q, k, v, bias, result, lse)
        ctx.patches = patches
        return result

    @staticmethod
    @once_differentiable
    @torch.autocast("cpu", enabled=False)  # on the CPU, backward runs in its caller's autocast region
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        q, k, v, bias, result, lse = ctx.saved_tensors
        queries, keys, values, out, d_out = (_head_major(x, k.shape[1]) for x in (q, k, v, result, grad))
        biases = _flat_bias(bias, queries)
        d_biases = torch.zeros_like(biases)
        delta = (d_out * out).sum(-1, keepdim=True).contiguous()
        gradients = [queries.new_zeros(x.shape) for x in (q, k, v)]
        dq, dk, dv = (_head_major(x, len(keys)) for x in gradients)
        for patch in ctx.patches:
            rows, columns, n = patch.rows, patch.keys, patch.products
            q_patch, d_patch = _take(queries, rows, n), _take(d_out, rows, n)
            k_patch, v_patch = _take(keys, columns, n), _take(values, columns, n)
            weights = _logits(patch, q_patch, k_patch, biases).sub_(_take(lse, rows, n)).exp2_()
            _add(dv, columns, torch.bmm(weights.mT, d_patch))
            d_logits = torch.bmm(d_patch, v_patch.mT).sub_(_take(delta, rows, n)).mul_(weights)
            _add(dq, rows, torch.bmm(d_logits, k_patch))
            _add(dk, columns, torch.bmm(d_logits.mT, q_patch))
            if patch.pairs is not None:
                _, m, blocks = patch.pairs.shape
                by_key = d_logits.view(len(keys), n, m, queries.shape[2], -1).sum((0, 3))
                d_biases[patch.pairs] = by_key.view(n, m, blocks, -1).sum(-1)
        dq.mul_(q.shape[2] ** -0.5)
        dk.mul_(q.shape[2] ** -0.5)
        d_bias = None if bias is None else d_biases[:-1].view(bias.shape).to(bias.dtype)
        return *(x.to(q.dtype) for x in gradients), d_bias, None, None


def _forward(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, patches: list[Patch]
) -> tuple[Tensor, Tensor]:
    """Return the output and its log-sum-exp [Hkv, Tq, G, 1]."""
    queries, keys, values = (_head_major(x, k.shape[1]) for x in (q, k, v))
    biases = _flat_bias(bias, queries)
    result = queries.new_zeros(q.shape)
    out = _head_major(result, len(keys))
    # A finite floor, so that a query with no key in its first patch does not compute inf - inf.
    peak = queries.new_full((*queries.shape[:3], 1), torch.finfo(queries.dtype).min)
    total = torch.zeros_like(peak)
    for patch in patches:
        rows, columns, n = patch.rows, patch.keys, patch.products
        logits = _logits(patch, _take(queries, rows, n), _take(keys, columns, n), biases)
        old = peak[:, patch.tile]
        new = _raised(old, logits.amax(-1, keepdim=True), patch)
        decay = (old - new).exp2_()
        old.copy_(new)
        out[:, patch.tile].mul_(decay)
        total[:, patch.tile].mul_(decay)
        weights = logits.sub_(_take(peak, rows, n)).exp2_()
        _add(total, rows, weights.sum(-1, keepdim=True))
        _add(out, rows, torch.bmm(weights, _take(values, columns, n)))
    out.div_(total)
    return result.to(q.dtype), total.log2_().add_(peak)


def _head_major(x: Tensor, kv_heads: int) -> Tensor:
    """Rearrange [T, H, D] as [Hkv, T, G, D], in float32 or wider."""
    return x.to(torch.promote_types(x.dtype, torch.float32)).unflatten(1, (kv_heads, -1)).transpose(0, 1)


def _flat_bias(bias: Tensor | None, like: Tensor) -> Tensor:
    """Return the flattened bias in base 2, followed by a -inf for blocks that a query did not select."""
    unselected = like.new_full((1,), -math.inf)
    return unselected if bias is None else torch.cat([bias.flatten().to(like.dtype) * LOG2_E, unselected])


def _logits(patch: Patch, queries: Tensor, keys: Tensor, biases: Tensor) -> Tensor:
    """Return a patch's masked and biased logits [Hkv * n, M * G, N]."""
    logits = torch.bmm(queries * (LOG2_E / math.sqrt(keys.shape[2])), keys.mT)
    mask = patch.mask() if callable(patch.mask) else patch.mask
    if patch.pairs is not None:
        by_key = biases.take(patch.pairs).repeat_interleave(keys.shape[1] // patch.pairs.shape[2], dim=2)
        mask = by_key if mask is None else by_key.add_(mask)
    if mask is not None:
        n, m, width = mask.shape
        logits.view(-1, n, m, logits.shape[1] // m, width).add_(mask.unsqueeze(2))
    return logits


def _take(x: Tensor, tokens: slice | Tensor, n: int) -> Tensor:
    """Gather a patch's tokens from [Hkv, T, G, C] into [Hkv * n, tokens / n * G, C]."""
    if isinstance(tokens, slice):
        part = x[:, tokens]
    else:  # along any other axis than the first, index_select would copy the whole view
        part = x.transpose(0, 1).index_select(0, tokens).transpose(0, 1)
    return part.reshape(x.shape[0] * n, -1, x.shape[3])


def _add(x: Tensor, tokens: slice | Tensor, update: Tensor) -> None:
    """Add `update` to the tokens of x that `_take` gathers. A token may occur several times."""
    update = update.view(x.shape[0], -1, *x.shape[2:])
    if isinstance(tokens, slice):
        x[:, tokens].add_(update)
    else:
        x.scatter_add_(1, tokens.view(1, -1, 1, 1).expand_as(update), update)


def _raised(peak: Tensor, patch_peak: Tensor, patch: Patch) -> Tensor:
    """Return the tile's running maximum [Hkv, queries, G, 1], updated with the patch's."""
    patch_peak = patch_peak.view(peak.shape[0], -1, *peak.shape[2:])
    if isinstance(patch.rows, slice):
        return torch.maximum(peak, patch_peak)
    within = (patch.rows - patch.tile.start).view(1, -1, 1, 1)
    return peak.scatter_reduce(1, within.expand_as(patch_peak), patch_peak, "amax")
