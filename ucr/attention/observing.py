"""Recomputes the attention weights of a teacher-forced pass, which the kernels never materialise.

Shapes: T tokens, Q queries among them, H heads of width D.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ucr.attention.layout import Layout
from ucr_kernels import Ranges, Selection
from ucr_kernels.reference import dense_mask


@dataclass(frozen=True)
class Attended:
    """The inputs of one layer's attention, for all tokens of a packed sequence and this rank's heads."""

    layer: int
    q: Tensor  # [T, H, D]
    k: Tensor  # [T, kv_heads, D]
    layout: Layout
    ranges: Ranges
    selection: Selection | None

    def mask(self, queries: Tensor) -> Tensor:
        """Return the additive mask [Q, T] that the operator applies to these queries' logits."""
        selection = self.selection
        if selection is not None:
            selection = replace(selection, index=selection.index[queries], bias=selection.bias[queries])
        return dense_mask(Ranges(self.ranges.bounds[queries]), selection, len(self.k), torch.float32)


Observer = Callable[[Attended], None]


def range_mask(bounds: Tensor, keys: int) -> Tensor:
    """Turn ranges [Q, R, 2] into a mask [Q, keys] that is 0 in a query's ranges and -inf elsewhere."""
    return dense_mask(Ranges(bounds), None, keys, torch.float32)


def summed_weights(q: Tensor, k: Tensor, mask: Tensor) -> Tensor:
    """Return the softmax weights [Q, T] of q [Q, H, D] on k [T, kv_heads, D], summed over the heads."""
    heads, width = q.shape[1:]
    total = torch.zeros_like(mask)
    for head in range(heads):  # one at a time, since [H, Q, T] would be large
        logits = q[:, head].float() @ k[:, head * k.shape[1] // heads].float().T
        total += (logits * width**-0.5 + mask).softmax(-1)
    return total


def block_masses(weights: Tensor, bounds: Tensor, starts: Tensor, size: int) -> Tensor:
    """Sum `weights` [Q, T] into [Q, B], over the blocks of `size` keys that begin at `starts` [B].

    A key in the query's ranges [Q, R, 2] is read whether or not its block is selected, so it is left out.
    """
    gained = weights * range_mask(bounds, weights.shape[1]).isinf()
    return gained[:, starts[:, None] + torch.arange(size, device=starts.device)].sum(-1)
