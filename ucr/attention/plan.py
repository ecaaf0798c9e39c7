"""The host's plan of one forward pass over KV caches: each token's layout, cache row and key ranges."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch

from ucr.attention.cache import Cache
from ucr.attention.config import AttentionConfig
from ucr.attention.gate import page_gate
from ucr.attention.layout import Layout, PageTracker, Place
from ucr.attention.ranges import key_ranges
from ucr.attention.row_map import RowMap
from ucr_kernels import Step
from ucr_kernels.transfer import Packed, Shape

BUCKET_RANGES = 8  # key ranges per token; a cache splits the window into a varying number of them


class Feed(NamedTuple):
    """The next tokens of one branch. Feeding them does not advance it."""

    cache: Cache
    branch: PageTracker
    tokens: Sequence[int]


class Plan:
    """Plans a prefill, a decode step or the verification of drafts, for any number of prompts.

    The feeds of one cache must be adjacent. `packed` is all that the device needs, and `CachedKeys` unpacks
    it there. With `bucketed`, it is padded to one of a few shapes, so that one CUDA graph serves many steps.
    """

    def __init__(self, config: AttentionConfig, feeds: Sequence[Feed], *, bucketed: bool = False) -> None:
        self.caches: list[Cache] = []
        offsets, key_rows, places = [0], list[int](), list[Place]()
        for cache, group in groupby(feeds, key=attrgetter("cache")):
            own = list(group)
            cache.make_room([(feed.branch, len(feed.tokens)) for feed in own])
            for _, branch, fed in own:
                places += branch.ahead(fed)
                key_rows += cache.router_rows(branch, len(fed))
            self.caches.append(cache)
            offsets.append(len(places))
        counts = np.diff(offsets)
        self.tokens, self.longest = len(places), int(counts.max())

        fields = np.array(places, dtype=np.int64).T.copy()  # [fields, T]
        layout, row_map = Layout(*torch.from_numpy(fields).unbind()), RowMap([x.runs for x in self.caches])
        owners = np.arange(len(self.caches)).repeat(counts)
        rows = row_map.rows_of(owners, layout.index.numpy())
        bounds = row_map.ranges_of(owners, key_ranges(config, layout).numpy())
        addresses, starts, rows, bounds = Step.arrays([x.storage for x in self.caches], offsets, rows, bounds)

        tokens, prompts, ranges = self.tokens, len(self.caches), 1
        if bucketed:
            tokens, prompts, ranges = bucket(tokens), 1 << (prompts - 1).bit_length(), BUCKET_RANGES
            starts = np.append(starts, [self.tokens] * (prompts - len(self.caches)))  # padding has no tokens
        arrays: list[tuple[np.ndarray, Shape]] = [
            (np.array([token for feed in feeds for token in feed.tokens]), (tokens,)),
            (fields, (len(fields), tokens)),
            (addresses, (len(addresses), prompts, 4)),
            (starts, (prompts + 1,)),
            (rows, (tokens,)),
            (bounds, (tokens, max(bounds.shape[1], ranges), 2)),
        ]
        if config.visibility.selects:
            candidates = row_map.ranges_of(owners, _candidates(config, layout))
            routers = np.array([cache.router.addresses for cache in self.caches if cache.router])
            arrays += [
                (routers.swapaxes(0, 1), (len(addresses), prompts, 2)),
                (np.array(key_rows), (tokens,)),
                (candidates, (tokens, max(candidates.shape[1], ranges), 2)),
            ]
        self.packed = Packed.of([x for x, _ in arrays], [shape for _, shape in arrays])


def bucket(count: int) -> int:
    """Round `count` up to the next of 1, 2, 4, 8, 16, 24, 32, 48, 64, 96 and so on."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if 16 < count <= power * 3 // 4 else power


def _candidates(config: AttentionConfig, layout: Layout) -> np.ndarray:
    """Return the range of indices [T, 1, 2] whose blocks the page gate offers to each token."""
    # Every trunk starts at 0, so one list of blocks serves the gate of them all.
    gate = page_gate(config, layout, torch.arange(0, int(layout.trunk_end.max()), config.block_size))
    return torch.stack([gate.first, gate.end], dim=1).numpy()[:, None] * config.block_size
