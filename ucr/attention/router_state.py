"""What SR-SWA's routers keep of a trunk: a summary of each block, and only the keys that are needed again."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ucr.attention.config import AttentionConfig
from ucr.attention.sieve import Router

SPARE = 64  # keys or summaries, so that storage is not replaced at every step


class RouterState:
    def __init__(self, config: AttentionConfig, layers: int, device: torch.device) -> None:
        self.config = config
        self.summaries = torch.empty(layers, 0, config.router_dim, device=device)  # [layers, blocks, D]
        self._keys = self.summaries  # [layers, N, D]: the pinned tokens', then the latest ones
        self._index = np.empty(0, dtype=np.int64)  # [N]
        self._start = 0  # of the tokens that are being fed
        self._end = 0  # of those that there is room for

    @property
    def nbytes(self) -> int:
        return self.summaries.nbytes + self._keys.nbytes

    def make_room(self, start: int, tokens: int, pinned: np.ndarray) -> bool:
        """For the trunk's tokens from `start` on, which replace any fed there before. True if it grew."""
        is_full = start + tokens > self._end
        if is_full:
            layers, blocks, width = self.summaries.shape
            # A window covers the block that is still open.
            kept = np.union1d(pinned[pinned < start], np.arange(max(start - self.config.window, 0), start))
            spare, self._end = self._keys.new_empty(layers, tokens + SPARE, width), start + tokens + SPARE
            self._keys = torch.cat([self.keys_of(kept), spare], dim=1)
            self._index = np.append(kept, np.arange(start, self._end))
            if (missing := self._end // self.config.block_size - blocks) > 0:
                spare = self.summaries.new_zeros(layers, missing + SPARE, width)
                self.summaries = torch.cat([self.summaries, spare], dim=1)
        self._start = start
        return is_full

    def store(self, routers: Sequence[Router], keys: Tensor) -> None:
        """Keep the keys [layers, T, D] of consecutive layers, and pool the blocks that they complete."""
        size, tokens = self.config.block_size, keys.shape[1]
        place = len(self._index) - self._end + self._start  # of the first of them in `_keys`
        self._keys[routers[0].layer : routers[-1].layer + 1, place : place + tokens] = keys
        first, end = self._start // size, (self._start + tokens) // size
        for router in routers if first < end else ():
            blocks = self._keys[router.layer, place - self._start % size :][: (end - first) * size]
            self.summaries[router.layer, first:end] = router.summarise(blocks.unflatten(0, (-1, size)))

    def keys_of(self, index: np.ndarray) -> Tensor:
        """[N] -> [layers, N, D]"""
        return self._keys[:, torch.from_numpy(self._index.searchsorted(index))]
