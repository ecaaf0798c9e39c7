"""The token sieve of SR-SWA: a one-head router selects K blocks for each query and biases their logits.

Shapes: T tokens, B blocks, C the model's width, D the router's width, M the shortlist.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ucr.attention.config import AttentionConfig, of_layer
from ucr.attention.gate import Candidates
from ucr.attention.rotary import Rotary
from ucr_kernels import Selection

SHORTLIST = 16  # the prior is taken over the best max(SHORTLIST, K) candidates
QUERY_CHUNK = 512  # queries scored together, so that no [T, B] matrix exists
CUDA_QUERY_CHUNK = 8192  # there, each chunk costs a wait for the device


class Entmax15(torch.autograd.Function):
    """1.5-entmax over the last dimension, for scores that are sorted in descending order."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        # The threshold lies within 1 of the best entry, so the clamp changes nothing but tames padding.
        z = (scores / 2 - scores[..., :1] / 2).clamp(min=-2)
        n = torch.arange(1, z.shape[-1] + 1, device=z.device, dtype=z.dtype)
        mean = z.cumsum(-1) / n
        variance = z.square().cumsum(-1) / n - mean.square()
        thresholds = mean - (1 / n - variance).clamp(min=0).sqrt()
        support = (thresholds <= z).sum(-1, keepdim=True).clamp(min=1)
        root = (z - thresholds.gather(-1, support - 1)).clamp(min=0)
        ctx.save_for_backward(root)
        return root.square()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (root,) = ctx.saved_tensors
        return root * (grad - (root * grad).sum(-1, keepdim=True) / root.sum(-1, keepdim=True))


def prior_bias(scores: Tensor, valid: Tensor, top_k: int, floor: float) -> Tensor:
    """Sorted scores [T, M] -> the log prior of the best K [T, K], centred over those that are `valid`."""
    log_prior = Entmax15.apply(scores)[:, :top_k].clamp(min=floor).log()
    valid = valid[:, :top_k]
    mean = (log_prior * valid).sum(-1, keepdim=True) / valid.sum(-1, keepdim=True).clamp(min=1)
    return (log_prior - mean) * valid


class OffsetNorm(nn.Module):
    """RMS norm that scales by 1 + weight, unlike the decoder's."""

    eps = 1e-6

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(dim))

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.float(), self.weight.shape, 1 + self.weight.float(), eps=self.eps).to(x.dtype)


class Router(nn.Module):
    def __init__(self, width: int, config: AttentionConfig, layer: int) -> None:
        super().__init__()
        self.config, self.layer = config, layer
        # For training's statistics: it is shown each query's best scores and blocks, at least `observed`.
        self.observer: Callable[[Router, Tensor, Tensor], None] | None = None
        self.observed = 0
        self.q_proj = nn.Linear(width, config.router_dim, bias=False)
        self.k_proj = nn.Linear(width, config.router_dim, bias=False)
        self.q_norm = OffsetNorm(config.router_dim)
        self.k_norm = OffsetNorm(config.router_dim)
        self.head_cls = nn.Parameter(torch.zeros(config.router_dim))  # zero: summaries start as plain means
        for projection in (self.q_proj, self.k_proj):
            nn.init.normal_(projection.weight, std=0.02)

    @property
    def scale(self) -> float:
        return of_layer(self.config.scale, self.layer)

    @property
    def floor(self) -> float:
        return of_layer(self.config.floor, self.layer)

    def project(self, hidden: Tensor) -> Sequence[Tensor]:
        return self.q_proj(hidden), self.k_proj(hidden)

    def forward(self, hidden: Tensor, rotary: Rotary) -> tuple[Tensor, Tensor]:
        """[T, C] -> router queries and keys, each [T, D] in float32."""
        q, k = self.project(hidden)
        pair = torch.stack([self.q_norm(q), self.k_norm(k)], dim=1)
        queries, keys = rotary(pair).float().unbind(1)
        return queries, keys

    def summarise(self, blocks: Tensor) -> Tensor:
        """Pool the keys of whole blocks: [B, block_size, D] -> [B, D]."""
        weights = (blocks @ self.head_cls.float() / self.config.router_dim**0.5).softmax(-1)
        return (weights[:, :, None] * blocks).sum(1)

    def select(self, queries: Tensor, summaries: Tensor, candidates: Candidates) -> Selection:
        """Queries [T, D] and summaries [B, D] -> the blocks to read. The gradient flows through the bias."""
        config = self.config
        scaled = queries * (self.scale / config.router_dim)
        size = max(SHORTLIST, config.top_k)
        scores, blocks = _shortlist(scaled, summaries, candidates, max(size, self.observed))
        if self.observer:
            self.observer(self, scores.detach(), blocks)
        bias = prior_bias(scores[:, :size], blocks >= 0, config.top_k, self.floor) / config.sigma
        return Selection(candidates.starts, config.block_size, blocks[:, : config.top_k], bias)


def _shortlist(
    queries: Tensor, summaries: Tensor, candidates: Candidates, size: int
) -> tuple[Tensor, Tensor]:
    """The best candidates' scores and indices, each [T, size], in descending order; -1 pads the indices."""
    chunk = QUERY_CHUNK if queries.is_cpu else CUDA_QUERY_CHUNK
    if len(queries) <= chunk:  # as in a decode step, which must not wait for the device
        return _best(queries, summaries, candidates.first, candidates.end, size)
    scores, index = [], []
    for part, first, end in zip(
        *(x.split(chunk) for x in (queries, candidates.first, candidates.end)), strict=True
    ):
        low, high = int(first.min()), int(end.max())
        best, column = _best(part, summaries[low:high], first - low, end - low, size)
        scores.append(best)
        index.append(column.where(column < 0, column + low))
    return torch.cat(scores), torch.cat(index)


def _best(queries: Tensor, summaries: Tensor, first: Tensor, end: Tensor, size: int) -> tuple[Tensor, Tensor]:
    scores = queries @ summaries.T
    if (missing := size - scores.shape[1]) > 0:
        scores = F.pad(scores, (0, missing))
    block = torch.arange(scores.shape[1], device=scores.device)
    hidden = (block < first[:, None]) | (block >= end[:, None])
    best, column = scores.detach().masked_fill(hidden, -torch.inf).topk(size)
    absent = best == -torch.inf
    # Indexing, unlike gather, does not keep the whole score matrix for the backward pass.
    kept = scores[torch.arange(len(scores), device=scores.device)[:, None], column]
    return kept.masked_fill(absent, torch.finfo(kept.dtype).min), column.masked_fill(absent, -1)
