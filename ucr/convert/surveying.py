"""What is learnt from a page without the model. It needs no torch, so that other processes can do it."""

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
    """Raises InputError if the page cannot be rendered."""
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
    """A page that is being read. It holds no pixels, since a chunk may have many pages."""

    index: int  # in its document
    source: PageSource
    ocr: Ocr | None
    size: Size  # upright
    draft: str
    shelved: Shelved | None
    pieces: list[Piece]  # that the model reads. A blank page has none.

    @classmethod
    def of(
        cls,
        index: int,
        source: PageSource,
        ocr: Ocr | None,
        seen: Sighting,
        shown_scale: Callable[[Size], float],
    ) -> Self:
        """`shown_scale` is the model's for a picture's size."""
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
