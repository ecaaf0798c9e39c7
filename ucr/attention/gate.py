"""The page gate of SR-SWA: the blocks from which a query may select."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ucr.attention.config import AttentionConfig
from ucr.attention.layout import Layout, Place, Span


@dataclass(frozen=True)
class Candidates:
    """The blocks of a packed sequence, and the contiguous run of them from which each query may select."""

    starts: Tensor  # [B], the first token of each complete block
    first: Tensor  # [T], index into starts
    end: Tensor  # [T], one past the last candidate


def block_starts(config: AttentionConfig, layout: Layout) -> Tensor:
    """Return the first index of each block that these tokens complete.

    Blocks are counted from the start of each sample's trunk.
    """
    completes = ((layout.index - layout.start + 1) % config.block_size == 0) & ~layout.is_child
    return layout.index[completes] + 1 - config.block_size


def page_gate(config: AttentionConfig, layout: Layout, starts: Tensor) -> Candidates:
    """Return each query's candidates: the remote blocks that hold image tokens of its page.

    A block is remote once it starts before the sliding window. If the query's page has no such block, all
    remote blocks are candidates. Where pages are separate, the candidates are the blocks inside the page's
    image, or without the gate those of every page's prompt, and only output tokens select.
    """
    if config.scheme.separates_pages:
        whole_prompt = layout.start, layout.output_start + 1 - config.block_size
        span = layout.image_blocks(config.block_size) if config.page_gate else whole_prompt
        first, end = (torch.searchsorted(starts, x) for x in span)
        return Candidates(starts, first, end.where(layout.trunk_end > layout.output_start, first))
    sample_first = torch.searchsorted(starts, layout.start)
    # A block is remote once its first token has left the window.
    remote_end = torch.searchsorted(starts, layout.trunk_end - config.window).maximum(sample_first)
    if not config.page_gate:
        return Candidates(starts, sample_first, remote_end)
    own_first = sample_first + (layout.image_start - layout.start) // config.block_size
    own_end = torch.searchsorted(starts, layout.image_end).minimum(remote_end)
    has_own = own_first < own_end
    return Candidates(starts, own_first.where(has_own, sample_first), own_end.where(has_own, remote_end))


def blocks_read(config: AttentionConfig, places: Sequence[Place]) -> tuple[float, float] | None:
    """Return the mean numbers of candidate blocks and of selected blocks for these tokens of one sample.

    Both are the same in every layer, since a router takes the best K of whatever it is offered.
    """
    if not (config.visibility.selects and places):
        return None
    layout = Layout.of(places)
    gate = page_gate(config, layout, torch.arange(0, int(layout.trunk_end.max()), config.block_size))
    offered = (gate.end - gate.first).double()
    return float(offered.mean()), float(offered.clamp(max=config.top_k).mean())


def selectable(config: AttentionConfig, layout: Layout, images: Mapping[int, Span]) -> Span:
    """Return the span of the trunk whose blocks these output tokens, or later ones, may still select.

    `images` gives each page's image tokens. No later token may open a page past the last of them.
    """
    pages, whole = layout.page.tolist(), (0, int(layout.trunk_end.max()))
    if not config.page_gate or not {*pages} <= images.keys():
        return whole
    last_start, last_end = images[max(images)]
    # Until a block of the last page is remote, its queries would fall back to the whole past.
    is_remote = last_start - last_start % config.block_size < layout.trunk_end.min() - config.window
    return (images[min(pages)][0], last_end) if is_remote else whole
