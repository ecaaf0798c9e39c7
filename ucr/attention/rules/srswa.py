"""Unlimited-OCR-2's SR-SWA: the sliding window, plus K blocks selected from the page gate's candidates."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ucr.attention.rules.base import Rule
from ucr.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from ucr.attention.config import AttentionConfig
    from ucr.attention.layout import Layout


class Srswa(Rule):
    name = "srswa"
    selects = True

    def reference_end(self, layout: Layout) -> Tensor:
        return layout.start

    def page_reference(self, layout: Layout) -> list[tuple[Tensor, Tensor]]:
        """Return the page's prompt without its candidate blocks.

        What remains is the prefix, which is the attention sink, and the instruction.
        """
        start, end = layout.image_blocks(self.config.block_size)
        return [(layout.prompt_start, start), (end, layout.prompt_end)]

    def check(self) -> None:
        config = self.config
        if config.window < config.block_size:
            raise InputError(
                f"attention.window={config.window} is less than attention.block_size={config.block_size}, "
                "so a remote block would reach into the future; raise the window"
            )

    def describe(self) -> str:
        return f"{super().describe()}, {self.config.top_k} blocks of {self.config.block_size}"

    def most_rows(self, prompt: int, length: int) -> int:
        return super().most_rows(prompt, length) if self.config.page_gate else length

    def export_form(self, layers: int, context: int) -> AttentionConfig:
        scale, floor = (
            value if isinstance(value, tuple) else (value,) * layers
            for value in (self.config.scale, self.config.floor)
        )
        return self.config.replace(scale=scale, floor=floor)
