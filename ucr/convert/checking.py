"""Running the check on the model's output for a page, and rereading what it missed."""

from collections.abc import Callable, Generator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from PIL.Image import Image

from ucr.check.crops import with_crops
from ucr.check.findings import Findings
from ucr.convert.errands import Errands, Waiting
from ucr.convert.journal import FinishedPage
from ucr.convert.surveying import Survey
from ucr.document import Block
from ucr.document.boxes import area
from ucr.engine.loops import has_empty_table
from ucr.engine.options import Decoding
from ucr.engine.request import Request
from ucr.evidence.ocr import Ocr, load_ocr

PageTask = Generator[Request | Future[Any] | None, Any, FinishedPage]


def ocr_for(decoding: Decoding) -> Ocr | None:
    return load_ocr(decoding.ocr_models, torch.get_num_threads())


class PageCheck:
    """One page's check, which starts at once. The boxes of `entry` are on the upright page."""

    def __init__(self, entry: FinishedPage, survey: Survey, errands: Errands, *, has_forks: bool) -> None:
        assert survey.shelved
        self.survey, self._entry, self._errands = survey, entry, errands
        self._unfinished = entry.unfinished_blocks()
        self._judging = errands.start(partial(survey.judge, entry.page.blocks, self._unfinished))
        self._found: Findings | None = None
        # Ink alone does not show which of the blocks that were written side by side was cut short.
        self._may_recover = bool(survey.shelved.lines) or not has_forks

    @property
    def is_ready(self) -> bool:
        """Whether `findings` can return without waiting."""
        return self._judging.is_ready

    def findings(self) -> Waiting[Findings]:
        if self._found is None:
            self._found = yield from self._judging.result()
        return self._found

    def result(self, read: Callable[[Image], PageTask], passes: int) -> PageTask:
        """Return the checked page, after up to `passes` rereads of missing regions, while they help."""
        found = yield from self.findings()
        for _ in range(passes):
            if not found.unread:
                break
            sheet = yield from self._errands.start(partial(self.survey.sheet, found.unread)).result()
            crops = yield from read(sheet)
            self._entry = self._entry.followed_by(crops, rereads=1)
            blocks = with_crops(found.blocks, found.unread, crops.page.blocks)
            unfinished = [
                *self._unfinished,
                *(replace(x, source="crop") for x in crops.unfinished_blocks()),
            ]
            again = yield from self._errands.start(partial(self.survey.judge, blocks, unfinished)).result()
            if _doubted_area(again) >= _doubted_area(found):
                break
            replaced = [x for x in found.blocks if x.text and not x.source and x not in blocks]
            found = replace(again, removed=[*found.removed, *replaced])
        return self._checked(found)

    def _checked(self, found: Findings) -> FinishedPage:
        """Build the checked page, with its boxes rotated back to the page as it was given."""
        page, pose = self._entry.page, self.survey.pose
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
