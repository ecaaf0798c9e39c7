"""The inputs of one decode step: the KV caches of any number of prompts, each read in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ucr_kernels.transfer import Packed
from ucr_kernels.visibility import Ranges, Selection


class Storage:
    """One prompt's keys and values: for each layer two tensors [rows, Hkv, D] with the same strides."""

    def __init__(self, keys: Sequence[Tensor], values: Sequence[Tensor]) -> None:
        self.keys, self.values = list(keys), list(values)
        self.locate()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a copy, and recompute the addresses of its tensors."""
        vars(self).update(state)
        self.locate()

    def locate(self) -> None:
        """Record the tensors' addresses for the kernels. Call this after replacing any of the tensors."""
        pairs = list(zip(self.keys, self.values, strict=True))
        if any(k.stride() != v.stride() or k.stride(2) != 1 for k, v in pairs):
            raise ValueError("keys and values must have the same strides, and adjacent channels")
        self.rows = min(len(x) for pair in pairs for x in pair)
        self.addresses = np.array([(k.data_ptr(), v.data_ptr(), *k.stride()[:2]) for k, v in pairs])


class Blocks(NamedTuple):
    """The blocks that each token of a step selects in one layer.

    The kernels trust them to lie in its cache.
    """

    rows: Tensor  # int64 [T, K]: the first row of each block in the token's cache; -1 is no block
    bias: Tensor  # float32 [T, K]
    size: int


class Sieve(NamedTuple):
    """The settings of one layer's router."""

    head: Tensor  # [D]: a block's summary weighs its keys by the softmax of their products with this
    block_size: int
    scale: float  # multiplies the product of a query and a summary
    shortlist: int  # the prior is the 1.5-entmax of so many best scores
    top_k: int
    floor: float  # the lower bound on the prior, before its logarithm
    sigma: float  # divides the bias


class Offers(NamedTuple):
    """The router state and candidate blocks that the sieves of a `Step` use. The kernels trust all of it.

    For each layer, a prompt keeps router keys [N, D] and a summary [rows / block size, D] of each block of
    its cache, both contiguous and in float32. A token that takes a block's last row completes that block,
    whose other router keys must lie just before its own.
    """

    addresses: Tensor  # int64 [layers, P, 2]: the router keys and the summaries
    key_rows: Tensor  # int64 [T]: where each token's router key is written; -1 is nowhere
    candidates: Tensor  # int64 [T, R, 2]: the ranges of rows, in whole blocks, from which it selects

    def check(self, queries: Tensor, keys: Tensor, settings: Sieve) -> None:
        """Check the shapes and strides, since the kernels use raw addresses and could corrupt memory."""
        shape = self.key_rows.shape + settings.head.shape
        are_alike = (queries.stride(), queries.dtype) == (keys.stride(), keys.dtype)
        if not (queries.shape == keys.shape == shape and are_alike and keys.stride(1) == 1):
            raise ValueError(f"router queries and keys must be {list(shape)}, alike, with adjacent channels")


@dataclass(frozen=True)
class Step:
    """One decode step over T tokens of P prompts, with each prompt's tokens adjacent.

    Build it with `of`, and share it among the layers. Kernels reach the caches through `addresses`, so a
    launch depends on nothing but the shapes of these int64 tensors. Tokens from `offsets[-1]` on are padding:
    they write nothing, and their output is zero. Prompts beyond the `storages` are padding too, and have no
    tokens.
    """

    storages: Sequence[Storage]
    addresses: Tensor  # [layers, P, 4]: keys, values, and in elements the strides of a row and of a head
    offsets: Tensor  # [P + 1]: where each prompt's tokens begin
    rows: Tensor  # [T]: where each token's key and value are written
    bounds: Tensor  # [T, R, 2]: the rows that it reads, as in `Ranges`
    tokens: int  # the number of real tokens, offsets[-1]
    longest: int  # no prompt has more tokens

    @staticmethod
    def of(
        storages: Sequence[Storage], offsets: Sequence[int], rows: np.ndarray, bounds: np.ndarray
    ) -> "Step":
        packed = Packed.of(Step.arrays(storages, offsets, rows, bounds))
        addresses, starts, written, read = packed.to(storages[0].keys[0].device).unpack()
        return Step(storages, addresses, starts, written, read, offsets[-1], int(np.diff(offsets).max()))

    @staticmethod
    def arrays(
        storages: Sequence[Storage], offsets: Sequence[int], rows: np.ndarray, bounds: np.ndarray
    ) -> list[np.ndarray]:
        """Return a step's four tensors as host arrays, after checking what the kernels take on trust."""
        counts = np.diff(offsets)
        if len(counts) != len(storages) or offsets[0] or not offsets[-1] <= len(rows) == len(bounds):
            raise ValueError(
                "a step needs offsets from 0 for each storage, and rows and bounds for each token"
            )
        capacity = np.repeat([storage.rows for storage in storages], counts)
        written, read = rows[: offsets[-1]], bounds[: offsets[-1]]
        if min(written.min(), read.min()) < 0 or (np.maximum(written + 1, read.max((1, 2))) > capacity).any():
            raise ValueError("a row or a range lies outside its cache")
        addresses = np.array([storage.addresses for storage in storages]).swapaxes(0, 1)
        return [addresses, np.array(offsets), rows, bounds]

    @cached_property
    def prompts(self) -> list[tuple[Storage, slice, Ranges]]:
        """Each prompt's cache, tokens and ranges. This waits for the device, so no kernel uses it."""
        offsets = self.offsets[: len(self.storages) + 1].tolist()
        spans = zip(self.storages, map(slice, offsets, offsets[1:]), strict=True)
        return [(storage, tokens, Ranges(self.bounds[tokens])) for storage, tokens in spans]


def prompt_by_prompt(
    attend: Callable[[Tensor, Tensor, Tensor, Ranges, Selection | None], Tensor],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    step: Step,
    layer: int,
    blocks: Blocks | None,
) -> Tensor:
    """Compute a step by calling `attend` once for each prompt. This is the reference for the step kernels."""
    out = torch.zeros_like(q)
    for storage, tokens, ranges in step.prompts:
        keys, values, selection = storage.keys[layer], storage.values[layer], None
        keys[step.rows[tokens]], values[step.rows[tokens]] = k[tokens], v[tokens]
        if blocks:
            rows = blocks.rows[tokens]
            starts = rows[rows >= 0].unique()
            index = torch.searchsorted(starts, rows.contiguous()).where(rows >= 0, -1)
            selection = Selection(starts, blocks.size, index, blocks.bias[tokens])
        out[tokens] = attend(q[tokens], keys, values, ranges, selection)
    return out
