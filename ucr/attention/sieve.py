"""The token sieve of SR-SWA: a one-head router selects K blocks for each query and biases their logits.

Shapes: T tokens, B blocks, C the model's width, D the router's width, M the shortlist.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ucr.attention.config import AttentionConfig, of_layer
from ucr.attention.gate import Candidates
from ucr.attention.rotary import Rotary
from ucr_kernels import Selection
from ucr_kernels.transfer import upload

SHORTLIST = 16  # the prior is taken over the best max(SHORTLIST, K) candidates
# The most scores that exist at once, in place of a [T, B] matrix. On a GPU each chunk costs a dozen launches.
CPU_SCORES, GPU_SCORES = 2**16, 2**23
SLACK = 256  # the most blocks that a query scores beyond its own candidates, because it shares a chunk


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
    """Turn sorted scores [T, M] into the log prior [T, K] of the best K, centred over the `valid` ones."""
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
    """One layer's router, which scores block summaries and selects the blocks that each query reads."""

    def __init__(self, width: int, config: AttentionConfig, layer: int) -> None:
        super().__init__()
        self.config, self.layer = config, layer
        # A hook for training statistics. It gets each query's best scores and blocks, at least `observed` of
        # them.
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
        """Project hidden states [T, C] to rotated router queries and keys, each [T, D] in float32."""
        q, k = self.project(hidden)
        pair = torch.stack([self.q_norm(q), self.k_norm(k)], dim=1)
        queries, keys = rotary(pair).float().unbind(1)
        return queries, keys

    def summarise(self, blocks: Tensor) -> Tensor:
        """Pool the keys of whole blocks: [B, block_size, D] -> [B, D]."""
        weights = (blocks @ self.head_cls.float() / self.config.router_dim**0.5).softmax(-1)
        return (weights[:, :, None] * blocks).sum(1)

    def score(self, queries: Tensor, summaries: Tensor) -> Tensor:
        """Return all the scores [T, B] of queries [T, D] against summaries [B, D]."""
        return queries @ summaries.T * (self.scale / self.config.router_dim)

    def select(self, queries: Tensor, summaries: Tensor, candidates: Candidates) -> Selection:
        """Select the best blocks for queries [T, D], given the summaries [B, D] of all blocks.

        The gradient flows through the bias.
        """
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
    """Return the best candidates' scores and indices, each [T, size], descending. -1 pads the indices."""
    most = CPU_SCORES if queries.is_cpu else GPU_SCORES
    if len(queries) * len(summaries) <= most:  # as in a decode step, which must not wait for the device
        return _best(queries, summaries, candidates.first, candidates.end, size)
    chunks = _chunks(candidates, most)
    parts = queries.index_select(0, chunks.order).split(chunks.sizes)
    found = [
        _best(part, summaries[blocks], first, end, size)
        for part, blocks, first, end in zip(parts, chunks.blocks, chunks.first, chunks.end, strict=True)
    ]
    scores, columns = (torch.cat(x).index_select(0, chunks.places) for x in zip(*found, strict=True))
    return scores, columns.where(columns < 0, columns + chunks.low[:, None])


class _Chunks(NamedTuple):
    """The queries of a packed sequence, sorted so that those with similar candidates are scored together."""

    order: Tensor  # [T], the queries of one chunk after another
    places: Tensor  # [T], where each query stands in `order`
    low: Tensor  # [T], the first block that each query's chunk scores
    sizes: list[int]
    blocks: list[slice]  # the blocks that each chunk scores
    first: Sequence[Tensor]  # each chunk's candidates, counted from its first block
    end: Sequence[Tensor]


@lru_cache(maxsize=1)  # all layers of a pass have the same candidates, so only the first waits for them
def _chunks(candidates: Candidates, most: int) -> _Chunks:
    """Split the queries into the largest chunks that stay within `most` scores and within SLACK.

    The page gate's fallback offers the whole past to a few queries of every page. In sequence order they
    would widen every chunk. Sorted by their first candidate, they get chunks of their own.
    """
    first, end = torch.stack([candidates.first, candidates.end]).cpu().numpy()
    order = np.lexsort((end, first))
    first, end = first[order], end[order]
    sizes, blocks, start = [], [], 0
    while start < len(order):
        # A query's scores are padded to the shortlist, so no more than these can fit.
        ahead = slice(start, start + most // SHORTLIST + 1)
        reach, fewest = np.maximum.accumulate(end[ahead]), np.minimum.accumulate(end[ahead] - first[ahead])
        width = reach - first[start]  # the chunk's width if it ends with this query
        fits = (width.clip(SHORTLIST) * np.arange(1, len(width) + 1) <= most) & (width - fewest <= SLACK)
        sizes.append(max(1, int(fits.sum())))
        blocks.append(slice(int(first[start]), int(reach[sizes[-1] - 1])))
        start += sizes[-1]
    low, places = np.repeat([x.start for x in blocks], sizes), np.argsort(order)
    sent = upload(np.stack([order, places, low[places], first - low, end - low]), candidates.first.device)
    return _Chunks(sent[0], sent[1], sent[2], sizes, blocks, sent[3].split(sizes), sent[4].split(sizes))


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
