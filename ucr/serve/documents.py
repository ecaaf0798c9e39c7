"""Parsing an uploaded file as `ucr parse` does."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, BinaryIO, Literal

from annotated_types import Interval

from ucr.convert.errands import Errands
from ucr.convert.reading import Reading
from ucr.document import Document, parse_page_ranges, read_pages
from ucr.document.readers.base import LimitError
from ucr.engine.scheduler import Engine
from ucr.engine.tasks import Task
from ucr.serve.worker import Job
from ucr.settings import build


@dataclass(frozen=True)
class Fields:
    """The form's fields other than `file`. They mean what the options of `ucr parse` do."""

    pages: str | None = None
    password: str | None = field(default=None, repr=False)
    dpi: Annotated[int, Interval(ge=18, le=1200)] | None = None
    style: Literal["clean", "official"] = "clean"
    check: bool = True


@dataclass(frozen=True)
class Parsed:
    body: dict[str, Any]  # the body of the response
    pages: int
    completion_tokens: int


class Upload:
    """An uploaded file.

    Building it copies and opens the file, so a bad one is refused before it waits for the engine.
    """

    def __init__(
        self, file: BinaryIO, name: str | None, form: Mapping[str, Any], dpi: int, max_pages: int
    ) -> None:
        self._name, self._fields = name, (fields := build(Fields, dict(form), "the form"))
        numbers = parse_page_ranges(fields.pages) if fields.pages else None
        self._images = read_pages(file, pages=numbers, password=fields.password, dpi=fields.dpi or dpi)
        self.pages = len(self._images)
        if self.pages > max_pages:
            raise LimitError(f"{self.pages:,} pages are over this server's limit of {max_pages:,}; set pages")

    def tasks(self, engine: Engine, errands: Errands, job: Job) -> Iterator[Task]:
        """Return the tasks of parsing.

        The job's events are the pages in order, each sent as soon as it and all before it are checked.
        """

        def on_change(reading: Reading) -> None:
            if reading.error:
                raise reading.error
            while entry := reading.entries.get(len(job.events)):
                alone = Document((entry.page,), dialect=engine.model.config.dialect)
                job.emit({"markdown": alone.to_markdown(self._fields.style), "page": entry.page.to_dict()})
            if reading.is_done:
                document = replace(
                    reading.document(), source=self._name, source_sha256=self._images.content_digest()
                )
                body = {"markdown": document.to_markdown(self._fields.style), "document": document.to_dict()}
                job.finish(Parsed(body, self.pages, reading.tokens))

        check = self._fields.check
        return Reading(
            engine.model, self._images, engine.decoding, None, on_change, check=check, errands=errands
        ).tasks()
