"""A document as a model receives it: only the files that hold its pixels."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from PIL import Image, ImageOps

from ucr.document import Pages, read_pages
from ucr.document.readers.base import PageSource
from ucr.errors import InputError
from ucr.store.files import digest_files


@dataclass(frozen=True)
class Input:
    name: str  # the prediction is `<name>.md`
    files: tuple[Path, ...]  # a PDF, an image or a folder of images; or an image for each page
    dpi: int = 144
    blank: bool = False  # white pages of the same sizes, for the control
    page: int | None = None  # only this one of a PDF

    def absent(self) -> Path | None:
        return next((path for path in self.files if not path.exists()), None)

    def open(self) -> Pages:
        return _InputPages(self)

    def preview(self, page: int, pixels: int) -> Image.Image:
        """Render a page, counted from 1, with at most `pixels` pixels on its longer side."""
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
    """An input's pages. Each file is opened only when it is read, so a damaged one loses only its page."""

    def __init__(self, source: Input) -> None:
        self._input = source
        pages = [source.page] if source.page else None
        self._whole = (
            read_pages(source.files[0], pages=pages, dpi=source.dpi) if len(source.files) == 1 else None
        )
        self.numbers = list(range(1, len(self._whole or source.files) + 1))

    def source(self, index: int) -> PageSource:
        if self._whole:
            page = self._whole.source(index)
        else:
            file = self._input.files[index]
            page = PageSource(partial(_size_of, file), partial(_render, file))
        if self._input.blank:
            return PageSource(page.size, partial(_blank_like, page))
        return page._replace(text=str)  # hide the text layer, so that times are comparable across benchmarks

    def digest(self) -> str:
        return f"{self._content} {self._input.dpi} {self._input.blank}" + f" page {self._input.page}" * bool(
            self._input.page
        )

    def content_digest(self) -> str:
        return self._content

    @cached_property
    def _content(self) -> str:
        return self._input.digest()


def _size_of(file: Path) -> tuple[float, float]:
    return read_pages(file).source(0).size()


def _render(file: Path) -> Image.Image:
    return read_pages(file)[0]


def _blank_like(page: PageSource) -> Image.Image:
    return Image.new("RGB", page.render().size, "white")
