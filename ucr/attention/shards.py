"""Ulysses sequence parallelism: ranks split a packed sequence by tokens, and its attention by heads.

Shards may differ in their number of tokens and of heads, so nothing is padded.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def even_parts(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]


@dataclass(frozen=True)
class Shards:
    """Consecutive parts of a sequence, one for each rank of `group`. Without a group there is one part."""

    sizes: list[int]
    group: dist.ProcessGroup | None = None

    @staticmethod
    def of(total: int, group: dist.ProcessGroup | None) -> "Shards":
        return Shards(even_parts(total, group.size() if group else 1), group)

    @property
    def mine(self) -> slice:
        rank = self.group.rank() if self.group else 0
        return slice(sum(self.sizes[:rank]), sum(self.sizes[: rank + 1]))

    def gather(self, x: Tensor) -> Tensor:
        """Gather each rank's part [t, ...] into the whole [T, ...]. The gradient is summed over the ranks."""
        if self.group is None:
            return x
        return torch.cat(self._exchange([x] * len(self.sizes), [(size, *x.shape[1:]) for size in self.sizes]))

    def attend(self, attention: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Run `attention` on all tokens of this rank's heads, and return this rank's tokens of all heads.

        q and the result are [t, H, D]; k and v are [t, Hkv, D].
        """
        if self.group is None:
            return attention(q, k, v)
        (tokens, kv_heads, width), shares = k.shape, even_parts(k.shape[1], len(self.sizes))
        # A KV head travels with its query heads: [t, Hkv, H / Hkv + 2, D]
        stacked = torch.cat([q.unflatten(1, (kv_heads, -1)), k[:, :, None], v[:, :, None]], dim=2)
        shapes = [(size, shares[self.group.rank()], *stacked.shape[2:]) for size in self.sizes]
        whole = torch.cat(self._exchange(stacked.split(shares, dim=1), shapes))
        out = attention(whole[:, :, :-2].flatten(1, 2), whole[:, :, -2], whole[:, :, -1])
        shapes = [(tokens, share * q.shape[1] // kv_heads, width) for share in shares]
        return torch.cat(self._exchange(out.split(self.sizes), shapes), dim=1)

    def _exchange(self, parts: Sequence[Tensor], shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
        """Send `parts[r]` to each rank r, and receive a tensor of shape `shapes[r]` from it."""
        sent, received = [part.numel() for part in parts], [prod(shape) for shape in shapes]
        flat = _AllToAll.apply(torch.cat([part.flatten() for part in parts]), sent, received, self.group)
        return [part.view(shape) for part, shape in zip(flat.split(received), shapes, strict=True)]


class _AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sent: list[int], received: list[int], group: Any) -> Tensor:
        ctx.way_back = (received, sent, group)
        out = x.new_empty(sum(received))
        dist.all_to_all_single(out, x.contiguous(), received, sent, group)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _AllToAll.apply(grad, *ctx.way_back), None, None, None
