"""The sieve's recall: the share of the offered blocks' dense attention that falls on the selected blocks.

Shapes: T tokens, Q queries among them, B blocks, K selected ones.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ucr.attention.config import AttentionConfig
from ucr.attention.gate import page_gate
from ucr.attention.observing import Attended, block_masses, range_mask, summed_weights

QUERIES = 128  # sampled from each row


def recall_sums(masses: Tensor, selected: Tensor) -> Tensor:
    """Return the attention mass [Q, B] that a selection [Q, K] misses, and the total. -1 means no block."""
    missed = F.pad(masses, (1, 0)).scatter(1, selected + 1, 0)
    return torch.stack([missed.sum(), masses.sum()])


def mean_recall(sums: Tensor) -> float:
    """Return the mean recall from each layer's `recall_sums` [layers, 2]. With no blocks offered, it is 1."""
    missed, total = sums.double().T
    return 1 - float((missed / total.clamp(min=1e-30)).mean())


@torch.no_grad()
def dense_recall_sums(config: AttentionConfig, attended: Attended) -> Tensor:
    """Return a layer's `recall_sums` over a row's output, as if it read all offered blocks with no bias.

    This neither synchronises with the device nor draws a random number. The sums add up over heads, and so
    over ranks.
    """
    layout, selection, size = attended.layout, attended.selection, config.block_size
    assert selection is not None
    if not len(starts := selection.starts):
        return torch.zeros(2, device=starts.device)
    gate = page_gate(config, layout, starts)
    queries, stands_for = _evenly_spaced((gate.first < gate.end) & (layout.index >= layout.output_start))
    first, end, block = (
        gate.first[queries],
        gate.end[queries],
        torch.arange(len(starts), device=starts.device),
    )
    offered = (first[:, None] <= block) & (block < end[:, None])
    # A query's blocks on offer are adjacent, so they are one more range.
    low = starts[first.clamp(max=len(starts) - 1)]
    offer, bounds = torch.stack([low, low + (end - first) * size], dim=1), attended.ranges.bounds[queries]
    mask = range_mask(torch.cat([bounds, offer[:, None]], dim=1), len(layout))
    masses = block_masses(summed_weights(attended.q[queries], attended.k, mask), bounds, starts, size)
    return recall_sums(masses * offered * stands_for[:, None], selection.index[queries])


def _evenly_spaced(is_wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Pick every n-th of the wanted tokens [T].

    Return QUERIES indices, and how many tokens each stands for, which is 0 for padding.
    """
    counts = is_wanted.cumsum(0)
    stride = (counts[-1] + QUERIES - 1) // QUERIES
    places = torch.arange(QUERIES, device=counts.device) * stride
    queries = torch.searchsorted(counts, places + 1).clamp(max=len(counts) - 1)
    return queries, stride * (places < counts[-1])
