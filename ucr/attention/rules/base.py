"""The base class of attention rules. Training, decoding, cache eviction and export all derive from it."""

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
    """The base class of attention rules, which decide the keys that each query attends to.

    A query attends to a reference, which stays visible, and to a sliding window of the latest tokens. To
    define a rule, subclass this, set `name`, and implement `reference_end`. Then `attention.rule=NAME`
    selects it, once `load_plugins` has loaded its file. `check_rule` tests it.

    A subclass that is a frozen dataclass may add fields with defaults. These are the rule's own settings,
    which `attention.FIELD=VALUE` sets.
    """

    config: AttentionConfig

    # The name by which `attention.rule=NAME` selects the rule.
    name: ClassVar[str]
    # Whether a router in each layer selects further blocks.
    selects: ClassVar[bool] = False
    # Whether the prompt stays visible once the window has passed it.
    reads_prompt: ClassVar[bool] = True

    @classmethod
    def setting_names(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name != "config"]

    @abstractmethod
    def reference_end(self, layout: Layout) -> Tensor:
        """Return the end [T] of each query's reference, as an index into the packed sequence.

        The keys of the query's sample before that index never slide out of view. `layout` describes the T
        queries: R-SWA returns `layout.prompt_end`, and a plain sliding window returns `layout.start`.
        """

    def page_reference(self, layout: Layout) -> list[tuple[Tensor, Tensor]]:
        """Return the reference under `per_page` positions, as half-open ranges (start [T], end [T]).

        By default it is the prompt of the query's own page. The ranges are clipped where the window starts.
        """
        return [(layout.prompt_start, layout.prompt_end)]

    @property
    def window(self) -> int:
        """The length of the sliding window in tokens, including the query itself."""
        return self.config.window

    def check(self) -> None:  # noqa: B027 (most rules take any settings)
        """Raise InputError if the settings do not fit together."""

    def describe(self) -> str:
        own = "".join(f", {key} {value}" for key, value in self.config.settings.items())
        return f"{self.name}, window {self.window}{own}"

    def most_rows(self, prompt: int, length: int) -> int:
        """Return an upper bound on the KV-cache entries of a sequence of `length` tokens.

        The first `prompt` of those tokens are the prompt.
        """
        return prompt + self.window  # the whole prompt is cached during prefill

    def export_form(self, layers: int, context: int) -> AttentionConfig:
        """Return the settings in a canonical form, to compare them with those of an exported model.

        Settings that give the same logits, in a model with `layers` layers and a context of `context` tokens,
        have the same form.
        """
        plain = type(self.config)(positions=self.config.positions)
        if self.window >= context:
            return plain
        return plain.replace(rule=self.name, window=self.window, settings=self.config.settings)
