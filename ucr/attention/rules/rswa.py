"""Reference sliding-window attention (R-SWA), of Unlimited-OCR: the whole prompt, and the window."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ucr.attention.rules.base import Rule

if TYPE_CHECKING:
    from torch import Tensor

    from ucr.attention.layout import Layout


class Rswa(Rule):
    name = "rswa"

    def reference_end(self, layout: Layout) -> Tensor:
        return layout.prompt_end
