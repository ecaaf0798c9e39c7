"""The pages of a PDF, an image or a folder of images, as upright RGB images made on demand."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from ucr.document.readers.base import MAX_PAGES, MAX_PIXELS, TOO_LARGE, Source
from ucr.document.readers.images import list_images, read_image, read_images
from ucr.document.readers.pdf import read_pdf
from ucr.errors import InputError
from ucr.files import digest_files

MAX_PAGE_NUMBER = MAX_PAGES


class Pages:
    """A lazy sequence of page images. Indexing renders a page, and raises InputError if it is damaged."""

    def __init__(
        self, numbers: list[int], sources: Sequence[Source], files: Sequence[Path] = (), dpi: int = 0
    ) -> None:
        self.numbers = numbers
        self._sources, self._files, self._dpi = sources, files, dpi

    @staticmethod
    def of(images: Sequence[Image.Image], texts: Sequence[str] | None = None) -> "Pages":
        """Pages that are in memory already, perhaps with their text layers."""
        sources = [
            Source(partial(getattr, image, "size"), partial(image.convert, "RGB"), partial(str, text))
            for image, text in zip(images, texts or [""] * len(images), strict=True)
        ]
        return Pages(list(range(1, len(images) + 1)), sources)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> Image.Image:
        return self._sources[self.numbers[index] - 1].render()

    def __iter__(self) -> Iterator[Image.Image]:
        return (self[index] for index in range(len(self)))

    def text(self, index: int) -> str:
        """A PDF page's text layer as running text, which may be wrong or empty."""
        return self._sources[self.numbers[index] - 1].text()

    def digest(self) -> str:
        """SHA-256 of all that decides the pixels."""
        if not self._files:
            parts = [(str(image.size), hashlib.sha256(image.tobytes()).hexdigest()) for image in self]
        else:  # names matter only where they order the pages
            parts = [(file.name * (len(self._files) > 1), _digest(file)) for file in self._files]
        return hashlib.sha256(json.dumps([self.numbers, self._dpi, parts]).encode()).hexdigest()


def read_pages(
    path: str | os.PathLike[str],
    *,
    pages: Sequence[int] | None = None,
    password: str | None = None,
    dpi: int = 144,
) -> Pages:
    """Open and check `path` now, and render later. `pages` counts from 1; `dpi` applies to PDFs only."""
    path = Path(path)
    if dpi < 1:
        raise InputError(f"dpi must be positive, not {dpi}")
    try:
        files = list_images(path) if path.is_dir() else [path]
        is_pdf = not path.is_dir() and _is_pdf(path)
        if is_pdf:
            sources = read_pdf(path, password, dpi)
        else:
            sources = read_images(files) if path.is_dir() else read_image(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    numbers = list(range(1, len(sources) + 1) if pages is None else pages)
    if not numbers:
        raise InputError(f"{path}: no pages to read; choose at least one")
    for number in numbers:
        if not 1 <= number <= len(sources):
            raise InputError(f"{path}: there is no page {number}; choose from 1 to {len(sources)}")
        width, height = sources[number - 1].size()
        if width * height > MAX_PIXELS:
            fitting = int(dpi * (MAX_PIXELS / (width * height)) ** 0.5)
            fix = f"lower --dpi to {fitting} or less" if is_pdf and fitting else "scale it down"
            raise InputError(f"{path}: page {number}, at {width:.0f} x {height:.0f}, {TOO_LARGE}; {fix}")
    return Pages(numbers, sources, files, dpi * is_pdf)


def parse_page_ranges(text: str) -> list[int]:
    """The page numbers in a text such as "3,5-9", in order and each once."""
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
