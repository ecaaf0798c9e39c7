"""Cover the visible part of the attention matrix with dense patches, for the tiled backend.

Planning runs on the host in NumPy, whose small operations cost a fraction of PyTorch's.
A set of keys or blocks is a Python integer with one bit a member.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ucr_kernels.runs import key_runs
from ucr_kernels.visibility import Selection

STRIP = 16  # tiles are made of strips of this many queries
MAX_QUERIES = 256
MAX_CELLS = 128 * 512  # queries x keys of a patch, so that its logits stay in the CPU's cache
PATCH_COST = 6000  # the fixed cost of a patch, in cells
MAX_WASTE = 5  # cells computed per cell read, above which a tile's selection is gathered


@dataclass(frozen=True)
class Patch:
    """A batch of n products of M queries by N keys. Each visible (query, key) lies in exactly one patch.

    Only a gathered patch has n > 1: each of its products is one block by queries that selected it.
    """

    tile: slice
    """The run of queries that the patch belongs to."""
    keys: slice | Tensor
    """[n * N]."""
    mask: Tensor | partial[Tensor] | None = None
    """[n, M, N] of 0 and -inf, or the means to make it; None if the ranges hide nothing here."""
    pairs: Tensor | None = None
    """[n, M, blocks]: each block's place in the flattened bias; one past the end if not selected."""
    members: Tensor | None = None
    """[n, M]: the queries of a gathered patch, counted from the start of the tile."""


def cover_ranges(bounds: np.ndarray, device: torch.device) -> list[Patch]:
    """Patches for the ranges [Tq, R, 2], whose empty members are [0, 0)."""
    patches = []
    for tile, keys in _tiles(_key_sets(bounds), len(bounds), 1):
        own = bounds[tile]
        # Causal rules need a mask only at the ends of each range. Keeping more would be quadratic.
        kept_masks = 2 * bounds.shape[1]
        for run in _runs(keys):
            for piece in _split(run, MAX_CELLS // len(own)):
                seen = (own.clip(piece.start, piece.stop) @ (-1, 1)).sum(1)
                mask: Tensor | partial[Tensor] | None = None
                if seen.min() < piece.stop - piece.start:
                    mask = partial(_range_mask, own, piece, device)
                    if (kept_masks := kept_masks - 1) >= 0:
                        mask = mask()
                patches.append(Patch(tile, piece, mask))
    return patches


def cover_selection(bounds: np.ndarray, selection: Selection, device: torch.device) -> list[Patch]:
    """Patches for the keys that lie in a selected block and outside the query's ranges."""
    index = selection.index.cpu().numpy()
    starts = selection.starts.cpu().numpy().astype(np.int64)
    size, unselected = selection.block_size, index.size
    patches = []

    def add(tile: slice, blocks: np.ndarray, pairs: np.ndarray, members: np.ndarray | None) -> None:
        first = starts[blocks]  # [n, blocks]
        positions = (first[..., None] + np.arange(size)).reshape(len(first), 1, -1)
        own = bounds[tile][None] if members is None else bounds[tile][members]  # [n, M, R, 2]
        mask = None
        if ((own[..., 0] < first.max() + size) & (own[..., 1] > first.min())).any():
            mask = _additive(~_inside(own, positions), device)
        whole = members is None and first[0, -1] - first[0, 0] + size == positions.size
        keys = slice(first[0, 0], first[0, -1] + size) if whole else _tensor(positions.ravel(), device)
        gathered = None if members is None else _tensor(members, device)
        patches.append(Patch(tile, keys, mask, _tensor(pairs, device), gathered))

    for tile, _ in _tiles(_block_sets(index), len(index), size):
        chosen = index[tile].ravel()
        (pair,) = np.nonzero(chosen >= 0)
        if not len(pair):
            continue
        block, query = chosen[pair], pair // index.shape[1]
        pair += tile.start * index.shape[1]
        count = np.bincount(block)
        (union,) = np.nonzero(count)
        column = (np.cumsum(count > 0) - 1)[block]
        height = tile.stop - tile.start
        if len(union) <= MAX_WASTE * index.shape[1]:
            pairs = np.full((1, height, len(union)), unselected)
            pairs[0, query, column] = pair
            for piece in _split(slice(0, len(union)), max(1, MAX_CELLS // (height * size))):
                add(tile, union[None, piece], pairs[..., piece], None)
        else:
            owner, place, width = _batch_by_block(column, count[union])
            pairs, members = np.full(len(owner) * width, unselected), np.zeros(len(owner) * width, np.int64)
            pairs[place], members[place] = pair, query
            add(tile, union[owner, None], pairs.reshape(-1, width, 1), members.reshape(-1, width))
    return patches


def _tiles(strips: Iterable[int], queries: int, keys_per_bit: int) -> Iterator[tuple[slice, int]]:
    """Join strips into tiles while one more patch would cost more than the cells that joining wastes."""
    start = union = needed = 0
    for row, reads in zip(range(0, queries, STRIP), strips, strict=True):
        needed += STRIP * reads.bit_count()
        height = row + STRIP - start
        waste = (height * (union | reads).bit_count() - needed) * keys_per_bit
        if height > MAX_QUERIES or waste > max(PATCH_COST, needed * keys_per_bit // 8):
            yield slice(start, row), union
            start, union, needed = row, 0, STRIP * reads.bit_count()
        union |= reads
    yield slice(start, queries), union


def _batch_by_block(block: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Deal pairs into rows of equal width, one block a row, padding to at most twice their number.

    Returns the block of each row, the flat place of each pair, and the width.
    """
    width = len(block) // len(count)
    rows = -(-count // width)
    shift = (np.cumsum(rows) - rows) * width - (np.cumsum(count) - count)
    rank = np.argsort(np.argsort(block, kind="stable"))
    return np.repeat(np.arange(len(count)), rows), rank + shift[block], width


def _key_sets(bounds: np.ndarray) -> Iterator[int]:
    offsets, spans = (x.tolist() for x in key_runs(bounds, STRIP))
    for first, last in pairwise(offsets):
        yield sum((1 << end) - (1 << start) for start, end in spans[first:last])


def _block_sets(index: np.ndarray) -> Iterator[int]:
    for row in range(0, len(index), STRIP):
        present = np.bincount(index[row : row + STRIP].ravel() + 1)[1:] > 0
        yield int.from_bytes(np.packbits(present, bitorder="little").tobytes(), "little")


def _runs(members: int) -> Iterator[slice]:
    while members:
        end = members.bit_length()
        start = (members ^ ((1 << end) - 1)).bit_length()
        yield slice(start, end)
        members &= (1 << start) - 1


def _split(run: slice, limit: int) -> Iterator[slice]:
    """Pieces of nearly equal length, none longer than the limit."""
    length = run.stop - run.start
    count = -(-length // limit)
    for i in range(count):
        yield slice(run.start + i * length // count, run.start + (i + 1) * length // count)


def _inside(bounds: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """bounds [n, M, R, 2], keys [n, 1, N] -> bool [n, M, N]."""
    keys = keys[..., None, :]
    return ((keys >= bounds[..., :1]) & (keys < bounds[..., 1:])).any(-2)


def _range_mask(bounds: np.ndarray, keys: slice, device: torch.device) -> Tensor:
    return _additive(_inside(bounds[None], np.arange(keys.start, keys.stop)[None, None]), device)


def _additive(visible: np.ndarray, device: torch.device) -> Tensor:
    return _tensor(np.where(visible, np.float32(0), np.float32(-np.inf)), device)


def _tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device)
