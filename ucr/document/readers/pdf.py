"""The pages of a PDF, drawn by PDFium."""

import atexit
import errno
import re
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property, partial, wraps
from pathlib import Path
from threading import RLock
from typing import Any, ParamSpec, TypeVar
from unicodedata import normalize

import pypdfium2 as pdfium
from PIL import Image

from ucr.document.readers.base import MAX_PAGES, PageSource, TextLayer, check_count
from ucr.document.readers.pdf_layer import read_layer
from ucr.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

# PDFium keeps every object that it has parsed, a scan's pixels too, until the document is closed.
PAGES_PER_OPENING = 16
# PDFium marks a hyphen that it attributes to a line break with one of these.
_LINE_BREAK = re.compile(r"[\x02\ufffe\xad]\s*+(.?)")


# PDFium is not thread-safe, even for different documents. Closing one counts too, and the garbage collector
# may do that on any thread.
PDFIUM_LOCK = RLock()
_OPENED: weakref.WeakSet[pdfium.PdfDocument] = weakref.WeakSet()


def _locked(method: Callable[P, T]) -> Callable[P, T]:
    @wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with PDFIUM_LOCK:
            return method(*args, **kwargs)

    return call


@atexit.register
@_locked
def _close_at_exit() -> None:
    """pypdfium2 warns of documents that are open at exit, and it may check before our finalizers run."""
    for document in list(_OPENED):
        document.close()


def read_pdf(path: Path, password: str | None, dpi: int) -> list[PageSource]:
    pdf = _Pdf(path, password, dpi / 72)
    check_count(path, len(pdf), MAX_PAGES)
    parts: list[Callable[..., Any]] = [pdf.size, pdf.render, pdf.text, pdf.layer, pdf.render, pdf.inspect]
    return [PageSource(*(partial(part, index) for part in parts)) for index in range(len(pdf))]


def read_text_lines(path: Path) -> list[list[str]]:
    """Return the lines of each page's text layer, in the file's order. A broken word keeps its hyphen."""
    pdf = _Pdf(path, None, 1)
    check_count(path, len(pdf), MAX_PAGES)
    pages = (_LINE_BREAK.sub(r"-\n\1", pdf.raw_text(index)) for index in range(len(pdf)))
    return [[line for line in page.splitlines() if line.strip()] for page in pages]


class _Pdf:
    def __init__(self, path: Path, password: str | None, scale: float) -> None:
        self._path, self._password, self._scale = path, password, scale
        self._version, self._loaded = self._on_disk(), 0

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the open document, which another process opens for itself."""
        return {name: value for name, value in vars(self).items() if name != "_document"}

    @cached_property
    def _document(self) -> pdfium.PdfDocument:
        if self._on_disk() != self._version:
            raise OSError(errno.ESTALE, "it has been replaced", self._path)
        return self._open()

    @_locked
    def __len__(self) -> int:
        return len(self._document)

    @_locked
    def size(self, index: int) -> tuple[float, float]:
        try:
            width, height = self._document.get_page_size(index)
        except pdfium.PdfiumError:
            return 0, 0  # rendering will report this page, and the others can still be read
        return width * self._scale, height * self._scale

    @_locked
    def render(self, index: int, turn: int = 0) -> Image.Image:
        try:
            with closing(self._page(index)) as page:
                return page.render(scale=self._scale, rotation=-turn % 360).to_pil().convert("RGB")
        except (pdfium.PdfiumError, ValueError):
            raise InputError(
                f"{self._path}: page {index + 1} is damaged; copy or download it again"
            ) from None

    @_locked
    def raw_text(self, index: int) -> str:
        try:
            with closing(self._page(index)) as page, closing(page.get_textpage()) as layer:
                return layer.get_text_range()
        except (pdfium.PdfiumError, ValueError):
            return ""

    def text(self, index: int) -> str:
        words = _LINE_BREAK.sub(lambda m: "-" * m[1].isupper() + m[1], self.raw_text(index)).split()
        return re.sub("[\ufb00-\ufb06]", lambda ligature: normalize("NFKC", ligature[0]), " ".join(words))

    def layer(self, index: int) -> TextLayer | None:
        return self.inspect(index, partial(read_layer, scale=self._scale))

    @_locked
    def inspect(self, index: int, read: Callable[[pdfium.PdfPage], T]) -> T | None:
        try:
            with closing(self._page(index)) as page:
                return read(page)
        except (pdfium.PdfiumError, ValueError):
            return None

    def _page(self, index: int) -> pdfium.PdfPage:
        self._loaded += 1
        if self._loaded % PAGES_PER_OPENING == 0:
            with suppress(OSError, InputError):  # a file that was moved or replaced stays open as it was
                if self._on_disk() == self._version:
                    old, self._document = self._document, self._open()
                    old.close()
        return self._document[index]

    def _on_disk(self) -> tuple[int, int, int]:
        status = self._path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _open(self) -> pdfium.PdfDocument:
        try:
            document = pdfium.PdfDocument(self._path, password=self._password)
            document.init_forms()  # or filled-in fields would be drawn empty
        except pdfium.PdfiumError as error:
            if error.err_code == pdfium.raw.FPDF_ERR_PASSWORD:
                wrong = self._password
                cause = "the password is wrong; check it" if wrong else "it is locked; give its password"
            elif error.err_code == pdfium.raw.FPDF_ERR_SECURITY:
                cause = "its kind of encryption is not supported; save an unprotected copy"
            else:
                cause = "it is truncated or damaged; copy or download it again"
            raise InputError(f"{self._path}: cannot open this PDF: {cause}") from None
        weakref.finalize(self, _locked(document.close))
        _OPENED.add(document)
        return document
