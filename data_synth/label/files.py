"""Open users' files, and turn their pages into rows of a data set."""

import atexit
from functools import lru_cache
from hashlib import file_digest
from pathlib import Path

from PIL import ExifTags, Image

from data_synth.label.results import Labels
from data_synth.locations import is_remote, stamp
from data_synth.rows import PageRow, page_row
from ucr.document import Pages, read_pages
from ucr.document.readers.pixels import stretch_of
from ucr.errors import InputError


def open_pages(path: Path, password: str | None, dpi: int) -> Pages:
    """Open a whole file, or return it if this process has just done so.

    Opening takes time in proportion to a file's length, so opening it for each page would be quadratic.
    """
    return _open_pages(path, stamp(path), password, dpi)


@lru_cache(maxsize=2)
def _open_pages(path: Path, _stamp: str, password: str | None, dpi: int) -> Pages:
    if not is_remote(path):
        return read_pages(path, password=password, dpi=dpi)
    try:
        with path.open("rb") as file:
            return read_pages(file, password=password, dpi=dpi)
    except (OSError, InputError) as error:
        raise InputError(f"{path}: {str(error).removeprefix('the document: ')}") from None


atexit.register(_open_pages.cache_clear)  # or PDFium complains of documents that are still open


def content_id(path: Path) -> str:
    """Return a digest of the file, so that copies are one document whatever their names."""
    try:
        with path.open("rb") as file:
            return file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}; check the path and its permissions") from None


def file_row(
    path: Path, image: Image.Image, labels: Labels, source: str, labeller: str, document: str, number: int
) -> PageRow:
    """Build the data set row of a page that was read from `path`."""
    tags = labels.tags if labels.blocks else (*labels.tags, "blank")
    return page_row(
        image,
        labels.blocks,
        source,
        labeller,
        document=document,
        number=number,
        tags=tags,
        encoded=_jpeg(path),
    )


def _jpeg(path: Path) -> bytes | None:
    """Return a JPEG's bytes if every reader shows it alike, and otherwise None.

    Such a file is stored as it is, since as PNG it would grow several times.
    """
    try:
        with path.open("rb") as file, Image.open(file, formats=["JPEG"]) as image:
            plain = image.mode in ("RGB", "L") and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            plain &= stretch_of(image) == (1, 1)
    except OSError:
        return None
    return path.read_bytes() if plain else None
