"""Rotary position embeddings (RoPE), with the angles given by a scheme of positions."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ucr.attention.layout import Layout
from ucr.attention.positions import Scheme


@dataclass(frozen=True)
class Rotary:
    """Rotates the channel pairs (i, i + D/2), as Llama does."""

    cos: Tensor  # [T, 1, D]
    signed_sin: Tensor  # [T, 1, D], negative in the first half

    @classmethod
    def of(cls, layout: Layout, scheme: Scheme, dim: int, theta: float, dtype: torch.dtype) -> Self:
        pairs = torch.arange(dim // 2, dtype=torch.float32, device=layout.index.device)
        angles = scheme.angles(layout, pairs, theta)
        cos, sin = angles.cos().to(dtype)[:, None], angles.sin().to(dtype)[:, None]
        return cls(torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1))

    def __call__(self, x: Tensor) -> Tensor:
        """Rotate queries or keys [T, heads, D]."""
        return torch.addcmul(x * self.cos, x.roll(x.shape[-1] // 2, dims=-1), self.signed_sin)
