"""One document as the engine's tasks. Every page that goes in comes out, with a status."""

import logging
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice, takewhile

from PIL.Image import Image

from ucr.convert.journal import FinishedPage, Journal
from ucr.document import Document, Page, Pages
from ucr.document.links import complete_links
from ucr.engine.branches import CUTS
from ucr.engine.generation import Generation, Written
from ucr.engine.horizon import Carry, has_horizon, looks_ahead
from ucr.engine.loops import erase, has_empty_table, is_empty, looped_blocks
from ucr.engine.options import CHUNK_PAGES, Decoding
from ucr.engine.request import Request
from ucr.engine.tasks import Task
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.processor import Size

log = logging.getLogger(__name__)

PAGE_OUTPUT = 1200  # tokens that a page is expected to take, when planning how many fit the context
SUMS = ("tokens", "decode_steps", "forced_tokens", "rereads", "seconds")
MEANS = ("blocks_offered", "blocks_selected")  # over the tokens


class Reading:
    """`on_change` is called as it advances, and last when `is_done`. A failure is then in `error`."""

    def __init__(
        self,
        model: Model,
        images: Pages,
        decoding: Decoding,
        journal: Journal | None = None,
        on_change: Callable[["Reading"], None] = lambda _: None,
    ) -> None:
        self.model, self.images, self.decoding = model, images, decoding
        self.journal, self.on_change = journal, on_change
        saved = journal.entries() if journal else {}
        self.entries = {index: saved[n] for index, n in enumerate(images.numbers) if n in saved}
        self.tokens = 0  # written by this run
        self.is_done = False
        self.error: InputError | None = None
        self._sizes: dict[int, Size | None] = {}  # None: unreadable
        self._ocr = _ocr() if decoding.draft == "ocr" else None

    def tasks(self) -> Iterator[Task]:
        """A multi-page model reads its chunks in turn. Any other reads each page by itself."""
        unread = [index for index in range(len(self.images)) if index not in self.entries]
        model, decoding = self.model, self.decoding
        shares_nothing = model.separates_pages and decoding.chunk_pages in (None, 1) and not decoding.reuse
        if unread and (shares_nothing or decoding.page_by_page or not model.takes_several_pages):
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
        stats = _total([x.stats for x in entries])
        stats["seconds"] = round(stats["seconds"], 2)
        stats |= {key: round(stats[key], 2) for key in MEANS if key in stats}
        dialect = self.model.config.dialect
        pages = complete_links([x.page for x in entries], dialect)
        return Document(pages, stats, dialect)

    def _read_alone(self, index: int) -> Task:
        if not (image := self._render(index)):
            return
        text = self._text(index, image)
        entry, generation = yield from self._read_image(index, image, text)
        if not generation.trunk.ended:
            entry = yield from self._read_rest(index, entry, generation, image, text)
        self._add(index, entry)

    def _read_rest(
        self, index: int, entry: FinishedPage, generation: Generation, image: Image, text: str
    ) -> Generator[Request | None, Generation, FinishedPage]:
        """Keep the finished blocks of a page that was cut off, and show the model the rest of it."""
        page, stats, erased, has_cut_child = entry.page, entry.stats, 0, False
        for _ in range(self.decoding.rereads):
            finished = page.blocks[:-1]
            finished = finished[: len(finished) - looped_blocks(finished)]
            if not any(block.box for block in finished[erased:]):
                break
            log.warning("page %d: the model looped or ran out of tokens; reading the rest again", page.number)
            has_cut_child |= not all(child.ended for child in generation.children)  # its block is kept
            shown = erase(image, finished)
            rest, generation = yield from self._read_image(index, shown, text)
            forced = page.forced + tuple(replace(x, at=x.at + int(stats["tokens"])) for x in rest.page.forced)
            stats, page = _total([stats, rest.stats, {"rereads": 1}]), replace(page, forced=forced)
            found = tuple(block for block in rest.page.blocks if not is_empty(shown, block))
            if not found:  # nothing shows that the unfinished block was imagined, so it stays
                break
            raw, erased = f"{page.raw}\n{rest.page.raw}", len(finished)
            status = page.status if has_cut_child else rest.page.status
            page = replace(page, blocks=finished + found, raw=raw, status=status)
            if generation.trunk.ended:
                break
        return FinishedPage(page, stats, [])

    def _read_image(
        self, index: int, image: Image, text: str
    ) -> Generator[Request | None, Generation, tuple[FinishedPage, Generation]]:
        prompt = self._checked(self.model.prompt([image.size]), 1)
        cap = self.decoding.max_page_tokens
        generation = yield Request(
            prompt=prompt, images=[lambda: image], texts=lambda _: text, max_page_tokens=cap
        )
        yield from self._follow(generation, [])
        return self._entry(index, generation.pages[0], generation), generation

    def _read_in_chunks(self) -> Task:
        start, carry = self.journal.chunk(self.model.decoder.device) if self.journal else (0, None)
        if not all(index in self.entries for index in range(start)):
            start, carry = 0, None
        while (plan := self._plan(start))[0]:
            own, ahead = plan
            scripts = list(
                takewhile(bool, (self.entries[i].script if i in self.entries else [] for i in own))
            )
            handed_on = [carry]  # so that this task holds no reference to the rows while they are decoded
            del carry
            generation = yield self._chunk(own, ahead, handed_on.pop(), scripts)
            yield from self._follow(generation, own[len(scripts) :])
            if not (scripts or generation.pages):  # the first page needs the whole context
                generation = yield self._chunk(own[:1], [], None, [])
                yield from self._follow(generation, own[:1])
            read, carry = len(scripts) + len(generation.pages), generation.carry
            start, generation.carry = own[read - 1] + 1, None
            for index, written in zip(own[len(scripts) :], generation.pages, strict=False):
                if self._is_read_again(written):
                    entry, image = self._entry(index, written, generation), self.images[index]
                    text = self._text(index, image)
                    self._add(index, (yield from self._read_rest(index, entry, generation, image, text)))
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
        readable = ((i, size) for i in range(start, len(self.images)) if (size := self._size(i)))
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
        # Pages are rendered again and not kept, so that a long chunk is never held as pixels.
        has_first_page = bool(carry and carry.head_tokens)  # it was the look-ahead page of the chunk before
        new = (own + ahead)[has_first_page:]
        sizes = [size for index in new if (size := self._sizes[index])]
        in_prompt = model.pages_in_prompt(len(new) + 2 * has_first_page)
        if carry and model.separates_pages:
            prompt = self._checked(carry.prompt(model.prompt(sizes)), len(sizes))
        elif carry:
            assert decoder.page_token is not None
            images = ([decoder.image_token] * model.image_tokens(size, in_prompt) for size in sizes)
            prompt = carry.prompt([token for image in images for token in (decoder.page_token, *image)])
        else:
            prompt = self._checked(model.prompt(sizes), len(sizes))
        return Request(
            prompt=prompt,
            pages=len(own),
            images=[partial(self.images.__getitem__, index) for index in new],
            pages_in_prompt=in_prompt,
            max_page_tokens=self.decoding.max_page_tokens,
            carry=carry,
            scripts=scripts,
            texts=cache(lambda page: self._text(own[page])),
        )

    def _checked(self, prompt: list[int], pages: int) -> list[int]:
        if len(prompt) >= (context := self.model.config.decoder.context):
            fix = "read it in chunks, or choose fewer --pages" if pages > 1 else "use a smaller image mode"
            raise InputError(
                f"{pages} page{'s take' if pages > 1 else ' takes'} {len(prompt):,} tokens, "
                f"and the model's context is {context:,}; {fix}"
            )
        return prompt

    def _follow(self, generation: Generation, indices: list[int]) -> Task:
        """Wait for a generation to end. Count its tokens, and take its pages as these ones as they finish."""
        tokens = taken = 0
        while True:
            if generation.error:
                raise generation.error
            self.tokens, tokens = self.tokens + generation.tokens - tokens, generation.tokens
            for index, written in zip(indices[taken:], generation.pages[taken:], strict=False):
                if not self._is_read_again(written):
                    self._add(index, self._entry(index, written, generation))
                taken += 1
            self.on_change(self)
            if generation.is_done:
                return
            yield None

    def _is_read_again(self, written: Written) -> bool:
        """Whether a cut ended a chunk at this page, which a model with separate pages can read by itself."""
        was_cut_off = any(x.at >= written.tokens and x.rule in (*CUTS, "context") for x in written.forced)
        return self.model.separates_pages and was_cut_off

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

    def _render(self, index: int) -> Image | None:
        try:
            return self.images[index]
        except InputError as error:
            log.warning("%s", error)
            self._add(index, FinishedPage(Page(self.images.numbers[index], status="unreadable"), {}, []))
            return None

    def _size(self, index: int) -> Size | None:
        if index not in self._sizes:
            image = self._render(index)
            self._sizes[index] = image.size if image else None
        return self._sizes[index]

    def _text(self, index: int, image: Image | None = None) -> str:
        """What the page probably says, for drafts."""
        if not self._ocr:
            return self.images.text(index) if self.decoding.draft in ("auto", "text") else ""
        try:
            return self._ocr(image or self.images[index])
        except InputError as error:
            log.warning("page %d is read without a draft: %s", self.images.numbers[index], error)
            return ""


def _total(parts: list[dict[str, float]]) -> dict[str, float]:
    sums = {key: sum(part.get(key, 0) for part in parts) for key in SUMS}
    sieved = [part for part in parts if MEANS[0] in part]
    if tokens := sum(part["tokens"] for part in sieved):
        sums |= {key: sum(part[key] * part["tokens"] for part in sieved) / tokens for key in MEANS}
    return sums | {"peak_kv_bytes": max((part.get("peak_kv_bytes", 0) for part in parts), default=0)}


@cache
def _ocr() -> Callable[[Image], str]:
    from ucr.ocr import line_reader

    return line_reader()
