"""What the check of a page finds."""

from dataclasses import dataclass, field

from ucr.check.claims import Claim
from ucr.document.blocks import GRID, Block, Box, Doubt, to_grid
from ucr.evidence.ink import Rectangle

UNREAD = "part of the page was not read"


@dataclass
class Findings:
    size: tuple[int, int]  # the size of the upright page, in pixels
    kinds: tuple[str, ...]  # the kinds of evidence that were used
    blocks: list[Block] = field(default_factory=list)
    removed: list[Block] = field(default_factory=list)
    mended: list[tuple[Block, Block]] = field(default_factory=list)  # each before and after its text changed
    added: list[Block] = field(default_factory=list)  # those of `blocks` that were missing
    claims: list[Claim] = field(default_factory=list)  # the lines that each block was compared with
    doubts: list[Doubt] = field(default_factory=list)
    unread: list[Box] = field(default_factory=list)  # the places of those doubts that a crop might settle

    def doubt(self, box: Rectangle | None, reason: str, *, is_unread: bool = False) -> None:
        """Record a doubt about a place or, without a box, about the whole page."""
        place = to_grid(box, self.size) if box else (0, 0, GRID, GRID)
        self.doubts.append(Doubt(place, reason))
        if is_unread and box:
            self.unread.append(place)
