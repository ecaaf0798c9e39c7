"""Positions that count from the start of the sample."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ucr.attention.positions.base import Scheme

if TYPE_CHECKING:
    from torch import Tensor

    from ucr.attention.layout import Layout


class Absolute(Scheme):
    name = "absolute"

    def angles(self, layout: Layout, pairs: Tensor, theta: float) -> Tensor:
        return layout.position[:, None] * (1 / theta ** (pairs / len(pairs)))
