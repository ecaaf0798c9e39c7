"""The KV cache of one prompt and its branches, which keeps an entry only while the rule can read it.

Tokens are indexed as in a packed sequence: the trunk from 0, and each child far beyond it. A block table maps
each block of indices to a frame, which is `block_size` adjacent rows of storage. So children share their
prefix, and freed frames are reused.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

import numpy as np
import torch
from torch import Tensor

from ucr.attention.config import AttentionConfig
from ucr.attention.gate import selectable
from ucr.attention.layout import Layout, PageTracker, Span
from ucr.attention.ranges import key_ranges
from ucr.attention.router_state import RouterState
from ucr.attention.row_map import RowMap
from ucr.attention.sieve import Router
from ucr_kernels import Storage
from ucr_kernels.transfer import upload

CHILD_STRIDE = 2**24  # blocks between the indices of two branches
SPARE_FRAMES = 3  # for a window that straddles frames, and for drafts


@dataclass(frozen=True)
class Rows:
    """The KV-cache entries of some tokens in all layers, copied out of a cache.

    The keys are already rotated.
    """

    keys: Tensor  # [layers, N, kv_heads, D]
    values: Tensor
    router_keys: Tensor  # [layers, N, router_dim], or empty if no router will need them

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.values.nbytes + self.router_keys.nbytes


class Cache:
    """A paged KV cache for one prompt and the branches of its output.

    Feeding tokens only writes their entries. These count once the branch advances past them, so rejected
    draft tokens need no undoing.
    """

    def __init__(self, config: AttentionConfig, trunk: PageTracker, layers: int, row: Tensor) -> None:
        """Create an empty cache. `row` [kv_heads, D] has the shape, dtype and device of one token's keys."""
        self.config, self.trunk, self.branches = config, trunk, [trunk]
        self.storage = Storage(*[[row.new_zeros(0, *row.shape)] * layers] * 2)
        self.keys, self.values = self.storage.keys, self.storage.values
        self.router = RouterState(config, layers, row.device) if config.visibility.selects else None
        # SR-SWA frees blocks only if the output is known to stay within the prompt's pages, since a surplus
        # page marker would let it select from the whole past.
        self.stays_in_pages = False
        self.pinned = np.empty(0, dtype=np.int64)  # indices in the prompt that `take` will be asked for
        self.peak_bytes = 0
        self._frames: dict[int, int] = {}  # the frame of each block
        self._free: list[int] = []  # a heap, so that rows stay close together
        self.runs = _runs({}, 1)
        self._children = count(1)

    @property
    def rows(self) -> int:
        """The number of rows in the frames that are in use."""
        return len(self._frames) * self.config.block_size

    @property
    def nbytes(self) -> int:
        """The allocated memory in bytes, including the router's state."""
        return sum(x.nbytes for x in self.keys + self.values) + (self.router.nbytes if self.router else 0)

    def fork(self) -> PageTracker:
        """Start the child branch of a <FORK> that is the trunk's next token. No entry is copied."""
        self.branches.append(self.trunk.child(next(self._children) * CHILD_STRIDE * self.config.block_size))
        return self.branches[-1]

    def close(self, child: PageTracker) -> None:
        self.branches.remove(child)

    def reserve(self) -> None:
        """Allocate room for the prompt and one sliding window in a single step."""
        rows = self.config.window + self.trunk.prompt_length * self.config.visibility.reads_prompt
        frames = -(-rows // self.config.block_size) + SPARE_FRAMES
        if frames > len(self._frames) + len(self._free):
            self._resize(frames)

    def make_room(self, feeds: Iterable[tuple[PageTracker, int]]) -> None:
        """Allocate frames for the given number of next tokens of each branch, freeing unreadable ones."""
        size, blocks = self.config.block_size, set[int]()
        for branch, tokens in feeds:
            blocks.update(range(branch.length // size, (branch.length + tokens - 1) // size + 1))
            router = self._router_of(branch)
            if router and router.make_room(branch.length, tokens, self.pinned):
                self.peak_bytes = max(self.peak_bytes, self.nbytes)
        if not blocks <= self._frames.keys():
            self._release()
            new = sorted(blocks - self._frames.keys())
            used = len(self._frames) + len(new)
            is_sparse = len(self._free) - len(new) > used + 4 * SPARE_FRAMES
            if len(new) > len(self._free) or (is_sparse and self.trunk.length > self.trunk.prompt_length):
                self._resize(used + used // 8 + SPARE_FRAMES)
            self._frames |= {block: heappop(self._free) for block in new}
            self.runs = _runs(self._frames, size)

    def router_rows(self, branch: PageTracker, tokens: int) -> Sequence[int]:
        """Return the rows for the router keys of a branch's next tokens, or -1 where they are not kept.

        Call `make_room` first.
        """
        if router := self._router_of(branch):
            first = router.row_of(branch.length)
            return range(first, first + tokens)
        return [-1] * tokens

    def take(self, index: np.ndarray) -> Rows:
        """Copy out the entries at `index`, which must be pinned or in the trunk's sliding window."""
        rows = self._rows_of(index)
        keys, values = (torch.stack([x[rows] for x in layers]) for layers in (self.keys, self.values))
        if router := self._router_of(self.trunk):
            return Rows(keys, values, router.keys_of(index))
        return Rows(keys, values, keys.new_empty(0))

    def put(self, tokens: Sequence[int], rows: Rows, routers: Sequence[Router]) -> None:
        """Append entries to the trunk, as if these tokens had been fed.

        Their block summaries are recomputed.
        """
        if not tokens:
            return
        self.make_room([(self.trunk, len(tokens))])
        places = self._rows_of(self.trunk.length + np.arange(len(tokens)))
        for layer in range(len(self.keys)):
            self.keys[layer][places], self.values[layer][places] = rows.keys[layer], rows.values[layer]
        if state := self._router_of(self.trunk):
            key_rows = state.row_of(self.trunk.length) + torch.arange(len(tokens), device=places.device)
            for router, keys in zip(routers, rows.router_keys, strict=True):
                state.store(router, keys, key_rows, places)
        self.trunk.skip(tokens)

    def _router_of(self, branch: PageTracker) -> RouterState | None:
        """Return the router's state if it keeps the keys of the branch's next tokens.

        It does not for a child, or for the output where pages are separate, since no query can select those.
        """
        if branch is not self.trunk or (
            self.config.scheme.separates_pages and branch.length >= branch.output_start
        ):
            return None
        return self.router

    def _rows_of(self, index: np.ndarray) -> Tensor:
        return upload(RowMap([self.runs]).rows_of(0, index), self.keys[0].device)

    def _release(self) -> None:
        config, size, trunk = self.config, self.config.block_size, self.trunk
        upcoming = Layout.of([branch.ahead([-1])[0] for branch in self.branches])
        spans = key_ranges(config, upcoming).view(-1, 2).tolist()
        spans.append([trunk.length - config.window, trunk.length])  # the next chunk takes a whole window
        spans.append(self._read_later(upcoming))
        kept = set((self.pinned // size).tolist()).union(*_blocks(spans, size))
        for block in self._frames.keys() - kept:
            heappush(self._free, self._frames.pop(block))

    def _read_later(self, upcoming: Layout) -> Span:
        """Return the span that the `upcoming` tokens or later ones may read, beyond their current ranges."""
        config, trunk = self.config, self.trunk
        is_writing = trunk.length >= trunk.prompt_length
        if config.scheme.separates_pages:
            is_done_with_earlier_pages = is_writing and config.page_gate
            return int(upcoming.prompt_start.min()) if is_done_with_earlier_pages else 0, trunk.output_start
        if not config.visibility.selects:
            return 0, 0
        if self.stays_in_pages and is_writing:
            return selectable(config, upcoming, trunk.images)
        return 0, trunk.length

    def _resize(self, frames: int) -> None:
        """Move the frames in use to the front of new storage, one tensor at a time to keep the peak low."""
        size, blocks = self.config.block_size, sorted(self._frames)
        moves = _runs(dict(enumerate(self._frames[block] for block in blocks)), size).T
        for tensors in (self.keys, self.values):
            for layer, x in enumerate(tensors):
                heads, width = x.shape[1:]
                # A CPU reads a head's rows fastest when they are adjacent, but Triton would have to copy
                # them. The storage is zeroed because a masked row still takes part in the matmul.
                new = (
                    x.new_zeros(heads, frames * size, width).transpose(0, 1)
                    if x.is_cpu
                    else x.new_zeros(frames * size, heads, width)
                )
                self.peak_bytes = max(self.peak_bytes, self.nbytes + new.nbytes)
                for start, end, shift in moves.tolist():
                    new[start:end] = x[start + shift : end + shift]
                tensors[layer] = new
        self.storage.locate()
        if self.router:
            old = self.router.summaries
            new = old.new_zeros(len(old), frames, old.shape[2])
            for start, end, shift in (moves // size).tolist():
                new[:, start:end] = old[:, start + shift : end + shift]
            self.router.replace_summaries(new)
            self.peak_bytes = max(self.peak_bytes, self.nbytes + old.nbytes)
        self._frames = dict(zip(blocks, count()))
        self._free = list(range(len(blocks), frames))
        self.runs = _runs(self._frames, size)


def _runs(table: dict[int, int], size: int) -> np.ndarray:
    """Turn a block table into runs of adjacent rows: the start, end and shift [3, runs], ascending."""
    blocks, frames = (np.fromiter(x, np.int64, len(table)) for x in (table.keys(), table.values()))
    order = blocks.argsort()
    blocks, shifts = blocks[order], (frames - blocks)[order]
    is_border = np.ones(len(table) + 1, dtype=bool)
    is_border[1:-1] = (blocks[1:] != blocks[:-1] + 1) | (shifts[1:] != shifts[:-1])
    is_first, is_last = is_border[:-1], is_border[1:]
    return np.array([blocks[is_first], blocks[is_last] + 1, shifts[is_first]]) * size


def _blocks(spans: Iterable[Sequence[int]], size: int) -> list[range]:
    return [range(start // size, -(-end // size)) for start, end in spans if start < end]
