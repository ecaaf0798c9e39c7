"""The pages of a PDF, an image or a folder of images, as upright RGB images made on demand."""

import hashlib
import json
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pypdfium2 as pdfium
from PIL import Image, ImageOps, UnidentifiedImageError

from ucr.errors import InputError
from ucr.files import digest_files

MAX_PIXELS = 80_000_000  # an A0 poster at 144 dpi has 32 million
MAX_PAGE_NUMBER = 100_000

# Pillow knows more formats, but some of them (EPS) are read by running another program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "JPEG2000", "PPM", "AVIF")
_KINDS = "a PDF, or a JPEG, PNG, WebP, TIFF, BMP, GIF, JPEG 2000, PNM or AVIF image"

log = logging.getLogger(__name__)


class _Source(NamedTuple):
    """One page. `size` gives its pixels without drawing them."""

    size: Callable[[], tuple[float, float]]
    render: Callable[[], Image.Image]
    text: Callable[[], str] = str


class Pages:
    """A lazy sequence of page images. Indexing renders a page, and raises InputError if it is damaged."""

    def __init__(
        self, numbers: list[int], sources: Sequence[_Source], origin: tuple[Path, int] | None = None
    ) -> None:
        """`origin` is the file or folder, and the dpi."""
        self.numbers = numbers
        self._sources, self._origin = sources, origin

    @staticmethod
    def of(images: Sequence[Image.Image]) -> "Pages":
        """Pages that are in memory already."""
        sources = [_Source(partial(getattr, x, "size"), partial(x.convert, "RGB")) for x in images]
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
        if self._origin:
            path, dpi = self._origin
            files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
            parts = [dpi, *((file.name * path.is_dir(), digest_files([file])) for file in files)]
        else:
            parts = [(image.size, hashlib.sha256(image.tobytes()).hexdigest()) for image in self]
        return hashlib.sha256(json.dumps([self.numbers, parts]).encode()).hexdigest()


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
        sources = _folder(path) if path.is_dir() else _file(path, password, dpi)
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
            raise InputError(f"{path}: page {number}, at {width:.0f} x {height:.0f}, {_too_large()}")
    return Pages(numbers, sources, (path, dpi))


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


def _too_large() -> str:
    return f"is over the limit of {MAX_PIXELS:,} pixels a page; scale it down"


def _file(path: Path, password: str | None, dpi: int) -> list[_Source]:
    with path.open("rb") as file:
        head = file.read(1024)
    if not head:
        raise InputError(f"{path}: the file is empty; copy or download it again")
    if b"%PDF-" in head:
        return _pdf(path, password, dpi)
    sources = _frames(path)
    with _open_image(path, len(sources) - 1) as image:
        if image.width * image.height <= MAX_PIXELS:
            image.load()  # only decoding shows that the end is missing
    return sources


def _folder(path: Path) -> list[_Source]:
    suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS}
    entries = sorted((entry for entry in path.iterdir() if not entry.name.startswith(".")), key=natural_order)
    images = [entry for entry in entries if entry.suffix.lower() in suffixes]
    if not images:
        raise InputError(f"{path}: no images in this folder; to read PDFs, name the files themselves")
    if others := [entry.name for entry in entries if entry.suffix.lower() not in suffixes]:
        log.warning("%s: left out %d that are not images: %s", path, len(others), ", ".join(others[:5]))
    return [source for image in images for source in _frames(image)]


def natural_order(path: Path) -> tuple[list[int | str], str]:
    """A key by which page2 sorts before page10."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def _pdf(path: Path, password: str | None, dpi: int) -> list[_Source]:
    try:
        pdf = pdfium.PdfDocument(path, password=password)
        pdf.init_forms()  # or filled-in fields would be drawn empty
    except pdfium.PdfiumError as error:
        if error.err_code == pdfium.raw.FPDF_ERR_PASSWORD:
            cause = "the password is wrong; check it" if password else "it is locked; give its password"
        elif error.err_code == pdfium.raw.FPDF_ERR_SECURITY:
            cause = "its kind of encryption is not supported; save an unprotected copy"
        else:
            cause = "it is truncated or damaged; copy or download it again"
        raise InputError(f"{path}: cannot open this PDF: {cause}") from None
    scale = dpi / 72

    def size(index: int) -> tuple[float, float]:
        try:
            width, height = pdf.get_page_size(index)
        except pdfium.PdfiumError:
            return 0, 0  # rendering will report this page, and the others can still be read
        return width * scale, height * scale

    def render(index: int) -> Image.Image:
        try:
            page = pdf[index]
            try:
                return page.render(scale=scale).to_pil().convert("RGB")
            finally:
                page.close()
        except (pdfium.PdfiumError, ValueError):
            raise InputError(f"{path}: page {index + 1} is damaged; copy or download it again") from None

    def text(index: int) -> str:
        try:
            with closing(pdf[index]) as page, closing(page.get_textpage()) as layer:
                lines = layer.get_text_range()
        except (pdfium.PdfiumError, ValueError):
            return ""
        # PDFium marks a hyphen that it takes for a line break's with one of these.
        words = re.sub(r"[\x02\ufffe\xad]\s*", "", lines).split()
        return re.sub("[\ufb00-\ufb06]", lambda ligature: normalize("NFKC", ligature[0]), " ".join(words))

    return [_Source(*(partial(x, index) for x in (size, render, text))) for index in range(len(pdf))]


def _frames(path: Path) -> list[_Source]:
    def size(frame: int) -> tuple[float, float]:
        with _open_image(path, frame) as image:
            return image.size

    def render(frame: int) -> Image.Image:
        with _open_image(path, frame) as image:
            return _to_rgb(ImageOps.exif_transpose(image))

    with _open_image(path, 0) as image:
        # In the other formats, further frames are an animation or a camera's preview.
        count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    return [_Source(partial(size, frame), partial(render, frame)) for frame in range(count)]


@contextmanager
def _open_image(path: Path, frame: int) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our own limit is lower
            with Image.open(path, formats=_FORMATS) as image:
                image.seek(frame)
                yield image
    except Image.DecompressionBombError:
        raise InputError(f"{path}: the image {_too_large()}") from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: damaged, or of an unknown type; give {_KINDS}") from None
    except (OSError, EOFError, SyntaxError, TypeError, ValueError) as error:  # Pillow's decoders raise all
        raise InputError(f"{path}: the image is truncated or damaged ({error}); copy it again") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit scan white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32)).clip(min=0)
        peak = float(values.max())
        white = next((limit for limit in (1, 255, 4095, 65535) if peak <= limit), peak)
        image = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
