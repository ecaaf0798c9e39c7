"""Sort the records into documents, and number their pages. No image is decoded for this."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from PIL.TiffImagePlugin import TiffImageFile

from data_synth.books import MAX_STEP, scanned_books
from data_synth.importing.formats import pages_of
from data_synth.importing.markdown import without_labels
from data_synth.importing.paddle import MOVED_ROWS
from data_synth.importing.pending import PendingPage
from data_synth.importing.records import UNREADABLE, Address, Record, read_records, refuse
from data_synth.inputs import File
from data_synth.label.files import open_pages
from data_synth.rows import DAMAGED, Dropped
from data_synth.splitting import EDITION
from ucr.document.pages import DPI
from ucr.errors import InputError


class Entry(NamedTuple):
    """A page of a document. It points to its record, so a corpus's labels are never all in memory."""

    address: Address
    part: int  # among the pages of that record
    path: Path
    page: int | None  # in that file
    number: int  # in the document
    labeller: str
    tables: tuple[int, ...]


class InputDocument(NamedTuple):
    """The unit of work. Records that could not be read form a unit too, which has only `dropped`."""

    name: str | None  # None: it is known by the content of its files
    edition: str  # a suffix for the name, if other pages or labels share that name
    entries: tuple[Entry, ...]
    dropped: tuple[Dropped, ...] = ()


@dataclass
class _Volume:
    """The records that are one document."""

    name: str | None
    labels: Path  # the file of its first record
    edition: int = 0
    entries: list[Entry] = field(default_factory=list)
    paths: dict[int, Path] = field(default_factory=dict)  # by page number
    last: int = 0


def find_documents(files: Iterable[File], images: Path | None = None) -> list[InputDocument]:
    sorter = _Sorter()
    for file in files:
        for record in read_records(file, images):
            sorter.add(record)
    return sorter.documents()


