"""A training run, from its settings to `out/model/`."""

import logging
import math
import time
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from accelerate import PartialState

from data_synth.dataset import MANIFEST, load_dataset, read_manifest
from data_synth.marathon import TRAINING_DATA
from data_synth.synthesis import Recipe, synthesise
from train.batches import SampleStream, Totals
from train.checkpoints import Checkpoints, Progress, fingerprints
from train.config import TrainConfig
from train.engines import Engine, learning_rate, make_engine
from train.logs import open_logs
from train.loss import NextToken
from train.ranks import join_ranks
from train.reading_aids import Glyphs, Pointer
from ucr.attention.config import AttentionConfig
from ucr.errors import InputError
from ucr.files import write_json
from ucr.model.base import Model
from ucr.model.loading import load_model, new_model, save_model
from ucr.model.sources import is_preset
from ucr.settings import build

log = logging.getLogger(__name__)

OBJECTIVES = {"next_token": NextToken, "glyphs": Glyphs, "pointer": Pointer}


def train(config: TrainConfig) -> None:
    # Sharp attention fills the gradients with denormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    trainer, ranks = config.trainer, join_ranks()
    if not ranks.is_main_process:
        logging.getLogger("train").setLevel(logging.ERROR)
    if trainer.rows_per_step % ranks.num_processes:
        raise InputError(
            f"trainer.rows_per_step={trainer.rows_per_step} cannot be shared by "
            f"{ranks.num_processes} ranks; make it a multiple"
        )
    model = _prepare_model(config, ranks.device)
    data = config.data or _synthetic_data(config, ranks)
    manifest = read_manifest(data)
    if separator := manifest["recipe"].get("separator"):
        model.switch_separator(separator)
    stream = SampleStream(model, load_dataset(data), config.split, trainer.row_tokens, config.seed)
    inputs = fingerprints(model, data)
    engine = make_engine(OBJECTIVES[config.objective](model), config)
    checkpoints = Checkpoints(config, engine, inputs)
    done = checkpoints.resume()
    stream.position, stream.skipped = done.position, done.skipped
    _announce(config, model, engine, done)

    with open_logs(config, done.step) if ranks.is_main_process else nullcontext(lambda _: None) as record:
        for step in range(done.step + 1, trainer.max_steps + 1):
            record(_step(config, engine, stream, step))
            if step % trainer.save_every == 0 or step == trainer.max_steps:
                checkpoints.save(Progress(step, stream.position, stream.skipped))
    if ranks.is_main_process:
        save_model(model, config.out / "model")
        write_json(config.out / "model" / TRAINING_DATA, manifest)
        log.info("wrote %s, with metrics.jsonl and loss.png beside it", config.out / "model")
    if stream.skipped:
        log.warning("%d samples were too long for a row, and were left out", stream.skipped)


def _step(config: TrainConfig, engine: Engine, stream: SampleStream, step: int) -> dict[str, float]:
    started = time.perf_counter()
    # Every rank plans the whole step, so the totals need no communication.
    rows = [stream.next_row() for _ in range(config.trainer.rows_per_step)]
    totals = Totals.of([sample for row in rows for sample in row])
    mine = rows[dist.get_rank() :: dist.get_world_size()]
    shares = []
    for row in mine:
        objective, figures = engine.module(stream.load(row), totals)
        engine.backward(objective, is_last_row=row is mine[-1])
        shares.append(torch.stack(list(figures.values())).detach().float())
    sums = torch.stack(shares).sum(0)
    dist.all_reduce(sums)
    means = dict(zip(figures, sums.tolist(), strict=True))
    if not all(map(math.isfinite, means.values())):
        raise InputError(f"the loss is not finite at step {step}; lower optimizer.lr, in a new out=")

    lr = learning_rate(config.optimizer, step, config.trainer.max_steps)
    grad_norm = engine.update(lr)
    seconds = round(time.perf_counter() - started, 4)
    extras = {"skipped_samples": stream.skipped, "lr": lr, "grad_norm": grad_norm, "seconds": seconds}
    return {"step": step, **means, **asdict(totals), **extras}


def _prepare_model(config: TrainConfig, device: torch.device) -> Model:
    torch.manual_seed(config.seed)
    if is_preset(config.model):
        model = new_model(config.model).to(device)
    else:
        model = load_model(config.model, device=device, dtype=torch.float32)
    changes = {key: value for key, value in config.attention.items() if value is not None}
    model.switch_attention(
        build(AttentionConfig, asdict(model.config.decoder.attention) | changes, "attention")
    )
    model.decoder.backend = config.trainer.kernels
    try:
        model.decoder.describe()
    except ValueError as error:
        raise InputError(f"trainer.kernels={config.trainer.kernels}: {error}") from None
    model.train()
    for part in config.freeze:
        model.get_submodule(part).requires_grad_(False).eval()
    return model


def _synthetic_data(config: TrainConfig, ranks: PartialState) -> Path:
    folder = config.out / f"data-{config.synthetic_pages}-{config.seed}"
    if ranks.is_main_process and not (folder / MANIFEST).exists():
        shares: dict[str, Any] = {"blank_share": 0.02, "single_share": 0.5}
        synthesise(
            Recipe(seed=config.seed, pages=config.synthetic_pages, min_pages=2, max_pages=3, **shares), folder
        )
    dist.barrier()
    return folder


def _announce(config: TrainConfig, model: Model, engine: Engine, done: Progress) -> None:
    weights, ranks = list(model.parameters()), dist.get_world_size()
    trained = sum(weight.numel() for weight in weights if weight.requires_grad)
    log.info(f"{config.model}: training {trained:,} of {sum(map(torch.numel, weights)):,} parameters")
    log.info(model.decoder.describe())
    log.info(f"{engine.name} with {config.optimizer.name} on {ranks} rank{'s' * (ranks > 1)}")
    if done.step >= config.trainer.max_steps:
        log.info(f"{config.out} has finished its {done.step} steps; raise trainer.max_steps to go on")
    elif done.step:
        log.info(f"resuming {config.out} after step {done.step}")
