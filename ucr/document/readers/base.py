"""What a reader gives for each page, and the limits on a document."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ucr.errors import InputError

MAX_PIXELS = 80_000_000  # an A0 poster at 144 dpi has 32 million
MAX_PAGES = 100_000
TOO_LARGE = f"is over the limit of {MAX_PIXELS:,} pixels a page"


class PageSource(NamedTuple):
    """One page. `size` gives its pixels without drawing them."""

    size: Callable[[], tuple[float, float]]
    render: Callable[[], Image.Image]
    text: Callable[[], str] = str


class LimitError(InputError):
    """Unlike damage, which costs one page, it refuses the document."""


def check_count(path: Path, pages: int, limit: int) -> None:
    if pages > limit:
        raise LimitError(f"{path}: over the limit of {limit:,} pages; split it")
