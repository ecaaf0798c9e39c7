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
from typing import NoReturn

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ucr.document.readers.base import MAX_PAGES, MAX_PIXELS, TOO_LARGE, LimitError, PageSource, check_count
from ucr.errors import InputError

MAX_FRAMES = 10_000  # Pillow's search for a TIFF's frames is quadratic

# Pillow knows more formats, but some of them (EPS) are read by running another program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "JPEG2000", "PPM", "AVIF")
_KINDS = "a PDF, or a JPEG, PNG, WebP, TIFF, BMP, GIF, JPEG 2000, PNM or AVIF image"
_DECODER_ERRORS = (OSError, EOFError, SyntaxError, TypeError, ValueError, LookupError, struct.error)

log = logging.getLogger(__name__)


def read_image(path: Path) -> list[PageSource]:
    opener = _Opener()
    sources = opener.sources(path)
    with opener.frame(path, len(sources) - 1) as image:
        if image.width * image.height <= MAX_PIXELS:
            image.load()  # only decoding shows that the end is missing
    return sources


def list_images(folder: Path) -> list[Path]:
    suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS}
    entries = sorted((x for x in folder.iterdir() if not x.name.startswith(".")), key=natural_order)
    wanted = {entry: entry.suffix.lower() in suffixes and not entry.is_dir() for entry in entries}
    if not (images := [entry for entry in entries if wanted[entry]]):
        raise InputError(f"{folder}: no images in this folder; to read PDFs, name the files themselves")
    check_count(folder, len(images), MAX_PAGES)
    if others := [entry.name for entry in entries if not wanted[entry]]:
        log.warning("%s: left out %d that are not images: %s", folder, len(others), ", ".join(others[:5]))
    return images


def read_images(files: Sequence[Path]) -> list[PageSource]:
    """A file that cannot be opened is one page, which fails when it is drawn."""

    def fail(message: str) -> NoReturn:
        raise InputError(message)

    opener, sources = _Opener(), []
    for path in files:
        try:
            sources += opener.sources(path)
        except LimitError:
            raise
        except InputError as error:
            sources.append(PageSource(lambda: (0, 0), partial(fail, str(error))))
        check_count(path.parent, len(sources), MAX_PAGES)
    return sources


def natural_order(path: Path) -> tuple[list[int | str], str]:
    """A key by which page2 sorts before page10."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


class _Opener:
    """A TIFF's frames are a linked list, so one stays open while its later frames are being read."""

    def __init__(self) -> None:
        self._open: tuple[Path, Image.Image] | None = None
        self._files, self._lock = ExitStack(), Lock()
        weakref.finalize(self, self._files.close)

    def sources(self, path: Path) -> list[PageSource]:
        with self.frame(path, 0) as image:
            sizes = [image.size]
            # In the other formats, further frames are an animation or a camera's preview.
            while image.format == "TIFF" and _next_frame(image):
                sizes.append(image.size)
                check_count(path, len(sizes), MAX_FRAMES)
        return [
            PageSource(partial(sizes.__getitem__, index), partial(self._render, path, index))
            for index in range(len(sizes))
        ]

    def _render(self, path: Path, index: int) -> Image.Image:
        with self.frame(path, index) as image:
            return upright_rgb(image)

    @contextmanager
    def frame(self, path: Path, index: int) -> Iterator[Image.Image]:
        with self._lock, _explained(path):
            held, self._open = self._open, None
            try:
                if held is None or held[0] != path:
                    self._files.close()
                    held = path, Image.open(self._files.enter_context(path.open("rb")), formats=_FORMATS)
                held[1].seek(index)
                yield held[1]
                self._open = held if index else None
            finally:
                if self._open is None:
                    self._files.close()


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


def upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit scan white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32)).clip(min=0)
        peak = float(values.max())
        white = next((limit for limit in (1, 255, 4095, 65535) if peak <= limit), peak)
        image = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
