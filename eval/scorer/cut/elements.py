"""The pieces of a prediction."""

from typing import Literal, NamedTuple

# A candidate is text that looks like a formula, and is offered to v1.6's formula matching only.
Kind = Literal["text", "formula", "table", "latex_table", "candidate"]


class Element(NamedTuple):
    kind: Kind
    start: int  # in the official scorers' drifting offsets, not in the file
    end: int
    content: str
    inline: bool = False  # a formula that also stays in its paragraph
    rescued: bool = False  # a formula that is a copy of a paragraph or a table cell

    @property
    def origin(self) -> tuple[Kind, int, bool]:
        """The key that all rows cut from one formula share."""
        return self.kind, self.end, self.inline
