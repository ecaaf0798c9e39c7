"""Parsing documents in memory. `jobs` does the same into a folder, and can resume."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from ucr.convert.reading import Reading
from ucr.document import Document, Pages, read_pages
from ucr.document.pages import DPI, Readable
from ucr.document.results import cut_crops
from ucr.engine.defaults import defaults_of
from ucr.engine.options import Decoding
from ucr.engine.remote import Served, engine_for
from ucr.engine.tasks import Task, run_tasks
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.loading import load_model
from ucr.model.sources import DEFAULT_MODEL


def parse(
    path: Readable,
    model: str | Path | Model | Served = DEFAULT_MODEL,
    *,
    pages: Sequence[int] | None = None,
    password: str | None = None,
    dpi: int | None = None,
    decoding: Decoding | None = None,
    check: bool = True,
) -> Document:
    """Transcribe one document, and return its pages and blocks as a `Document`.

    `path` is a PDF, an image or a folder of images; the bytes of such a file, or a binary file object; or a
    PIL image, or a list of them. `model` is a folder, a hub id, or the result of `load_model` or `connect`.

    `pages` selects page numbers, counted from 1, and `password` opens a locked PDF. `dpi` is the resolution
    at which a PDF is rendered: by default 144, or the vendor's for a released checkpoint. `decoding` holds
    the options of decoding.

    With `check`, the output is compared with the page's ink, text layer and OCR, and repaired where they
    disagree. A page's `status` is then `ok` only if it is complete and agrees with them. Without `check`, the
    result is the model's output alone.

    Raises `InputError` if the document or the model cannot be opened.
    """
    return parse_many([path], model, pages=pages, password=password, dpi=dpi, decoding=decoding, check=check)[
        0
    ]


def parse_many(
    documents: Iterable[Readable],
    model: str | Path | Model | Served = DEFAULT_MODEL,
    *,
    pages: Sequence[int] | None = None,
    password: str | None = None,
    dpi: int | None = None,
    decoding: Decoding | None = None,
    check: bool = True,
) -> list[Document]:
    """Transcribe several documents in one batch, and return a `Document` for each, in order.

    Each of `documents` is anything that `parse` takes as `path`. The other arguments are as in `parse`, and
    apply to every document. All documents are opened before the model is loaded, so a bad one fails early.
    """
    if isinstance(documents, str | bytes | Path):
        raise InputError("parse_many takes a list of documents; for a single one, use parse")
    openers = []
    for document in documents:
        opener = partial(
            read_pages, document, pages=pages, password=password, dpi=DPI if dpi is None else dpi
        )
        opened = opener()
        # A file is opened again in its turn, since a process may hold only so many open.
        is_file = isinstance(document, str | Path) and Path(document).is_file()
        openers.append(opener if is_file else partial(lambda kept: kept, opened))
    reader = Reader(
        model if isinstance(model, Model | Served) else load_model(model), decoding=decoding, check=check
    )
    resolution, parsed = dpi or defaults_of(reader.engine.model).dpi, {}

    def reopened() -> Iterator[Pages]:
        for opener in openers:
            images = opener()
            images.render_at(resolution, password)
            yield images

    for index, reading in reader.as_completed(reopened()):
        images = reading.images
        found = replace(reading.document(), source=images.name, source_sha256=images.content_digest())
        parsed[index] = replace(found, crops=cut_crops(found, images))
    return [parsed[index] for index in range(len(openers))]


class Reader:
    """Reads any number of documents with one engine.

    `on_progress` is told how many pages of a document are finished, and how many tokens written.
    """

    def __init__(
        self,
        model: Model | Served,
        on_progress: Callable[[int, int], None] = lambda *_: None,
        *,
        decoding: Decoding | None = None,
        check: bool = False,
    ) -> None:
        self.engine, self.on_progress, self.check = engine_for(model, decoding), on_progress, check

    def read(self, images: Pages) -> Document:
        return self.read_all([images])[0]

    def read_all(self, documents: Iterable[Pages], caps: Sequence[int] = ()) -> list[Document]:
        parsed = {index: reading.document() for index, reading in self.as_completed(documents, caps)}
        return [parsed[index] for index in range(len(parsed))]

    def as_completed(
        self, documents: Iterable[Pages], caps: Sequence[int] = ()
    ) -> Iterator[tuple[int, Reading]]:
        """Decode documents in one batch, yielding each one's index and `Reading` as it finishes.

        `caps` gives each document's `max_page_tokens`.
        """
        engine, finished = self.engine, list[tuple[int, Reading]]()

        def on_change(index: int, reading: Reading) -> None:
            self.on_progress(len(reading.entries), reading.tokens)
            if reading.is_done:
                finished.append((index, reading))

        def tasks() -> Iterator[Task]:
            for index, images in enumerate(documents):
                decoding = replace(engine.decoding, max_page_tokens=caps[index]) if caps else engine.decoding
                on_own_change = partial(on_change, index)
                yield from Reading(
                    engine.model, images, decoding, None, on_own_change, check=self.check
                ).tasks()

        with closing(run_tasks(engine, tasks())) as steps:
            for _ in chain(steps, [None]):  # the last documents may have needed no step
                while finished:
                    yield finished.pop(0)
