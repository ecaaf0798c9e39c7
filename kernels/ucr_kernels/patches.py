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
from ucr_kernels.visibility import Selection, in_ranges

STRIP = 16  # tiles are made of strips of this many queries
MAX_QUERIES = 256
MAX_CELLS = 128 * 512  # queries x keys of a patch, so that its logits stay in the CPU's cache
PATCH_COST = 6000  # the fixed cost of a patch, in cells
MAX_WASTE = 5  # cells computed per cell read, above which a tile's selection is gathered


@dataclass(frozen=True)
class Patch:
    """A batch of n matmuls of M queries by N keys. Each visible (query, key) lies in exactly one patch.

    Only a gathered patch has n > 1: each of its products is one block by queries that selected it.
    """

    tile: slice
    """The run of queries that the patch belongs to."""
    rows: slice | Tensor
    """[n * M]: the whole tile, unless the patch is gathered."""
    keys: slice | Tensor
    """[n * N]."""
    mask: Tensor | partial[Tensor] | None = None
    """[n, M, N] of 0 and -inf, or the means to make it; None if the ranges hide nothing here."""
    pairs: Tensor | None = None
    """[n, M, blocks]: each block's place in the flattened bias; one past the end if not selected."""

    @property
    def products(self) -> int:
        return 1 if self.pairs is None else self.pairs.shape[0]


def cover_ranges(bounds: np.ndarray, device: torch.device) -> list[Patch]:
    """Return patches that cover the ranges [Tq, R, 2], in which empty ranges must be [0, 0)."""
    patches = []
    kept: dict[tuple[int, bytes], Tensor] = {}  # a sliding window repeats one mask, tile after tile
    for tile, keys in _tiles(_key_sets(bounds), len(bounds), 1):
        own, limit = bounds[tile], len(kept) + 2 * bounds.shape[1]
        for run in _runs(keys):
            for piece in _split(run, MAX_CELLS // len(own)):
                width = piece.stop - piece.start
                local = own.clip(piece.start, piece.stop) - piece.start
                mask: Tensor | partial[Tensor] | None = None
                if (local[..., 1] - local[..., 0]).sum(1).min() < width:
                    mask, name = partial(_range_mask, own, piece, device), (width, local.tobytes())
                    # Causal rules need masks only at the ends of ranges. Keeping more could be quadratic.
                    if name not in kept and len(kept) < limit:
                        kept[name] = mask()
                    mask = kept.get(name, mask)
                patches.append(Patch(tile, tile, piece, mask))
    return patches


def cover_selection(bounds: np.ndarray, selection: Selection, device: torch.device) -> list[Patch]:
    """Return patches for the keys that lie in a selected block and outside the query's ranges."""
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
            mask = _additive(~in_ranges(own, positions), device)
        whole = members is None and first[0, -1] - first[0, 0] + size == positions.size
        keys = slice(first[0, 0], first[0, -1] + size) if whole else _tensor(positions.ravel(), device)
        rows = tile if members is None else _tensor(members.ravel() + tile.start, device)
        patches.append(Patch(tile, rows, keys, mask, _tensor(pairs, device)))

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
    """Split a run into pieces of nearly equal length, none longer than the limit."""
    length = run.stop - run.start
    count = -(-length // limit)
    for i in range(count):
        yield slice(run.start + i * length // count, run.start + (i + 1) * length // count)


def _range_mask(bounds: np.ndarray, keys: slice, device: torch.device) -> Tensor:
    return _additive(in_ranges(bounds[None], np.arange(keys.start, keys.stop)[None, None]), device)


def _additive(visible: np.ndarray, device: torch.device) -> Tensor:
    return _tensor(np.where(visible, np.float32(0), np.float32(-np.inf)), device)


def _tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device)
