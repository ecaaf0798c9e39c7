"""One document as the engine's tasks. Every page that goes in comes out, with a status."""

import logging
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice, takewhile

import torch
from PIL.Image import Image

from ucr.document import Document, Page, Pages
from ucr.engine.generation import Generation, Written
from ucr.engine.horizon import Carry, has_horizon
from ucr.engine.journal import Entry, Journal
from ucr.engine.loops import erase, has_empty_table, is_empty, looped_blocks
from ucr.engine.options import CHUNK_PAGES, Decoding
from ucr.engine.scheduler import Task
from ucr.errors import InputError
from ucr.model.base import Model, Size

log = logging.getLogger(__name__)

REREADS = 2  # further passes over what is left of a page that was cut off
PAGE_OUTPUT = 1200  # tokens that a page is expected to take, when planning how many fit the context
SUMS = ("tokens", "decode_steps", "forced_tokens", "rereads", "seconds")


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
        if self.model.config.multi_page_instruction is None and unread:
            tasks = [self._read_alone(index) for index in unread]
        else:
            tasks = [self._read_in_chunks() if unread else iter(())]
        left = len(tasks)

        def guarded(task: Task) -> Task:
            nonlocal left
            try:
                yield from () if self.error else task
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
        return Document(tuple(x.page for x in entries), stats, self.model.config.dialect)

    def _read_alone(self, index: int) -> Task:
        """If the model is cut off, keep the blocks that it finished and show it the rest of the page."""
        if not (image := self._render(index)):
            return
        text = self._text(index, image)
        entry, generation = yield from self._read_image(index, image, text)
        page, stats, erased, has_cut_child = entry.page, entry.stats, 0, False
        for _ in range(REREADS):
            finished = page.blocks[:-1]
            finished = finished[: len(finished) - looped_blocks(finished)]
            if generation.trunk.ended or not any(block.box for block in finished[erased:]):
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
        self._add(index, Entry(page, stats, []))

    def _read_image(
        self, index: int, image: Image, text: str
    ) -> Generator[Generation, None, tuple[Entry, Generation]]:
        prompt = self._checked(self.model.prompt([image.size]), 1)
        features, on_step = self._encode(image, 1), self._follow([])
        generation = Generation(
            self.model, self.decoding, prompt, features, 1, texts=lambda _: text, on_step=on_step
        )
        yield generation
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
            generation, carry = self._chunk(own, ahead, carry, scripts), None
            yield generation
            if not (scripts or generation.pages):  # the first page needs the whole context
                yield (generation := self._chunk(own[:1], [], None, []))
            read, carry = len(scripts) + len(generation.pages), generation.carry
            start, generation.carry = own[read - 1] + 1, None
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
        looks_ahead = has_horizon(config)
        limit = limit or (CHUNK_PAGES if looks_ahead else len(self.images))
        room = config.decoder.context - 64 - 3 * config.decoder.attention.window * looks_ahead
        pages: list[int] = []
        for index, size in islice(readable, limit + looks_ahead):
            room -= self.model.image_tokens(size, 2) + 1 + min(config.max_page_tokens, PAGE_OUTPUT)
            if room < 0 and pages:
                limit = max(len(pages) - looks_ahead, 1)
                break
            pages.append(index)
        return pages[:limit], pages[limit:]

    def _chunk(
        self, own: list[int], ahead: list[int], carry: Carry | None, scripts: list[list[int]]
    ) -> Generation:
        model, decoder = self.model, self.model.config.decoder
        # Pages are rendered again and not kept, so that a long chunk is never held as pixels.
        new = (own + ahead)[bool(carry) :]
        sizes, in_prompt = [size for index in new if (size := self._sizes[index])], len(new) + 2 * bool(carry)
        if carry:
            assert decoder.page_token is not None
            images = ([decoder.image_token] * model.image_tokens(size, in_prompt) for size in sizes)
            prompt = carry.prompt([token for image in images for token in (decoder.page_token, *image)])
        else:
            prompt = self._checked(model.prompt(sizes), len(sizes))
        features = torch.cat([self._encode(self.images[i], in_prompt) for i in new]) if new else None
        return Generation(
            model,
            self.decoding,
            prompt,
            features,
            len(own),
            carry=carry,
            scripts=scripts,
            texts=cache(lambda page: self._text(own[page])),
            on_step=self._follow(own[len(scripts) :]),
        )

    def _encode(self, image: Image, pages_in_prompt: int) -> torch.Tensor:
        with self.model.decoder.products.encoding():
            return self.model.encode([image], pages_in_prompt)

    def _checked(self, prompt: list[int], pages: int) -> list[int]:
        if len(prompt) >= (context := self.model.config.decoder.context):
            fix = "read it in chunks, or choose fewer --pages" if pages > 1 else "use a smaller image mode"
            raise InputError(
                f"{pages} page{'s take' if pages > 1 else ' takes'} {len(prompt):,} tokens, "
                f"and the model's context is {context:,}; {fix}"
            )
        return prompt

    def _follow(self, indices: list[int]) -> Callable[[Generation], None]:
        """Counts a generation's tokens, and takes its pages as these ones when they finish."""
        tokens = taken = 0

        def on_step(generation: Generation) -> None:
            nonlocal tokens, taken
            self.tokens, tokens = self.tokens + generation.tokens - tokens, generation.tokens
            for index, written in zip(indices[taken:], generation.pages[taken:], strict=False):
                self._add(index, self._entry(index, written, generation))
                taken += 1
            self.on_change(self)

        return on_step

    def _entry(self, index: int, written: Written, generation: Generation) -> Entry:
        blocks = self.model.dialect.parse_page(written.raw)
        page = Page(self.images.numbers[index], blocks, written.raw, written.status, written.forced)
        stats = {
            "seconds": written.seconds,
            "tokens": written.tokens,
            "decode_steps": written.steps,
            "forced_tokens": sum(x.wanted is not None for x in written.forced),
            "peak_kv_bytes": generation.peak_bytes,
        }
        return Entry(page, stats, written.script)

    def _add(self, index: int, entry: Entry) -> None:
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
            self._add(index, Entry(Page(self.images.numbers[index], status="unreadable"), {}, []))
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
    return sums | {"peak_kv_bytes": max((part.get("peak_kv_bytes", 0) for part in parts), default=0)}


@cache
def _ocr() -> Callable[[Image], str]:
    from ucr.ocr import line_reader

    return line_reader()
