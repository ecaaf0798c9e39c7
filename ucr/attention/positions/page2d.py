"""Unlimited-OCR-2's positions: the offset in the page, and the parity of the page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ucr.attention.positions.base import Scheme

if TYPE_CHECKING:
    from torch import Tensor

    from ucr.attention.layout import Layout


class Page2d(Scheme):
    name = "page2d"
    counts_pages = True

    def angles(self, layout: Layout, pairs: Tensor, theta: float) -> Tensor:
        # The last pair encodes the page's parity, and the others are respaced to cover all frequencies.
        angles = layout.offset[:, None] * (1 / theta ** (pairs / (len(pairs) - 1)))
        angles[:, -1] = layout.page % 2
        return angles
