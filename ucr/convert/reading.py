"""The conversion of one document as tasks for the engine. Every page comes out, with a status."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from PIL.Image import Image

from ucr.check.pieces import join_pieces
from ucr.convert.checking import PageCheck, PageTask, ocr_for
from ucr.convert.chunks import Planner, within_context
from ucr.convert.errands import Errand, Errands, Waiting
from ucr.convert.journal import MEANS, FinishedPage, Journal, total
from ucr.convert.overlaps import overlapping_tasks
from ucr.convert.parts import Part
from ucr.convert.surveying import Sighting, Survey, look_at
from ucr.document import Document, Page, Pages
from ucr.document.dialects.markdown import Markdown
from ucr.document.links import complete_links
from ucr.engine.generation import Generation, Written
from ucr.engine.loops import has_empty_table
from ucr.engine.options import Decoding
from ucr.engine.request import Request
from ucr.engine.tasks import Task
from ucr.errors import InputError
from ucr.evidence.pose import Pose
from ucr.model.base import Model
from ucr.model.processor import Processor

log = logging.getLogger(__name__)


class Reading:
    """The state of one document while it is converted.

    `on_change` is called as it advances, and a last time when `is_done`. A failure is then in `error`.
    """

    def __init__(
        self,
        model: Processor,
        images: Pages,
        decoding: Decoding,
        journal: Journal | None = None,
        on_change: Callable[["Reading"], None] = lambda _: None,
        *,
        check: bool,
        errands: Errands | None = None,
    ) -> None:
        self.model, self.images, self.decoding, self.check = model, images, decoding, check
        self.journal, self.on_change = journal, on_change
        self._errands = errands or Errands()
        saved = journal.entries() if journal else {}
        stored = {index: saved[n] for index, n in enumerate(images.numbers) if n in saved}
        # Now, so that a wrong folder of OCR models is an error and not an unreadable page.
        self._ocr = ocr_for(decoding) if check or decoding.draft == "ocr" else None
        self.entries: dict[int, FinishedPage] = {}
        self.unchecked: dict[int, FinishedPage] = {}  # pages that an earlier run decoded without the check
        for index, entry in stored.items():
            page = entry.page
            lacked_ocr = self._ocr is not None and page.evidence == ("ink",) and bool(page.raw)
            if not page.is_written or (bool(page.evidence) == check and not lacked_ocr):
                self.entries[index] = entry
            elif not page.evidence:
                self.unchecked[index] = entry
        self.tokens = 0  # written by this run
        self.is_done = False
        self.error: InputError | None = None

    def tasks(self) -> Iterator[Task]:
        """Return a task for each part if the model is multi-page, and otherwise one for each page."""
        unread = [index for index in range(len(self.images)) if index not in self.entries]
        model, decoding = self.model, self.decoding
        shares_nothing = model.separates_pages and decoding.chunk_pages in (None, 1) and not decoding.reuse
        is_decoded = len(self.unchecked) == len(unread)
        if unread and (
            is_decoded or shares_nothing or decoding.page_by_page or not model.takes_several_pages
        ):
            tasks = [self.read_page(index) for index in unread]
        elif not isinstance(model, Model):  # it is at a server
            tasks = overlapping_tasks(self)
        else:
            planner = Planner(model, decoding, len(self.images))
            tasks = [Part(self, planner, part, model.decoder.device).read() for part in planner.parts]
        left = len(tasks)

        def guarded(task: Task) -> Task:
            nonlocal left
            try:
                if unread and not self.error:
                    yield from task
            except InputError as error:
                self.error = error
            left -= 1
            self.is_done = not left
            self.on_change(self)

        return map(guarded, tasks)

    def document(self) -> Document:
        if self.error:
            raise self.error
        entries = [self.entries[index] for index in range(len(self.images))]
        stats = total([x.stats for x in entries])
        stats["seconds"] = round(stats["seconds"], 2)
        stats |= {key: round(stats[key], 2) for key in MEANS if key in stats}
        dialect = self.model.config.dialect
        pages = complete_links([x.page for x in entries], dialect)
        return Document(pages, stats, dialect)

    def read_page(self, index: int) -> Task:
        for survey in (yield from self.survey_pages([index])):
            yield from self.read_alone(survey)

    def read_alone(self, survey: Survey) -> Task:
        entry = self.unchecked.pop(survey.index, None)
        if not entry or survey.pose != Pose() or not survey.is_whole:
            earlier = entry.stats if entry else {}
            entry = yield from self._read_pieces(survey)
            entry = replace(entry, stats=total([earlier, entry.stats]))
        if check := self._check(survey, entry):
            yield from self.finish(check)

    def _read_pieces(self, survey: Survey) -> PageTask:
        image, entries = survey.upright(), []
        for piece in survey.pieces:
            entries.append((yield from self._read_image(survey, image.crop(piece))))
        if survey.is_whole:
            return entries[0]
        whole = reduce(FinishedPage.followed_by, entries)
        read = [(piece, entry.page.blocks) for piece, entry in zip(survey.pieces, entries, strict=True)]
        status = "ok" if all(entry.page.status == "ok" for entry in entries) else "truncated"
        page = replace(whole.page, blocks=join_pieces(read, survey.size), status=status)
        cut_off = {block.text for entry in entries for block in entry.unfinished_blocks()}
        return replace(whole, page=page, unfinished=tuple(x for x in page.blocks if x.text in cut_off))

    def _read_image(self, survey: Survey, image: Image) -> PageTask:
        prompt = within_context(self.model, self.model.prompt([image.size]), 1)
        cap = self.decoding.max_page_tokens
        generation = yield Request(
            prompt=prompt, images=[lambda: image], texts=lambda _: survey.draft, max_page_tokens=cap
        )
        yield from self.follow(generation, [])
        return self._entry(survey.index, generation.pages[0], generation)

    def _check(self, survey: Survey, entry: FinishedPage) -> PageCheck | None:
        """Begin a page's check, or record the page as finished if it is not to be checked."""
        if survey.shelved:
            return PageCheck(entry, survey, self._errands, has_forks=bool(self.model.config.decoder.forks))
        self._add(survey.index, entry)
        return None

    def finish(self, check: PageCheck) -> Task:
        survey = check.survey
        passes = self.decoding.rereads * survey.is_whole  # a sheet would be as illegible as the page
        if self.model.config.dialect == Markdown.name:  # without boxes, a crop's text has no place
            passes = 0
        self._add(survey.index, (yield from check.result(partial(self._read_image, survey), passes)))

    def follow(self, generation: Generation, pages: Sequence[Survey]) -> Generator[Any, Any, list[PageCheck]]:
        """Wait for a generation to end, counting its tokens and recording its output for `pages`.

        Returns the checks that are still running, or need the model again.
        """
        tokens, taken = 0, 0
        running, unsettled = deque[PageCheck](), list[PageCheck]()
        while True:
            if generation.error:
                raise generation.error
            self.tokens, tokens = self.tokens + generation.tokens - tokens, generation.tokens
            while taken < min(len(generation.pages), len(pages)):
                survey, written = pages[taken], generation.pages[taken]
                if check := self._check(survey, self._entry(survey.index, written, generation)):
                    running.append(check)
                taken += 1
            while running and running[0].is_ready:  # so nothing here waits
                check = running.popleft()
                if (yield from check.findings()).unread and self.decoding.rereads:
                    unsettled.append(check)
                else:
                    yield from self.finish(check)
            self.on_change(self)
            if generation.is_done:
                return [*unsettled, *running]
            yield None

    def _entry(self, index: int, written: Written, generation: Generation) -> FinishedPage:
        blocks = self.model.dialect.parse_page(written.raw)
        page = Page(self.images.numbers[index], blocks, written.raw, written.status, written.forced)
        stats = {
            "seconds": written.seconds,
            "tokens": written.tokens,
            "decode_steps": written.steps,
            "forced_tokens": sum(x.wanted is not None for x in written.forced),
            "peak_kv_bytes": generation.peak_bytes,
        }
        if written.blocks:
            stats |= dict(zip(MEANS, written.blocks, strict=True))
        return FinishedPage(page, stats, written.script)

    def _add(self, index: int, entry: FinishedPage) -> None:
        if entry.page.status == "ok" and has_empty_table(entry.page.blocks):
            entry = replace(entry, page=replace(entry.page, status="empty_table"))
        if self.journal:
            self.journal.add(entry)
        self.entries[index] = replace(entry, script=[])

    def survey_pages(self, indices: Iterable[int]) -> Waiting[list[Survey]]:
        """Return surveys of the pages that need the model. Blank and unreadable ones are finished here."""
        found = []
        for index, errand in [(index, self._look_at(index)) for index in indices]:
            number = self.images.numbers[index]
            try:
                survey = yield from self._survey(index, errand)
            except InputError as error:
                log.warning("%s", error)
                self._skip(index, Page(number, status="unreadable"))
                continue
            if survey.shelved and survey.shelved.is_blank:
                self._skip(index, Page(number, evidence=survey.shelved.kinds))
            else:
                found.append(survey)
        return found

    def first_whole(self, indices: range) -> Waiting[list[Survey]]:
        """Return the first of these pages of another part that its chunks decode, in a list of 0 or 1."""
        for index in indices:
            with suppress(InputError):  # its own part reports it
                if (survey := (yield from self._survey(index, self._look_at(index)))).is_whole:
                    return [survey]
        return []

    def _look_at(self, index: int) -> Errand[Sighting]:
        source, draft = self.images.source(index), self.decoding.draft
        return self._errands.start(partial(look_at, source, self._ocr, draft, check=self.check))

    def _survey(self, index: int, errand: Errand[Sighting]) -> Waiting[Survey]:
        seen, shown_scale = (yield from errand.result()), partial(self.model.shown_scale, pages_in_prompt=1)
        return Survey.of(index, self.images.source(index), self._ocr, seen, shown_scale)

    def _skip(self, index: int, page: Page) -> None:
        earlier = self.unchecked.pop(index, None)  # its cost still counts
        self._add(index, FinishedPage(page, earlier.stats if earlier else {}, []))
