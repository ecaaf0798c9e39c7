"""`ucr.read_dataset`: a data set's pages, one at a time."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from ucr.dataset.format import DESCRIPTION
from ucr.dataset.sources import locate_dataset
from ucr.dataset.stored import open_dataset
from ucr.dataset.table import DAMAGED, PageTable
from ucr.document import Block
from ucr.errors import InputError


@dataclass(frozen=True)
class LabelledPage:
    """A page of a data set, with its image and labels. `page["blocks"]` is the same as `page.blocks`."""

    blocks: tuple[Block, ...]
    document: str
    number: int  # its page number in its document, from 1
    tags: list[str]
    split: str  # train or eval
    source: str
    labeller: str
    width: int
    height: int
    encoded: bytes = field(repr=False)  # the image's file, as it is stored

    @cached_property
    def image(self) -> Image.Image:
        """The page in RGB. It is decoded on first use."""
        try:
            return Image.open(io.BytesIO(self.encoded)).convert("RGB")
        except DAMAGED:
            raise InputError(f"{self.source}: its image is damaged; make or copy the set again") from None

    def __getitem__(self, key: str) -> Any:
        if key not in ("image", *(x.name for x in fields(self))):
            raise KeyError(key)
        return getattr(self, key)


def read_dataset(source: str | Path) -> Iterator[LabelledPage]:
    """Yield each page of a data set, in its stored order.

    `source` is the data set's folder, or a hub id with an optional `@revision`. Each page has an `image`, its
    labels as `blocks`, and its `document`, `number`, `tags` and `split`. Sets of any version are read, and a
    joined or curated set's references to other sets are followed.
    """
    pages = open_dataset(locate_dataset(source)).pages
    return (_labelled(pages, page) for page in range(len(pages)))


def _labelled(pages: PageTable, page: int) -> LabelledPage:
    row = pages.row(page)
    return LabelledPage(
        blocks=tuple(map(Block.from_dict, row["blocks"])),
        split=pages.index["split"][page].as_py(),
        encoded=pages.image(page),
        **{key: row[key] for key in (*DESCRIPTION, "width", "height")},
    )
