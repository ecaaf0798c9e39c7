"""A training run, from its settings to `out/model/`."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Event, current_thread, main_thread

import torch

from train import ranks
from train.checkpoints import Checkpoints, Progress, as_begun, claim, fingerprints, is_recent
from train.config import Source, TrainConfig
from train.costs import Arithmetic
from train.data import TrainingData
from train.distil import distil_routers
from train.engines import engine_name, make_engine
from train.frozen import packed_frozen_weights
from train.grpo import Grpo
from train.loader import open_loader
from train.logs import open_logs
from train.loss import Learner, NextToken, Objective
from train.nano import Glyphs, Links, Pointer
from train.nano.synthetic import training_set
from train.preflight import check_layout
from train.preparing import (
    adapt_model,
    base_model,
    choose_kernels,
    choose_weights,
    chosen_attention,
    distils,
    growing_sigma,
    take_separator,
)
from train.sieve import Sieve
from train.step import take_step
from train.validation import Validation
from train.writing import check_results, write_results
from ucr.model.adapter_files import Base
from ucr.model.base import Model
from ucr.model.sources import is_preset

log = logging.getLogger(__name__)

READING_AIDS: dict[str, Callable[[Model], Objective]] = {"glyphs": Glyphs, "pointer": Pointer, "links": Links}
TERMINATED = 128 + signal.SIGTERM


def train(config: TrainConfig) -> int:
    """Run the training and return its exit code, which is SIGTERM's if the run was stopped and saved."""
    check_layout(config, ranks.world_size())
    device = ranks.join_ranks().device
    with claim(config.out):
        return _train(as_begun(config), device)


def _train(config: TrainConfig, device: torch.device) -> int:
    # Sharp attention fills the gradients with denormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    trainer = config.trainer
    if ranks.rank():
        logging.getLogger("train").setLevel(logging.ERROR)

    # Load straight into bf16 only on a GPU, where a large model may not fit in fp32 first.
    in_bf16 = trainer.precision == "bf16" and device.type == "cuda"
    model = base_model(config, device, torch.bfloat16 if in_bf16 else torch.float32)
    chosen_attention(model, config)  # so that a bad key is refused before any data is made
    sources = config.sources or [Source(training_set(config))]
    data = TrainingData(config, sources, keeps_apart=is_recent(config.out))
    manifests = [found.manifest for found in data.sets]
    take_separator(model, manifests)
    before = model.config.decoder.attention
    additions = adapt_model(model, config)
    choose_kernels(model, trainer)
    sets = data.samples(model)
    checkpoints = Checkpoints(config, fingerprints(model, config.model, [source.path for source in sources]))
    with ranks.together():
        if ranks.rank() == 0:
            check_results(config, checkpoints.done.step)
    writes_adapter = config.lora.rank and not is_preset(config.model) and ranks.rank() == 0
    base = Base.of(config.model) if writes_adapter else None
    if distils(config, additions):
        checkpoints.distilled(model, partial(distil_routers, model, before, [x for x, _ in sets], config))
    choose_weights(model, config, additions)
    validation = Validation(model, config, data)
    sieve = Sieve(model, config.sieve, growing_sigma(model, config, additions))
    arithmetic = Arithmetic.of(model)
    _announce(config, model)
    group = ranks.sequence_group(config.parallel.sp)
    engine = make_engine(Learner(model, _objective(model, config), group, trainer.feature_cache), config)
    done = checkpoints.resume(engine)
    sieve.state = done.sieve
    sieve.prepare(done.step)
    _announce_start(config, model, done)

    features, steps_left = engine.learner.passes.features, trainer.max_steps - done.step
    with (
        _sigterm() as terminated,
        # The workers are forked, so they must start before the logs start their threads.
        open_loader(config, model, sets, features, done.stream, steps_left) as loader,
        open_logs(config, done.step) as logs,
        packed_frozen_weights(model.decoder),
    ):
        step, saved = done.step, done.step
        is_evaluated = any(ranks.gather(logs.has_evaluation(step)))

        def stops() -> bool:
            return any(ranks.gather(terminated.is_set()))

        while True:
            # Evaluate after saving, so that an evaluation that fails or is interrupted loses no step.
            if not is_evaluated and validation.is_due(step, trainer.max_steps) and not stops():
                logs.evaluation(step, validation.run(engine))
            if stops():
                if step > saved:
                    checkpoints.save(engine, Progress(step, loader.state, sieve.state))
                log.warning(f"stopped by SIGTERM, and saved after step {step}; the same command goes on")
                logs.stop(TERMINATED)
                return TERMINATED
            if step >= trainer.max_steps:
                break
            step, is_evaluated = step + 1, False
            logs.step(take_step(config, engine, loader, sieve, arithmetic, step))
            sieve.prepare(step)
            if step % trainer.save_every == 0 or step == trainer.max_steps:
                checkpoints.save(engine, Progress(step, loader.state, sieve.state))
                saved = step
    if step == 0:
        sieve.end_annealing()
    has_seen_data = step > 0 or distils(config, additions)
    with engine.whole_model(), ranks.together():
        if ranks.rank() == 0:
            write_results(model, config, additions, base, manifests if has_seen_data else [], done.step)
    if loader.state.skipped:
        log.warning("%d samples were too long for a row, and were left out", loader.state.skipped)
    return 0


def _objective(model: Model, config: TrainConfig) -> Objective:
    if config.is_rl:
        return Grpo(config.grpo)
    if config.objective in READING_AIDS:
        return READING_AIDS[config.objective](model)
    return NextToken(config.link_weight, progressive=config.mtp.weights == "progressive")


@contextmanager
def _sigterm() -> Iterator[Event]:
    """Catch SIGTERM and set the yielded event, so that the current step can finish and be saved."""
    received = Event()
    if current_thread() is not main_thread():
        yield received
        return
    before = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, before)


def _announce(config: TrainConfig, model: Model) -> None:
    weights = list(model.parameters())
    trained = sum(weight.numel() for weight in weights if weight.requires_grad)
    log.info(f"{config.model}: training {trained:,} of {sum(map(torch.numel, weights)):,} parameters")


def _announce_start(config: TrainConfig, model: Model, done: Progress) -> None:
    count, parallel = ranks.world_size(), config.parallel
    layout = "".join(f", {key.upper()} {size}" for key, size in vars(parallel).items() if size > 1)
    log.info(model.decoder.describe())
    log.info(f"{engine_name(config)} with {config.optimizer.name} on {count} rank{'s' * (count > 1)}{layout}")
    if not (done.step or config.trainer.max_steps):
        log.info("trainer.max_steps=0, so the model is only adapted and written")
    elif done.step == config.trainer.max_steps:
        log.info(f"{config.out} has finished its {done.step} steps; raise trainer.max_steps to go on")
    elif done.step:
        log.info(f"resuming {config.out} after step {done.step}")
