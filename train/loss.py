"""The papers' objective: next-token cross-entropy, the MoE balance loss, and the draft block's loss."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor, nn

from train.batches import Row, Totals
from train.drafts import draft_sums
from train.features import Features
from train.logits import losses_and_hits, supervised_places
from ucr.attention.ranges import key_ranges
from ucr.attention.shards import Shards
from ucr.model.base import Model
from ucr.model.decoder import Decoder
from ucr_kernels.transfer import upload

Metrics = dict[str, Tensor]


class Objective(Protocol):
    def __call__(self, passes: "Passes", row: Row, totals: Totals) -> tuple[Tensor, Metrics]:
        """Return this rank's share of the step's objective and of each metric to log. The shares add up."""


class Passes:
    """Runs the model's forward passes over a row. The ranks of `group` divide a row's tokens among them."""

    def __init__(
        self, model: Model, group: dist.ProcessGroup | None = None, feature_cache: Path | None = None
    ) -> None:
        self.model, self._group = model, group
        self.features = Features(model, feature_cache, group)

    def shards(self, row: Row) -> Shards:
        return Shards.of(len(row.ids), self._group)

    def hidden(self, row: Row, features: Tensor | None = None) -> Tensor:
        """Return this rank's final hidden states [t, C].

        `features` [image tokens, C] default to the encoder's output.
        """
        decoder, shards = self.model.decoder, self.shards(row)
        features, mine = self.features(row) if features is None else features, shards.mine
        before, inside = int(row.is_image[: mine.start].sum()), int(row.is_image[mine].sum())
        x = decoder.embed(row.ids[mine], row.is_image[mine], features[before : before + inside])
        return decoder(x, row.layout, shards)


class NextToken:
    """Next-token cross-entropy, in which the dialect's marks that link blocks count `link_weight` times.

    The draft block's losses get P-MTP's weights if `progressive`, and otherwise all count once.
    """

    def __init__(self, link_weight: float = 1, *, progressive: bool = True) -> None:
        self._link_weight, self._progressive = link_weight, progressive

    def __call__(self, passes: Passes, row: Row, totals: Totals) -> tuple[Tensor, Metrics]:
        return self.of_states(passes, passes.hidden(row), row, totals)

    def of_states(self, passes: Passes, hidden: Tensor, row: Row, totals: Totals) -> tuple[Tensor, Metrics]:
        """Compute the objective from `hidden` [t, C], the result of `passes.hidden`."""
        model, shards, count = passes.model, passes.shards(row), totals.supervised_tokens
        decoder, labels = model.decoder, row.labels[shards.mine]
        supervised = supervised_places(labels)
        hidden, labels = hidden.index_select(0, supervised), labels[supervised]
        losses, hits = losses_and_hits(decoder, hidden, labels)
        metrics = {"loss": losses.sum() / count, "accuracy": hits.sum() / count}
        objective = metrics["loss"]
        if self._link_weight != 1:
            marks = upload(
                torch.tensor(model.tokenize("".join(model.dialect.variants)), dtype=torch.long), labels.device
            )
            metrics["link_loss"] = (losses * (labels[:, None] == marks).any(1)).sum() / count
            objective = objective + (self._link_weight - 1) * metrics["link_loss"]
        if not trains_drafts(decoder):
            return objective, metrics
        loss, right = draft_sums(
            decoder, hidden, losses, row.labels, supervised, shards, progressive=self._progressive
        )
        metrics |= {"mtp_loss": loss / count, "mtp_accuracy": right / count}
        return objective + metrics["mtp_loss"], metrics


class Learner(nn.Module):
    """The module that an engine trains: a model under an objective, to which it adds the MoE balance loss."""

    def __init__(
        self,
        model: Model,
        objective: Objective | None = None,
        group: dist.ProcessGroup | None = None,
        feature_cache: Path | None = None,
    ) -> None:
        super().__init__()
        self.model, self.objective = model, objective or NextToken()
        self.passes = Passes(model, group, feature_cache)

    def forward(self, row: Row, totals: Totals) -> tuple[Tensor, Metrics]:
        decoder, shards = self.model.decoder, self.passes.shards(row)
        # This synchronises with the device, which is free before the forward pass is queued.
        spans = key_ranges(decoder.config.attention, row.layout[shards.mine]).diff()
        with _gate_logits(decoder) as routes:
            loss, metrics = self.objective(self.passes, row, totals)
        metrics["keys_in_ranges"] = spans.sum() / totals.tokens
        if not (routes and (moe := decoder.config.moe)):
            return loss, metrics

        lengths = upload(torch.tensor([len(sample) for sample in row.samples]), row.ids.device)
        chosen = [logits.detach().softmax(-1).topk(moe.experts_per_token).indices for logits in routes]
        balances = [balance_loss(*route, lengths, shards) for route in zip(routes, chosen, strict=True)]
        choices = torch.stack(chosen).flatten(1)  # unlike bincount, a scatter does not wait for the device
        counts = choices.new_zeros(len(chosen), moe.experts).scatter_add_(
            1, choices, torch.ones_like(choices)
        )
        metrics["balance_loss"] = torch.stack(balances).sum() / totals.samples
        # [MoE layers, experts], and 1 everywhere if the load is even
        metrics["expert_load"] = counts * (moe.experts / moe.experts_per_token / totals.tokens)
        return loss + moe.balance_weight * metrics["balance_loss"], metrics


def trains_drafts(decoder: Decoder) -> bool:
    return decoder.mtp is not None and decoder.mtp.fc.weight.requires_grad


def balance_loss(logits: Tensor, chosen: Tensor, lengths: Tensor, shards: Shards | None = None) -> Tensor:
    """Return the MoE balance loss Σ_e f_e · P_e, summed over samples so that packing does not affect it.

    The gate's logits are [T, experts], its chosen experts [T, k], and the samples' lengths [S]. For a shard,
    the result is that shard's share: f is counted over the whole sample, and P over the shard's tokens.
    """
    experts, per_token = logits.shape[1], chosen.shape[1]
    shards = shards or Shards([len(logits)])
    sample = torch.repeat_interleave(lengths, output_size=sum(shards.sizes))[shards.mine]

    def mean_by_sample(x: Tensor) -> Tensor:
        return x.new_zeros(len(lengths), experts).index_add(0, sample, x) / lengths[:, None]

    load = mean_by_sample(torch.zeros_like(logits).scatter(1, chosen, experts / per_token))
    if shards.group:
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
