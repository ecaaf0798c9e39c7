"""Where each token stands: in which sample, on which page, and how far into that page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import accumulate

import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """Some tokens of a row. Every field has shape [T], and indices count from the start of the row."""

    index: Tensor  # t
    start: Tensor  # the first token of its sample
    prompt_end: Tensor  # one past its sample's prompt, which is the reference of R-SWA
    page: Tensor  # g, from 1; 0 is no page (BOS, the instruction)
    offset: Tensor  # u, the number of earlier tokens of the sample with the same page
    image_start: Tensor  # its page's image tokens lie in [image_start, image_end), which may be empty
    image_end: Tensor

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, tokens: slice) -> "Layout":
        return Layout(*(getattr(self, field.name)[tokens] for field in fields(self)))

    def to(self, device: torch.device) -> "Layout":
        return Layout(*(getattr(self, field.name).to(device) for field in fields(self)))

    @staticmethod
    def pack(samples: Sequence["Layout"]) -> "Layout":
        """Put whole samples one after another in a row."""
        starts = [0, *accumulate(map(len, samples))]

        def join(name: str) -> Tensor:
            is_index = name not in ("page", "offset")
            return torch.cat(
                [getattr(sample, name) + is_index * at for sample, at in zip(samples, starts, strict=False)]
            )

        return Layout(*(join(field.name) for field in fields(Layout)))


class PageTracker:
    """Lays out one sample as it grows, by counting page markers.

    A marker belongs to the page that it opens. The count starts again after the last image token, so the
    k-th generated marker and the text after it belong to the page of the k-th image.
    """

    def __init__(self, prompt: Sequence[int], image_token: int, page_token: int | None) -> None:
        self.prompt_length = len(prompt)
        self.length = 0
        self._page_token = page_token
        self._page = 0
        self._page_sizes: Counter[int] = Counter()
        self._images: dict[int, tuple[int, int]] = {}
        self._images_end = 0
        page = 0
        for index, token in enumerate(prompt):
            page += token == page_token
            if token == image_token:
                self._images_end = index + 1
                if page:
                    self._images[page] = (self._images.get(page, (index,))[0], index + 1)

    def extend(self, tokens: Sequence[int]) -> Layout:
        """The layout of the sample's next tokens. The first ones are those of the prompt."""
        rows = []
        for index, token in enumerate(tokens, self.length):
            if index == self._images_end:
                self._page = 0
            self._page += token == self._page_token
            image = self._images.get(self._page, (0, 0))
            rows.append((index, 0, self.prompt_length, self._page, self._page_sizes[self._page], *image))
            self._page_sizes[self._page] += 1
        self.length += len(tokens)
        return Layout(*torch.tensor(rows).T.contiguous())
