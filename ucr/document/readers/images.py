"""The pages of an image file, and of a folder of them, decoded by Pillow."""

import logging
import re
import struct
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from threading import Lock
from typing import NamedTuple, NoReturn

import pillow_heif
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from ucr.document.readers.base import MAX_PAGES, MAX_PIXELS, TOO_LARGE, LimitError, PageSource, check_count
from ucr.document.readers.pixels import Stretch, stretch_of, upright_rgb
from ucr.errors import InputError

MAX_FRAMES = 10_000  # Pillow's search for a TIFF's frames is quadratic

# Pillow knows more formats, but some of them (EPS) are read by running another program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "JPEG2000", "PPM", "AVIF", "HEIF")
_KINDS = "a PDF, or a JPEG, PNG, WebP, TIFF, BMP, GIF, JPEG 2000, PNM, AVIF or HEIC image"
# Images that we cannot read. In a folder they are still pages, so that later ones keep their numbers.
_OTHER_IMAGES = re.compile(
    r"\.(?:jxl|jxr|wdp|hdp|bpg|qoi|jbg|jbig2?|jb2|djvu?|psd|psb|xcf|tga|pcx|dcx|dib|dds|exr|hdr|pam|ras|sgi|xbm"
    r"|xpm|pict?|pct|svgz?|eps|emf|wmf|dcm|dng|raw|cr[23w]|nef|nrw|arw|orf|raf|rw2|pef|srw|mpo)"
)
_DECODER_ERRORS = (
    OSError,
    EOFError,
    SyntaxError,
    TypeError,
    ValueError,
    LookupError,
    RuntimeError,
    struct.error,
)

pillow_heif.register_heif_opener()
# Pillow opens a 16-bit WhiteIsZero TIFF only in the other byte order.
TiffImagePlugin.OPEN_INFO.setdefault((TiffImagePlugin.MM, 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))

log = logging.getLogger(__name__)


class _Frame(NamedTuple):
    position: int  # the frame's index in its file
    size: tuple[int, int]
    stretch: Stretch

    def page_size(self) -> tuple[float, float]:
        return self.size[0] * self.stretch[0], self.size[1] * self.stretch[1]


def read_image(path: Path) -> list[PageSource]:
    opener = _Opener()
    frames = opener.pages(path)
    with opener.frame(path, frames[-1].position) as image:
        if image.width * image.height <= MAX_PIXELS:
            image.load()  # only decoding shows that the end is missing
    return opener.sources(path, frames)


def image_suffixes() -> set[str]:
    """Return the suffixes of the formats that can be read, in lower case."""
    return {suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS}


def list_images(folder: Path, *, with_pdfs: bool = False) -> list[Path]:
    entries = sorted((x for x in folder.iterdir() if not x.name.startswith(".")), key=natural_order)
    suffixes = image_suffixes()
    readable = {entry.stem for entry in entries if entry.suffix.lower() in suffixes}

    def is_page(entry: Path) -> bool:
        suffix = entry.suffix.lower()
        if _OTHER_IMAGES.fullmatch(suffix):
            return entry.stem not in readable  # a camera saves its raw file beside the JPEG
        if suffix == ".pdf":
            return with_pdfs
        return suffix in suffixes or (not suffix.strip(".0123456789") and _holds_image(entry))

    wanted = {entry: not entry.is_dir() and is_page(entry) for entry in entries}
    if not (images := [entry for entry in entries if wanted[entry]]):
        if with_pdfs:
            raise InputError(f"{folder}: no images or PDFs in this folder; check the path")
        raise InputError(f"{folder}: no images in this folder; to read PDFs, name the files themselves")
    check_count(folder, len(images), MAX_PAGES)
    if others := [entry.name for entry in entries if not wanted[entry]]:
        log.warning("%s: left out %d that are not images: %s", folder, len(others), ", ".join(others[:5]))
    return images


