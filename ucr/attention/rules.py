"""The rules: the key ranges that a query reads, and the blocks that SR-SWA may add to them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ucr.attention.config import AttentionConfig
from ucr.attention.layout import Layout


def reference_end(config: AttentionConfig, layout: Layout) -> Tensor:
    """Keys of the sample before this index [T] never slide out of view. It is all that tells rules apart."""
    if config.rule == "full":
        return layout.index + 1
    return layout.prompt_end if config.rule == "rswa" else layout.start


def key_ranges(config: AttentionConfig, layout: Layout) -> Tensor:
    """Half-open ranges [T, 2, 2] for each query: the reference, then the window."""
    end = layout.index + 1
    border = torch.minimum(reference_end(config, layout), end)
    window_start = torch.maximum(border, end - config.window)
    return torch.stack([layout.start, border, window_start, end], dim=-1).view(-1, 2, 2)


@dataclass(frozen=True)
class Candidates:
    """The blocks of a row, and the run of them from which each query may select."""

    starts: Tensor  # [B], the first token of each complete block
    first: Tensor  # [T], index into starts
    end: Tensor  # [T], one past the last candidate


def block_starts(config: AttentionConfig, layout: Layout) -> Tensor:
    """The first tokens of the blocks that these tokens complete. Each sample is cut from its own start."""
    completes = (layout.index - layout.start + 1) % config.block_size == 0
    return layout.index[completes] + 1 - config.block_size


def page_gate(config: AttentionConfig, layout: Layout, starts: Tensor) -> Candidates:
    """Remote blocks that hold image tokens of the query's page or, if there is none, all remote blocks."""
    sample_first = torch.searchsorted(starts, layout.start)
    # A block is remote once its first token has left the window.
    remote_end = torch.searchsorted(starts, layout.index - config.window, right=True).maximum(sample_first)
    if not config.page_gate:
        return Candidates(starts, sample_first, remote_end)
    own_first = sample_first + (layout.image_start - layout.start) // config.block_size
    own_end = torch.searchsorted(starts, layout.image_end).minimum(remote_end)
    has_own = own_first < own_end
    return Candidates(starts, own_first.where(has_own, sample_first), own_end.where(has_own, remote_end))
