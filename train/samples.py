"""One data set as a model's samples. Its files are mapped, and only the rows asked for are read."""

import io
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pyarrow.compute as pc
from PIL import Image

from data_synth.dataset import held_out_rows, load_dataset, read_rows
from data_synth.join import sample_blocks
from train.batches import Sample
from ucr.errors import InputError
from ucr.model.base import Model

LARGE = 10**6  # samples, past which Python's shuffle takes seconds and hundreds of megabytes


class Samples:
    def __init__(self, model: Model, folder: Path, split: str, tags: Collection[str] = ()) -> None:
        """With `tags`, only the samples that have a page with one of them."""
        data = load_dataset(folder)
        if split not in data or not len(data[split]):
            raise InputError(f"{folder} has no samples in split={split}; it has {', '.join(data)}")
        self.folder, self._model, self._split = folder, model, split
        self._labels = data["pages"].remove_columns("image")
        self._images = read_rows(data["pages"]).select_columns(["image", "source"])
        self._samples, self._singles = data[split], None
        if split == "pages":  # each page is a sample, unless it is held out
            self._singles = np.setdiff1d(np.arange(len(data[split])), held_out_rows(data))
        if tags:
            self._keep(tags)
        self._order: tuple[str, Sequence[int] | np.ndarray] = ("", [])

    def __len__(self) -> int:
        return len(self._samples if self._singles is None else self._singles)

    def _keep(self, tags: Collection[str]) -> None:
        is_tagged = np.array([any(tag in tags for tag in found) for found in self._labels["tags"]])
        if self._singles is None:
            kept = [index for index, pages in enumerate(self._samples["pages"]) if is_tagged[pages].any()]
            self._samples = self._samples.select(kept, keep_in_memory=True)
        else:
            self._singles = self._singles[is_tagged[self._singles]]
        if not len(self):
            raise InputError(
                f"{self.folder} has no page tagged {' or '.join(tags)} in split={self._split}; "
                "grade it with `python -m data_synth +recipe=curate checkpoint=MODEL`, or set tags=[]"
            )

    def with_most_pages(self) -> int:
        if self._singles is not None:
            return 0
        return int(np.argmax(pc.list_value_length(self._samples.with_format("arrow")[:]["pages"])))

    def shuffled(self, position: int, seed: int) -> int:
        """The index at a position that counts through the epochs, each of which has its own order."""
        epoch, place = divmod(position, len(self))
        if self._order[0] != (name := f"{seed}/{epoch}"):
            if len(self) > LARGE:
                self._order = (name, np.random.default_rng([seed, epoch]).permutation(len(self)))
            else:
                self._order = (name, Random(name).sample(range(len(self)), len(self)))
        return int(self._order[1][place])

    def read(self, index: int, max_pages: int | None = None, target: list[int] | None = None) -> Sample:
        """`target` spares the tokeniser a sample that was read before."""
        pages = self._samples[index]["pages"] if self._singles is None else [int(self._singles[index])]
        name = f"{self.folder}: sample {index} of {self._split}"
        if not pages or not all(page is not None and 0 <= page < len(self._labels) for page in pages):
            raise InputError(
                f"{name} lists the pages {pages!r:.60}, of {len(self._labels)}; make the set again"
            )
        rows = [self._labels[page] for page in pages[:max_pages]]
        try:
            if not all(min(row["width"] or 0, row["height"] or 0) > 0 for row in rows):
                raise InputError("a page has no width or height; make the set again")
            blocks = sample_blocks(rows, sees_next_page=not self._model.separates_pages)
            tags = frozenset(tag for row in rows for tag in row["tags"])
            sizes = [(row["width"], row["height"]) for row in rows]
            return replace(Sample.of(self._model, pages[:max_pages], blocks, sizes, target), tags=tags)
        except InputError as error:
            raise InputError(f"{name} (from {rows[0]['source']}): {error}") from None

    def images(self, sample: Sample) -> list[Image.Image]:
        """Opened but not decoded. Their `info` has a `name` for errors, and the bytes of the `file`."""
        images: list[Image.Image] = []
        for page in sample.pages:
            row, labels = self._images[page], self._labels[page]
            name = f"{self.folder}: row {page} of pages ({row['source']})"
            encoded = (row["image"] or {}).get("bytes") or b""
            try:
                image = Image.open(io.BytesIO(encoded))
            except (OSError, Image.DecompressionBombError):
                raise InputError(f"{name}: its image cannot be read; make or copy the set again") from None
            if image.size != (labels["width"], labels["height"]):
                raise InputError(f"{name}: width and height are not its image's; make the set again")
            image.info |= {"name": name, "file": encoded}
            images.append(image)
        return images
