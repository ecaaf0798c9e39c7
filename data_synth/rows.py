"""What every source of pages yields: a row of a data set, or the reason why there is none."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from ucr.dataset.format import PageRow, hash_image
from ucr.dataset.table import DAMAGED
from ucr.document import Block
from ucr.errors import InputError

__all__ = ["DAMAGED", "Dropped", "PageRow", "page_row", "read_dropped", "row_blocks", "row_image"]


@dataclass(frozen=True)
class Dropped:
    """A file, record or page that is not in the data set."""

    source: str
    reason: str  # a few fixed words, by which the report groups
    detail: str = ""
    failed: bool = False  # it could not be read or labelled, so the command exits with 1


def read_dropped(path: Path) -> Iterator[Dropped]:
    """Read a set's list of dropped items. A set without that file dropped nothing."""
    if path.exists():
        with path.open(encoding="utf-8") as lines:
            for number, line in enumerate(lines, start=1):
                try:
                    yield Dropped(**json.loads(line))
                except (TypeError, ValueError):
                    raise InputError(f"{path}: line {number} is damaged; restore or remove it") from None


def page_row(
    image: Image.Image,
    blocks: Sequence[Block],
    source: str,
    labeller: str,
    *,
    document: str | None = None,
    number: int = 1,
    tags: Sequence[str] = (),
    encoded: bytes | None = None,
) -> PageRow:
    """Build a page's data set row.

    Pages of one `document` share a split, and are neighbours if their `number`s are consecutive. The image is
    stored as PNG, unless `encoded` holds a file of exactly these pixels, such as its JPEG.
    """
    if encoded is None:
        png = io.BytesIO()
        image.save(png, "PNG", compress_level=1)
        encoded = png.getvalue()
    return {
        "image": {"bytes": encoded, "path": None},
        "width": image.width,
        "height": image.height,
        "blocks": [block.to_dict() | {"language": block.language} for block in blocks],
        "source": source,
        "labeller": labeller,
        "document": document or source,
        "number": number,
        "tags": list(tags),
        "image_hash": hash_image(image),
    }


def row_blocks(row: PageRow) -> tuple[Block, ...]:
    return tuple(map(Block.from_dict, row["blocks"]))


def row_image(row: PageRow) -> Image.Image:
    return Image.open(io.BytesIO(row["image"]["bytes"])).convert("RGB")
