"""Rotary positions: absolute, or page2d (the offset in the page, and the page's parity)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ucr.attention.layout import Layout
from ucr_kernels import native


@dataclass(frozen=True)
class Rotary:
    """Turns the channel pairs (i, i + D/2), as Llama does."""

    cos: Tensor  # [T, 1, D]
    signed_sin: Tensor  # [T, 1, D], negative in the first half

    @staticmethod
    def of(layout: Layout, positions: str, dim: int, theta: float, dtype: torch.dtype) -> "Rotary":
        pairs = dim // 2
        steps = torch.arange(pairs, dtype=torch.float32, device=layout.index.device)
        if positions == "absolute":
            angles = layout.position[:, None] * (1 / theta ** (steps / pairs))
        else:
            # The last pair goes to the page, and the others are spread over the whole spectrum again.
            in_page = layout.offset[:, None] * (1 / theta ** (steps[:-1] / (pairs - 1)))
            angles = torch.cat([in_page, layout.page[:, None] % 2], dim=-1)
        cos, sin = angles.cos().to(dtype)[:, None], angles.sin().to(dtype)[:, None]
        return Rotary(torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1))

    def __call__(self, x: Tensor) -> Tensor:
        """[T, heads, D] -> [T, heads, D]"""
        if native.applies(x):
            return native.rotate(x, self.cos, self.signed_sin)
        return torch.addcmul(x * self.cos, x.roll(x.shape[-1] // 2, dims=-1), self.signed_sin)
