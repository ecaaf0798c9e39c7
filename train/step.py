"""One optimiser step."""

import math
import time
from contextlib import nullcontext
from dataclasses import asdict
from random import Random
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from train import ranks
from train.batches import Row, Totals
from train.config import TrainConfig
from train.costs import Arithmetic, peak_flops, peak_memory
from train.engines import TrainEngine, learning_rate
from train.grpo import Grpo
from train.grpo.rewards import summarise
from train.grpo.rollouts import rollout_engine
from train.loader import Loader, PlannedRow
from train.recall import mean_recall
from train.sieve import Sieve
from train.stream import Planned
from ucr.runtime.ranks import SharedError


def take_step(
    config: TrainConfig, engine: TrainEngine, loader: Loader, sieve: Sieve, arithmetic: Arithmetic, step: int
) -> dict[str, Any]:
    """Take one optimiser step and return its metrics, which are the same on all ranks except for timing."""
    started = time.perf_counter()
    planned = loader.next_step()
    totals, mine = planned.totals, planned.rows
    groups: dict[int, Row] = {}
    rewards: dict[str, float] = {}

    def load(row: PlannedRow) -> Row:
        return groups[row.number] if groups else loader.load(row)

    if config.is_rl:
        cases = {row.number: load(row) for row in mine}
        groups, totals, rewards = _roll_out(engine, cases, f"{config.seed}/{step}")
    if sieve.needs_calibration:
        sieve.calibrate(lambda: [engine.learner(load(row), totals)[0] for row in mine])
        sieve.prepare(step - 1)

    shares: dict[str, Tensor] = {}
    counts = sieve.new_sums()
    watch_recall = (
        sieve.watch_recall if sieve.measures_recall(step, config.trainer.max_steps) else nullcontext
    )
    for row in mine:
        # These hooks must not cover the backward pass, which may run the layers again.
        with sieve.watch(counts), watch_recall() as recall:
            objective, metrics = engine.module(load(row), totals)
        if recall is not None:
            metrics["sieve_recall"] = recall
        engine.backward(objective, is_last_row=row is mine[-1])
        shares = {name: share.detach().float() + shares.get(name, 0) for name, share in metrics.items()}
    sums = _sum_over_ranks(shares)
    lr = learning_rate(config.optimizer, step, config.trainer.max_steps)
    is_finite = all(total.isfinite().all() for total in sums.values())
    if not (is_finite and math.isfinite(grad_norm := engine.update(lr))):
        raise SharedError(
            f"the {'gradient' if is_finite else 'loss'} is not finite at step {step}, so the weights were "
            "left as they were; lower optimizer.lr, in a new out=. "
            "With trainer.max_steps set to the last saved step, this run writes a model to start from"
        )

    found: dict[str, Any] = {name: total.tolist() for name, total in sums.items()} | sieve.finish_step(counts)
    if "sieve_recall" in sums:
        found["sieve_recall"] = mean_recall(sums["sieve_recall"])
    if "expert_load" in sums:
        found["expert_load_max"] = float(sums["expert_load"].max())
        found["idle_experts"] = int((sums["expert_load"] == 0).sum())
    decoder = engine.learner.model.decoder
    keys = found.pop("keys_in_ranges", 0) + found.get("sieve_blocks", 0) * decoder.config.attention.block_size
    seconds, weight = time.perf_counter() - started, decoder.embed_tokens.weight
    capacity = seconds * ranks.world_size() * peak_flops(weight.device, weight.dtype)
    waits, peaks = zip(*ranks.gather((loader.seconds, peak_memory(weight.device))), strict=True)
    return {
        "step": step,
        **rewards,
        **found,
        **asdict(totals),
        "row_fill": totals.tokens / (config.trainer.rows_per_step * config.longest_row),
        "skipped_samples": planned.state.skipped,
        "lr": lr,
        "grad_norm": grad_norm,
        "seconds": round(seconds, 4),
        "data_seconds": round(max(waits), 4),
        "tokens_per_second": round(totals.tokens / seconds, 1),
        "mfu": round(arithmetic.flops(totals, keys) / capacity, 4),
        "peak_memory_gb": round(max(peaks) / 1e9, 3),
    }


def _sum_over_ranks(shares: dict[str, Tensor]) -> dict[str, Tensor]:
    """Sum the metrics over all ranks onto the host, with one collective and one synchronisation."""
    flat = torch.cat([share.flatten() for share in shares.values()])
    dist.all_reduce(flat)
    sums = flat.cpu().split([share.numel() for share in shares.values()])
    return {name: total.view(shares[name].shape) for name, total in zip(shares, sums, strict=True)}


def _roll_out(
    engine: TrainEngine, cases: dict[int, Row], seed: str
) -> tuple[dict[int, Row], Totals, dict[str, float]]:
    """Sample this rank's rollout groups, keyed by row number, with all ranks' totals and mean rewards.

    Each sample has its own seed, so its rollouts depend neither on the number of ranks nor on a resume.
    """
    learner, groups, rewards = engine.learner, {}, []
    grpo = learner.objective
    assert isinstance(grpo, Grpo)
    with engine.decoding():
        sampler = rollout_engine(learner.model)
        for number, case in cases.items():
            case_seed = Random(f"{seed}/{number}").getrandbits(63)
            groups[number], found = grpo.roll_out(sampler, learner.passes, case, case_seed)
            rewards += found
    sizes = [
        Planned(0, 0, len(x), x.supervised, x.page_count) for row in groups.values() for x in row.samples
    ]
    totals = Totals.of([size for part in ranks.gather(sizes) for size in part])
    return groups, totals, summarise(reward for part in ranks.gather(rewards) for reward in part)
