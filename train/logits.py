"""Apply the output head in chunks, because a whole row's logits would take T x vocabulary values."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from train.batches import IGNORE
from ucr.model.decoder import Decoder

LOGIT_CHUNK = 4096  # tokens


def supervised_places(labels: Tensor) -> Tensor:
    """Return the indices [N] of the `labels` [T] that are not IGNORE.

    A boolean mask would synchronise with the device at each use, in the backward pass too.
    """
    return (labels != IGNORE).nonzero()[:, 0]


def losses_and_hits(decoder: Decoder, hidden: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy [N] of states [N, C] against labels [N], and whether each is the argmax.

    A label that is IGNORE has no loss and is never a hit.
    """
    chunks = zip(hidden.split(LOGIT_CHUNK), labels.split(LOGIT_CHUNK), strict=True)
    found = [checkpoint(_of_chunk, decoder, *chunk, use_reentrant=False) for chunk in chunks]
    losses, hits = map(torch.cat, zip(*found, strict=True))
    return losses, hits


def _of_chunk(decoder: Decoder, hidden: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    logits = decoder.logits(hidden)
    return F.cross_entropy(logits, labels, reduction="none"), logits.argmax(-1) == labels
