"""Which files make up a document, and which are copies."""

from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path

from data_synth.books import scanned_books
from data_synth.inputs import File
from data_synth.label.worker import PageJob, SurveyedFile
from data_synth.rows import Dropped
from ucr.document.readers.images import image_suffixes

_SUFFIXES = {".pdf", *image_suffixes()}

Surveyed = list[SurveyedFile | Dropped]  # the files of one document


def group_files(files: list[File], image_folders: bool | None) -> tuple[list[list[File]], list[File]]:
    """Group the PDFs and images into documents by their names alone. Return the other files apart."""
    readable, others = {}, []
    for file in files:
        if file.named or file.path.suffix.lower() in _SUFFIXES or file.path.is_dir():
            readable[file.path] = file
        else:
            others.append(file)
    images = [path for path in readable if path.suffix.lower() != ".pdf"]
    books: list[list[Path]] = []
    if image_folders:
        folders: dict[Path, list[Path]] = {}
        for path in images:
            folders.setdefault(path.parent, []).append(path)
        books = list(folders.values())
    elif image_folders is None:
        books = scanned_books(images)
    book_of = {path: book for book in books for path in book}
    groups = (book_of.get(path, [path]) for path in readable)
    unique = {group[0]: group for group in groups}
    return [[readable[path] for path in group] for group in unique.values()], others


def form_documents(
    groups: list[list[File]], surveys: Mapping[File, SurveyedFile | Dropped], whole_folders: bool
) -> tuple[list[list[PageJob]], list[Dropped]]:
    """Return the pages of each document, and the files that are unreadable or are copies."""
    found = [[surveys[file] for file in group] for group in groups]
    if not whole_folders:
        found = [document for group in found for document in _without_volumes(group)]
        _drop_copied_files(found)
    documents, dropped = [], []
    names: dict[str, str] = {}
    for parts in found:
        dropped += [part for part in parts if isinstance(part, Dropped)]
        if not (files := [part for part in parts if isinstance(part, SurveyedFile)]):
            continue
        contents = "".join(file.content for file in files)
        key = contents if len(files) == 1 else sha256(contents.encode()).hexdigest()[:16]
        if key in names:
            dropped += [_copy(file, names[key]) for file in files]
        else:
            names[key] = files[0].file.name
            documents.append(list(_pages(key, parts)))
    return documents, dropped


def _without_volumes(group: Surveyed) -> list[Surveyed]:
    """Split off the files of several pages. In a series such as fax1.tif, each is a document by itself."""
    volumes: list[Surveyed] = [[x] for x in group if isinstance(x, SurveyedFile) and x.pages > 1]
    return [[x for x in group if isinstance(x, Dropped) or x.pages == 1], *volumes]


def _drop_copied_files(documents: list[Surveyed]) -> None:
    """Mark repeated files as copies. Books go first, so that a loose copy does not take a book's page."""
    first: dict[str, str] = {}
    for parts in sorted(documents, key=lambda parts: len(parts) == 1):
        for place, part in enumerate(parts):
            if isinstance(part, Dropped):
                continue
            if part.content in first:
                parts[place] = _copy(part, first[part.content])
            first.setdefault(part.content, part.file.name)


def _copy(file: SurveyedFile, original: str) -> Dropped:
    return Dropped(file.file.name, "copy of another file", original)


def _pages(document: str, parts: Surveyed) -> Iterator[PageJob]:
    before = 0
    for part in parts:
        if isinstance(part, SurveyedFile):
            yield from (PageJob(part, page, document, before + page) for page in range(1, part.pages + 1))
            before += part.pages
        else:
            before += 1  # so that the pages around a missing file are not linked
