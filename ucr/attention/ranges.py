"""Computes the key ranges that each query reads, from a rule and a token layout."""

import torch
from torch import Tensor

from ucr.attention.config import AttentionConfig
from ucr.attention.layout import Layout

# Where pages are separate, the previous page stays visible for this many output tokens. That is enough to
# show what a page break cut, and does not disturb a pretrained model.
LOOKBACK = 128


def key_ranges(config: AttentionConfig, layout: Layout) -> Tensor:
    """Return each query's half-open ranges [T, R, 2]: the reference, the trunk's window and a child's own.

    A child keeps what the trunk read just before its <FORK>, so its header never slides out of view.
    """
    bounds = _own_page(config, layout) if config.scheme.separates_pages else _whole_sample(config, layout)
    if (is_child := layout.is_child).any():
        own = layout.branch_start.maximum(layout.index + 1 - config.visibility.window)
        bounds += [own, (layout.index + 1).where(is_child, own)]
    return torch.stack(bounds, dim=-1).view(len(layout), -1, 2)


def lookback(config: AttentionConfig) -> int:
    """Return how many of a page's last output tokens the next page's output can read."""
    return min(config.window, LOOKBACK) if config.scheme.separates_pages else config.window


def _whole_sample(config: AttentionConfig, layout: Layout) -> list[Tensor]:
    rule, end = config.visibility, layout.trunk_end
    border = torch.minimum(rule.reference_end(layout), end)
    return [layout.start, border, torch.maximum(border, end - rule.window), end]


def _own_page(config: AttentionConfig, layout: Layout) -> list[Tensor]:
    """Return the range bounds where pages are separate.

    A prompt token reads its own page's prompt so far. The window slides over the output alone.
    """
    rule, end = config.visibility, layout.trunk_end
    is_output = end > layout.output_start
    window_start = torch.minimum(layout.page_output_start, end - lookback(config))
    window_start = window_start.maximum(end - rule.window).maximum(layout.output_start)
    bounds = (bound for span in rule.page_reference(layout) for bound in span)
    reference = [bound.minimum(window_start).where(is_output, end) for bound in bounds]  # no key counts twice
    # The marker that opens a page's prompt lies before `prompt_start`, and reads only itself.
    return [*reference, window_start.where(is_output, layout.prompt_start.minimum(layout.index)), end]
