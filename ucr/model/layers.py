"""The layers of the decoder. Sequences are packed, so there is no batch dimension: T tokens of width C."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import UnlimitedOcrTextConfig
from transformers.models.unlimited_ocr.modeling_unlimited_ocr import UnlimitedOcrTextMoe

from ucr.attention.config import AttentionConfig
from ucr.attention.keys import CachedKeys, Route, RowKeys
from ucr.attention.rotary import Rotary
from ucr.attention.sieve import Router
from ucr.errors import InputError
from ucr.model.config import DecoderConfig, MoeConfig


@dataclass(frozen=True)
class Context:
    """What all layers of one forward pass share."""

    rotary: Rotary
    router_rotary: Rotary
    keys: RowKeys | CachedKeys


class TokenEmbedding(nn.Embedding):
    def project(self, hidden: Tensor) -> Tensor:
        """Use the embeddings as a tied output head, from [..., C] to [..., vocab]."""
        return hidden @ self.weight.T


class RMSNorm(nn.Module):
    def __init__(self, dim: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(dim))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        # The weight applies after the cast back, which is how the released models round in bf16.
        return self.weight * F.rms_norm(x.float(), self.weight.shape, eps=self.eps).to(x.dtype)


class Mlp(nn.Module):
    def __init__(self, width: int, size: int, bias: bool = False) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(width, size, bias)
        self.up_proj = nn.Linear(width, size, bias)
        self.down_proj = nn.Linear(size, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


def moe_block(width: int, moe: MoeConfig) -> nn.Module:
    """Build transformers' MoE block, which DeepSpeed's expert parallelism knows how to shard."""
    config = UnlimitedOcrTextConfig(
        hidden_size=width,
        num_attention_heads=1,
        n_routed_experts=moe.experts,
        num_experts_per_tok=moe.experts_per_token,
        n_shared_experts=moe.shared_experts,
        moe_intermediate_size=moe.expert_size,
        experts_implementation="grouped_mm",
    )
    return UnlimitedOcrTextMoe(config)


class Attention(nn.Module):
    def __init__(self, config: DecoderConfig, index: int) -> None:
        super().__init__()
        width, qkv_bias = config.hidden_size, "qkv" in config.biases
        self.index = index
        self.heads, self.kv_heads, self.head_dim = config.heads, config.kv_heads, config.head_dim
        self.q_proj = nn.Linear(width, config.heads * config.head_dim, qkv_bias)
        self.k_proj = nn.Linear(width, config.kv_heads * config.head_dim, qkv_bias)
        self.v_proj = nn.Linear(width, config.kv_heads * config.head_dim, qkv_bias)
        self.o_proj = nn.Linear(config.heads * config.head_dim, width, "o" in config.biases)
        self.q_norm, self.k_norm = (
            RMSNorm(config.head_dim, config.norm_eps) if config.qk_norm else None for _ in "qk"
        )
        self.router: Router | None = None
        self.switch_rule(config.attention)

    def switch_rule(self, config: AttentionConfig) -> None:
        """Add a router if the rule selects blocks, and drop it if not.

        An existing router keeps its weights.
        """
        old, self.router = self.router, None
        if config.visibility.selects:
            self.router = Router(self.q_proj.in_features, config, self.index).to(self.q_proj.weight)
        if old and self.router:
            if old.config.router_dim != config.router_dim:
                raise InputError(f"attention.router_dim must stay {old.config.router_dim}, as it was trained")
            self.router.load_state_dict(old.state_dict())

    def project(self, x: Tensor) -> Sequence[Tensor]:
        return self.q_proj(x), self.k_proj(x), self.v_proj(x)

    def split_heads(self, x: Tensor, rotary: Rotary) -> tuple[Tensor, Tensor, Tensor]:
        """Project x [T, C] to rotated queries [T, heads, D], and rotated keys and values [T, kv_heads, D]."""
        q, k, v = (part.view(x.shape[0], -1, self.head_dim) for part in self.project(x))
        if self.q_norm and self.k_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        return rotary(q), rotary(k), v

    def forward(self, x: Tensor, context: Context) -> Tensor:
        router = self.router
        route = Route(router, *router(x, context.router_rotary)) if router else None
        attended = context.keys.attend(self.index, *self.split_heads(x, context.rotary), route)
        return self.o_proj(attended.flatten(1))


class Layer(nn.Module):
    def __init__(self, config: DecoderConfig, index: int) -> None:
        super().__init__()
        width = config.hidden_size
        self.input_layernorm = RMSNorm(width, config.norm_eps)
        self.self_attn = Attention(config, index)
        self.post_attention_layernorm = RMSNorm(width, config.norm_eps)
        moe = config.moe
        self.is_sparse = moe is not None and index >= moe.dense_layers
        self.mlp = (
            moe_block(width, moe)
            if moe and self.is_sparse
            else Mlp(width, config.mlp_size, "mlp" in config.biases)
        )

    def forward(self, x: Tensor, context: Context) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), context)
        normed = self.post_attention_layernorm(x)
        return x + (self.mlp(normed[None])[0] if self.is_sparse else self.mlp(normed))  # MoE expects a batch
