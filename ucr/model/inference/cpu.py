"""Replacement modules that run ucr's C++ kernels in float32 on a CPU. Each packs its weights at first use."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedConfig
from transformers.activations import GELUTanh
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.unlimited_ocr.modeling_unlimited_ocr import (
    UnlimitedOcrTextMLP,
    UnlimitedOcrTextMoe,
)

from ucr.attention.rotary import Rotary
from ucr.attention.sieve import OffsetNorm, Router
from ucr.model.decoder import Decoder
from ucr.model.inference.twins import M, are_plain, twin
from ucr.model.layers import Attention, Mlp, RMSNorm, TokenEmbedding
from ucr_kernels import Ranges, attention, native

IN_PLACE_TOKENS = 256  # with more tokens, the routed experts use PyTorch's grouped matmul
TOWER_ATTENTION = "ucr_packed"  # its name among transformers' implementations


def packed(model: M, int8: bool) -> M:
    def prepare(module: Any) -> None:
        module.int8 = int8
        if type(module).__name__.endswith("Attention") and _uses_sdpa(module):
            module.config = copy(module.config)
            module.config._attn_implementation_internal = TOWER_ATTENTION

    return twin(model, _PACKED, prepare)


class _Linear(nn.Linear):
    int8: bool

    @cached_property
    def matrix(self) -> native.Matrix:
        return native.Matrix([self.weight], self.bias, int8=self.int8)

    def forward(self, x: Tensor) -> Tensor:
        return _multiply(self.matrix, x)


class _Embedding(TokenEmbedding):
    int8: bool

    @cached_property
    def matrix(self) -> native.Matrix:
        return native.Matrix([self.weight], int8=self.int8)

    def project(self, hidden: Tensor) -> Tensor:
        return _multiply(self.matrix, hidden)


class _Attention(Attention):
    int8: bool

    @cached_property
    def fused(self) -> Callable[[Tensor], Sequence[Tensor]]:
        return _side_by_side([self.q_proj, self.k_proj, self.v_proj], self.int8)

    def project(self, x: Tensor) -> Sequence[Tensor]:
        return self.fused(x)


class _Router(Router):
    @cached_property
    def fused(self) -> Callable[[Tensor], Sequence[Tensor]]:
        return _side_by_side([self.q_proj, self.k_proj], int8=False)  # the prior magnifies any rounding

    def project(self, hidden: Tensor) -> Sequence[Tensor]:
        return self.fused(hidden)


class _Mlp(Mlp):
    int8: bool

    @cached_property
    def gated(self) -> native.Matrix | None:
        pair = self.gate_proj, self.up_proj
        can_fuse = all(type(linear) is _Linear and linear.bias is None for linear in pair)
        return native.Matrix([x.weight for x in pair], swiglu=True, int8=self.int8) if can_fuse else None

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(_multiply(self.gated, x)) if self.gated else super().forward(x)


class _Moe(UnlimitedOcrTextMoe):
    def forward(self, batch: Tensor) -> Tensor:
        x, experts = batch[0], self.experts  # [T, C]
        if len(x) > IN_PLACE_TOKENS or not are_plain(experts):
            return super().forward(batch)
        _, shares, chosen = self.gate(x)
        routed = native.experts(x, chosen, shares, experts.gate_up_proj, experts.down_proj)
        return (routed + self.shared_experts(x))[None]


class _Norm(RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return native.rms_norm(x, self.weight, self.eps)


class _OffsetNorm(OffsetNorm):
    def forward(self, x: Tensor) -> Tensor:
        return native.rms_norm(x, 1 + self.weight, self.eps)


class _Gelu(GELUTanh):
    def forward(self, x: Tensor) -> Tensor:
        return native.gelu_tanh(x)


class _Rotary(Rotary):
    def __call__(self, x: Tensor) -> Tensor:
        return native.rotate(x, self.cos, self.signed_sin)


class _Decoder(Decoder):
    rotary = _Rotary


_PACKED: dict[type, Any] = {
    nn.Linear: _Linear,
    TokenEmbedding: _Embedding,
    Attention: _Attention,
    Router: _Router,
    Mlp: _Mlp,
    UnlimitedOcrTextMLP: _Mlp,  # the shared experts, which have the same three projections
    UnlimitedOcrTextMoe: _Moe,
    RMSNorm: _Norm,
    OffsetNorm: _OffsetNorm,
    GELUTanh: _Gelu,
    Decoder: _Decoder,
}


for _stand_in in _PACKED.values():
    # They have no hooks, and looking for some would take a tenth of a small model's step.
    _stand_in.__call__ = _stand_in.forward


def _uses_sdpa(module: nn.Module) -> bool:
    config = getattr(module, "config", None)
    return isinstance(config, PreTrainedConfig) and config._attn_implementation == "sdpa"


def _multiply(matrix: native.Matrix, x: Tensor) -> Tensor:
    """Apply a packed matrix to x [..., depth], giving [..., outputs]."""
    if x.ndim == 2:
        return matrix(x)
    return matrix(x.reshape(-1, matrix.depth)).view(*x.shape[:-1], matrix.outputs)


def _side_by_side(linears: Sequence[nn.Linear], int8: bool) -> Callable[[Tensor], Sequence[Tensor]]:
    """Fuse linear layers that share their input [T, C] into one matmul."""
    if any(type(linear) is not _Linear for linear in linears):
        return lambda x: [linear(x) for linear in linears]
    bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
    matrix = native.Matrix([linear.weight for linear in linears], bias, int8=int8)
    return lambda x: matrix(x).split_with_sizes(matrix.sizes, 1)


def _tower_attention(
    module: nn.Module, q: Tensor, k: Tensor, v: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Compute a vision tower's attention as transformers' SDPA does, with ucr's kernel in the plain case.

    The inputs are [views, heads, T, D], and the result is [views, T, heads, D].
    """
    views, _, tokens, width = q.shape
    is_causal = options.get("is_causal", getattr(module, "is_causal", True))
    is_special = attention_mask is not None or is_causal or options.get("dropout")
    if is_special or options.get("scaling") not in (None, width**-0.5) or not q.shape == k.shape == v.shape:
        return sdpa_attention_forward(module, q, k, v, attention_mask, **options)
    starts = torch.arange(views * tokens) // tokens * tokens
    ranges = Ranges(torch.stack([starts, starts + tokens], dim=1)[:, None])
    q, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (q, k, v))
    return attention(q, k, v, ranges).unflatten(0, (views, tokens)), None


AttentionInterface.register(TOWER_ATTENTION, _tower_attention)
