"""A rule of one's own: R-SWA, with the first tokens of the output kept as attention sinks.

python examples/sink_rule.py    # checks it
python -m train +exp=smoke 'plugins=[examples/sink_rule.py]' attention.rule=sink out=outputs/sink
ucr parse paper.pdf --model outputs/sink/model --plugin examples/sink_rule.py
"""

from dataclasses import dataclass

from torch import Tensor

import ucr
from ucr.attention.layout import Layout
from ucr.bounds import NonNegativeInt


@dataclass(frozen=True)
class Sink(ucr.Rule):
    name = "sink"

    # A field is a setting: `attention.sinks=8` sets it, and the checkpoint stores it.
    sinks: NonNegativeInt = 4

    def reference_end(self, layout: Layout) -> Tensor:
        """The keys before this index [T] stay in each query's view, beside its window."""
        return layout.prompt_end + self.sinks

    def page_reference(self, layout: Layout) -> list[tuple[Tensor, Tensor]]:
        """Under `per_page` positions, each page keeps the first tokens of its own output."""
        start = layout.page_output_start
        return [*super().page_reference(layout), (start, start + self.sinks)]

    def most_rows(self, prompt: int, length: int) -> int:
        """The engine sizes its batches by this bound on the KV cache."""
        return prompt + self.sinks + self.window


if __name__ == "__main__":
    ucr.check_rule(Sink, sinks=7)
    print("the rule passes")
