"""What a reader gives for each page, and the limits on a document."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ucr.errors import InputError

MAX_PIXELS = 80_000_000  # an A0 poster at 144 dpi has 32 million
MAX_PAGES = 100_000
TOO_LARGE = f"is over the limit of {MAX_PIXELS:,} pixels a page"


class Glyph(NamedTuple):
    """A character of a PDF. Lengths are pixels of the rendered page."""

    text: str
    box: tuple[float, float, float, float]  # the box around its ink
    origin: tuple[float, float]  # the start of its baseline
    size: float  # the font size
    angle: int  # the angle of its baseline, in degrees anticlockwise
    font: str
    is_after_space: bool


class Field(NamedTuple):
    """What is filled into a form. A box that can be ticked has the value ☑ or ☐."""

    value: str
    box: tuple[float, float, float, float]


class TextLayer(NamedTuple):
    glyphs: list[Glyph]  # in the file's order
    fields: list[Field]
    background: Image.Image  # the page, drawn without its text
    is_on_scan: bool  # whether one picture covers most of the page


def _no_layer() -> None:
    return None


class PageSource(NamedTuple):
    """One page, which can be sent to another process. `size` gives its pixels without drawing them."""

    size: Callable[[], tuple[float, float]]
    render: Callable[[], Image.Image]
    text: Callable[[], str] = str
    layer: Callable[[], TextLayer | None] = _no_layer
    # Renders the page rotated anticlockwise by so many degrees, where that differs from rotating the image.
    render_turned: Callable[[int], Image.Image] | None = None
    # For a PDF: calls a function on PDFium's page and returns its result, or None if the page is damaged.
    inspect: Callable[[Callable[[Any], Any]], Any] | None = None

    def turned(self, turn: int) -> Image.Image:
        """Render the page rotated anticlockwise by a multiple of 90 degrees."""
        return self.render_turned(turn) if self.render_turned else self.render().rotate(turn, expand=True)


class LimitError(InputError):
    """An input is over a limit. Unlike damage, which costs one page, this refuses the document."""


def check_count(path: Path, pages: int, limit: int) -> None:
    if pages > limit:
        raise LimitError(f"{path}: over the limit of {limit:,} pages; split it")
