"""Where a pass finds its keys: in its own packed row, or in the caches of the prompts that it continues."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ucr.attention.cache import Cache
from ucr.attention.config import AttentionConfig
from ucr.attention.layout import Layout, PageTracker
from ucr.attention.rules import Candidates, block_starts, key_ranges, page_gate, trunk_end
from ucr.attention.shards import Shards
from ucr.attention.sieve import Router
from ucr_kernels import Ranges, Selection, attention


class Route(NamedTuple):
    """One layer's router, with its queries and keys [T, D]."""

    router: Router
    queries: Tensor
    keys: Tensor


class RowKeys:
    """Teacher forcing. With `shards`, `layout` is the whole row's, and the tensors are this rank's tokens."""

    def __init__(self, config: AttentionConfig, layout: Layout, shards: Shards, backend: str) -> None:
        self.layout, self._shards, self._backend = layout[shards.mine], shards, backend
        self._ranges = Ranges(key_ranges(config, layout))
        if config.rule == "srswa":
            self._candidates = page_gate(config, self.layout, block_starts(config, layout))

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, route: Route | None) -> Tensor:
        """q and the result are [T, heads, D]; k and v are [T, kv_heads, D]."""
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
        attend = partial(attention, ranges=self._ranges, selection=selection, backend=self._backend)
        return shards.attend(attend, q, k, v)


class Feed(NamedTuple):
    """The next tokens of one branch. Feeding them does not advance it."""

    cache: Cache
    branch: PageTracker
    tokens: Sequence[int]


@dataclass
class _Part:
    """One cache's share of a pass."""

    cache: Cache
    tokens: slice
    trunk: slice  # the trunk's, among the tokens of the pass
    rows: Tensor
    ranges: Ranges
    blocks: slice  # the candidates of its tokens
    starts: Tensor  # their rows, ascending


class CachedKeys:
    """Prefill, decoding and verifying drafts, for any number of prompts. A cache's feeds must be adjacent."""

    def __init__(
        self, config: AttentionConfig, feeds: Sequence[Feed], device: torch.device, backend: str
    ) -> None:
        layout = Layout.of([place for feed in feeds for place in map(copy(feed.branch).advance, feed.tokens)])
        self.layout, self._backend, self._size = layout.to(device), backend, config.block_size
        index, bounds = layout.index.numpy(), key_ranges(config, layout).numpy()
        first, end = np.zeros((2, len(index)), dtype=np.int64)
        if config.rule == "srswa":  # every trunk starts at 0, so one list of blocks serves them all
            gate = page_gate(config, layout, torch.arange(0, int(trunk_end(layout).max()), self._size))
            first, end = gate.first.numpy(), gate.end.numpy()

        self._parts: list[_Part] = []
        at, ranks = 0, list[np.ndarray]()
        for cache, own in groupby(feeds, key=lambda feed: feed.cache):
            start, trunk = at, slice(0, 0)
            for feed in own:
                at += len(feed.tokens)
                if feed.branch is cache.trunk:
                    trunk = slice(at - len(feed.tokens), at)
            tokens = slice(start, at)
            rows = cache.make_room(index[tokens])
            blocks = slice(int(first[tokens].min()), int(end[tokens].max()))
            starts = cache.rows_of(np.arange(blocks.start, blocks.stop) * self._size)
            # The routers score all parts' candidates as one list.
            first[tokens] += (shift := sum(rank.size for rank in ranks) - blocks.start)
            end[tokens] += shift
            ranks.append(starts.argsort().argsort())
            arrays = rows, cache.ranges_of(bounds[tokens]), np.sort(starts)
            on_device = [torch.from_numpy(x).to(device) for x in arrays]
            part = _Part(cache, tokens, trunk, on_device[0], Ranges(on_device[1]), blocks, on_device[2])
            self._parts.append(part)
        arrays = np.concatenate([*ranks, [-1]]), first, end
        self._rank, *span = (torch.from_numpy(x).to(device) for x in arrays)
        self._candidates = Candidates(self._rank[:0], *span)

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, route: Route | None) -> Tensor:
        """q and the result are [T, heads, D]; k and v are [T, kv_heads, D]."""
        chosen, outputs = route and self._select(route), []
        for part in self._parts:
            tokens, keys, values = part.tokens, part.cache.keys[layer], part.cache.values[layer]
            keys[part.rows], values[part.rows] = k[tokens], v[tokens]
            selection = Selection(part.starts, self._size, *(x[tokens] for x in chosen)) if chosen else None
            outputs.append(attention(q[tokens], keys, values, part.ranges, selection, backend=self._backend))
        return torch.cat(outputs)

    def _select(self, route: Route) -> tuple[Tensor, Tensor]:
        """Each query's blocks among its part's `starts`, and their bias, both [T, K]."""
        summaries = []
        for part in self._parts:
            state = part.cache.router
            assert state
            if part.trunk.stop:
                state.store(route.router, route.keys[part.trunk])
            summaries.append(state.summaries[route.router.layer, part.blocks])
        selection = route.router.select(route.queries, torch.cat(summaries), self._candidates)
        return self._rank[selection.index], selection.bias
