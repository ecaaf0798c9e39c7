"""Unlimited-Horizon decoding: what one chunk hands to the next.

The parts are A, the prompt marker of the chunk's last own page; B, the end of that page's image; C, the
look-ahead page; and D, the end of the text. The next chunk is A, B, C, its new pages, D and a forced marker.
Keys are not rotated again, since page2d positions do not depend on where a page stands.

Where pages are separate, no page's prompt reads another's, so only D is handed on and nothing looks ahead.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ucr.attention.cache import Cache, Rows
from ucr.attention.layout import CARRIED
from ucr.attention.ranges import lookback
from ucr.model.config import ModelConfig


def has_horizon(config: ModelConfig) -> bool:
    attention = config.decoder.attention
    return attention.scheme.separates_pages or (
        attention.visibility.selects and attention.scheme.counts_pages
    )


def looks_ahead(config: ModelConfig) -> bool:
    return has_horizon(config) and not config.decoder.attention.scheme.separates_pages


def border(cache: Cache, page: int) -> np.ndarray:
    """Return the indices of A, B and C, if `page` is the last own page, or none if it is too short for B."""
    config, (start, end) = cache.config, cache.trunk.images[page]
    image_tail = end - config.window - end % config.block_size
    if image_tail < start:
        return np.empty(0, dtype=np.int64)
    return np.append(start - 1, np.arange(image_tail, cache.trunk.images[page + 1][1]))


@dataclass(frozen=True)
class Carry:
    page: int  # the page of A, B and D; its parity is in their keys, so the count goes on from it
    head_tokens: list[int]  # A, B and C
    head: Rows
    tail_tokens: list[int]  # D
    tail: Rows

    @classmethod
    def of(cls, cache: Cache, prompt: list[int], last_page: list[int]) -> Self:
        """Take the carry from a finished chunk's cache, in which the border is pinned.

        `last_page` holds the tokens since the last page marker.
        """
        tail, end = last_page[-lookback(cache.config) :], cache.trunk.length
        head_tokens = [prompt[index] for index in cache.pinned]
        rows = cache.take(cache.pinned), cache.take(np.arange(end - len(tail), end))
        return cls(cache.trunk.page, head_tokens, rows[0], tail, rows[1])

    def prompt(self, new_pages: list[int]) -> list[int]:
        """Return the next chunk's prompt.

        It holds placeholders for D, in which an image token would otherwise count as an image.
        """
        return self.head_tokens + new_pages + [CARRIED] * len(self.tail_tokens)

    @property
    def nbytes(self) -> int:
        return self.head.nbytes + self.tail.nbytes

    def to_tensors(self) -> dict[str, Tensor]:
        tensors = {"page": torch.tensor(self.page)}
        for name in ("head", "tail"):
            tensors[f"{name}.tokens"] = torch.tensor(getattr(self, f"{name}_tokens"), dtype=torch.long)
            tensors |= {f"{name}.{x.name}": getattr(getattr(self, name), x.name) for x in fields(Rows)}
        return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], device: torch.device) -> Self:
        def part(name: str) -> tuple[list[int], Rows]:
            rows = Rows(*(tensors[f"{name}.{x.name}"].to(device) for x in fields(Rows)))
            return tensors[f"{name}.tokens"].tolist(), rows

        return cls(int(tensors["page"]), *part("head"), *part("tail"))
