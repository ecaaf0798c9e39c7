"""Attention over the keys of a packed sequence in training, or over KV caches in decoding."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ucr.attention.config import AttentionConfig
from ucr.attention.gate import Candidates, block_starts, page_gate
from ucr.attention.layout import Layout
from ucr.attention.observing import Attended, Observer
from ucr.attention.plan import Plan
from ucr.attention.ranges import key_ranges
from ucr.attention.shards import Shards
from ucr.attention.sieve import SHORTLIST, Router
from ucr_kernels import (
    Blocks,
    Offers,
    Ranges,
    Sieve,
    Step,
    attention,
    cached_attention,
    native,
    resolve_backend,
)
from ucr_kernels.transfer import Packed


class Route(NamedTuple):
    """One layer's router, with its queries and keys [T, D]."""

    router: Router
    queries: Tensor
    keys: Tensor


class RowKeys:
    """Attention within one packed sequence, for teacher forcing.

    Under sequence parallelism, `layout` covers the whole sequence, and the tensors hold this rank's tokens.
    """

    def __init__(
        self,
        config: AttentionConfig,
        layout: Layout,
        shards: Shards,
        backend: str,
        observers: Sequence[Observer] = (),
    ) -> None:
        self._whole, self._observers = layout, observers
        self.layout, self._shards, self._backend = layout[shards.mine], shards, backend
        self._ranges = Ranges(key_ranges(config, layout))
        if config.visibility.selects:
            self._candidates = page_gate(config, self.layout, block_starts(config, layout))

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, route: Route | None) -> Tensor:
        """Compute one layer's attention. q and the result are [T, heads, D]; k and v are [T, kv_heads, D]."""
        shards, selection = self._shards, None
        if route:
            router, queries, keys = route
            in_block = torch.arange(router.config.block_size, device=q.device)
            summaries = router.summarise(shards.gather(keys)[self._candidates.starts[:, None] + in_block])
            selection = router.select(queries, summaries, self._candidates)
            # All heads share a query's selection, so gathering it also sums the bias gradient over them.
            selection = replace(
                selection, index=shards.gather(selection.index), bias=shards.gather(selection.bias)
            )

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            for observe in self._observers:
                observe(Attended(layer, q, k, self._whole, self._ranges, selection))
            return attention(q, k, v, self._ranges, selection, backend=self._backend)

        return shards.attend(attend, q, k, v)


class CachedKeys:
    """Attention over KV caches, following a `Plan`. `data` is the plan's packed tensor, on the device.

    With the Triton kernels, the launches depend only on the plan's shapes, and the host never waits for the
    device.
    """

    def __init__(self, plan: Plan, data: Tensor, backend: str) -> None:
        self.tokens, fields, *tensors = Packed(data, plan.packed.shapes).unpack()
        self.layout, self._caches, self._backend = Layout(*fields.unbind()), plan.caches, backend
        addresses, offsets, rows, bounds, *offers = tensors
        storages = [cache.storage for cache in plan.caches]
        self._step = Step(storages, addresses, offsets, rows, bounds, plan.tokens, plan.longest)
        self._offers = Offers(*offers) if offers else None

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, route: Route | None) -> Tensor:
        """Cache k and v [T, kv_heads, D], and compute the attention [T, heads, D] of q [T, heads, D]."""
        blocks = route and self._select(route)
        return cached_attention(q, k, v, self._step, layer, blocks, backend=self._backend)

    def _select(self, route: Route) -> Blocks:
        assert self._offers
        router, queries, keys = route
        backend, config = resolve_backend(self._backend, queries.device), router.config
        settings = Sieve(
            head=router.head_cls,
            block_size=config.block_size,
            scale=router.scale / config.router_dim,
            shortlist=max(SHORTLIST, config.top_k),
            top_k=config.top_k,
            floor=router.floor,
            sigma=config.sigma,
        )
        if backend == "triton":
            from ucr_kernels import triton_sieve  # Triton is optional, and slow to import

            if config.top_k <= triton_sieve.MAX_TOP_K:
                return triton_sieve.sieve(queries, keys, settings, self._step, self._offers, router.layer)
        if backend == "tiled" and native.applies(queries):
            return native.sieve(queries, keys, settings, self._step, self._offers, router.layer)
        return self._select_prompt_by_prompt(route, self._offers)

    def _select_prompt_by_prompt(self, route: Route, offers: Offers) -> Blocks:
        """Select blocks with the router that training uses. This is the reference for the sieve's kernels."""
        (router, queries, keys), step, size = route, self._step, route.router.config.block_size
        rows = step.rows.new_full((len(queries), router.config.top_k), -1)
        bias = torch.zeros_like(rows, dtype=torch.float32)
        spans = (offers.candidates // size).tolist()  # ranges of frames
        for cache, (_, tokens, _) in zip(self._caches, step.prompts, strict=True):
            assert cache.router
            is_kept = offers.key_rows[tokens] >= 0
            cache.router.store(router, *(x[tokens][is_kept] for x in (keys, offers.key_rows, step.rows)))
            # Adjacent tokens are mostly offered the same blocks.
            for offered, group in groupby(range(tokens.start, tokens.stop), key=spans.__getitem__):
                alike, frames = list(group), rows.new_tensor([x for span in offered for x in range(*span)])
                first = rows.new_zeros(len(alike))
                candidates = Candidates(frames * size, first, first + len(frames))
                summaries = cache.router.summaries[router.layer, frames]
                selection = router.select(queries[alike].float(), summaries, candidates)
                rows[alike] = F.pad(candidates.starts, (0, 1), value=-1)[selection.index]
                bias[alike] = selection.bias
        return Blocks(rows, bias, size)
