"""GRPO with one update for each batch of rollouts. The policy ratio is then 1, and needs no clipping."""

from dataclasses import replace

import torch
from torch import Tensor

from train.batches import Row, Totals
from train.config import GrpoConfig
from train.grpo.rewards import Reward, Rewards
from train.grpo.rollouts import Rollout, advantages, sample_readings
from train.logits import losses_and_hits, supervised_places
from train.loss import Metrics, Passes
from ucr.engine.scheduler import Engine
from ucr_kernels.transfer import upload


class Grpo:
    """The GRPO objective. Each row holds the group of rollouts of one sample.

    Log-probabilities come from the packed, forked forward pass, because the spliced text is not a sequence
    that the model ever read.
    """

    def __init__(self, config: GrpoConfig) -> None:
        self.settings, self.rewards = config, Rewards(config.cdm)

    def roll_out(self, engine: Engine, passes: Passes, case: Row, seed: int) -> tuple[Row, list[Reward]]:
        """Sample a group of rollouts for a row of one labelled sample. Return them as a row, with rewards."""
        model, config, (sample,) = passes.model, self.settings, case.samples
        features = passes.features(case).detach()
        readings = sample_readings(engine, sample, features, config.group, config.temperature, seed)
        rewards = self.rewards([reading.blocks for reading in readings], sample.blocks)
        credits = zip(readings, advantages(readings, rewards, config), strict=True)
        rollouts = [Rollout.credited(model, sample, *credit) for credit in credits]
        return Row.pack(model, rollouts, [*case.images] * config.group), rewards

    def __call__(self, passes: Passes, row: Row, totals: Totals) -> tuple[Tensor, Metrics]:
        # all rollouts share one sample's pages
        features = passes.features(replace(row, images=row.images[:1]))
        hidden = passes.hidden(row, features.repeat(len(row.samples), 1))
        credits: list[float] = []
        for sample in row.samples:
            assert isinstance(sample, Rollout)
            credits += [x for x, chosen in zip(sample.advantages, sample.chosen, strict=True) if chosen]
        places = supervised_places(row.labels)
        # The head is linear, so dividing the hidden states divides the logits.
        cooled = hidden.index_select(0, places) / self.settings.temperature
        losses, hits = losses_and_hits(passes.model.decoder, cooled, row.labels[places])
        weighted = losses * upload(torch.tensor(credits), losses.device)
        sums = {"loss": losses, "accuracy": hits, "policy_loss": weighted}
        metrics = {name: x.sum() / max(totals.supervised_tokens, 1) for name, x in sums.items()}
        return metrics["policy_loss"], metrics
