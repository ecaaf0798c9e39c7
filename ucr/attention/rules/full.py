"""Full causal attention."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ucr.attention.rules.base import Rule

if TYPE_CHECKING:
    from torch import Tensor

    from ucr.attention.layout import Layout


class Full(Rule):
    name = "full"
    window = 2**40  # longer than any sequence

    def reference_end(self, layout: Layout) -> Tensor:
        return layout.index + 1

    def describe(self) -> str:
        return self.name

    def most_rows(self, prompt: int, length: int) -> int:
        return length
