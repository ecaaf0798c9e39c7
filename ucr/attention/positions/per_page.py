"""Positions for a model that was trained on single pages.

A page's prompt and output keep the distances that they would have alone, which is all that rotary attention
sees. Pages begin a fixed stride apart, so the end of the page before lies before this page's prompt.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ucr.attention.positions.base import Scheme

if TYPE_CHECKING:
    from torch import Tensor

    from ucr.attention.layout import Layout

STRIDE = 4096  # more than most pages take with their prompt, and within a small model's trained context
TURN = 2**24  # units in a full rotation


class PerPage(Scheme):
    name = "per_page"
    counts_pages = True
    separates_pages = True

    def angles(self, layout: Layout, pairs: Tensor, theta: float) -> Tensor:
        frequencies = 1 / theta ** (pairs / len(pairs))
        # Whole rotations are dropped in integers, or float32 would blur the offsets of a book's late pages.
        per_page = (frequencies * (STRIDE * TURN / math.tau)).long()
        page_start = (layout.page[:, None] - 1) * per_page % TURN
        return layout.offset[:, None] * frequencies + page_start * (math.tau / TURN)
