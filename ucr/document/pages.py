"""The pages of a PDF, an image or a folder of images, as upright RGB images made on demand."""

import hashlib
import io
import json
import os
import re
import shutil
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from PIL import Image

from ucr.document.readers.base import MAX_PAGES, MAX_PIXELS, TOO_LARGE, PageSource, TextLayer
from ucr.document.readers.images import list_images, read_image, read_images
from ucr.document.readers.pdf import read_pdf
from ucr.document.readers.pixels import upright_rgb
from ucr.errors import InputError
from ucr.store.files import digest_files

MAX_PAGE_NUMBER = MAX_PAGES
DPI = 144

Readable = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | Sequence[Image.Image]


class Pages:
    """A lazy sequence of page images. Indexing renders a page, and raises InputError if it is damaged."""

    name: str | None = None  # the name of its file or folder

    def __init__(
        self, numbers: list[int], sources: Sequence[PageSource], files: Sequence[Path] = (), dpi: int = 0
    ) -> None:
        self.numbers = numbers
        self._sources, self._files, self._dpi = sources, files, dpi

    @staticmethod
    def of(images: Sequence[Image.Image], texts: Sequence[str] | None = None) -> "Pages":
        """Wrap page images that are already in memory, optionally with their text layers."""
        sources = [
            PageSource(partial(getattr, image, "size"), partial(upright_rgb, image), partial(str, text))
            for image, text in zip(images, texts or [""] * len(images), strict=True)
        ]
        return Pages(list(range(1, len(images) + 1)), sources)

    def __len__(self) -> int:
        return len(self.numbers)

    def source(self, index: int) -> PageSource:
        return self._sources[self.numbers[index] - 1]

    def __getitem__(self, index: int) -> Image.Image:
        return self.source(index).render()

    def __iter__(self) -> Iterator[Image.Image]:
        return (self[index] for index in range(len(self)))

    def turned(self, index: int, turn: int) -> Image.Image:
        """Render a page rotated anticlockwise by a multiple of 90 degrees."""
        return self.source(index).turned(turn)

    def text(self, index: int) -> str:
        """Return a PDF page's text layer as running text, which may be wrong or empty."""
        return self.source(index).text()

    def layer(self, index: int) -> TextLayer | None:
        """Return a page's text layer with positions, fonts and form fields, if it has any."""
        return self.source(index).layer()

    def render_at(self, dpi: int, password: str | None = None) -> None:
        """Change a PDF's resolution. Other pages keep their own size."""
        if self._dpi not in (0, dpi):
            self._sources, self._dpi = read_pdf(self._files[0], password, dpi), dpi
            _chosen(self, self.numbers, self.name or "the document")

    def digest(self) -> str:
        """Return a SHA-256 of all that decides the pixels."""
        return hashlib.sha256(json.dumps([self.numbers, self._dpi, self._contents]).encode()).hexdigest()

    def content_digest(self) -> str:
        """Return a SHA-256 of the whole document, whichever pages are chosen and at any resolution."""
        return hashlib.sha256(json.dumps(self._contents).encode()).hexdigest()

    @cached_property
    def _contents(self) -> list[tuple[str, str]]:
        if not self._files:
            images = (source.render() for source in self._sources)
            return [(str(image.size), hashlib.sha256(image.tobytes()).hexdigest()) for image in images]
        names_order_pages = len(self._files) > 1
        return [(file.name if names_order_pages else "", _digest(file)) for file in self._files]


