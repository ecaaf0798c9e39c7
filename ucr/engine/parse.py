"""Parsing a file: every page that goes in comes out, with a status."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from ucr.console import progress_bar
from ucr.document import Document, Page, Pages, read_pages
from ucr.engine.generate import Generation, generate
from ucr.engine.guard import PageGuard
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.loading import load_model
from ucr.model.sources import DEFAULT_MODEL

log = logging.getLogger(__name__)

OnProgress = Callable[[int, int], None]  # pages finished, and tokens written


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
    return parse_pages(model if isinstance(model, Model) else load_model(model), images)


def parse_with_progress(model: Model, images: Pages, name: str) -> Document:
    with progress_bar() as bar:
        task = bar.add_task(name, total=len(images), note="pages")
        return parse_pages(
            model, images, lambda pages, tokens: bar.update(task, completed=pages, note=f"pages, {tokens:,} tokens")
        )


@torch.inference_mode()
def parse_pages(model: Model, images: Pages, on_progress: OnProgress = lambda *_: None) -> Document:
    """A multi-page model gets all pages in one prompt; any other gets them one by one."""
    started = time.perf_counter()
    indices = range(len(images))
    groups = [indices] if model.config.multi_page_instruction else [indices[i : i + 1] for i in indices]
    pages: list[Page] = []
    stats = dict.fromkeys(("tokens", "decode_steps", "forced_tokens", "peak_kv_bytes"), 0)
    for group in groups:
        pages += _parse_group(model, images, group, stats, on_progress)
        on_progress(len(pages), stats["tokens"])
    seconds = round(time.perf_counter() - started, 2)
    return Document(tuple(pages), {**stats, "seconds": seconds}, model.config.dialect)


def _parse_group(
    model: Model, images: Pages, group: range, stats: dict[str, int], on_progress: OnProgress
) -> list[Page]:
    readable, sizes = [], []
    for index in group:
        try:
            sizes.append(images[index].size)
            readable.append(index)
        except InputError as error:
            log.warning("%s", error)
    pages = {index: Page(images.numbers[index], status="unreadable") for index in group}
    if not readable:
        return list(pages.values())

    config, prompt = model.config, model.prompt(sizes)
    if len(prompt) >= config.decoder.context:
        raise InputError(
            f"{len(readable)} pages take {len(prompt):,} tokens, and the model's context is "
            f"{config.decoder.context:,}; parse fewer at a time with --pages"
        )
    # Rendered a second time, so that a long document is refused early and is never in memory as pixels.
    features = torch.cat([model.encode([images[index]], len(readable)) for index in readable])
    page_token = config.decoder.page_token
    cap = config.max_page_tokens * (len(readable) if page_token is None else 1)
    guard = PageGuard(len(readable), cap, config.eos_token, page_token)

    def on_token() -> None:
        stats["tokens"] += 1
        on_progress(group.start + max(guard.opened - 1, 0), stats["tokens"])

    output = generate(model.decoder, prompt, features, guard, on_token)
    stats["decode_steps"] += len(output.tokens) + 1  # the prefill is the first
    stats["forced_tokens"] += guard.forced
    stats["peak_kv_bytes"] = max(stats["peak_kv_bytes"], output.peak_kv_bytes)
    for index, (raw, status) in zip(readable, _split_pages(model, output, guard), strict=True):
        pages[index] = Page(images.numbers[index], model.dialect.parse_page(raw), raw, status)
    return list(pages.values())


def _split_pages(model: Model, output: Generation, guard: PageGuard) -> list[tuple[str, str]]:
    """The raw text and the status of each page of the prompt."""
    text, marker = model.detokenize(output.tokens), model.dialect.page_marker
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
