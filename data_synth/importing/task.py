"""`+recipe=import`: from files of labels to a data set. The format is told from each record's fields."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from data_synth.importing.documents import Entry, InputDocument, find_documents
from data_synth.importing.formats import pages_of
from data_synth.importing.pending import PendingPage
from data_synth.importing.records import Address, read_again, refuse
from data_synth.inputs import find_files
from data_synth.jobs import Job, run_job
from data_synth.label.checking import checked
from data_synth.label.files import content_id, file_row, open_pages
from data_synth.label.links import link_pages
from data_synth.label.page import InputPage
from data_synth.locations import Location
from data_synth.rows import Dropped, PageRow
from ucr.document.pages import DPI
from ucr.errors import InputError

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_NOT_IMPORTED = "page not imported"


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    # A JSON or JSONL file of labels, a folder that is searched recursively, or a list of these such as
    # `[A,B]`.
    inputs: Location | list[Location]
    # The folder of the images and PDFs that the records name. With null, they are looked for beside the
    # labels.
    images: Location | None = None
    # The source that the data set credits for the labels. With null, it is taken from the format or from each
    # record.
    labeller: str | None = None
    # Whether to check the labels against their pages. With null, only PaddleOCR's labels are checked, and
    # only on pages with a text layer.
    check: bool | None = None


def run(settings: Settings) -> int:
    found = find_files(settings.inputs, settings.out)
    files = [
        file for file in found if file.named or file.path.suffix.lower() in _SUFFIXES or file.path.is_dir()
    ]
    if not files:
        raise InputError("inputs= holds no JSON or JSONL file; to label PDFs and images, use +recipe=label")
    images = settings.images and settings.images.expanduser()
    if images and not images.is_dir():
        raise InputError(f"images={settings.images}: no such folder; check the path")
    importer = Importer(images, settings.labeller, settings.check)
    documents = find_documents(files, images)
    return run_job(settings, documents, importer, {"files": len(files)}, pages=_count, crashed=_crashed)


def _count(document: InputDocument) -> int:
    return len(document.entries)


def _crashed(document: InputDocument) -> Iterator[Dropped]:
    for entry in document.entries:
        problem = (
            f"the process that read its document died; check {entry.path} and the document's other files"
        )
        yield refuse(entry.address.place, problem, _NOT_IMPORTED)


@dataclass(frozen=True)
class Importer:
    """Makes the rows of one document."""

    images: Path | None = None
    labeller: str | None = None
    check: bool | None = None

    def __call__(self, document: InputDocument) -> Iterator[PageRow | Dropped]:
        yield from document.dropped
        yield from link_pages(self._rows(document))

    def _rows(self, document: InputDocument) -> Iterator[PageRow | Dropped]:
        name = (document.name or _content_name(document)) + document.edition
        address: Address | None = None
        for entry in document.entries:
            try:
                if entry.address != address:  # one record may hold all the pages
                    record_pages, address = pages_of(read_again(entry.address, self.images)), entry.address
                pending = record_pages[min(entry.part, len(record_pages) - 1)]
                yield pending if isinstance(pending, Dropped) else self._row(entry, pending, name)
            except InputError as error:
                yield refuse(entry.address.place, error, _NOT_IMPORTED)

    def _row(self, entry: Entry, pending: PendingPage, name: str) -> PageRow:
        pages = open_pages(entry.path, None, DPI)
        if len(pages) > 1 and entry.page is None:
            raise InputError(
                f"{pending.path} has {len(pages)} pages; add the field that says which one it is"
            )
        number = 1 if len(pages) == 1 and pending.page else entry.page or 1
        if number > len(pages):
            raise InputError(f"{pending.path}: there is no page {number}; choose from 1 to {len(pages)}")
        page = InputPage(pages, number - 1)
        labels = pending.labels(page.image)
        if self.check or (self.check is None and pending.is_machine_made and _has_text_layer(page)):
            labels = checked(labels, page, ocr=bool(self.check))
        source = pending.source
        if "#page=" not in source and (len(pages) > 1 or entry.path.suffix.lower() == ".pdf"):
            source += f"#page={number}"
        labeller = self.labeller or pending.labeller
        return file_row(entry.path, page.image, labels, source, labeller, name, entry.number)


def _has_text_layer(page: InputPage) -> bool:
    return bool(page.from_layer and page.from_layer.lines)


def _content_name(document: InputDocument) -> str:
    """Name a document by its files' content, so that copies are one document wherever they lie."""
    contents = []
    for path in dict.fromkeys(entry.path for entry in document.entries):
        try:
            contents.append(content_id(path))
        except InputError:  # reported later, when its page is read
            continue
    return contents[0] if len(contents) == 1 else sha256("".join(contents).encode()).hexdigest()[:16]
