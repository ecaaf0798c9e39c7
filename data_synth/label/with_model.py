"""Labelling a page with a model that ucr can run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from PIL.Image import Image

from data_synth.label.links import link_columns
from data_synth.label.page import InputPage
from data_synth.label.results import Labels
from ucr.convert.choice import ModelChoice
from ucr.convert.parse import Reader
from ucr.document import Block, Page, Pages
from ucr.document.boxes import iou
from ucr.engine.loops import has_empty_table
from ucr.engine.options import Decoding
from ucr.errors import InputError

FILLED = "tables:filled"  # the tag of a page with a table from the second labeller
SAME_TABLE = 0.6  # two boxes' intersection over their union, from which they hold the same table


class ModelLabeller:
    """Labels pages with a model. `tables` is a second labeller, for tables that the model leaves empty."""

    def __init__(
        self,
        choice: ModelChoice,
        feature_cache: Path | None,
        tables: Callable[[Image], Sequence[Block]] | None,
    ) -> None:
        model = choice.open().model
        self.reader, self._tables = Reader(model, decoding=Decoding(feature_cache=feature_cache)), tables

    def __call__(self, pages: Sequence[InputPage]) -> Iterator[tuple[int, Labels]]:
        # the text layer serves as a draft
        documents = (Pages.of([page.image], [page.source.text()]) for page in pages)
        for index, reading in self.reader.as_completed(documents):
            try:
                yield index, self._labels(reading.document().pages[0], pages[index].image)
            except InputError as error:
                yield index, Labels((), error=str(error))

    def _labels(self, page: Page, image: Image) -> Labels:
        blocks, tags = page.blocks, tuple[str, ...]()
        if page.status == "empty_table" and self._tables:
            blocks, tags = fill_tables(blocks, self._tables(image)), (FILLED,)
        if page.status not in ("ok", "empty_table") or has_empty_table(blocks):
            fix = "tables=ppocr" if page.status == "empty_table" and not self._tables else "another labeller="
            raise InputError(f"the model did not finish the page ({page.status}); try {fix}")
        # It saw no other page, so its links between pages are guesses. They are found again from both sides.
        return Labels(link_columns([replace(x, continues=False, appends=False) for x in blocks]), tags)


def fill_tables(blocks: Sequence[Block], others: Sequence[Block]) -> tuple[Block, ...]:
    """Give each empty table the cells of the one that stands in its place among `others`."""
    filled = []
    for block in blocks:
        if block.label == "table" and not block.text:
            same = (other for other in others if other.label == "table" and _is_same_place(block, other))
            block = replace(block, text=next(same, block).text)
        filled.append(block)
    return tuple(filled)


def _is_same_place(a: Block, b: Block) -> bool:
    return a.box is not None and b.box is not None and iou(a.box, b.box) >= SAME_TABLE
