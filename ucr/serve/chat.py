"""Answering a chat request: from its images and text to the engine's tasks, and from tokens to text."""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ucr.convert.chunks import within_context
from ucr.convert.reading import Reading
from ucr.document import Pages, read_pages
from ucr.engine.generation import Generation
from ucr.engine.horizon import has_horizon
from ucr.engine.options import Decoding
from ucr.engine.request import Request
from ucr.engine.tasks import Task
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.modes import in_mode
from ucr.serve.protocol import Chat, image_bytes
from ucr.serve.text import TextStream
from ucr.serve.worker import Job

# The time between a stream's chunks; one per token would cost a quarter of the throughput.
STREAM_SECONDS = 0.1


@dataclass(frozen=True)
class Answer:
    text: str
    finish_reason: str  # "stop" only if the model itself ended every page, or wrote a stop string
    prompt_tokens: int
    completion_tokens: int
    pages: int


class Completion:
    """One chat completion.

    Building it decodes the images and checks the prompt, so a bad request never reaches the engine.
    """

    def __init__(self, chat: Chat, model: Model, decoding: Decoding) -> None:
        self._chat = chat.model_copy(update={"messages": []})
        self._files, sizes = [], []  # each is a temporary file, so that a request that waits holds no pixels
        for number, url in enumerate(chat.image_urls, start=1):
            try:
                self._files.append(file := read_pages(image_bytes(url)))
                if len(file) > 1:
                    raise InputError(
                        f"it has {len(file)} pages; send each by itself, or the file to /v1/parse"
                    )
                sizes.append(file[0].size)
            except InputError as error:
                raise InputError(f"image {number}: {str(error).removeprefix('the document: ')}") from None

        self._model = in_mode(model, chat.image_mode)
        if (asked := chat.instruction.strip()) and asked != model.instruction(
            model.pages_in_prompt(len(sizes))
        ).strip():
            self._model = self._model.asking(chat.instruction)
        prompt = self._model.prompt(sizes)
        is_long = len(prompt) >= model.config.decoder.context or chat.doc_split_options is not None
        self._is_chunked = is_long and has_horizon(model.config) and len(sizes) > 1
        self._prompt = prompt if self._is_chunked else within_context(model, prompt, len(sizes))
        guards = chat.guards
        self._decoding = replace(
            decoding,
            max_page_tokens=min(
                filter(None, [decoding.max_page_tokens, guards.max_page_tokens]), default=None
            ),
            no_repeat=decoding.no_repeat if guards.ngram_size is None else guards.ngram_size,
            no_repeat_window=guards.window_size or decoding.no_repeat_window,
        )
        if self._is_chunked and chat.temperature:
            raise InputError("pages that are read in chunks are decoded greedily; set temperature to 0")
        self._given_at = float("-inf")
        self._text = TextStream(model.tokenizer, chat.stop)

    def tasks(self, job: Job) -> Iterable[Task]:
        return self._read_in_chunks(job) if self._is_chunked else [self._read(job)]

    def _read(self, job: Job) -> Task:
        chat, model, decoding, pages = self._chat, self._model, self._decoding, len(self._files)
        generation: Generation = yield Request(
            prompt=self._prompt,
            pages=pages,
            images=[partial(file.__getitem__, 0) for file in self._files],
            pages_in_prompt=model.pages_in_prompt(pages),
            image_mode=chat.image_mode,
            max_page_tokens=decoding.max_page_tokens,
            no_repeat=decoding.no_repeat,
            no_repeat_window=decoding.no_repeat_window,
            ends_at_loop=False,
            temperature=chat.temperature,
            seed=secrets.randbits(63) if chat.seed is None else chat.seed,
        )
        written, taken = list[int](), 0
        while True:
            if generation.error:
                raise generation.error
            if model.config.decoder.forks:  # a page's branches have an order only once all have ended
                written += self._tokens_of(page.raw for page in generation.pages[taken:])
                taken = len(generation.pages)
            elif generation.steps:
                written = generation.trunk.tokens
            if generation.is_done or self._must_stop(job, written):
                break
            yield None
        statuses = [page.status for page in generation.pages]
        self._finish(job, written, is_whole=generation.is_done and statuses == ["ok"] * pages)

    def _read_in_chunks(self, job: Job) -> Iterator[Task]:
        """Decode in chunks as `ucr parse` does a book, without the check. The text comes page by page."""
        written, taken = list[int](), 0

        def on_change(reading: Reading) -> None:
            nonlocal taken
            if reading.error:
                raise reading.error
            if job.result or taken not in reading.entries:
                return
            while taken in reading.entries:
                written.extend(self._tokens_of([reading.entries[taken].page.raw]))
                taken += 1
            if taken == len(images):
                is_cut = any(x.page.status in ("truncated", "unreadable") for x in reading.entries.values())
                self._finish(job, written, is_whole=not is_cut)
            elif self._must_stop(job, written):
                self._finish(job, written, is_whole=False)

        sources = [file.source(0) for file in self._files]
        images = Pages(list(range(1, len(sources) + 1)), sources)
        return Reading(self._model, images, self._decoding, None, on_change, check=False).tasks()

    def _tokens_of(self, pages: Iterable[str]) -> list[int]:
        model = self._model
        marker = (model.page_marker or "") if model.marks_pages(len(self._files)) else ""
        return model.tokenize("".join(marker + raw for raw in pages))

    def _must_stop(self, job: Job, written: Sequence[int]) -> bool:
        """Stream any new text, and return whether the token limit or a stop string has been reached."""
        limit = self._chat.max_tokens
        if limit and len(written) > limit:
            return True
        is_due = self._chat.stream and time.monotonic() - self._given_at >= STREAM_SECONDS
        if is_due or self._chat.stop:
            self._give(job, written, is_last=False)
        return self._text.has_stopped

    def _finish(self, job: Job, written: Sequence[int], *, is_whole: bool) -> None:
        kept = written[: self._chat.max_tokens]
        self._give(job, kept, is_last=True)
        has_ended = self._text.has_stopped or (is_whole and len(kept) == len(written))
        reason = "stop" if has_ended else "length"
        job.finish(Answer(self._text.text, reason, len(self._prompt), len(kept), len(self._files)))

    def _give(self, job: Job, tokens: Sequence[int], *, is_last: bool) -> None:
        if (new := self._text.advance(tokens, is_last=is_last)) and self._chat.stream:
            job.emit(new)
            self._given_at = time.monotonic()
