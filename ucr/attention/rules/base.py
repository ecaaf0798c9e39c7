"""What an attention rule decides. Training, decoding, freeing the cache and export all derive from it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from torch import Tensor

    from ucr.attention.config import AttentionConfig
    from ucr.attention.layout import Layout


@dataclass(frozen=True)
class Rule(ABC):
    """A query reads a reference, which stays in view, and a sliding window of the latest tokens.

    The fields of a subclass are its own settings, which `attention.NAME=VALUE` sets.
    """

    config: AttentionConfig

    name: ClassVar[str]
    selects: ClassVar[bool] = False  # whether a router in each layer adds blocks to those ranges
    reads_prompt: ClassVar[bool] = True  # whether the prompt can be read once the window has passed it

    @classmethod
    def setting_names(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name != "config"]

    @abstractmethod
    def reference_end(self, layout: Layout) -> Tensor:
        """The keys of a query's sample before this index [T] never slide out of view."""

    def page_reference(self, layout: Layout) -> list[tuple[Tensor, Tensor]]:
        """Where pages are separate, the ranges that stay in a query's view. They are cut at the window."""
        return [(layout.prompt_start, layout.prompt_end)]

    @property
    def window(self) -> int:
        """In tokens, the query included."""
        return self.config.window

    def check(self) -> None:  # noqa: B027 (most rules take any settings)
        """Raise InputError if the settings do not fit together."""

    def describe(self) -> str:
        own = "".join(f", {key} {value}" for key, value in self.config.settings.items())
        return f"{self.name}, window {self.window}{own}"

    def most_rows(self, prompt: int, length: int) -> int:
        """A bound on the cached tokens of a sequence of `length` tokens, of which `prompt` are the prompt."""
        return prompt + self.window  # a prompt is whole in the cache while it is fed

    def export_form(self, layers: int, context: int) -> AttentionConfig:
        """The settings in a form that is equal wherever the logits are, to compare with an export's."""
        plain = type(self.config)(positions=self.config.positions)
        if self.window >= context:
            return plain
        return plain.replace(rule=self.name, window=self.window, settings=self.config.settings)
