"""One document as the engine's tasks. Every page that goes in comes out, with a status."""

import logging
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import islice, takewhile

from PIL.Image import Image

from ucr.check.pieces import join_pieces
from ucr.convert.checking import PageCheck, PageTask, Survey, ocr_for, survey
from ucr.convert.journal import MEANS, FinishedPage, Journal, total
from ucr.document import Document, Page, Pages
from ucr.document.links import complete_links
from ucr.engine.generation import Generation, Written
from ucr.engine.horizon import Carry, has_horizon, looks_ahead
from ucr.engine.loops import has_empty_table
from ucr.engine.options import CHUNK_PAGES, Decoding
from ucr.engine.request import Request
from ucr.engine.tasks import Task
from ucr.errors import InputError
from ucr.evidence.pose import Pose
from ucr.model.base import Model

log = logging.getLogger(__name__)

PAGE_OUTPUT = 1200  # tokens that a page is expected to take, when planning how many fit the context


class Reading:
    """`on_change` is called as it advances, and last when `is_done`. A failure is then in `error`."""

    def __init__(
        self,
        model: Model,
        images: Pages,
        decoding: Decoding,
        journal: Journal | None = None,
        on_change: Callable[["Reading"], None] = lambda _: None,
        *,
        check: bool,
    ) -> None:
        self.model, self.images, self.decoding, self.check = model, images, decoding, check
        self.journal, self.on_change = journal, on_change
        saved = journal.entries() if journal else {}
        stored = {index: saved[n] for index, n in enumerate(images.numbers) if n in saved}
        # Now, so that a wrong folder of OCR models is an error and not an unreadable page.
        has_ocr = (check or decoding.draft == "ocr") and ocr_for(decoding) is not None
        self.entries: dict[int, FinishedPage] = {}
        self.unchecked: dict[int, FinishedPage] = {}  # what a run without the check has read needs only that
        for index, entry in stored.items():
            page = entry.page
            lacked_ocr = has_ocr and page.evidence == ("ink",) and bool(page.raw)
            if not page.is_written or (bool(page.evidence) == check and not lacked_ocr):
                self.entries[index] = entry
            elif not page.evidence:
                self.unchecked[index] = entry
        self.tokens = 0  # written by this run
        self.is_done = False
        self.error: InputError | None = None
        self._surveys: dict[int, Survey] = {}  # of the pages that are being read
        self._skipped: set[int] = set()  # by the chunks: blank, unreadable, or read alone

    def tasks(self) -> Iterator[Task]:
        """A multi-page model reads its chunks in turn. Any other reads each page by itself."""
        unread = [index for index in range(len(self.images)) if index not in self.entries]
        model, decoding = self.model, self.decoding
        shares_nothing = model.separates_pages and decoding.chunk_pages in (None, 1) and not decoding.reuse
        is_decoded = len(self.unchecked) == len(unread)
        if unread and (
            is_decoded or shares_nothing or decoding.page_by_page or not model.takes_several_pages
        ):
            tasks = [self._read_alone(index) for index in unread]
        else:
            tasks = [self._read_in_chunks()]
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

    def _read_alone(self, index: int) -> Task:
        if found := self._survey(index):
            entry = self.unchecked.pop(index, None)
            if not entry or found.pose != Pose() or not found.is_whole:
                earlier = entry.stats if entry else {}
                entry = yield from self._read_pieces(index, found)
                entry = replace(entry, stats=total([earlier, entry.stats]))
            yield from self._finish(index, entry)
            del self._surveys[index]
            self._skipped.add(index)

    def _read_pieces(self, index: int, found: Survey) -> PageTask:
        image, entries = self._upright(index), []
        for piece in found.pieces:
            entries.append((yield from self._read_image(index, image.crop(piece))))
        if found.is_whole:
            return entries[0]
        whole = reduce(FinishedPage.followed_by, entries)
        read = [(piece, entry.page.blocks) for piece, entry in zip(found.pieces, entries, strict=True)]
        status = "ok" if all(entry.page.status == "ok" for entry in entries) else "truncated"
        page = replace(whole.page, blocks=join_pieces(read, found.size), status=status)
        cut_off = {block.text for entry in entries for block in entry.unfinished_blocks()}
        return replace(whole, page=page, unfinished=tuple(x for x in page.blocks if x.text in cut_off))

    def _read_image(self, index: int, image: Image) -> PageTask:
        prompt, draft = self._fitting(self.model.prompt([image.size]), 1), self._surveys[index].draft
        cap = self.decoding.max_page_tokens
        generation = yield Request(
            prompt=prompt, images=[lambda: image], texts=lambda _: draft, max_page_tokens=cap
        )
        yield from self._follow(generation, [])
        return self._entry(index, generation.pages[0], generation)

    def _check(self, index: int, entry: FinishedPage) -> PageCheck | None:
        if not (evidence := self._surveys[index].evidence):
            return None
        return PageCheck(
            entry, evidence(self._upright(index)), has_forks=bool(self.model.config.decoder.forks)
        )

    def _finish(self, index: int, entry: FinishedPage) -> Task:
        if check := self._check(index, entry):
            passes = self.decoding.rereads * self._surveys[index].is_whole  # a sheet would be as illegible
            entry = yield from check.read_crops(partial(self._read_image, index), passes)
        self._add(index, entry)

    def _read_in_chunks(self) -> Task:
        for index, entry in list(self.unchecked.items()):
            yield from self._read_alone(index)
            if self.entries[index].page.raw == entry.page.raw:  # its chunk may be gone through again
                self.entries[index] = replace(self.entries[index], script=entry.script)
                self._skipped.discard(index)
        start, carry = self.journal.chunk(self.model.decoder.device) if self.journal else (0, None)
        if not all(index in self.entries for index in range(start)):
            start, carry = 0, None
        while True:
            own, ahead = self._plan(start)
            for index in [
                x for x, found in self._surveys.items() if not found.is_whole and x not in self.entries
            ]:
                yield from self._read_alone(index)
            if not own:
                return
            scripts = list(
                takewhile(bool, (self.entries[i].script if i in self.entries else [] for i in own))
            )
            handed_on = [carry]  # so that this task holds no reference to the rows while they are decoded
            del carry
            generation = yield self._chunk(own, ahead, handed_on.pop(), scripts)
            waiting = yield from self._follow(generation, own[len(scripts) :])
            if not (scripts or generation.pages):  # the first page needs the whole context
                generation = yield self._chunk(own[:1], [], None, [])
                waiting = yield from self._follow(generation, own[:1])
            read, carry = len(scripts) + len(generation.pages), generation.carry
            start, generation.carry = own[read - 1] + 1, None
            for index, entry in waiting:
                yield from self._finish(index, entry)
            self._surveys = {index: found for index, found in self._surveys.items() if index >= start}
            if read < len(own):
                log.warning(
                    "the model stopped after page %d; it begins afresh at the next",
                    self.images.numbers[start - 1],
                )
            if self.journal:
                self.journal.begin_chunk(start, carry)

    def _plan(self, start: int) -> tuple[list[int], list[int]]:
        """The own pages of the chunk that begins at `start`, and its look-ahead page if it has one."""
        config, limit = self.model.config, self.decoding.chunk_pages
        surveys = ((index, self._survey(index)) for index in range(start, len(self.images)))
        readable = ((index, found.size) for index, found in surveys if found and found.is_whole)
        if limit == 0:
            return [index for index, _ in readable], []
        if self.model.separates_pages:
            limit = limit or 1  # a longer chunk would show the model no more, and take more memory
        limit = limit or (CHUNK_PAGES if has_horizon(config) else len(self.images))
        ahead, in_prompt = looks_ahead(config), self.model.pages_in_prompt(2)
        room = config.decoder.context - 64 - 3 * config.decoder.attention.window * has_horizon(config)
        cap = self.decoding.page_cap(config.max_page_tokens)
        pages: list[int] = []
        for index, size in islice(readable, limit + ahead):
            room -= self.model.image_tokens(size, in_prompt) + 1 + min(cap, PAGE_OUTPUT)
            if room < 0 and pages:
                limit = max(len(pages) - ahead, 1)
                break
            pages.append(index)
        return pages[:limit], pages[limit:]

    def _chunk(
        self, own: list[int], ahead: list[int], carry: Carry | None, scripts: list[list[int]]
    ) -> Request:
        model, decoder = self.model, self.model.config.decoder
        has_first_page = bool(carry and carry.head_tokens)  # it was the look-ahead page of the chunk before
        new = (own + ahead)[has_first_page:]
        sizes = [self._surveys[index].size for index in new]
        in_prompt = model.pages_in_prompt(len(new) + 2 * has_first_page)
        if carry and model.separates_pages:
            prompt = self._fitting(carry.prompt(model.prompt(sizes)), len(sizes))
        elif carry:
            assert decoder.page_token is not None
            images = ([decoder.image_token] * model.image_tokens(size, in_prompt) for size in sizes)
            prompt = carry.prompt([token for image in images for token in (decoder.page_token, *image)])
        else:
            prompt = self._fitting(model.prompt(sizes), len(sizes))
        return Request(
            prompt=prompt,
            pages=len(own),
            images=[partial(self._upright, index) for index in new],
            pages_in_prompt=in_prompt,
            max_page_tokens=self.decoding.max_page_tokens,
            carry=carry,
            scripts=scripts,
            texts=[self._surveys[index].draft for index in own].__getitem__,
        )

    def _fitting(self, prompt: list[int], pages: int) -> list[int]:
        if len(prompt) >= (context := self.model.config.decoder.context):
            fix = "read it in chunks, or choose fewer --pages" if pages > 1 else "use a smaller image mode"
            raise InputError(
                f"{pages} page{'s take' if pages > 1 else ' takes'} {len(prompt):,} tokens, "
                f"and the model's context is {context:,}; {fix}"
            )
        return prompt

    def _follow(
        self, generation: Generation, indices: list[int]
    ) -> Generator[None, Generation, list[tuple[int, FinishedPage]]]:
        """Wait for a generation to end. Count its tokens, and take its pages as these ones as they finish.

        Returns the pages whose check needs the model again.
        """
        tokens, taken, waiting = 0, 0, []
        while True:
            if generation.error:
                raise generation.error
            self.tokens, tokens = self.tokens + generation.tokens - tokens, generation.tokens
            for index, written in zip(indices[taken:], generation.pages[taken:], strict=False):
                entry = self._entry(index, written, generation)
                check = self._check(index, entry)
                if check and check.wants_crops and self.decoding.rereads:
                    waiting.append((index, entry))  # and not its check, which holds the page's pixels
                else:
                    self._add(index, check.result() if check else entry)
                taken += 1
            self.on_change(self)
            if generation.is_done:
                return waiting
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

    def _survey(self, index: int) -> Survey | None:
        """None for a page that the model is not to read, which then has its entry."""
        if index in self._skipped:
            return None
        if index not in self._surveys:
            number = self.images.numbers[index]
            try:
                found = survey(self.images, index, self.model, self.decoding, check=self.check)
            except InputError as error:
                log.warning("%s", error)
                self._skip(index, Page(number, status="unreadable"))
                return None
            if not found.pieces:
                self._skip(index, Page(number, evidence=found.kinds))
                return None
            self._surveys[index] = found
        return self._surveys[index]

    def _skip(self, index: int, page: Page) -> None:
        self._skipped.add(index)
        earlier = self.unchecked.pop(index, None)  # its cost still counts
        self._add(index, FinishedPage(page, earlier.stats if earlier else {}, []))

    def _upright(self, index: int) -> Image:
        """Pages are rendered again and not kept, so that a long chunk is never held as pixels."""
        pose = self._surveys[index].pose
        return pose.levelled(self.images.turned(index, pose.turn) if pose.turn else self.images[index])
