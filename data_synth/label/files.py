"""Users' files as page rows."""

from hashlib import file_digest
from pathlib import Path

from PIL import ExifTags, Image

from data_synth.label.results import Labels
from data_synth.rows import PageRow, page_row
from ucr.document.readers.pixels import stretch_of
from ucr.errors import InputError


def content_id(path: Path) -> str:
    """Copies of a file are one document, whatever their names."""
    try:
        with path.open("rb") as file:
            return file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path and its permissions") from None


def file_row(
    path: Path, image: Image.Image, labels: Labels, source: str, labeller: str, document: str, number: int
) -> PageRow:
    """The row of a page that was read from `path`."""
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
    """A JPEG is stored as it is if every reader shows it alike, since as PNG it would grow several times."""
    try:
        with Image.open(path, formats=["JPEG"]) as image:
            plain = image.mode in ("RGB", "L") and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            plain &= stretch_of(image) == (1, 1)
    except OSError:
        return None
    return path.read_bytes() if plain else None
