"""Users' files: found under `inputs=`, named without this machine's paths, and stored as page rows."""

import os
from collections.abc import Iterator
from hashlib import file_digest
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from data_synth.label.results import Labels
from data_synth.rows import PageRow, page_row
from ucr.document.pages import natural_order
from ucr.errors import InputError


class File(NamedTuple):
    path: Path
    name: str  # from the input's own name on, as in papers/a.pdf
    named: bool  # in inputs=, rather than found in a folder


def find_files(inputs: Path | list[Path], out: Path) -> list[File]:
    """In natural order and each once, files before folders. Hidden files are left out, and so is `out`."""
    seen = {out.resolve()}
    files: list[File] = []

    def visit(path: Path, name: str, named: bool = False) -> Iterator[File]:
        if (real := Path(os.path.realpath(path))) in seen:
            return
        seen.add(real)
        try:
            entries = sorted(path.iterdir(), key=lambda entry: (entry.is_dir(), natural_order(entry)))
        except OSError:  # a file, or a folder that is closed to us, which reading it will report
            yield File(path, printable(name), named)
            return
        for entry in entries:
            if not entry.name.startswith(".") and entry.name != "__MACOSX":
                yield from visit(entry, f"{name}/{entry.name}")

    for given in inputs if isinstance(inputs, list) else [inputs]:
        if not (path := given.expanduser()).exists():
            raise InputError(f"inputs={given}: no such file or folder; check the path")
        files += visit(path, Path(os.path.normpath(path.absolute())).name, named=True)
    return files


def printable(text: object) -> str:
    """A file's name may be in any encoding, and a data set holds only Unicode."""
    return str(text).encode(errors="backslashreplace").decode()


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
    except OSError:
        return None
    return path.read_bytes() if plain else None
