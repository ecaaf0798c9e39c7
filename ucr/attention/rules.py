"""The rules: the key ranges that a query reads, and the blocks that SR-SWA may add to them."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ucr.attention.config import AttentionConfig
from ucr.attention.layout import Layout, Span


def reference_end(config: AttentionConfig, layout: Layout) -> Tensor:
    """Keys of the sample before this index [T] never slide out of view. It is all that tells rules apart."""
    if config.rule == "full":
        return layout.index + 1
    return layout.prompt_end if config.rule == "rswa" else layout.start


def trunk_end(layout: Layout) -> Tensor:
    """One past the last token of the trunk that each query may read [T]."""
    return layout.fork.where(layout.is_child, layout.index + 1)


def key_ranges(config: AttentionConfig, layout: Layout) -> Tensor:
    """Half-open ranges [T, R, 2] for each query: the reference, the trunk's window, and a child's own.

    A child keeps what the trunk read just before its <FORK>, so its header never slides out of view.
    """
    end, reference = trunk_end(layout), reference_end(config, layout)
    border = torch.minimum(reference, end)
    bounds = [layout.start, border, torch.maximum(border, end - config.window), end]
    if (is_child := layout.is_child).any():
        own = layout.branch_start
        if config.rule != "full":
            own = own.maximum(layout.index + 1 - config.window)
        bounds += [own, (layout.index + 1).where(is_child, own)]
    return torch.stack(bounds, dim=-1).view(len(layout), -1, 2)


@dataclass(frozen=True)
class Candidates:
    """The blocks of a row, and the run of them from which each query may select."""

    starts: Tensor  # [B], the first token of each complete block
    first: Tensor  # [T], index into starts
    end: Tensor  # [T], one past the last candidate


def block_starts(config: AttentionConfig, layout: Layout) -> Tensor:
    """The first tokens of the blocks that these tokens complete. Each trunk is cut from its own start."""
    completes = ((layout.index - layout.start + 1) % config.block_size == 0) & ~layout.is_child
    return layout.index[completes] + 1 - config.block_size


def page_gate(config: AttentionConfig, layout: Layout, starts: Tensor) -> Candidates:
    """Remote blocks that hold image tokens of the query's page or, if there is none, all remote blocks."""
    sample_first = torch.searchsorted(starts, layout.start)
    # A block is remote once its first token has left the window.
    remote_end = torch.searchsorted(starts, trunk_end(layout) - config.window).maximum(sample_first)
    if not config.page_gate:
        return Candidates(starts, sample_first, remote_end)
    own_first = sample_first + (layout.image_start - layout.start) // config.block_size
    own_end = torch.searchsorted(starts, layout.image_end).minimum(remote_end)
    has_own = own_first < own_end
    return Candidates(starts, own_first.where(has_own, sample_first), own_end.where(has_own, remote_end))


def selectable(config: AttentionConfig, layout: Layout, images: Mapping[int, Span]) -> Span:
    """The part of the trunk whose blocks these output tokens, and any after them, may still select.

    `images` gives each page's image tokens. No later token may open a page past the last of them.
    """
    pages, whole = layout.page.tolist(), (0, int(trunk_end(layout).max()))
    if not config.page_gate or not {*pages} <= images.keys():
        return whole
    last_start, last_end = images[max(images)]
    # Until a block of the last page is remote, its queries would fall back to the whole past.
    is_remote = last_start - last_start % config.block_size < trunk_end(layout).min() - config.window
    return (images[min(pages)][0], last_end) if is_remote else whole
