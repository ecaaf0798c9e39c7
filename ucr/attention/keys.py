"""Where a pass finds its keys: in its own packed row, or in the caches of the prompts that it continues."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ucr.attention.cache import Cache
from ucr.attention.config import AttentionConfig
from ucr.attention.gate import Candidates, block_starts, page_gate
from ucr.attention.layout import Layout, PageTracker, Place
from ucr.attention.ranges import key_ranges
from ucr.attention.router_state import RouterState
from ucr.attention.row_map import RowMap
from ucr.attention.shards import Shards
from ucr.attention.sieve import Router
from ucr_kernels import Blocks, Ranges, Step, attention, cached_attention

CANDIDATES = 32  # a pass scores a multiple of this many blocks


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
        if config.visibility.selects:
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


class _Trunk(NamedTuple):
    """The tokens that a pass feeds to one trunk under SR-SWA."""

    state: RouterState
    tokens: slice  # among those of the pass
    blocks: slice  # the candidates of its cache's tokens
    at: int  # where these begin among those of the pass


class CachedKeys:
    """Prefill, decoding and verifying drafts, for any number of prompts. A cache's feeds must be adjacent.

    The host plans here and tidies up in `finish`. In between, a decode step has fixed shapes.
    """

    def __init__(
        self, config: AttentionConfig, feeds: Sequence[Feed], device: torch.device, backend: str
    ) -> None:
        caches, offsets, trunks = list[Cache](), [0], list[slice]()
        places: list[Place] = []
        for cache, own in groupby(feeds, key=attrgetter("cache")):
            sizes, trunk = [], slice(0, 0)
            for _, branch, tokens in own:
                if branch is cache.trunk:
                    trunk = slice(len(places), len(places) + len(tokens))
                places += branch.ahead(tokens)
                sizes.append((branch, len(tokens)))
            cache.make_room(sizes)
            caches.append(cache)
            offsets.append(len(places))
            trunks.append(trunk)

        layout, row_map = Layout.of(places), RowMap([cache.runs for cache in caches])
        owners = np.arange(len(caches)).repeat(np.diff(offsets))
        rows = row_map.rows_of(owners, layout.index.numpy())
        bounds = row_map.ranges_of(owners, key_ranges(config, layout).numpy())
        self._step = Step.of([cache.storage for cache in caches], offsets, rows, bounds)
        self.layout, self._backend, self._size = layout.to(device), backend, config.block_size
        self._routes: list[Route] = []
        self._early: list[_Trunk] = []  # long feeds, which select blocks that they complete themselves
        self._late: list[_Trunk] = []
        if not config.visibility.selects:
            return

        # Every trunk starts at 0, so one list of blocks serves the gate of them all.
        gate = page_gate(config, layout, torch.arange(0, int(layout.trunk_end.max()), self._size))
        first, end = gate.first.numpy(), gate.end.numpy()
        low, high = np.minimum.reduceat(first, offsets[:-1]), np.maximum.reduceat(end, offsets[:-1])
        # The routers score all caches' candidates as one list, padded so that its length seldom changes.
        ends, summaries = (high - low).cumsum(), []
        for cache, trunk, start, stop, at in zip(
            caches, trunks, *(x.tolist() for x in (low, high, ends)), strict=True
        ):
            assert cache.router
            summaries.append(cache.router.summaries[:, start:stop])
            if trunk.stop and cache.keeps_router_keys:
                when = self._early if stop * self._size > cache.trunk.length else self._late
                when.append(_Trunk(cache.router, trunk, slice(start, stop), at - (stop - start)))
        layers, _, width = summaries[0].shape
        padding = summaries[0].new_zeros(layers, CANDIDATES - ends[-1] % CANDIDATES, width)
        self._summaries = torch.cat([*summaries, padding], dim=1)
        shift, whose = ends - high, np.arange(len(caches)).repeat(high - low)
        # The blocks' first rows. The last is padding, and stands for no block.
        starts = np.full(self._summaries.shape[1], -1)
        starts[: len(whose)] = row_map.rows_of(whose, (np.arange(len(whose)) - shift[whose]) * self._size)
        arrays = starts, first + shift[owners], end + shift[owners]
        self._candidates = Candidates(*(torch.from_numpy(x).to(device) for x in arrays))

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, route: Route | None) -> Tensor:
        """q and the result are [T, heads, D]; k and v are [T, kv_heads, D]."""
        blocks = route and self._select(route)
        return cached_attention(q, k, v, self._step, layer, blocks, backend=self._backend)

    def finish(self) -> None:
        """Store the routers' keys, after the last layer."""
        if self._late:
            routers, _, keys = zip(*self._routes, strict=True)
            stacked = torch.stack(keys)
            for trunk in self._late:
                trunk.state.store(routers, stacked[:, trunk.tokens])

    def _select(self, route: Route) -> Blocks:
        router, summaries = route.router, self._summaries[route.router.layer]
        self._routes.append(route)
        for state, tokens, blocks, at in self._early:
            state.store([router], route.keys[None, tokens])
            summaries[at : at + blocks.stop - blocks.start] = state.summaries[router.layer, blocks]
        selection = router.select(route.queries, summaries, self._candidates)
        return Blocks(selection.starts[selection.index], selection.bias, self._size)
