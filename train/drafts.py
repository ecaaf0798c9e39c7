"""The loss of progressive multi-token prediction (P-MTP), which trains the draft block.

A packed sequence has T tokens, of which this rank has N supervised ones. The draft depth is K. q(t, k) is the
probability that depth k of the chain from t gives to the label at t + k, and depth 0 is the decoder. The
paper's equations were not available, so docs/hpd.md says which details are reconstructed.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from train.batches import IGNORE
from train.logits import losses_and_hits
from ucr.attention.shards import Shards
from ucr.model.decoder import Decoder

GATE_BASE, GATE_SENSITIVITY = 0.3, 2.0  # published; the second is λ


def chain_labels(labels: Tensor, depth: int) -> Tensor:
    """Turn labels [T] into the labels [T, K + 1] of the chain that starts at each token.

    A chain stops at the first IGNORE, which ends every branch and every sample.
    """
    ahead = F.pad(labels, (0, depth), value=IGNORE).unfold(0, depth + 1, 1)
    return ahead.where((ahead == IGNORE).cumsum(1) == 0, IGNORE)


def progressive_weights(losses: Tensor) -> Tensor:
    """Turn the losses -log q [T, K + 1] into the weights ω₁ω₂ [T, K + 1].

    ω₁ is the probability that the chain gets this far. ω₂ is the product of the same label's probabilities
    from each nearer start.
    """
    path = losses.cumsum(1) - losses
    nearer = torch.zeros_like(losses)
    for k in range(1, losses.shape[1]):
        nearer[:-1, k] = nearer[1:, k - 1] + losses[1:, k - 1]
    return (-path - nearer).exp()


def draft_sums(
    decoder: Decoder,
    hidden: Tensor,
    losses: Tensor,
    labels: Tensor,
    supervised: Tensor,
    shards: Shards,
    *,
    progressive: bool,
) -> tuple[Tensor, Tensor]:
    """Return the summed, weighted loss of depths 1 to K, and how many chains [K] are right to each depth.

    `hidden` [N, C] and `losses` [N] are the decoder's at this rank's `supervised` indices. `labels` is [T].
    """
    block, config = decoder.mtp, decoder.config.mtp
    assert block and config
    chains = chain_labels(labels, config.depth)[shards.mine]
    tokens = len(chains)
    chains, by_depth, hits = chains[supervised], [losses], []
    for fed, wanted in zip(chains.T, chains.T[1:], strict=False):
        inputs = hidden, decoder.embed_text(fed.clamp(min=0))
        hidden = checkpoint(block, *inputs, use_reentrant=False) if decoder.checkpointing else block(*inputs)
        loss, hit = losses_and_hits(decoder, hidden, wanted)
        by_depth.append(loss)
        hits.append(hit)
    losses, right = torch.stack(by_depth, 1), torch.stack(hits).cumprod(0).sum(1)
    if not progressive:
        return losses[:, 1:].sum(), right
    with torch.no_grad():  # otherwise the model could lower its loss by lowering the weights
        placed = losses.new_zeros(tokens, config.depth + 1).index_put((supervised,), losses)
        # ω₂ looks up to K tokens ahead, and those may be on another rank.
        weights = progressive_weights(shards.gather(placed))[shards.mine][supervised]
    return (weights * losses)[:, 1:].sum(), right


def confidence_gate(loss: float, depth: int) -> float:
    """Return the paper's confidence threshold δ for a model that has converged to this loss."""
    return math.exp(min(0.0, math.log(GATE_BASE) + GATE_SENSITIVITY * loss / depth))
