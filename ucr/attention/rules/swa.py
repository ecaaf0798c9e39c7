"""Sliding-window attention (SWA): the window alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ucr.attention.rules.base import Rule

if TYPE_CHECKING:
    from torch import Tensor

    from ucr.attention.layout import Layout


class Swa(Rule):
    name = "swa"
    reads_prompt = False

    def reference_end(self, layout: Layout) -> Tensor:
        return layout.start
