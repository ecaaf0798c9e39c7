# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN201, ANN202 (Triton reads annotations as argument types)
"""The token sieve of a step. One launch stores the router keys, and one selects every token's blocks.

Both reach a prompt's router state through a table of addresses, and neither depends on what a tensor holds,
so a CUDA graph can replay them. Shapes: T tokens, D the router's width, M the shortlist.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ucr_kernels.step import Blocks, Offers, Sieve, Step
from ucr_kernels.triton_launch import launch
from ucr_kernels.triton_step import SEARCHED, prompt_of
from ucr_kernels.triton_tiles import FLOOR, load

SCORED = 64  # blocks at a time. A tiled A4 page offers 48.
MAX_TOP_K = 128  # the shortlist is ranked in registers


def sieve(queries: Tensor, keys: Tensor, settings: Sieve, step: Step, offers: Offers, layer: int) -> Blocks:
    """Store a step's router keys [T, D], and select the blocks of its queries [T, D]."""
    offers.check(queries, keys, settings)
    (tokens, size), pitch = queries.shape, queries.stride(0)
    states = offers.addresses[layer], step.offsets, len(step.offsets) - 1
    shape = {"D": size, "WIDTH": triton.next_power_of_2(size), "BLOCK": settings.block_size}
    shape |= {"SEARCHED": SEARCHED, "SLOTS": triton.next_power_of_2(settings.block_size)}
    launch(sieve_store, (tokens,), keys, pitch, settings.head, step.rows, offers.key_rows, *states, **shape)

    rows = step.rows.new_empty(tokens, settings.top_k)
    bias = queries.new_empty(tokens, settings.top_k, dtype=torch.float32)
    launch(
        sieve_select,
        (tokens,),
        *(queries, pitch, offers.candidates, offers.candidates.shape[1], rows, bias, *states),
        *(float(settings.scale), float(settings.floor), 1 / settings.sigma),
        **shape,
        SHORTLIST=settings.shortlist,
        M=triton.next_power_of_2(settings.shortlist),
        TOP_K=settings.top_k,
        STEP=SCORED,
        num_warps=8,
    )
    return Blocks(rows, bias, settings.block_size)