def read_pages(
    path: Readable, *, pages: Sequence[int] | None = None, password: str | None = None, dpi: int = DPI
) -> Pages:
    """Open a document as a lazy sequence of RGB page images, each rendered when it is indexed.

    `path` is a PDF, an image or a folder of images; the bytes of such a file, or a binary file object; or a
    PIL image, or a list of them. `pages` selects page numbers, counted from 1. `password` opens a locked PDF,
    and `dpi` is the resolution at which a PDF is rendered.

    Raises `InputError` at once if the document cannot be opened, or if a page is missing or too large.
    """
    if dpi < 1:
        raise InputError(f"dpi must be positive, not {dpi}")
    if isinstance(path, str | os.PathLike):
        return _read_path(Path(path).expanduser(), pages, password, dpi)
    if isinstance(path, bytes | bytearray | memoryview):
        return _read_stream(io.BytesIO(path), pages, password, dpi)
    images: Any = [path] if isinstance(path, Image.Image) else path
    if isinstance(images, Sequence) and all(isinstance(image, Image.Image) for image in images):
        return _chosen(Pages.of(images), pages, "the images")
    if hasattr(path, "read") and not isinstance(path, io.TextIOBase):
        return _read_stream(path, pages, password, dpi)
    raise InputError(
        f"cannot read {path!r:.60}; give a path, bytes, a file that is open in binary mode, or PIL images. "
        "For several documents, use ucr.parse_many"
    )


def _read_path(path: Path, pages: Sequence[int] | None, password: str | None, dpi: int) -> Pages:
    try:
        files = list_images(path) if path.is_dir() else [path]
        is_pdf = not path.is_dir() and _is_pdf(path)
        if is_pdf:
            sources = read_pdf(path, password, dpi)
        else:
            sources = read_images(files) if path.is_dir() else read_image(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    whole = Pages(list(range(1, len(sources) + 1)), sources, files, dpi if is_pdf else 0)
    whole.name = str(path)
    return _chosen(whole, pages, str(path))


def _read_stream(stream: Any, pages: Sequence[int] | None, password: str | None, dpi: int) -> Pages:
    """Read a stream through a private temporary file, which lasts as long as the pages do."""
    folder = TemporaryDirectory(ignore_cleanup_errors=True)
    path = Path(folder.name, "document")
    try:
        with path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        opened = _read_path(path, pages, password, dpi)
    except InputError as error:
        folder.cleanup()
        raise InputError(str(error).replace(str(path), "the document")) from None
    opened.name = name if isinstance(name := getattr(stream, "name", None), str) else None
    weakref.finalize(opened, folder.cleanup)
    return opened


def _chosen(whole: Pages, pages: Sequence[int] | None, name: str) -> Pages:
    count, dpi = len(whole._sources), whole._dpi
    whole.numbers = whole.numbers if pages is None else list(pages)
    if not whole.numbers:
        raise InputError(f"{name}: no pages to read; choose at least one")
    for number in whole.numbers:
        if not 1 <= number <= count:
            raise InputError(f"{name}: there is no page {number}; choose from 1 to {count}")
        width, height = whole._sources[number - 1].size()
        if width * height > MAX_PIXELS:
            fitting = int(dpi * (MAX_PIXELS / (width * height)) ** 0.5)
            fix = f"lower --dpi to {fitting} or less" if fitting else "scale it down"
            raise InputError(f"{name}: page {number}, at {width:.0f} x {height:.0f}, {TOO_LARGE}; {fix}")
    return whole


def parse_page_ranges(text: str) -> list[int]:
    """Parse a text such as "3,5-9" into page numbers, in order and each once."""
    ranges = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,18})\s*(?:[-–]\s*(\d{1,18})\s*)?", part)
        if not match:
            raise InputError(f"pages: cannot read {part!r:.40}; write numbers and ranges, as in 3,5-9")
        first, last = int(match[1]), int(match[2] or match[1])
        if not 1 <= first <= last <= MAX_PAGE_NUMBER:
            raise InputError(f"pages: {part.strip()} must run upwards, within 1-{MAX_PAGE_NUMBER}")
        ranges.append((first, last))
    numbers: list[int] = []
    for first, last in sorted(ranges):
        numbers += range(max(first, numbers[-1] + 1) if numbers else first, last + 1)
    return numbers


def _is_pdf(path: Path) -> bool:
    with path.open("rb") as file:
        return b"%PDF-" in file.read(1024)


def _digest(path: Path) -> str:
    try:
        return digest_files([path])
    except OSError:
        return ""  # its page will be reported as unreadable
