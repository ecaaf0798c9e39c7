"""The token layout: each token's sample, branch and page, and its offset within that page."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

CARRIED = -1  # a placeholder in a prompt for a token carried over from the previous chunk's output
Place = tuple[int, ...]  # one token's fields of a Layout
Span = tuple[int, int]  # half-open


@dataclass(frozen=True)
class Layout:
    """The token layout of some tokens of a packed sequence.

    Every field has shape [T], and indices count from the start of the packed sequence. A sample's trunk is
    its prompt and its output or, if it forks, its prompt and its layout branch. The children follow.
    """

    index: Tensor  # its index in the packed sequence, t
    start: Tensor  # the first token of its sample
    prompt_end: Tensor  # one past its prompt, which is the reference of R-SWA
    page: Tensor  # its page number g, from 1; 0 is no page (BOS, the instruction)
    offset: Tensor  # u, the number of earlier tokens with the same page that its branch has or inherits
    image_start: Tensor  # its page's image tokens lie in [image_start, image_end), which may be empty
    image_end: Tensor
    branch_start: Tensor  # a child's <CHILD>; in the trunk, `start`
    fork: Tensor  # a child inherits the trunk before this index, where its <FORK> is; in the trunk, `start`
    # Where pages are separate, a token's prompt is that of its own page, without the marker.
    prompt_start: Tensor
    output_start: Tensor  # the first token of its sample's output
    page_output_start: Tensor  # the marker that opened its page's output

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, tokens: slice) -> "Layout":
        return Layout(*(getattr(self, field.name)[tokens] for field in fields(self)))

    def to(self, device: torch.device) -> "Layout":
        return Layout(*(getattr(self, field.name).to(device) for field in fields(self)))

    @cached_property
    def is_child(self) -> Tensor:
        return self.branch_start != self.start

    @cached_property
    def trunk_end(self) -> Tensor:
        """One past the last token of the trunk that each query may read."""
        return self.fork.where(self.is_child, self.index + 1)

    def image_blocks(self, size: int) -> tuple[Tensor, Tensor]:
        """Return the start and end of the whole blocks inside each token's page image, equal if none fits."""
        first = self.image_start + (self.start - self.image_start) % size
        end = self.image_end - (self.image_end - self.start) % size
        return first.where(first < end, self.prompt_end), end.where(first < end, self.prompt_end)

    @property
    def position(self) -> Tensor:
        """Each token's position in its sample.

        A <CHILD> takes the position of its <FORK>, so the positions of branches overlap.
        """
        return self.index - self.branch_start + self.fork - self.start

    @staticmethod
    def of(places: Sequence[Place]) -> "Layout":
        return Layout(*torch.from_numpy(np.array(places, dtype=np.int64).T.copy()))

    @staticmethod
    def pack(samples: Sequence["Layout"]) -> "Layout":
        """Concatenate the layouts of whole samples into the layout of a packed sequence."""
        starts = [0, *accumulate(map(len, samples))]

        def join(name: str) -> Tensor:
            is_index = name not in ("page", "offset")
            return torch.cat(
                [getattr(sample, name) + is_index * at for sample, at in zip(samples, starts, strict=False)]
            )

        return Layout(*(join(field.name) for field in fields(Layout)))


class PageTracker:
    """Computes the token layout of one branch as it grows, by counting page markers.

    A marker belongs to the page that it opens. The count starts again after the last image token, so the k-th
    generated marker and the text after it belong to the page of the k-th image. A later chunk of a document
    begins with the end of `context_page`, and both counts go on from there.

    With `separate`, each page's part of the prompt is a whole prompt, so it runs on past the page's image.

    A shallow copy of a tracker advances independently of the original.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        image_token: int,
        page_token: int | None,
        context_page: int = 0,
        *,
        separate: bool = False,
    ) -> None:
        self.prompt_length = len(prompt)
        self.length = self.branch_start = self.fork = 0  # `length` is the index of the next token
        # A chunk repeats the marker of its context page, unless pages are separate.
        self.page = context_page if separate else max(context_page - 1, 0)
        self.images: dict[int, Span] = {}  # each page's image tokens
        self._page_token, self._context_page, self._offset = page_token, context_page, 0
        self.prompts: dict[int, Span] = {}  # each page's prompt, if they are separate
        self.output_start = self._page_output_start = len(prompt) - separate * prompt.count(CARRIED)
        self._other_prompt = (0, 0 if separate else len(prompt))  # for a page that `prompts` lacks
        self._pages_end = 0
        pages = list(accumulate((token == page_token for token in prompt), initial=self.page))[1:]
        for index, (token, page) in enumerate(zip(prompt, pages, strict=True)):
            if token == image_token:
                self._pages_end = index + 1
                if page:
                    self.images[page] = (self.images.get(page, (index,))[0], index + 1)
        if separate:
            self._pages_end = self.output_start
            markers = [index for index, token in enumerate(prompt) if token == page_token]
            self.prompts = {pages[at]: (at + 1, end) for at, end in pairwise([*markers, self.output_start])}
        self._page_sizes = Counter(pages[: self._pages_end])

    def advance(self, token: int) -> Place:
        """Advance past one token, and return its fields of the layout."""
        index, is_output = self.length, self.length >= self._pages_end
        if index == self._pages_end:
            self.page, self._offset = self._context_page, self._page_sizes[self._context_page]
        if token == self._page_token:
            self.page += 1
            self._offset = self._page_sizes[self.page] if is_output else 0
            if is_output:
                self._page_output_start = index
        self.length += 1
        self._offset += 1
        image_start, image_end = self.images.get(self.page, (0, 0))
        prompt_start, prompt_end = self.prompts.get(self.page, self._other_prompt)
        return (
            index, 0, prompt_end, self.page, self._offset - 1, image_start, image_end,
            self.branch_start, self.fork, prompt_start, self.output_start, self._page_output_start,
        )  # fmt: skip

    def ahead(self, tokens: Sequence[int]) -> list[Place]:
        """Return the places that these tokens would take, without advancing the branch."""
        before = self.length, self.page, self._offset, self._page_output_start
        places = [self.advance(token) for token in tokens]
        self.length, self.page, self._offset, self._page_output_start = before
        return places

    def skip(self, tokens: Sequence[int]) -> None:
        """Advance past these tokens."""
        for token in tokens:
            self.advance(token)

    def extend(self, tokens: Sequence[int]) -> Layout:
        """Advance past these tokens and return their layout. The trunk's first tokens are the prompt."""
        return Layout.of([self.advance(token) for token in tokens])

    def child(self, first_index: int) -> "PageTracker":
        """Return the branch that starts if the next token is a <FORK>. It stays on the current page."""
        child = copy(self)
        if self.length == self._pages_end:
            child.page, child._offset = self._context_page, self._page_sizes[self._context_page]
        child.fork, child._page_token = self.length, None
        child.length = child.branch_start = first_index
        return child