@triton.jit(do_not_specialize=["prompts"])
def sieve_store(
    NewKeys, pitch, Head, Rows, KeyRows, Addresses, Offsets, prompts,
    D: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, SLOTS: tl.constexpr, SEARCHED: tl.constexpr,
):  # fmt: skip
    """Writes a token's router key and, if the token completes a block, that block's summary."""
    token, channels = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    prompt = prompt_of(Offsets, prompts, tl.program_id(0), 1, SEARCHED)
    key_row = tl.load(KeyRows + token)
    if (prompt == prompts) | (key_row < 0):
        return
    Keys = tl.load(Addresses + 2 * prompt).to(tl.pointer_type(tl.float32))
    key = tl.load(NewKeys + token * pitch + channels, channels < D, 0.0).to(tl.float32)
    tl.store(Keys + key_row * D + channels, key, channels < D)

    row = tl.load(Rows + token)
    if row % BLOCK == BLOCK - 1:
        # Other programs are still storing this step's keys, so those are read from the input.
        back = tl.arange(0, SLOTS)
        in_step = (back < BLOCK) & (token - back >= tl.load(Offsets + prompt))
        is_new = in_step & (tl.load(KeyRows + token - back, in_step, -1) == key_row - back)
        keys = load(NewKeys + (token - back) * pitch, is_new, D, WIDTH).to(tl.float32)
        keys += load(Keys + (key_row - back) * D, (back < BLOCK) & ~is_new, D, WIDTH)
        head = tl.load(Head + channels, channels < D, 0.0).to(tl.float32)
        logits = tl.where(back < BLOCK, tl.sum(keys * head[None, :], 1) * D**-0.5, -float("inf"))
        weights = tl.exp(logits - tl.max(logits))
        summary = tl.sum(keys * weights[:, None], 0) / tl.sum(weights)
        Summaries = tl.load(Addresses + 2 * prompt + 1).to(tl.pointer_type(tl.float32))
        tl.store(Summaries + row // BLOCK * D + channels, summary, channels < D)


@triton.jit(do_not_specialize=["ranges", "prompts"])
def sieve_select(
    Queries, pitch, Candidates, ranges, BlockRows, Bias, Addresses, Offsets, prompts, scale, floor, gain,
    D: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, SHORTLIST: tl.constexpr, M: tl.constexpr,
    TOP_K: tl.constexpr, STEP: tl.constexpr, SEARCHED: tl.constexpr,
):  # fmt: skip
    """Scores a token's candidates, keeps the best, and takes their prior. Padding selects nothing."""
    token, channels, places = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH), tl.arange(0, M)
    best, blocks = tl.full((M,), FLOOR, tl.float32), tl.full((M,), -1, tl.int32)
    prompt = prompt_of(Offsets, prompts, tl.program_id(0), 1, SEARCHED)
    if prompt < prompts:
        Summaries = tl.load(Addresses + 2 * prompt + 1).to(tl.pointer_type(tl.float32))
        query = tl.load(Queries + token * pitch + channels, channels < D, 0.0).to(tl.float32) * scale
        for span in range(ranges):
            Span = Candidates + (token * ranges + span) * 2
            start, end = (tl.load(Span) // BLOCK).to(tl.int32), (tl.load(Span + 1) // BLOCK).to(tl.int32)
            for first in range(start, end, STEP):
                offered = first + tl.arange(0, STEP)
                summaries = load(Summaries + offered.to(tl.int64) * D, offered < end, D, WIDTH)
                scores = tl.sum(summaries * query[None, :], 1)
                # The comparison also drops NaN, which has no rank and would make up a block.
                scores = tl.where((offered < end) & (scores > FLOOR), scores, FLOOR)
                best, blocks = _merge(best, blocks, scores, offered, M, STEP)

    is_listed = (blocks >= 0) & (places < SHORTLIST)
    is_chosen = is_listed & (places < TOP_K)
    log_prior = tl.where(is_chosen, tl.log(tl.maximum(_entmax(best, is_listed, M), floor)), 0.0)
    mean = tl.sum(log_prior) / tl.maximum(tl.sum(is_chosen.to(tl.float32)), 1.0)
    tl.store(BlockRows + token * TOP_K + places, tl.where(is_chosen, blocks * BLOCK, -1), places < TOP_K)
    bias = tl.where(is_chosen, (log_prior - mean) * gain, 0.0)
    tl.store(Bias + token * TOP_K + places, bias, places < TOP_K)


@triton.jit
def _merge(best, blocks, scores, offered, M: tl.constexpr, STEP: tl.constexpr):
    """The best M of a descending list [M] and of new scores [STEP], by counting what beats each entry.

    Of equal scores the earlier wins, so a new entry at FLOOR never replaces an empty place.
    """
    places, order = tl.arange(0, M), tl.arange(0, STEP)
    is_tied = (scores[:, None] == scores[None, :]) & (order[:, None] < order[None, :])
    beats_old = (scores[None, :] > best[:, None]).to(tl.int32)  # [M, STEP]
    old_ranks = places + tl.sum(beats_old, 1)
    new_ranks = tl.sum(((scores[:, None] > scores[None, :]) | is_tied).to(tl.int32), 0) + M
    new_ranks -= tl.sum(beats_old, 0)
    is_old, is_new = old_ranks[None, :] == places[:, None], new_ranks[None, :] == places[:, None]
    return _pick(is_old, best) + _pick(is_new, scores), _pick(is_old, blocks) + _pick(is_new, offered)


@triton.jit
def _pick(is_picked, values):
    """For each row of [M, N], the one of the values [N] that it marks, or zero."""
    return tl.sum(tl.where(is_picked, values[None, :], 0), 1)


@triton.jit
def _entmax(scores, is_listed, M: tl.constexpr):
    """1.5-entmax of descending scores [M]. The threshold lies within 1 of the best, so -2 is out of reach."""
    z = tl.where(is_listed, tl.maximum(scores / 2 - tl.max(scores) / 2, -2.0), -2.0)
    count = (tl.arange(0, M) + 1).to(tl.float32)
    mean = tl.cumsum(z, 0) / count
    variance = tl.cumsum(z * z, 0) / count - mean * mean
    thresholds = mean - tl.sqrt(tl.maximum(1 / count - variance, 0.0))
    support = tl.sum((thresholds <= z).to(tl.float32))
    root = tl.maximum(z - tl.sum(tl.where(count == support, thresholds, 0.0)), 0.0)
    return root * root
