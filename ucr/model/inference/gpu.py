"""Replacement modules that run ucr's Triton kernels, in few launches and without waiting for the device.

Projections that share their input are one matmul, on a copy of their weights that is made at the first use.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.models.unlimited_ocr.modeling_unlimited_ocr import UnlimitedOcrTextMLP, UnlimitedOcrTextMoe

from ucr.attention.rotary import Rotary
from ucr.attention.sieve import Router
from ucr.model.decoder import Decoder
from ucr.model.inference.twins import are_plain, is_hooked
from ucr.model.layers import Attention, Mlp, RMSNorm
from ucr_kernels import triton_experts, triton_norms, triton_sieve


class _Attention(Attention):
    @cached_property
    def fused(self) -> Callable[[Tensor], Tensor]:
        return _side_by_side([self.q_proj, self.k_proj, self.v_proj])

    @cached_property
    def norm(self) -> tuple[Tensor, float] | tuple[()]:
        """The weight [heads + kv_heads, D] and the epsilon with which queries and keys are normed."""
        if not (self.q_norm and self.k_norm):
            return ()
        weights = self.q_norm.weight.expand(self.heads, -1), self.k_norm.weight.expand(self.kv_heads, -1)
        return torch.cat(weights), self.q_norm.eps

    def split_heads(self, x: Tensor, rotary: Rotary) -> tuple[Tensor, Tensor, Tensor]:
        projected, turned = self.fused(x).view(len(x), -1, self.head_dim), self.heads + self.kv_heads
        qk = triton_norms.rotate(projected[:, :turned], rotary.cos, rotary.signed_sin, *self.norm)
        return qk[:, : self.heads], qk[:, self.heads :], projected[:, turned:]


class _Router(Router):
    @cached_property
    def fused(self) -> Callable[[Tensor], Tensor]:
        return _side_by_side([self.q_proj, self.k_proj])

    @cached_property
    def norm(self) -> tuple[Tensor, float]:
        return torch.stack([self.q_norm.weight, self.k_norm.weight]), self.q_norm.eps

    def forward(self, hidden: Tensor, rotary: Rotary) -> tuple[Tensor, Tensor]:
        """Return router queries and keys in the model's dtype. The sieve widens them as it reads."""
        pair = self.fused(hidden).view(len(hidden), 2, -1)
        pair = triton_norms.rotate(pair, rotary.cos, rotary.signed_sin, *self.norm, is_offset=True)
        return pair[:, 0], pair[:, 1]


class _Mlp(Mlp):
    @cached_property
    def fused(self) -> Callable[[Tensor], Tensor]:
        return _side_by_side([self.gate_proj, self.up_proj])

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.fused(x).chunk(2, dim=-1)
        return self.down_proj(F.silu(gate) * up)


class _Moe(UnlimitedOcrTextMoe):
    @cached_property
    def gate_weight(self) -> Tensor:
        """The gate's weight [C, E] in float32, in which the released model routes."""
        return self.gate.weight.float().T

    @property
    def is_plain(self) -> bool:
        return are_plain(self.experts) and not (is_hooked(self.gate) or hasattr(self.gate, "base_layer"))

    def forward(self, batch: Tensor) -> Tensor:
        x, experts = batch[0], self.experts  # [T, C]
        if len(x) > triton_experts.MAX_TOKENS or not self.is_plain:
            return super().forward(batch)
        logits = x.float() @ self.gate_weight
        routed = triton_experts.experts(x, logits, self.gate.top_k, experts.gate_up_proj, experts.down_proj)
        return (routed + self.shared_experts(x))[None]


class _Norm(RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return triton_norms.rms_norm(x, self.weight, self.eps)


FUSED: dict[type, type] = {
    Attention: _Attention,
    Router: _Router,
    Mlp: _Mlp,
    UnlimitedOcrTextMLP: _Mlp,  # the shared experts, which have the same three projections
    UnlimitedOcrTextMoe: _Moe,
    RMSNorm: _Norm,
}


def never_waits(decoder: Decoder) -> bool:
    """Whether a decode step runs wholly on the device.

    Hooks count as host work, which a replay would skip.
    """
    blocks = [layer.mlp for layer in decoder.layers if layer.is_sparse]
    return (
        all(isinstance(block, _Moe) and block.is_plain for block in blocks)
        and all(router.config.top_k <= triton_sieve.MAX_TOP_K for router in decoder.routers)
        and not any(map(is_hooked, decoder.modules()))
    )


def _side_by_side(linears: Sequence[nn.Linear]) -> Callable[[Tensor], Tensor]:
    """Fuse linear layers that share their input, joining their outputs along the last dimension."""
    if any(type(linear) is not nn.Linear or is_hooked(linear) for linear in linears):
        return lambda x: torch.cat([linear(x) for linear in linears], dim=-1)
    bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
    return partial(F.linear, weight=torch.cat([linear.weight for linear in linears]), bias=bias)
