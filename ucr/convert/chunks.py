"""Plans a multi-page model's work: a document in parallel parts, and each part in successive chunks."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

from PIL.Image import Image

from ucr.convert.surveying import Survey
from ucr.engine.horizon import Carry, has_horizon, looks_ahead
from ucr.engine.options import CHUNK_PAGES, Decoding
from ucr.engine.request import Request, SharedImage
from ucr.errors import InputError
from ucr.model.processor import Processor

PAGE_OUTPUT = 1200  # tokens that a page is expected to take, when planning how many fit the context

# Each part after the first reads one page twice, so a part is no shorter than it takes to fill a batch.
SHORT_DOCUMENT = 20  # pages that stay one part
PART_PAGES = 10
MOST_PARTS = 64


class Chunk(NamedTuple):
    own: list[Survey]
    ahead: list[Survey]  # its look-ahead page, if it has one


class Planner:
    """Splits a document into parts and chunks, and builds each chunk's request.

    The argument `upcoming` always holds, in order, the next pages that the model reads uncut.
    """

    def __init__(self, model: Processor, decoding: Decoding, pages: int) -> None:
        self._model, self._decoding = model, decoding
        self.looks_ahead = looks_ahead(model.config)
        self._most_own = decoding.chunk_pages  # None or 0: no limit
        if self._most_own is None and has_horizon(model.config):
            # Where pages are separate, a longer chunk would show the model no more, and take more memory.
            self._most_own = 1 if model.separates_pages else CHUNK_PAGES
        self.parts = self._parts(pages)
        # The parts on both sides of a border have the page before it, and the look-ahead page after it.
        borders = [part.start for part in self.parts[1:]]
        self._read_twice = {x - 1 for x in borders if decoding.reuse} | {
            x for x in borders if self.looks_ahead
        }
        self._shared: dict[tuple[int, int], SharedImage] = {}  # until the second part takes them

    def lacking(self, upcoming: Sequence[Survey]) -> int:
        """Return how many more pages to survey before the next chunk can be planned."""
        if self.fitting(upcoming) < len(upcoming):
            return 0
        if not self._most_own:
            return CHUNK_PAGES
        return min(max(self._most_own + self.looks_ahead - len(upcoming), 0), CHUNK_PAGES + 1)

    def plan(self, upcoming: list[Survey], stop: int) -> Chunk:
        """Return the next chunk, which owns no page from the index `stop` on."""
        pages = upcoming[: self._most_own + self.looks_ahead] if self._most_own else upcoming
        count = self._most_own or len(pages)
        if (fitting := self.fitting(pages)) < len(pages):
            pages, count = pages[:fitting], max(fitting - self.looks_ahead, 1)
        own = [page for page in pages[:count] if page.index < stop]
        return Chunk(own, pages[len(own) : len(own) + self.looks_ahead])

    def request(self, chunk: Chunk, carry: Carry | None, scripts: Sequence[list[int]] = ()) -> Request:
        model, decoder = self._model, self._model.config.decoder
        has_first_page = bool(carry and carry.head_tokens)  # it was the look-ahead page of the chunk before
        new = (chunk.own + chunk.ahead)[has_first_page:]
        sizes = [page.size for page in new]
        in_prompt = model.pages_in_prompt(len(new) + 2 * has_first_page)
        if carry and model.separates_pages:
            prompt = within_context(model, carry.prompt(model.prompt(sizes)), len(sizes))
        elif carry:
            assert decoder.page_token is not None
            images = ([decoder.image_token] * model.image_tokens(size, in_prompt) for size in sizes)
            prompt = carry.prompt([token for image in images for token in (decoder.page_token, *image)])
        else:
            prompt = within_context(model, model.prompt(sizes), len(sizes))
        return Request(
            prompt=prompt,
            pages=len(chunk.own),
            images=[self._image(page, in_prompt) for page in new],
            pages_in_prompt=in_prompt,
            # A server's client may have chosen these, so they need not be the engine's.
            image_mode=model.config.views.mode if model.config.views else None,
            max_page_tokens=self._decoding.max_page_tokens,
            no_repeat=self._decoding.no_repeat,
            no_repeat_window=self._decoding.no_repeat_window,
            carry=carry,
            scripts=scripts,
            texts=[page.draft for page in chunk.own].__getitem__,
        )

    def _parts(self, pages: int) -> list[range]:
        """Split the pages into parts.

        The split affects the output, so it depends only on the document and the options.
        """
        length = self._decoding.part_pages
        if length is None:
            length = max(PART_PAGES, ceil(pages / MOST_PARTS)) if pages > SHORT_DOCUMENT else 0
        if not (length and self._most_own and has_horizon(self._model.config)):
            return [range(pages)]
        length = ceil(length / self._most_own) * self._most_own  # so that the chunks stay where they were
        return [range(start, min(start + length, pages)) for start in range(0, pages, length)]

    def _image(self, page: Survey, pages_in_prompt: int) -> Callable[[], Image]:
        if page.index not in self._read_twice:
            return page.upright
        key = (
            page.index,
            self._model.image_tokens(page.size, pages_in_prompt),
        )  # the prompt may change its views
        if key in self._shared:
            return self._shared.pop(key)
        return self._shared.setdefault(key, SharedImage(page.upright))

    def fitting(self, pages: Sequence[Survey]) -> int:
        """Return how many of these pages fit the context with their output. The first always counts."""
        if self._decoding.chunk_pages == 0:
            return len(pages)
        model, config = self._model, self._model.config
        room = config.decoder.context - 64 - 3 * config.decoder.attention.window * has_horizon(config)
        output = min(self._decoding.page_cap(config.max_page_tokens), PAGE_OUTPUT)
        for count, page in enumerate(pages):
            room -= model.image_tokens(page.size, model.pages_in_prompt(2)) + 1 + output
            if room < 0 and count:
                return count
        return len(pages)


def within_context(model: Processor, prompt: list[int], pages: int) -> list[int]:
    if len(prompt) >= (context := model.config.decoder.context):
        fix = "read it in chunks, or choose fewer --pages" if pages > 1 else "use a smaller image mode"
        raise InputError(
            f"{pages} page{'s take' if pages > 1 else ' takes'} {len(prompt):,} tokens, "
            f"and the model's context is {context:,}; {fix}"
        )
    return prompt
