"""Parsing a file: every page that goes in comes out, with a status."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from PIL.Image import Image

from ucr.console import progress_bar
from ucr.document import Document, Page, Pages, read_pages
from ucr.engine.generate import Generation, generate
from ucr.engine.guard import PageGuard
from ucr.engine.loops import RETRACED, erase, is_empty, is_looping, retraced
from ucr.errors import InputError
from ucr.model.base import Model, Size
from ucr.model.loading import load_model
from ucr.model.sources import DEFAULT_MODEL

log = logging.getLogger(__name__)

REREADS = 2  # further passes over what is left of a page that was cut off
PARSE_EVERY = 64  # tokens, to look at the boxes so far


def parse(
    path: str | Path,
    model: str | Path | Model = DEFAULT_MODEL,
    *,
    pages: Sequence[int] | None = None,
    password: str | None = None,
) -> Document:
    """Parse a PDF, an image or a folder of images. Check each page's `status`: `ok` means complete.

    `model` is a folder, a hub id, or the result of `load_model`. `pages` are numbered from 1.
    """
    images = read_pages(path, pages=pages, password=password)
    return Reader(model if isinstance(model, Model) else load_model(model)).read(images)


def parse_with_progress(model: Model, images: Pages, name: str) -> Document:
    with progress_bar() as bar:
        task = bar.add_task(name, total=len(images), note="pages")

        def show(pages: int, tokens: int) -> None:
            bar.update(task, completed=pages, note=f"pages, {tokens:,} tokens")

        return Reader(model, show).read(images)


class Reader:
    """Reads one document. `on_progress` is told how many pages are finished and how many tokens written."""

    def __init__(self, model: Model, on_progress: Callable[[int, int], None] = lambda *_: None) -> None:
        self.model = model
        self.on_progress = on_progress
        self.pages: dict[int, Page] = {}  # by index in the input
        self.stats = dict.fromkeys(("tokens", "decode_steps", "forced_tokens", "rereads", "peak_kv_bytes"), 0)

    @torch.inference_mode()
    def read(self, images: Pages) -> Document:
        """A multi-page model gets all pages in one prompt; any other gets them one by one."""
        started, together = time.perf_counter(), self.model.config.multi_page_instruction is not None
        sizes: dict[int, Size] = {}
        for index, number in enumerate(images.numbers):
            try:
                image = images[index]
            except InputError as error:
                log.warning("%s", error)
                self.pages[index] = Page(number, status="unreadable")
                continue
            if together:
                sizes[index] = image.size
            else:
                self.pages[index] = self._read_alone(image, number)
        if sizes:
            # Rendered a second time, so that a long document is refused early and is never held as pixels.
            numbers = [images.numbers[index] for index in sizes]
            pages = self._decode((images[index] for index in sizes), list(sizes.values()), numbers)
            self.pages.update(zip(sizes, pages, strict=True))
        self.on_progress(len(self.pages), self.stats["tokens"])
        stats = {**self.stats, "seconds": round(time.perf_counter() - started, 2)}
        return Document(tuple(self.pages[i] for i in range(len(images))), stats, self.model.config.dialect)

    def _read_alone(self, image: Image, number: int) -> Page:
        """If the model is cut off, keep the blocks that it finished and show it the rest of the page."""
        model, markup = self.model, self.model.tokenizer.get_added_tokens_decoder()

        def looping(tokens: Sequence[int]) -> bool:
            is_due = len(tokens) % PARSE_EVERY == 0
            blocks = model.dialect.parse_page(model.detokenize(tokens)) if is_due else ()
            return is_looping(tokens, markup) or retraced(blocks[:-1]) >= RETRACED

        decode = partial(self._decode, sizes=[image.size], numbers=[number], looping=looping)
        (page,) = decode([image])
        erased = 0
        for _ in range(REREADS):
            finished = page.blocks[:-1]
            if (repeats := retraced(finished)) >= RETRACED:
                finished = finished[:-repeats]
            if page.status == "ok" or not any(block.box for block in finished[erased:]):
                break
            log.warning(
                "page %d: the model looped or ran out of tokens; reading the rest of it again", number
            )
            self.stats["rereads"] += 1
            shown = erase(image, finished)
            (rest,) = decode([shown])
            found = tuple(block for block in rest.blocks if not is_empty(shown, block))
            if not found:  # nothing shows that the unfinished block was imagined, so it stays
                break
            page = replace(rest, blocks=finished + found, raw=f"{page.raw}\n{rest.raw}")
            erased = len(finished)
        return page

    def _decode(
        self,
        images: Iterable[Image],
        sizes: list[Size],
        numbers: list[int],
        looping: Callable[[Sequence[int]], bool] = lambda _: False,
    ) -> list[Page]:
        """Decode one prompt."""
        model, config, stats = self.model, self.model.config, self.stats
        prompt = model.prompt(sizes)
        if len(prompt) >= config.decoder.context:
            raise InputError(
                f"{len(sizes)} pages take {len(prompt):,} tokens, and the model's context is "
                f"{config.decoder.context:,}; give it fewer at a time (`ucr parse` has --pages)"
            )
        features = torch.cat([model.encode([image], len(sizes)) for image in images])
        page_token = config.decoder.page_token
        cap = config.max_page_tokens * (len(sizes) if page_token is None else 1)
        guard = PageGuard(len(sizes), cap, config.eos_token, page_token)

        def should_stop(tokens: Sequence[int]) -> bool:
            self.on_progress(len(self.pages) + max(guard.opened - 1, 0), stats["tokens"] + len(tokens))
            return looping(tokens)

        output = generate(model.decoder, prompt, features, guard, should_stop)
        stats["tokens"] += len(output.tokens)
        stats["decode_steps"] += output.steps
        stats["forced_tokens"] += guard.forced
        stats["peak_kv_bytes"] = max(stats["peak_kv_bytes"], output.peak_kv_bytes)
        written = zip(numbers, _split_pages(model, output, guard), strict=True)
        return [Page(number, model.dialect.parse_page(raw), raw, status) for number, (raw, status) in written]


def _split_pages(model: Model, output: Generation, guard: PageGuard) -> list[tuple[str, str]]:
    """The raw text and the status of each page of the prompt."""
    text, marker = model.detokenize(output.tokens), model.page_marker
    bodies = [text]
    if marker and model.marks_pages(guard.pages):
        if guard.page_token is None:
            before, *bodies = text.split(marker)
        else:  # by token, since the model may also spell a marker out
            cuts = [i for i, token in enumerate(output.tokens) if token == guard.page_token]
            spans = zip([-1, *cuts], [*cuts, len(output.tokens)], strict=True)
            before, *bodies = (model.detokenize(output.tokens[start + 1 : end]) for start, end in spans)
        # Text before the first marker, or after one too many, stays with the nearest page.
        bodies[:1] = [before + "".join(bodies[:1])]
        bodies[guard.pages - 1 :] = ["".join(surplus)] if (surplus := bodies[guard.pages - 1 :]) else []

    last = len(bodies) - 1
    cut = {last} if guard.capped and guard.page_token is None else set(guard.capped)
    if not output.ended:
        cut.add(last)
    written = [(body.strip(), "truncated" if index in cut else "ok") for index, body in enumerate(bodies)]
    return written + [("", "missing")] * (guard.pages - len(written))
