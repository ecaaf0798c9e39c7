"""Distil new routers from the model's own attention, before the model is trained with them.

The model runs on a few samples with the attention that it had before the sieve was added. Each router then
learns separately to score a block by the attention that the block received. No gradient flows through the
model.

Shapes: T tokens of width C, Q queries, B blocks of S tokens.
"""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import fmean

import torch
import torch.distributed as dist
from torch import Tensor

from train.batches import Row
from train.config import TrainConfig
from train.features import Features
from train.recall import mean_recall, recall_sums
from train.samples import Samples
from ucr.attention.config import AttentionConfig
from ucr.attention.gate import block_starts, page_gate
from ucr.attention.observing import Attended, block_masses, summed_weights
from ucr.attention.ranges import key_ranges
from ucr.attention.rotary import Rotary
from ucr.attention.sieve import Router
from ucr.model.base import Model
from ucr.model.decoder import Decoder

log = logging.getLogger(__name__)

QUERIES = 512  # drawn at random from each sample
LEARNING_RATE = 3e-3
SHARPNESS = 4  # a new router's scores are this many times those of an attention head


@dataclass(frozen=True)
class Lesson:
    """The routers' inputs and targets from one sample."""

    inputs: list[Tensor]  # for each layer [Q + B * S, C]: the queries, then the blocks' tokens
    masses: list[Tensor]  # for each layer [Q, B]: the attention that a block got, averaged over the heads
    offered: Tensor  # [Q, B], the blocks that the page gate offers
    rotary: Rotary  # the rotary embedding at the inputs' positions


def distil_routers(
    model: Model, before: AttentionConfig, sets: Sequence[Samples], config: TrainConfig
) -> None:
    """Fit the model's routers to `before`, the attention under which the model was trained.

    All ranks end with the same routers.
    """
    student, steps = model.config.decoder.attention, config.sieve.distil_steps
    rows = _rows(model, sets, config)
    log.info(f"distilling the routers from the model's own attention, on {len(rows)} samples")
    features, generator = (
        Features(model, config.trainer.feature_cache),
        torch.Generator().manual_seed(config.seed),
    )
    with torch.random.fork_rng():  # so that distilling and loading the routers leave the same RNG state
        model.switch_attention(_teacher(before, student))
        with torch.no_grad():
            found = [_watch(model.decoder, row, features(row), student, generator) for row in rows]
        model.switch_attention(student)
    if not (lessons := [lesson for lesson in found if lesson]):
        log.warning("no token of these samples is offered a block, so the routers stay as they are")
        return
    routers, recalls = model.decoder.routers, []
    for router in routers:
        untrained = _recall(router, lessons)
        _fit(router, lessons, steps)
        recalls.append((untrained, _recall(router, lessons)))
        for weight in router.parameters():
            dist.broadcast(weight.detach(), 0)
    untrained, trained = map(fmean, zip(*recalls, strict=True))
    log.info(
        f"on those samples, the selected blocks get {trained:.1%} of the offered ones' attention "
        f"({untrained:.1%} before distilling)"
    )


def _teacher(before: AttentionConfig, student: AttentionConfig) -> AttentionConfig:
    """Return the model's original attention, changed just enough to read the student's prompts."""
    rule = before.rule if before.visibility.reads_prompt else "rswa"
    positions = student.positions if student.scheme.separates_pages else before.positions
    return before.replace(rule=rule, positions=positions, page_gate=True)


def _rows(model: Model, sets: Sequence[Samples], config: TrainConfig) -> list[Row]:
    """Pack the first pages of a few samples, drawing from each set in turn.

    A second page is included only if pages share a prompt.
    """
    count, pages = config.sieve.distil_samples, 1 if model.separates_pages else 2
    turns = [(samples, place) for place in range(count) for samples in sets if place < len(samples)]
    rows = []
    for samples, place in turns[:count]:
        sample = samples.read(samples.shuffled(place, config.seed), pages)
        rows.append(Row.pack(model, [sample], [samples.images(sample)]))
    return rows


def _watch(
    decoder: Decoder, row: Row, features: Tensor, student: AttentionConfig, generator: torch.Generator
) -> Lesson | None:
    layout, device = row.layout, decoder.device
    gate = page_gate(student, layout, block_starts(student, layout))
    (choosers,) = torch.nonzero(gate.first < gate.end, as_tuple=True)
    if not len(choosers):
        return None
    queries = choosers[torch.randperm(len(choosers), generator=generator)[:QUERIES].to(device)]
    index = torch.arange(int(gate.first[queries].min()), int(gate.end[queries].max()), device=device)
    offered = (gate.first[queries, None] <= index) & (index < gate.end[queries, None])
    blocks = gate.starts[index, None] + torch.arange(student.block_size, device=device)  # [B, S]
    tokens = torch.cat([queries, blocks.flatten()])

    inputs, masses, bounds = list[Tensor](), list[Tensor](), key_ranges(student, layout)[queries]

    def observe(attended: Attended) -> None:
        weights = summed_weights(attended.q[queries], attended.k, attended.mask(queries))
        summed = block_masses(weights, bounds, gate.starts[index], student.block_size)
        masses.append(summed * offered / decoder.config.heads)

    with ExitStack() as hooks, decoder.observed_by(observe):
        for name, module in decoder.layers.named_modules():
            if name.endswith(".input_layernorm"):
                hooks.enter_context(module.register_forward_hook(lambda _, __, x: inputs.append(x[tokens])))
        decoder(decoder.embed(row.ids, row.is_image, features), layout)
    whole = Rotary.of(layout, student.scheme, student.router_dim, decoder.config.rope_theta, torch.float32)
    return Lesson(inputs, masses, offered, Rotary(whole.cos[tokens], whole.signed_sin[tokens]))


def _scores(router: Router, lesson: Lesson) -> Tensor:
    """Return the router's block scores [Q, B], computed as the sieve computes them."""
    config, count = router.config, len(lesson.offered)
    queries, keys = router(lesson.inputs[router.layer].float(), lesson.rotary)
    summaries = router.summarise(keys[count:].unflatten(0, (-1, config.block_size)))
    scores = router.score(queries[:count], summaries)
    return scores.masked_fill(~lesson.offered, torch.finfo(scores.dtype).min)


def _fit(router: Router, lessons: Sequence[Lesson], steps: int) -> None:
    """Train the router by cross-entropy, weighting each query by its attention on the offered blocks."""
    dtype = router.head_cls.dtype
    router.float()
    with torch.no_grad():  # at the released scale, a random router's softmax is too sharp to learn
        gain = (SHARPNESS * router.config.router_dim**0.5 / router.scale) ** 0.5
        router.q_norm.weight.fill_(gain - 1)
        router.k_norm.weight.fill_(gain - 1)
    optimizer = torch.optim.Adam(router.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        lesson = lessons[step % len(lessons)]
        mass = lesson.masses[router.layer]
        log_shares = _scores(router, lesson).log_softmax(-1).where(lesson.offered, 0)
        (-(mass * log_shares).sum() / mass.sum().clamp(min=1e-12)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    router.to(dtype)


@torch.no_grad()
def _recall(router: Router, lessons: Sequence[Lesson]) -> float:
    """Return the share of the offered blocks' attention that falls on the blocks the router selects."""
    dtype, sums = router.head_cls.dtype, []
    router.float()
    for lesson in lessons:
        mass = lesson.masses[router.layer]
        chosen = _scores(router, lesson).topk(min(router.config.top_k, mass.shape[1])).indices
        sums.append(recall_sums(mass, chosen))
    router.to(dtype)
    return mean_recall(torch.stack(sums).sum(0, keepdim=True))
