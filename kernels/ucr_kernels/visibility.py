"""Which keys a query reads: a few ranges, plus the blocks that SR-SWA selects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

Plan = TypeVar("Plan")


class Ranges:
    """Half-open key ranges of each query. Build one per batch and share it among the layers.

    `bounds` is an integer tensor [Tq, R, 2]. A query's ranges are disjoint and hold at least one key
    between them; a range with start >= end is empty. Plans are cached, so do not modify it afterwards.
    """

    def __init__(self, bounds: Tensor) -> None:
        if bounds.ndim != 3 or bounds.shape[1] == 0 or bounds.shape[2] != 2 or bounds.is_floating_point():
            raise ValueError(f"bounds must be integers [Tq, R, 2], got {bounds.dtype} {list(bounds.shape)}")
        self.bounds = bounds
        self._plans: dict[tuple[Any, ...], Any] = {}

    @cached_property
    def _host(self) -> np.ndarray:
        """The validated bounds on the host, with every empty range written as [0, 0)."""
        bounds = self.bounds.cpu().numpy().astype(np.int64)
        filled = bounds[..., 0] < bounds[..., 1]
        if not filled.any(1).all():
            raise ValueError(f"query {filled.any(1).argmin()} has only empty ranges; it must see a key")
        bounds *= filled[..., None]
        if bounds.min(initial=0) < 0:
            raise ValueError(f"a range starts at {bounds.min()}, before the first key")
        return bounds

    @cached_property
    def _end(self) -> int:
        return int(self._host.max(initial=0))

    def _plan(self, build: Callable[..., Plan], *options: Any) -> Plan:
        """Return `build(bounds on the host, *options)`, which is computed only once."""
        key = (build, *options)
        if key not in self._plans:
            self._plans[key] = build(self._host, *options)
        return self._plans[key]


@dataclass(frozen=True)
class Selection:
    """The blocks that each query reads beside its ranges. All heads of a layer share them."""

    starts: Tensor
    """Integer [B]: first key of each block. Ascending, disjoint, complete, not necessarily aligned."""
    block_size: int
    index: Tensor
    """Integer [Tq, K] into `starts`, distinct within a row; -1 is no block."""
    bias: Tensor
    """Float [Tq, K], added to the logits of the block's keys. Differentiable."""

    def __post_init__(self) -> None:
        if self.block_size < 1:
            raise ValueError(f"block_size must be positive, got {self.block_size}")
        if self.starts.ndim != 1 or self.index.ndim != 2 or self.index.shape != self.bias.shape:
            shapes = [list(x.shape) for x in (self.starts, self.index, self.bias)]
            raise ValueError(f"starts, index and bias must be [B], [Tq, K] and [Tq, K], got {shapes}")
        if self.starts.is_floating_point() or self.index.is_floating_point():
            raise ValueError("starts and index must be integer tensors")


def in_ranges(bounds: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Whether each key [..., N] lies in one of its query's ranges [..., R, 2], as bool [..., N]."""
    keys = keys[..., None, :]
    return np.any((keys >= bounds[..., :1]) & (keys < bounds[..., 1:]), axis=-2)
