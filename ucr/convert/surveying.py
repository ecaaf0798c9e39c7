"""Surveying a page before the model sees it. This needs no torch, so worker processes can do it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from PIL.Image import Image

from ucr.check.crops import sheet_of
from ucr.check.findings import Findings
from ucr.check.page import check_page
from ucr.check.pieces import Piece, Size, cut_page, must_be_cut
from ucr.document import Block
from ucr.document.blocks import Box
from ucr.document.readers.base import PageSource
from ucr.engine.options import Draft
from ucr.evidence.gathering import gather
from ucr.evidence.ocr import Ocr
from ucr.evidence.page import Evidence, Shelved
from ucr.evidence.pose import Pose


class Sighting(NamedTuple):
    size: Size  # upright
    draft: str  # what the page probably says
    shelved: Shelved | None = None  # its evidence, if it is to be checked


def look_at(source: PageSource, ocr: Ocr | None, draft: Draft, *, check: bool) -> Sighting:
    """Find a page's size, draft text and evidence. Raises InputError if it cannot be rendered."""
    image = source.render()
    text = source.text() if draft in ("auto", "text") else ""
    if not check and draft != "ocr":
        return Sighting(image.size, text)
    evidence = gather(image, source.layer() if check else None, ocr, source.turned)
    if draft == "ocr" or (draft == "auto" and evidence.is_read_by_ocr):
        text = evidence.text()
    return Sighting(evidence.image.size, text, evidence.shelved()) if check else Sighting(image.size, text)


@dataclass(frozen=True)
class Survey:
    """What is known of a page that is being converted. It holds no pixels, as a chunk may be long."""

    index: int  # in its document
    source: PageSource
    ocr: Ocr | None
    size: Size  # upright
    draft: str
    shelved: Shelved | None
    pieces: list[Piece]  # the regions that the model reads; a blank page has none

    @classmethod
    def of(
        cls,
        index: int,
        source: PageSource,
        ocr: Ocr | None,
        seen: Sighting,
        shown_scale: Callable[[Size], float],
    ) -> Self:
        """Build a page's survey. `shown_scale` gives the model's scale for an image of a given size."""
        survey = cls(index, source, ocr, *seen, pieces=[(0, 0, *seen.size)])
        if seen.shelved and seen.shelved.is_blank:
            return replace(survey, pieces=[])
        if seen.shelved and must_be_cut(seen.size, seen.shelved.height, shown_scale):
            return replace(survey, pieces=cut_page(survey.evidence(), shown_scale))
        return survey

    @property
    def is_whole(self) -> bool:
        return self.pieces == [(0, 0, *self.size)]

    @property
    def pose(self) -> Pose:
        return self.shelved.pose if self.shelved else Pose()

    def upright(self) -> Image:
        pose = self.pose
        return pose.levelled(self.source.turned(pose.turn) if pose.turn else self.source.render())

    def evidence(self) -> Evidence:
        assert self.shelved
        return self.shelved.restored(self.upright(), self.ocr)

    def judge(self, blocks: Sequence[Block], unfinished: Sequence[Block]) -> Findings:
        return check_page(blocks, self.evidence(), unfinished)

    def sheet(self, regions: Sequence[Box]) -> Image:
        return sheet_of(regions, self.evidence())
