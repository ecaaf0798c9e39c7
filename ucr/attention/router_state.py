"""The state of SR-SWA's routers in decoding: a summary of each block, and the keys that are still needed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ucr.attention.config import AttentionConfig
from ucr.attention.sieve import Router
from ucr_kernels.transfer import upload

SPARE = 64  # spare keys, so that the storage is not replaced at every step


class RouterState:
    """The block summaries and router keys of one trunk, in all layers.

    A summary belongs to a frame of the KV cache, so it lives exactly as long as its block can be read.
    """

    def __init__(self, config: AttentionConfig, layers: int, device: torch.device) -> None:
        self.config = config
        self.summaries = torch.empty(layers, 0, config.router_dim, device=device)  # [layers, frames, D]
        self.keys = self.summaries  # [layers, N, D]: the pinned tokens', then the latest ones
        self._index = np.empty(0, dtype=np.int64)  # [N], the token index of each key
        self._end = 0  # one past the last token that there is room for
        self._locate()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a copy, and recompute the addresses of its tensors."""
        vars(self).update(state)
        self._locate()

    @property
    def nbytes(self) -> int:
        return self.summaries.nbytes + self.keys.nbytes

    def make_room(self, start: int, tokens: int, pinned: np.ndarray) -> bool:
        """Make room for the trunk's tokens from `start` on, and return whether the storage was replaced.

        Their keys overwrite any that were fed at those indices before.
        """
        if start + tokens <= self._end:
            return False
        layers, _, width = self.keys.shape
        recent = np.arange(max(start - self.config.window, 0), start)  # a window covers the open block
        older = pinned[pinned < start - len(recent)]
        # Slices, since an index would have to be uploaded in the middle of decoding.
        parts = [self.keys[:, first:end] for first, end in _spans(self._index.searchsorted(older))]
        parts.append(self.keys[:, self.row_of(start) - len(recent) : self.row_of(start)])
        self.keys = torch.cat([*parts, self.keys.new_empty(layers, tokens + SPARE, width)], dim=1)
        self._end = start + tokens + SPARE
        self._index = np.append(older, np.arange(start - len(recent), self._end))
        self._locate()
        return True

    def replace_summaries(self, summaries: Tensor) -> None:
        self.summaries = summaries
        self._locate()

    def row_of(self, index: int) -> int:
        """Return the row in `keys` of one of the latest tokens. The next tokens' rows follow it."""
        return len(self._index) - self._end + index

    def store(self, router: Router, keys: Tensor, key_rows: Tensor, rows: Tensor) -> None:
        """Write router keys [T, D], and summarise the blocks that their rows [T] in the cache complete."""
        size, stored = self.config.block_size, self.keys[router.layer]
        stored[key_rows] = keys.float()
        is_last = rows % size == size - 1
        blocks = key_rows[is_last, None] + torch.arange(1 - size, 1, device=keys.device)
        self.summaries[router.layer, rows[is_last] // size] = router.summarise(stored[blocks])

    def keys_of(self, index: np.ndarray) -> Tensor:
        """Return the router keys [layers, N, D] of the tokens at `index` [N]."""
        return self.keys[:, upload(self._index.searchsorted(index), self.keys.device)]

    def _locate(self) -> None:
        """Record the address of each layer's keys and summaries, in the form that `Offers` takes."""
        tensors, layers = (self.keys, self.summaries), np.arange(len(self.keys))[:, None]
        pitches = [x.stride(0) * x.itemsize for x in tensors]
        self.addresses = layers * pitches + [x.data_ptr() for x in tensors]  # [layers, 2]


def _spans(rows: np.ndarray) -> list[tuple[int, int]]:
    """Group ascending rows into half-open spans of adjacent rows."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else []
    return [(run[0], run[-1] + 1) for run in runs]
