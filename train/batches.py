"""Training samples, and the packed sequences (rows) that a step trains on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Protocol

import torch
from PIL.Image import Image
from torch import Tensor

from ucr.attention.layout import Layout
from ucr.document import Block
from ucr.model.base import Model
from ucr.model.pixels import PageViews
from ucr.model.processor import Size
from ucr_kernels.transfer import upload

IGNORE = -100


class Measured(Protocol):
    @property
    def supervised(self) -> int: ...
    @property
    def page_count(self) -> int: ...
    def __len__(self) -> int: ...


@dataclass(frozen=True)
class Sample:
    pages: list[int]  # indices into the data set's `pages` split
    blocks: list[list[Block]]
    prompt: list[int]
    target: list[int]  # tokenised apart from the prompt, so that no token spans the two
    tags: frozenset[str] = frozenset()  # the union of its pages' tags
    child_token: int | None = None  # set if the target is forked
    separator: int | None = None  # the page marker, set if the model separates pages

    @staticmethod
    def of(
        model: Model,
        pages: list[int],
        blocks: list[list[Block]],
        sizes: Sequence[Size],
        target: list[int] | None = None,
    ) -> "Sample":
        forks = model.config.decoder.forks
        child_token = forks.child_token if forks else None
        separator = model.config.decoder.page_token if model.separates_pages else None
        prompt, target = model.prompt(sizes), target or model.target(blocks)
        return Sample(pages, blocks, prompt, target, child_token=child_token, separator=separator)

    @property
    def labels(self) -> list[int]:
        """Return the target with IGNORE at each <CHILD>, which the engine injects rather than samples.

        Page separators are injected too. The model learns to end each page with EOS, as it would end a single
        page.
        """
        labels = [IGNORE if token == self.child_token else token for token in self.target]
        if self.separator is None:
            return labels
        end = self.target[-1]
        return [IGNORE, *(end if token == self.separator else token for token in labels[1:])]

    @property
    def supervised(self) -> int:
        return len(self.target) - self.labels.count(IGNORE)

    @property
    def page_count(self) -> int:
        return len(self.pages)

    def __len__(self) -> int:
        return len(self.prompt) + len(self.target)


@dataclass(frozen=True)
class PreparedPage:
    """A page that is ready for the encoder. If another rank encodes it, only its size is set."""

    size: Size
    views: PageViews | None = None
    features: Tensor | None = None  # in place of the views, if the feature cache has them
    entry: Path | None = None  # its path in the feature cache

    def map(self, change: Callable[[Tensor], Tensor]) -> "PreparedPage":
        views = None if self.views is None else self.views.map(change)
        return replace(self, views=views, features=None if self.features is None else change(self.features))


# the pages of each sample; an image may be opened but not yet decoded
RowImages = Sequence[Sequence[Image | PreparedPage]]


@dataclass(frozen=True)
class Row:
    """A packed sequence: whole samples one after another, T tokens in all, with no padding."""

    samples: Sequence[Sample]
    images: RowImages  # these stay on the host until they are encoded
    ids: Tensor  # [T]
    labels: Tensor  # [T], the next token where it is supervised, else IGNORE
    is_image: Tensor  # [T]
    layout: Layout

    @staticmethod
    def pack(model: Model, samples: Sequence[Sample], images: RowImages) -> "Row":
        return Row.on_host(model, samples, images).to(model.decoder.device)

    @staticmethod
    def on_host(model: Model, samples: Sequence[Sample], images: RowImages) -> "Row":
        decoder, ids, labels = model.decoder, [], []
        for sample in samples:
            ids += sample.prompt + sample.target
            labels += [IGNORE] * (len(sample.prompt) - 1) + sample.labels + [IGNORE]
        layout = Layout.pack([decoder.lay_out(sample.prompt, sample.target) for sample in samples])
        tokens = torch.tensor(ids)
        is_image = (tokens == decoder.config.image_token) & (layout.index < layout.prompt_end)
        return Row(samples, images, tokens, torch.tensor(labels), is_image, layout)

    def to(self, device: torch.device) -> "Row":
        """Copy the tensors to the device without blocking the host. The images stay on the host."""
        return replace(replace(self, images=()).map(lambda x: upload(x, device)), images=self.images)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Row":
        """Return a copy with `change` applied to every tensor, including those of prepared pages."""
        images = [
            [x.map(change) if isinstance(x, PreparedPage) else x for x in pages] for pages in self.images
        ]
        layout = Layout(*(change(getattr(self.layout, field.name)) for field in fields(Layout)))
        tensors: dict[str, Any] = {name: change(x) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, images=images, layout=layout, **tensors)


@dataclass(frozen=True)
class Totals:
    """Counts over all rows of an optimiser step, on all ranks. Losses are divided by these."""

    tokens: int
    supervised_tokens: int
    samples: int
    pages: int
    longest_sample: int

    @staticmethod
    def of(samples: Sequence[Measured]) -> "Totals":
        return Totals(
            tokens=sum(map(len, samples)),
            supervised_tokens=sum(sample.supervised for sample in samples),
            samples=len(samples),
            pages=sum(sample.page_count for sample in samples),
            longest_sample=max(map(len, samples)),
        )
