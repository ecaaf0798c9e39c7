"""What SR-SWA's routers keep of a trunk: a summary of each block, and only the keys that are needed again."""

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
        self._start = self._place = 0  # of the tokens that are being fed: in the trunk, and in the keys

    @property
    def nbytes(self) -> int:
        return self.summaries.nbytes + self._keys.nbytes

    def make_room(self, start: int, tokens: int, pinned: np.ndarray) -> None:
        """For the trunk's tokens from `start` on. They replace any that were fed there before."""
        layers, blocks, width = self.summaries.shape
        if not len(self._index) or start + tokens > self._index[-1] + 1:
            # A window covers the block that is still open.
            kept = np.union1d(pinned[pinned < start], np.arange(max(start - self.config.window, 0), start))
            spare = self._keys.new_empty(layers, tokens + SPARE, width)
            self._keys = torch.cat([self.keys_of(kept), spare], dim=1)
            self._index = np.append(kept, np.arange(start, start + tokens + SPARE))
        if (missing := (start + tokens) // self.config.block_size - blocks) > 0:
            spare = self.summaries.new_empty(layers, missing + SPARE, width)
            self.summaries = torch.cat([self.summaries, spare], dim=1)
        self._start, self._place = start, int(self._index.searchsorted(start))

    def store(self, router: Router, keys: Tensor) -> None:
        """Keep one layer's keys [T, D], and pool the blocks that they complete."""
        size, stored = self.config.block_size, self._keys[router.layer]
        stored[self._place : self._place + len(keys)] = keys
        first, end = self._start // size, (self._start + len(keys)) // size
        if first < end:
            blocks = stored[self._place - self._start % size :][: (end - first) * size]
            self.summaries[router.layer, first:end] = router.summarise(blocks.unflatten(0, (-1, size)))

    def keys_of(self, index: np.ndarray) -> Tensor:
        """[N] -> [layers, N, D]"""
        return self._keys[:, torch.from_numpy(self._index.searchsorted(index))]
