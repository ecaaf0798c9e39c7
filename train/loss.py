"""The papers' objective: next-token cross-entropy, plus the balance loss of the MoE layers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from train.batches import IGNORE, Row, Totals
from ucr.model.base import Model
from ucr.model.decoder import Decoder

LOGIT_CHUNK = 4096  # tokens; the logits of a whole row would be T x vocabulary


class NextToken(nn.Module):
    """Returns a row's share of the step's objective, and of each figure to log. Shares add up over rows."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, row: Row, totals: Totals) -> tuple[Tensor, dict[str, Tensor]]:
        decoder = self.model.decoder
        with _routing(decoder) as routes:
            hidden = decoder(decoder.embed(row.ids, row.is_image, self.image_features(row)), row.layout)

        supervised = row.labels != IGNORE
        chunks = zip(
            hidden[supervised].split(LOGIT_CHUNK), row.labels[supervised].split(LOGIT_CHUNK), strict=True
        )
        sums = [checkpoint(_loss_and_hits, decoder, *chunk, use_reentrant=False) for chunk in chunks]
        loss, accuracy = torch.stack(sums).sum(0) / totals.supervised_tokens
        figures = {"loss": loss, "accuracy": accuracy}
        if not (routes and decoder.config.moe):
            return loss, figures
        lengths = row.ids.new_tensor([len(sample) for sample in row.samples])
        balance = torch.stack([balance_loss(*route, lengths) for route in routes]).sum() / totals.samples
        return loss + decoder.config.moe.balance_weight * balance, figures | {"balance_loss": balance}

    def image_features(self, row: Row) -> Tensor:
        # Neighbours with as many pages are prepared alike, so they can share passes of the encoder.
        runs = groupby(row.images, key=len)
        return torch.cat(
            [self.model.encode([x for images in run for x in images], pages) for pages, run in runs]
        )


def balance_loss(logits: Tensor, chosen: Tensor, lengths: Tensor) -> Tensor:
    """Σ_e f_e · P_e, summed over samples. Taking it per sample keeps it independent of packing.

    The gate's logits are [T, experts], its chosen experts [T, k], and the samples' lengths [S].
    """
    experts, per_token = logits.shape[1], chosen.shape[1]
    sample = torch.repeat_interleave(lengths)

    def mean_by_sample(x: Tensor) -> Tensor:
        return x.new_zeros(len(lengths), experts).index_add(0, sample, x) / lengths[:, None]

    load = mean_by_sample(torch.zeros_like(logits).scatter(1, chosen, experts / per_token))
    return (load * mean_by_sample(logits.softmax(-1))).sum()


def _loss_and_hits(decoder: Decoder, hidden: Tensor, labels: Tensor) -> Tensor:
    logits = decoder.logits(hidden)
    return torch.stack(
        [F.cross_entropy(logits, labels, reduction="sum"), (logits.argmax(-1) == labels).sum()]
    )


@contextmanager
def _routing(decoder: Decoder) -> Iterator[list[tuple[Tensor, Tensor]]]:
    """Collect each MoE gate's logits and choices, which transformers' block does not return."""
    routes: list[tuple[Tensor, Tensor]] = []
    with ExitStack() as hooks:
        for name, gate in decoder.named_modules():
            if name.endswith(".mlp.gate"):
                hooks.enter_context(
                    gate.register_forward_hook(lambda _, __, out: routes.append((out[0], out[2])))
                )
        yield routes
