"""What is learnt from a page before the model reads it, and the check of what the model then wrote."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from PIL.Image import Image

from ucr.check.crops import sheet_of, with_crops
from ucr.check.findings import Findings
from ucr.check.page import check_page
from ucr.check.pieces import Piece, cut_page
from ucr.convert.journal import FinishedPage
from ucr.document import Block, Pages
from ucr.document.boxes import area
from ucr.engine.generation import Generation
from ucr.engine.loops import has_empty_table
from ucr.engine.options import Decoding
from ucr.engine.request import Request
from ucr.evidence.gathering import gather
from ucr.evidence.ocr import Ocr, load_ocr
from ucr.evidence.page import Evidence
from ucr.evidence.pose import Pose
from ucr.model.processor import Processor, Size

PageTask = Generator[Request | None, Generation, FinishedPage]


@dataclass(frozen=True)
class Survey:
    """It holds no pixels, since a chunk may have many pages."""

    size: Size  # upright
    pieces: list[Piece]  # that the model reads. A blank page has none.
    draft: str  # what it probably says
    pose: Pose = field(default_factory=Pose)
    kinds: tuple[str, ...] = ()  # of its evidence
    evidence: Callable[[Image], Evidence] | None = None  # from the upright page, if it is to be checked

    @property
    def is_whole(self) -> bool:
        return self.pieces == [(0, 0, *self.size)]


def ocr_for(decoding: Decoding) -> Ocr | None:
    return load_ocr(decoding.ocr_models, torch.get_num_threads())


def survey(images: Pages, index: int, model: Processor, decoding: Decoding, *, check: bool) -> Survey:
    """Raises InputError if the page cannot be rendered."""
    image = images[index]
    draft = images.text(index) if decoding.draft in ("auto", "text") else ""
    if not check and decoding.draft != "ocr":
        return Survey(image.size, [(0, 0, *image.size)], draft)
    layer = images.layer(index) if check else None
    evidence = gather(image, layer, ocr_for(decoding), partial(images.turned, index))
    if decoding.draft == "ocr" or (decoding.draft == "auto" and evidence.is_read_by_ocr):
        draft = evidence.text()
    if not check:
        return Survey(image.size, [(0, 0, *image.size)], draft)
    shown_scale = partial(model.shown_scale, pages_in_prompt=1)
    pieces = [] if evidence.is_blank else cut_page(evidence, shown_scale)
    return Survey(evidence.image.size, pieces, draft, evidence.pose, evidence.kinds, evidence.shelved())


class PageCheck:
    """The check of one page, whose blocks have their boxes on the upright page."""

    def __init__(self, entry: FinishedPage, evidence: Evidence, *, has_forks: bool) -> None:
        self._entry, self._evidence = entry, evidence
        self._unfinished = entry.unfinished_blocks()
        self._found = check_page(entry.page.blocks, evidence, self._unfinished)
        # Ink alone does not show which of the blocks that were written side by side was cut short.
        self._may_recover = bool(evidence.lines) or not has_forks

    @property
    def wants_crops(self) -> bool:
        return bool(self._found.unread)

    def read_crops(self, read: Callable[[Image], PageTask], passes: int) -> PageTask:
        """Have the model read what is still missing, for as long as that helps."""
        for _ in range(passes):
            if not (found := self._found).unread:
                break
            crops = yield from read(sheet_of(found.unread, self._evidence))
            self._entry = self._entry.followed_by(crops, rereads=1)
            blocks = with_crops(found.blocks, found.unread, crops.page.blocks)
            unfinished = [
                *self._unfinished,
                *(replace(x, source="crop") for x in crops.unfinished_blocks()),
            ]
            again = check_page(blocks, self._evidence, unfinished)
            if _doubted_area(again) >= _doubted_area(found):
                break
            replaced = [x for x in found.blocks if x.text and not x.source and x not in blocks]
            self._found = replace(again, removed=[*found.removed, *replaced])
        return self.result()

    def result(self) -> FinishedPage:
        """With its boxes on the page as it was given."""
        page, found, pose = self._entry.page, self._found, self._evidence.pose
        if page.status == "truncated" and (found.doubts or not self._may_recover):
            status = "truncated"
        elif has_empty_table(found.blocks):
            status = "empty_table"
        else:
            status = "doubtful" if found.doubts else "ok"

        def turned_back(blocks: list[Block]) -> tuple[Block, ...]:
            return tuple(
                replace(block, box=block.box and pose.as_given(block.box, found.size)) for block in blocks
            )

        checked = replace(
            page,
            status=status,
            blocks=turned_back(found.blocks),
            evidence=found.kinds,
            turn=pose.turn,
            removed=turned_back(found.removed),
            doubts=tuple(replace(doubt, box=pose.as_given(doubt.box, found.size)) for doubt in found.doubts),
        )
        return replace(self._entry, page=checked)


def _doubted_area(found: Findings) -> float:
    return sum(area(doubt.box) for doubt in found.doubts)
