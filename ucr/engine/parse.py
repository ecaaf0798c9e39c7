"""Parsing in memory. `jobs` does the same into a folder, and resumes."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ucr.document import Document, Pages, read_pages
from ucr.engine.encoding import PageEncoder
from ucr.engine.options import Decoding
from ucr.engine.reading import Reading
from ucr.engine.scheduler import Engine
from ucr.model.base import Model
from ucr.model.loading import load_model
from ucr.model.sources import DEFAULT_MODEL


def parse(
    path: str | Path,
    model: str | Path | Model = DEFAULT_MODEL,
    *,
    pages: Sequence[int] | None = None,
    password: str | None = None,
    decoding: Decoding | None = None,
) -> Document:
    """Parse a PDF, an image or a folder of images. Check each page's `status`: `ok` means complete.

    `model` is a folder, a hub id, or the result of `load_model`. `pages` are numbered from 1.
    """
    images = read_pages(path, pages=pages, password=password)
    return Reader(model if isinstance(model, Model) else load_model(model), decoding=decoding).read(images)


class Reader:
    """`on_progress` is told how many pages of a document are finished, and how many tokens written."""

    def __init__(
        self,
        model: Model,
        on_progress: Callable[[int, int], None] = lambda *_: None,
        *,
        decoding: Decoding | None = None,
    ) -> None:
        self.model, self.on_progress, self.decoding = model, on_progress, decoding or Decoding()
        self._encoder = PageEncoder(model, self.decoding)

    def read(self, images: Pages) -> Document:
        return self.read_all([images])[0]

    def read_all(self, documents: Iterable[Pages]) -> list[Document]:
        """In one batch."""

        def show(reading: Reading) -> None:
            self.on_progress(len(reading.entries), reading.tokens)

        readings = [
            Reading(self.model, images, self.decoding, None, show, self._encoder) for images in documents
        ]
        Engine(self.model, self.decoding).run(task for reading in readings for task in reading.tasks())
        return [reading.document() for reading in readings]
