"""The papers' objective: next-token cross-entropy, the MoE balance loss, and the draft block's loss."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn

from train.batches import IGNORE, Row, Totals
from train.drafts import draft_sums
from train.features import Features
from train.logits import losses_and_hits
from ucr.attention.ranges import key_ranges
from ucr.attention.shards import Shards
from ucr.model.base import Model
from ucr.model.decoder import Decoder


class NextToken(nn.Module):
    """Returns this rank's share of the step's objective, and of each figure to log. Shares add up."""

    def __init__(self, model: Model, link_weight: float = 1) -> None:
        """The marks by which the model's dialect links blocks count `link_weight` times."""
        super().__init__()
        self.model, self._link_weight = model, link_weight
        self._marks = model.tokenize("".join(model.dialect.variants))
        self.distribute(None, None)

    def distribute(self, group: dist.ProcessGroup | None, feature_cache: Path | None) -> None:
        """The ranks of `group` will be given the same rows, and each computes a part of their tokens."""
        self.group, self.image_features = group, Features(self.model, feature_cache, group)

    def forward(self, row: Row, totals: Totals) -> tuple[Tensor, dict[str, Tensor]]:
        decoder, shards = self.model.decoder, Shards.of(len(row.ids), self.group)
        mine = shards.mine
        before, inside = int(row.is_image[: mine.start].sum()), int(row.is_image[mine].sum())
        x = decoder.embed(row.ids[mine], row.is_image[mine], self.features(row)[before : before + inside])
        with _gate_logits(decoder) as routes:
            hidden = decoder(x, row.layout, shards)

        loss, figures = self.token_loss(row, hidden, shards, totals)
        spans = key_ranges(decoder.config.attention, row.layout[mine]).diff()
        figures["keys_in_ranges"] = spans.sum() / totals.tokens
        if not (routes and (moe := decoder.config.moe)):
            return loss, figures

        lengths = row.ids.new_tensor([len(sample) for sample in row.samples])
        chosen = [logits.detach().softmax(-1).topk(moe.experts_per_token).indices for logits in routes]
        balances = [balance_loss(*route, lengths, shards) for route in zip(routes, chosen, strict=True)]
        counts = torch.stack([x.flatten().bincount(minlength=moe.experts) for x in chosen])
        figures["balance_loss"] = torch.stack(balances).sum() / totals.samples
        # [MoE layers, experts], and 1 everywhere if the load is even
        figures["expert_load"] = counts * (moe.experts / moe.experts_per_token / totals.tokens)
        return loss + moe.balance_weight * figures["balance_loss"], figures

    def features(self, row: Row) -> Tensor:
        """[image tokens, C], of the whole row."""
        return self.image_features(row)

    def token_loss(
        self, row: Row, hidden: Tensor, shards: Shards, totals: Totals
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The part of the objective that reads this rank's final states [t, C]."""
        decoder, labels, count = self.model.decoder, row.labels[shards.mine], totals.supervised_tokens
        supervised = labels != IGNORE
        losses, hits = losses_and_hits(decoder, hidden := hidden[supervised], labels[supervised])
        figures = {"loss": losses.sum() / count, "accuracy": hits.sum() / count}
        objective = figures["loss"]
        if self._link_weight != 1:
            is_mark = torch.isin(labels[supervised], labels.new_tensor(self._marks))
            figures["link_loss"] = (losses * is_mark).sum() / count
            objective = objective + (self._link_weight - 1) * figures["link_loss"]
        if not trains_drafts(decoder):
            return objective, figures
        loss, right = draft_sums(decoder, hidden, losses, row.labels, shards)
        figures |= {"mtp_loss": loss / count, "mtp_accuracy": right / count}
        return objective + figures["mtp_loss"], figures


def trains_drafts(decoder: Decoder) -> bool:
    return decoder.mtp is not None and decoder.mtp.fc.weight.requires_grad


def balance_loss(logits: Tensor, chosen: Tensor, lengths: Tensor, shards: Shards | None = None) -> Tensor:
    """Σ_e f_e · P_e, summed over samples. Taking it per sample keeps it independent of packing.

    The gate's logits are [T, experts], its chosen experts [T, k], and the samples' lengths [S]. Of a shard,
    this is its share: f is counted over the whole sample, and P is summed over the shard's tokens.
    """
    experts, per_token = logits.shape[1], chosen.shape[1]
    sample = torch.repeat_interleave(lengths)[shards.mine if shards else slice(None)]

    def mean_by_sample(x: Tensor) -> Tensor:
        return x.new_zeros(len(lengths), experts).index_add(0, sample, x) / lengths[:, None]

    load = mean_by_sample(torch.zeros_like(logits).scatter(1, chosen, experts / per_token))
    if shards and shards.group:
        dist.all_reduce(load, group=shards.group)
    return (load * mean_by_sample(logits.softmax(-1))).sum()


@contextmanager
def _gate_logits(decoder: Decoder) -> Iterator[list[Tensor]]:
    """Collect each MoE gate's logits [T, experts], which neither transformers' block nor AutoEP's returns."""
    routes: list[Tensor] = []

    def keep(_: nn.Module, __: object, out: Tensor | tuple[Tensor, ...]) -> None:
        routes.append(out[0] if isinstance(out, tuple) else out)

    with ExitStack() as hooks:
        for name, gate in decoder.named_modules():
            if name.endswith((".mlp.gate", ".mlp.router.gate")):
                hooks.enter_context(gate.register_forward_hook(keep))
        yield routes
