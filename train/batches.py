"""From a data set to packed rows. A step's rows depend on the seed alone, not on the number of ranks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import torch
from datasets import DatasetDict
from PIL.Image import Image
from torch import Tensor

from data_synth.join import sample_blocks
from ucr.attention.layout import Layout
from ucr.document import Block
from ucr.errors import InputError
from ucr.model.base import Model

log = logging.getLogger(__name__)

IGNORE = -100


@dataclass(frozen=True)
class Sample:
    pages: list[int]  # rows of the split `pages`
    blocks: list[list[Block]]
    prompt: list[int]
    target: list[int]  # tokenised apart from the prompt, so that no token spans the two
    tags: frozenset[str] = frozenset()  # of any of its pages

    def __len__(self) -> int:
        return len(self.prompt) + len(self.target)


@dataclass(frozen=True)
class Row:
    """Whole samples, one after another, T tokens in all. There is no padding."""

    samples: Sequence[Sample]
    images: Sequence[Sequence[Image]]  # of each sample
    ids: Tensor  # [T]
    labels: Tensor  # [T], the next token where it is supervised, else IGNORE
    is_image: Tensor  # [T]
    layout: Layout

    @staticmethod
    def pack(model: Model, samples: Sequence[Sample], images: Sequence[Sequence[Image]]) -> "Row":
        decoder, ids, labels = model.decoder, [], []
        for sample in samples:
            ids += sample.prompt + sample.target
            labels += [IGNORE] * (len(sample.prompt) - 1) + sample.target + [IGNORE]
        layouts = [decoder.tracker(sample.prompt).extend(sample.prompt + sample.target) for sample in samples]
        layout = Layout.pack(layouts).to(decoder.device)
        tokens = torch.tensor(ids, device=decoder.device)
        is_image = (tokens == decoder.config.image_token) & (layout.index < layout.prompt_end)
        return Row(samples, images, tokens, tokens.new_tensor(labels), is_image, layout)


@dataclass(frozen=True)
class Totals:
    """Counts over all rows of an optimiser step, on all ranks. Losses are divided by these."""

    tokens: int
    supervised_tokens: int
    samples: int
    pages: int
    longest_sample: int

    @staticmethod
    def of(samples: Sequence[Sample]) -> "Totals":
        return Totals(
            tokens=sum(map(len, samples)),
            supervised_tokens=sum(len(sample.target) for sample in samples),
            samples=len(samples),
            pages=sum(len(sample.pages) for sample in samples),
            longest_sample=max(map(len, samples)),
        )


class SampleStream:
    """Shuffles each epoch, and fills each row until the next sample would not fit. Its state: `position`."""

    def __init__(self, model: Model, data: DatasetDict, split: str, row_tokens: int, seed: int) -> None:
        if split not in data or not len(data[split]):
            raise InputError(f"the data set has no samples in split={split}; it has {', '.join(data)}")
        self.position = 0  # samples taken so far, over all epochs
        self.skipped = 0
        self._model, self._seed = model, seed
        self._limit = min(row_tokens, model.config.decoder.context)
        self._row_tokens = row_tokens
        self._labels = data["pages"].remove_columns("image")
        self._images = data["pages"].select_columns("image")
        self._samples = data[split]
        self._singles: list[int] | None = None
        if split == "pages":  # each page is a sample, unless it is held out
            held_out = {page for pages in data["eval"]["pages"] for page in pages} if "eval" in data else ()
            self._singles = [page for page in range(len(data[split])) if page not in held_out]
        self._count = len(self._singles or self._samples)
        self._order: tuple[int, list[int]] = (-1, [])

    def next_row(self) -> list[Sample]:
        row: list[Sample] = []
        room, skipped_before = self._row_tokens, self.skipped
        while True:
            sample = self._sample_at(self.position)
            if len(sample) > self._limit:
                self._skip(sample, in_a_row=self.skipped - skipped_before + 1, found_any=bool(row))
            elif len(sample) > room:
                return row
            else:
                row.append(sample)
                room -= len(sample)
            self.position += 1

    def load(self, samples: Sequence[Sample]) -> Row:
        """Decode the images, which only the rank that trains on the row has to do."""
        images = [[x.convert("RGB") for x in self._images[sample.pages]["image"]] for sample in samples]
        return Row.pack(self._model, samples, images)

    def _sample_at(self, position: int) -> Sample:
        epoch, place = divmod(position, self._count)
        if self._order[0] != epoch:
            self._order = (epoch, Random(f"{self._seed}/{epoch}").sample(range(self._count), self._count))
        index = self._order[1][place]
        pages = [self._singles[index]] if self._singles else self._samples[index]["pages"]
        rows = [self._labels[page] for page in pages]
        try:
            blocks, tags = sample_blocks(rows), frozenset(tag for row in rows for tag in row["tags"])
            prompt = self._model.prompt([(row["width"], row["height"]) for row in rows])
            return Sample(pages, blocks, prompt, self._model.target(blocks), tags)
        except InputError as error:
            raise InputError(f"sample {index} of the data set: {error}") from None

    def _skip(self, sample: Sample, in_a_row: int, found_any: bool) -> None:
        fix = "raise trainer.row_tokens, or join fewer pages"
        if in_a_row >= 2 * self._count and not found_any:  # twice: the search may have begun mid-epoch
            raise InputError(f"every sample is longer than {self._limit:,} tokens; {fix}")
        if not self.skipped:
            log.warning(
                f"a sample of {len(sample):,} tokens is over the limit of {self._limit:,}. Such samples "
                f"are left out, never cut, and counted as skipped_samples; to keep them, {fix}"
            )
        self.skipped += 1