def read_images(files: Sequence[Path]) -> list[PageSource]:
    """Open image files as pages. A file that cannot be opened is one page, which fails when rendered."""

    def fail(message: str) -> NoReturn:
        raise InputError(message)

    opener, sources = _Opener(), []
    for path in files:
        try:
            sources += opener.sources(path, opener.pages(path))
        except LimitError:
            raise
        except InputError as error:
            sources.append(PageSource(lambda: (0, 0), partial(fail, str(error))))
        check_count(path.parent, len(sources), MAX_PAGES)
    return sources


def natural_order(path: Path) -> tuple[list[int | str], str]:
    """Return a sort key by which page2 comes before page10."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


class _Opener:
    """Opens frames of image files. A TIFF's frames are a linked list, so it stays open between them."""

    def __init__(self) -> None:
        self._open: tuple[Path, Image.Image] | None = None
        self._files, self._lock = ExitStack(), Lock()
        weakref.finalize(self, self._files.close)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle without the open files, which another process opens for itself."""
        return _Opener, ()

    def pages(self, path: Path) -> list[_Frame]:
        frames: list[_Frame] = []
        previews = set()
        with self.frame(path, 0) as image:
            has_hidden_frames = ExifTags.Base.SubIFDs in getattr(image, "tag_v2", ())
            while True:
                if _is_preview(image):
                    previews.add(len(frames))
                frames.append(_Frame(len(frames), image.size, stretch_of(image)))
                check_count(path, len(frames), MAX_FRAMES)
                # In the other formats, further frames are an animation or a camera's preview.
                if image.format != "TIFF" or not _next_frame(image):
                    break
        pages = [frame for frame in frames if frame.position not in previews]
        if not pages and has_hidden_frames:  # as a camera's raw file has
            raise InputError(f"{path}: only its thumbnail can be read; give {_KINDS}")
        return pages or frames

    def sources(self, path: Path, frames: Sequence[_Frame]) -> list[PageSource]:
        return [PageSource(frame.page_size, partial(self._render, path, frame)) for frame in frames]

    def _render(self, path: Path, frame: _Frame) -> Image.Image:
        with self.frame(path, frame.position) as image:
            return upright_rgb(image, frame.stretch)

    @contextmanager
    def frame(self, path: Path, index: int) -> Iterator[Image.Image]:
        with self._lock, _explained(path):
            held, self._open = self._open, None
            try:
                if held is None or held[0] != path:
                    self._files.close()
                    held = path, Image.open(self._files.enter_context(path.open("rb")), formats=_FORMATS)
                if held[1].format == "TIFF":  # a HEIC opens at its primary image, which need not be the first
                    held[1].seek(index)
                yield held[1]
                self._open = held if index else None
            finally:
                if self._open is None:
                    self._files.close()


def _holds_image(path: Path) -> bool:
    """Whether a file whose name does not say, such as scan.001, is an image."""
    try:
        return path.is_file() and bool(_Opener().pages(path))
    except InputError:
        return False


def _is_preview(image: Image.Image) -> bool:
    """Whether a TIFF's frame says that it is another one at a lower resolution, in the new tag or the old."""
    tags = getattr(image, "tag_v2", {})
    return bool(tags.get(ExifTags.Base.NewSubfileType, 0) & 1) or tags.get(ExifTags.Base.SubfileType) == 2


def _next_frame(image: Image.Image) -> bool:
    try:
        image.seek(image.tell() + 1)
    except EOFError:
        return False
    return True


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # Our own limit on pixels is lower, and damage that matters raises an error.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise LimitError(f"{path}: the image {TOO_LARGE}; scale it down") from None
    except UnidentifiedImageError:
        if not path.stat().st_size:
            raise InputError(f"{path}: the file is empty; copy or download it again") from None
        raise InputError(f"{path}: damaged, or of an unknown type; give {_KINDS}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except _DECODER_ERRORS as error:
        raise InputError(f"{path}: the image is truncated or damaged ({error}); copy it again") from None
