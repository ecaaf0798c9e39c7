"""Present one data set as a model's training samples, reading labels and images only on demand."""

import io
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Self

import numpy as np
import pyarrow.compute as pc
from PIL import Image

from data_synth.join import sample_blocks
from train.batches import Sample
from ucr.dataset.format import DISAGREES
from ucr.dataset.sources import locate_dataset
from ucr.dataset.stored import Dataset, SampleList, open_dataset
from ucr.errors import InputError
from ucr.model.base import Model

LARGE = 10**6  # samples, past which Python's shuffle takes seconds and hundreds of megabytes


def select_samples(
    data: Dataset, split: str, tags: Collection[str] = (), *, keep_disagreeing: bool = False
) -> SampleList:
    """Return the samples of a split. With `tags`, keep only those that have a page with one of the tags."""
    pages, disagrees = data.pages, data.pages.has_tag([DISAGREES])
    if split == "pages":  # each page is a sample, unless it is held out
        is_wanted = pc.equal(pages.index["split"], "train").to_numpy() & ~pages.column("held_out")
        singles = np.flatnonzero(is_wanted & (keep_disagreeing | ~disagrees))
        samples = SampleList(singles, np.arange(len(singles) + 1))
    elif split in data.samples:
        samples = data.samples[split]
    else:
        raise InputError(f"{data.folder} has no split={split}; it has pages, {', '.join(data.samples)}")
    if not len(samples) and disagrees.any():
        raise InputError(
            f"{data.folder} has no samples in split={split}, because its pages are tagged `{DISAGREES}`; "
            "label them anew, or train on them with split=pages keep_disagreeing=true"
        )
    if tags and not len(samples := samples.where(samples.count(pages.has_tag(tags)[samples.pages]) > 0)):
        raise InputError(
            f"{data.folder} has no page tagged {' or '.join(tags)} in split={split}; "
            "grade it with `python -m data_synth +recipe=curate checkpoint=MODEL`, or set tags=[]"
        )
    return samples


class Samples:
    def __init__(self, model: Model, data: Dataset, split: str, samples: SampleList) -> None:
        if not len(samples):
            raise InputError(
                f"{data.folder} has no samples left in split={split}; choose another set or split"
            )
        self.folder, self._model, self._split = data.folder, model, split
        self._pages, self._samples = data.pages, samples
        self._order: tuple[str, Sequence[int] | np.ndarray] = ("", [])

    @classmethod
    def open(cls, model: Model, source: Path, split: str, tags: Collection[str] = ()) -> Self:
        data = open_dataset(locate_dataset(source))
        return cls(model, data, split, select_samples(data, split, tags))

    def __len__(self) -> int:
        return len(self._samples)

    def with_most_pages(self) -> int:
        return int(np.argmax(self._samples.sizes))

    def shuffled(self, position: int, seed: int) -> int:
        """Return the sample index at `position`, which counts across epochs. Each epoch has its own order."""
        epoch, place = divmod(position, len(self))
        if self._order[0] != (name := f"{seed}/{epoch}"):
            if len(self) > LARGE:
                self._order = (name, np.random.default_rng([seed, epoch]).permutation(len(self)))
            else:
                self._order = (name, Random(name).sample(range(len(self)), len(self)))
        return int(self._order[1][place])

    def read(self, index: int, max_pages: int | None = None, target: list[int] | None = None) -> Sample:
        """Read and tokenise a sample. Pass the `target` of an earlier read to avoid tokenising it again."""
        pages = self._samples[index]
        name = f"{self.folder}: sample {index} of {self._split}"
        if not pages:
            raise InputError(f"{name} has no page; make the set again")
        rows = [self._pages.row(page) for page in pages[:max_pages]]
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
        """Open a sample's images without decoding them.

        Each image's `info` has a `name` for error messages, and the bytes of its `file`.
        """
        images: list[Image.Image] = []
        for page in sample.pages:
            row, encoded = self._pages.row(page), self._pages.image(page)
            name = f"{self.folder}: row {page} of pages ({row['source']})"
            try:
                image = Image.open(io.BytesIO(encoded))
            except (OSError, Image.DecompressionBombError):
                raise InputError(f"{name}: its image cannot be read; make or copy the set again") from None
            if image.size != (row["width"], row["height"]):
                raise InputError(f"{name}: width and height are not its image's; make the set again")
            image.info |= {"name": name, "file": encoded}
            images.append(image)
        return images
