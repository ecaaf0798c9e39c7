"""The attention behind each token of a transcript, reduced to what the page shows.

Shapes: T tokens, Q queries among them, L layers, P pages, K selected blocks.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ucr.attention.gate import page_gate
from ucr.attention.observing import Attended, block_masses, range_mask, summed_weights
from ucr.model.decoder import Decoder
from ucr.viewer.transcript import Transcript

IMAGE_KEYS, TEXT_KEYS = 64, 8  # how many of the strongest keys are kept individually
KINDS = ("selected blocks", "image in view", "prompt text", "output in view")  # every key is of one kind
QUERIES = 128  # queries processed at a time


@dataclass(frozen=True)
class Weights:
    """Shares of some steps' attention, averaged over the heads. After the L layers comes their mean."""

    kinds: Tensor  # [Q, L + 1, KINDS]
    pages: Tensor  # [Q, L + 1, P], on each page's image tokens
    keys: Tensor  # [Q, L + 1, IMAGE_KEYS + TEXT_KEYS], indices of tokens; -1 is none
    key_shares: Tensor
    blocks: Tensor  # [Q, L, K], the first token of each; -1 is none
    block_shares: Tensor
    ranges: Tensor  # [Q, R, 2], which are in view whatever the sieve selects
    offered: Tensor  # [Q], the number of blocks
    probabilities: Tensor  # [Q], of the token that was written


@torch.inference_mode()
def weigh(decoder: Decoder, transcript: Transcript) -> Iterator[Weights]:
    """Yield the attention of a transcript's steps in order, recomputed in one teacher-forced pass."""
    device, config = decoder.device, decoder.config
    ids, layout = torch.tensor(transcript.tokens, device=device), transcript.layout.to(device)
    is_prompt = layout.index < len(transcript.prompt.tokens)
    is_image = (ids == config.image_token) & is_prompt
    layers: list[Attended] = []
    with decoder.observed_by(layers.append):
        hidden = decoder(decoder.embed(ids, is_image, transcript.features), layout)

    counts = torch.tensor([len(cells) for cells in transcript.prompt.cells], device=device)
    on_page = torch.zeros(len(ids), len(counts), device=device)  # [T, P]
    on_page[is_image] = F.one_hot(torch.repeat_interleave(counts)).float()
    of_kind = torch.stack([is_image, is_prompt & ~is_image, ~is_prompt], dim=1).float()  # [T, 3]
    offered = torch.zeros_like(ids)
    if selection := layers[0].selection:
        gate = page_gate(config.attention, layout, selection.starts)
        offered = gate.end - gate.first

    for queries in ids.new_tensor([step.query for step in transcript.steps]).split(QUERIES):
        ranges = layers[0].ranges.bounds[queries]
        is_in_view = range_mask(ranges, len(ids)) == 0
        rows, blocks, mean = [], [], torch.zeros(len(queries), len(ids), device=device)
        for attended in layers:
            weights = _weights(attended, queries)
            mean += weights / len(layers)
            rows.append(_summary(weights, is_in_view, is_image, of_kind, on_page))
            blocks.append(_blocks(attended, queries, weights))
        rows.append(_summary(mean, is_in_view, is_image, of_kind, on_page))
        probabilities = decoder.logits(hidden[queries]).softmax(-1).gather(1, ids[queries + 1, None])[:, 0]
        by_layer = [torch.stack(x, dim=1) for x in (*zip(*rows, strict=True), *zip(*blocks, strict=True))]
        yield Weights(*(x.cpu() for x in (*by_layer, ranges, offered[queries], probabilities)))


def _weights(attended: Attended, queries: Tensor) -> Tensor:
    """Return the mean weights [Q, T] over heads, skipping the keys that none of these queries reads."""
    mask = attended.mask(queries)
    is_read, weights = mask.isfinite().any(0), torch.zeros_like(mask)
    weights[:, is_read] = summed_weights(attended.q[queries], attended.k[is_read], mask[:, is_read])
    return weights / attended.q.shape[1]


def _summary(
    weights: Tensor, is_in_view: Tensor, is_image: Tensor, of_kind: Tensor, on_page: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return one layer's `kinds`, `pages`, `keys` and `key_shares`."""
    kinds = torch.cat([(weights * ~is_in_view).sum(1, keepdim=True), (weights * is_in_view) @ of_kind], dim=1)
    strongest = [
        F.pad(weights * is_wanted, (0, count)).topk(count)  # a sequence may have fewer tokens
        for is_wanted, count in ((is_image, IMAGE_KEYS), (~is_image, TEXT_KEYS))
    ]
    shares, keys = (torch.cat(x, dim=1) for x in zip(*strongest, strict=True))
    return kinds, weights @ on_page, keys.where(shares > 0, -1), shares


def _blocks(attended: Attended, queries: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return one layer's `blocks` and `block_shares`."""
    if (selection := attended.selection) is None:
        return queries.new_zeros(len(queries), 0), weights[:, :0]
    starts, index = selection.starts, selection.index[queries]
    masses = block_masses(weights, attended.ranges.bounds[queries], starts, selection.block_size)
    return F.pad(starts, (1, 0), value=-1)[index + 1], F.pad(masses, (1, 0)).gather(1, index + 1)
