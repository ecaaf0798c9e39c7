"""All that a model is given of a document: the files that hold its pixels."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image, ImageOps

from ucr.document import Pages, read_pages
from ucr.document.readers.base import TextLayer
from ucr.errors import InputError
from ucr.store.files import digest_files


@dataclass(frozen=True)
class Input:
    name: str  # the prediction is `<name>.md`
    files: tuple[Path, ...]  # a PDF, an image or a folder of images; or an image for each page
    dpi: int = 144
    blank: bool = False  # white pages of the same sizes, for the control

    def absent(self) -> Path | None:
        return next((path for path in self.files if not path.exists()), None)

    def open(self) -> Pages:
        return _InputPages(self)

    def preview(self, page: int, pixels: int) -> Image.Image:
        """A page, counted from 1, with at most so many pixels on its longer side."""
        if len(self.files) == 1 and self.files[0].suffix.lower() in (".jpg", ".jpeg"):
            with (
                suppress(OSError, Image.DecompressionBombError),
                Image.open(self.files[0], formats=["JPEG"]) as scan,
            ):
                scan.thumbnail((pixels, pixels), reducing_gap=1)  # decodes it at a fraction of its size
                return ImageOps.exif_transpose(scan).convert("RGB")
        pages = self.open()
        if not 1 <= page <= len(pages):
            raise InputError(f"{self.name}: there is no page {page}; choose from 1 to {len(pages)}")
        image = pages[page - 1]
        image.thumbnail((pixels, pixels), reducing_gap=1)
        return image

    def digest(self) -> str:
        parts = (sorted(path.iterdir()) if path.is_dir() else [path] for path in self.files)
        return digest_files(path for part in parts for path in part if path.is_file())


class _InputPages(Pages):
    """Several files are opened only as their pages are read, so a damaged one costs only its page."""

    def __init__(self, source: Input) -> None:
        self._input = source
        self._whole = read_pages(source.files[0], dpi=source.dpi) if len(source.files) == 1 else None
        self.numbers = list(range(1, len(self._whole or source.files) + 1))

    def __getitem__(self, index: int) -> Image.Image:
        image = self._whole[index] if self._whole else read_pages(self._input.files[index])[0]
        return Image.new("RGB", image.size, "white") if self._input.blank else image

    def turned(self, index: int, turn: int) -> Image.Image:
        if self._whole and not self._input.blank:
            return self._whole.turned(index, turn)
        return self[index].rotate(turn, expand=True)

    def text(self, index: int) -> str:
        return ""  # a text layer would make the times of benches with and without one differ

    def layer(self, index: int) -> TextLayer | None:
        return self._whole.layer(index) if self._whole and not self._input.blank else None

    def digest(self) -> str:
        return f"{self._content} {self._input.dpi} {self._input.blank}"

    def content_digest(self) -> str:
        return self._content

    @cached_property
    def _content(self) -> str:
        return self._input.digest()