class _Sorter:
    def __init__(self) -> None:
        self._volumes: list[_Volume] = []
        self._dropped: list[Dropped] = []
        self._by_file: dict[Path, _Volume] = {}  # of records that name no document
        self._latest: dict[str, _Volume] = {}  # by name
        self._by_folder: dict[tuple[str, Path], _Volume] = {}  # by name and the folder of the images
        self._enlarged: set[tuple[Path, int]] = set()  # tables that hold the rows of another page
        # The latest page of each file, or the place of a bad record that broke the count.
        self._counts: dict[tuple[str | None, str, Path], int | str] = {}
        self._previous: tuple[PendingPage, _Volume] | None = None
        self._bad = ""  # the place of the record before this one, if that was invalid

    def add(self, record: Record | Dropped) -> None:
        if isinstance(record, Dropped):
            return self._skip(record)
        for part, pending in enumerate(pages_of(record)):
            if isinstance(pending, Dropped):
                self._skip(pending, record)
                continue
            try:
                self._add(record.address, part, pending._replace(path=_full(pending.path)))
            except InputError as error:
                self._dropped.append(refuse(record.address.place, error))
            self._bad = ""

    def _skip(self, dropped: Dropped, record: Record | None = None) -> None:
        """Drop a bad record. It still counts as a page, so the pages around it are not neighbours."""
        self._dropped.append(dropped)
        if dropped.reason == UNREADABLE:
            return
        if record and (pending := without_labels(record)):
            self._bad = ""
            with suppress(InputError):
                self._place(record.address, pending._replace(path=_full(pending.path)))
            return
        self._bad = dropped.source
        if self._previous:
            pending, volume = self._previous
            self._counts[_counted(pending)] = dropped.source
            volume.last += 1

    def _add(self, address: Address, part: int, pending: PendingPage) -> None:
        volume, page = self._place(address, pending)
        if pending.moved_to:
            self._enlarged.update((pending.path, table) for table in pending.moved_to)
            raise InputError(MOVED_ROWS)
        volume.entries.append(
            Entry(address, part, pending.path, page, volume.last, pending.labeller, pending.tables)
        )

    def _place(self, address: Address, pending: PendingPage) -> tuple[_Volume, int | None]:
        """Append a page to its document. Return the document, and the page's number in its file."""
        page = self._page_in_file(pending)
        volume = self._volume_of(pending, address.file.path)
        volume.last = pending.page or (volume.last + 1 if pending.document else page or 1)
        volume.paths[volume.last], self._previous = pending.path, (pending, volume)
        return volume, page

    def _page_in_file(self, pending: PendingPage) -> int | None:
        if not (pending.is_counted and _is_paged(pending.path)):
            return pending.page
        key = _counted(pending)
        before = self._bad or self._counts.get(key, 0)
        if pending.page:
            self._counts[key] = pending.page
            return pending.page
        if isinstance(before, int):
            self._counts[key] = before + 1
            return before + 1
        if len(open_pages(pending.path, None, DPI)) == 1:
            return 1
        self._counts[key] = before
        raise InputError(f"page is missing, and cannot be counted past {before}; correct that, or add page")

    def _volume_of(self, pending: PendingPage, labels: Path) -> _Volume:
        """Find or create the document that a page belongs to.

        Two documents may share a name, if their files lie apart or they have different images for a page.
        """
        if not (name := pending.document):
            if pending.path not in self._by_file:
                self._by_file[pending.path] = self._new_volume(None, labels)
            return self._by_file[pending.path]
        latest, folder = self._latest.get(name), pending.path.parent
        candidates = [
            self._by_folder.get((name, folder)),
            latest if latest and latest.labels == labels else None,
        ]
        for volume in candidates:
            if volume and volume.paths.get(pending.page or 0, pending.path) == pending.path:
                break
        else:
            volume = self._latest[name] = self._new_volume(name, labels, latest.edition + 1 if latest else 0)
        self._by_folder[name, folder] = volume
        return volume

    def _new_volume(self, name: str | None, labels: Path, edition: int = 0) -> _Volume:
        self._volumes.append(_Volume(name, labels, edition))
        return self._volumes[-1]

    def documents(self) -> list[InputDocument]:
        self._bind_books()
        documents = [document for volume in self._volumes for document in self._readings(volume)]
        return [InputDocument(None, "", (), tuple(self._dropped))] * bool(self._dropped) + documents

    def _bind_books(self) -> None:
        """Merge each series of numbered scans into one document, as labelling does."""
        for book in scanned_books(path for path in self._by_file if not _is_paged(path)):
            parts = [self._by_file[path] for path in book]
            entries = []
            for part, number in zip(parts, _page_numbers(book, parts), strict=True):
                entries += [entry._replace(number=number) for entry in part.entries]
                part.entries = []
            parts[0].entries = entries

    def _readings(self, volume: _Volume) -> Iterator[InputDocument]:
        """Yield a document's editions. A page with labels from several tools is in that many of them."""
        readings: dict[int, list[Entry]] = {}
        seen: set[tuple[int, str]] = set()
        times: Counter[int] = Counter()
        for entry in volume.entries:
            if any((entry.path, table) in self._enlarged for table in entry.tables):
                self._dropped.append(refuse(entry.address.place, MOVED_ROWS))
            elif (entry.number, entry.labeller) in seen:
                self._dropped.append(Dropped(entry.address.place, "repeats an earlier record"))
            else:
                readings.setdefault(times[entry.number], []).append(entry)
                seen.add((entry.number, entry.labeller))
                times[entry.number] += 1
        for reading, entries in readings.items():
            edition = f"{EDITION}{volume.edition}.{reading}" if volume.edition or reading else ""
            yield InputDocument(volume.name, edition, tuple(sorted(entries, key=lambda entry: entry.number)))


def _full(path: Path) -> Path:
    """Resolve a file's folder but keep its name, which for a symlink still says what the file is."""
    return path.parent.resolve() / path.name


def _counted(pending: PendingPage) -> tuple[str | None, str, Path]:
    return pending.document, pending.named_labeller, pending.path


def _is_paged(path: Path) -> bool:
    """Return whether the file is a PDF, or a TIFF of several pages."""
    suffix = path.suffix.lower()
    if suffix not in (".tif", ".tiff"):
        return suffix == ".pdf"
    try:
        with path.open("rb") as file, TiffImageFile(file) as image:  # this decodes nothing
            return image.is_animated and len(open_pages(path, None, DPI)) > 1
    except (InputError, *DAMAGED):  # reported later, when its page is read
        return False


def _page_numbers(book: list[Path], parts: list[_Volume]) -> list[int]:
    """Return the records' own page numbers, or else number the pages with the gaps of their file names.

    So p1 and p5 do not become neighbours.
    """
    given = [max(part.paths) for part in parts]
    if len(set(given)) == len(given):
        return given
    named = [int(found[-1]) if (found := re.findall(r"\d+", path.stem)) else 0 for path in book]
    numbers = [1]
    for before, after in pairwise(named):
        numbers.append(numbers[-1] + min(max(after - before, 1), MAX_STEP))
    return numbers
