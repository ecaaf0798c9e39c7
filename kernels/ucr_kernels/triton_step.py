# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN201, ANN202 (Triton reads annotations as argument types)
"""A step of decoding in three launches: write the new rows, attend in splits, merge the splits.

Nothing is planned on the host, and no launch depends on what a tensor holds, so a CUDA graph can replay a
step after its tensors have been overwritten. A program takes a few adjacent tokens of one prompt with all
query heads of one KV head, and finds the keys that they read as it goes. Forks and drafts thus load what
they share once. When that makes too few programs to fill the GPU, a cache's rows are dealt out to several
splits, STEP at a time.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ucr_kernels.step import Blocks, Step
from ucr_kernels.triton_launch import MIN_DOT, gpu, launch, tilings_for, width
from ucr_kernels.triton_tiles import (
    FLOOR,
    dot,
    end_softmax,
    in_ranges,
    load,
    new_softmax,
    softmax_step,
    store,
)

MAX_TOKENS = 4096  # for one prompt; a longer prefill repays the planning that `triton_backend` does
MAX_SPLITS = 32
PROGRAMS = 4  # programs per multiprocessor, to hide the latency of memory
NOWHERE = tl.constexpr(2**30)  # past every row of a cache
SEARCHED = 128  # prompts searched at a time


def attention(q: Tensor, k: Tensor, v: Tensor, step: Step, layer: int, blocks: Blocks | None) -> Tensor:
    """Run `cached_attention` with the Triton kernels of a decode step."""
    tiling = tilings_for(q).step
    _check(q, k, v, step, layer)
    (tokens, heads, size), kv_heads, prompts = q.shape, k.shape[1], len(step.offsets) - 1
    group = heads // kv_heads
    if tokens * group <= prompts * MIN_DOT:  # the mean prompt's queries fit the smallest tile
        tiling = tiling._replace(tile=MIN_DOT, warps=4)
    tiling = tiling._replace(tile=max(tiling.tile, width(group)))
    per_tile = tiling.tile // group
    tiles = (tokens + prompts * (per_tile - 1)) // per_tile
    splits = min(MAX_SPLITS, 1 + PROGRAMS * gpu(q.device).processors // (tiles * kv_heads))

    caches = step.addresses[layer], step.offsets, prompts
    shape = {"H": heads, "HKV": kv_heads, "D": size, "WIDTH": width(size), "SEARCHED": SEARCHED}
    launch(step_write, (tokens,), k, v, *k.stride()[:2], *v.stride()[:2], step.rows, *caches, **shape)

    shares = q.new_empty(tokens, heads, splits, size, dtype=torch.float32)
    lse = shares.new_empty(tokens, heads, splits)
    rows, bias = (blocks.rows.contiguous(), blocks.bias.contiguous()) if blocks else (None, None)
    top_k, block = (blocks.rows.shape[1], blocks.size) if blocks else (0, 1)
    launch(
        step_attend,
        (tiles, kv_heads, splits),
        *(q, *q.stride()[:2], shares, lse, step.bounds, rows, bias, *caches, size**-0.5),
        **shape | tiling.options,
        GROUP=group,
        R=step.bounds.shape[1],
        TOP_K=top_k,
        BLOCK=block,
        PART=min(tiling.step, width(block)),
    )

    out, most = q.new_empty(q.shape), triton.next_power_of_2(splits)
    shape |= {"SPLITS": most, "TILE": triton.next_power_of_2(MAX_SPLITS) // most}
    grid = (triton.cdiv(tokens * heads, shape["TILE"]),)
    launch(step_merge, grid, out, shares, lse, step.offsets, prompts, tokens, splits, **shape)
    return out


def _check(q: Tensor, k: Tensor, v: Tensor, step: Step, layer: int) -> None:
    """Check the shapes and strides, since the kernels use raw addresses and could corrupt memory."""
    if k.shape != v.shape or not len(q) == len(k) == len(step.rows) or q.shape[1] % k.shape[1]:
        shapes = [list(x.shape) for x in (q, k, v)]
        raise ValueError(
            f"q must be [T, H, D], and k and v [T, Hkv, D], with T={len(step.rows)}; got {shapes}"
        )
    for x in (k, v, *(storage.keys[layer] for storage in step.storages)):
        if (x.dtype, x.device, x.shape[1:]) != (q.dtype, q.device, (k.shape[1], q.shape[2])):
            raise ValueError(
                "k, v and the caches must have the same heads, and q's dtype, device and head size"
            )
    if any(x.stride(2) != 1 for x in (q, k, v)):
        raise ValueError("q, k and v must have adjacent channels")


@triton.jit(do_not_specialize=["prompts"])
def step_write(
    K, V, k_token, k_head, v_token, v_head, Rows, Addresses, Offsets, prompts,
    HKV: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, SEARCHED: tl.constexpr,
):  # fmt: skip
    token, heads = tl.program_id(0).to(tl.int64), tl.arange(0, triton.next_power_of_2(HKV)).to(tl.int64)
    prompt = prompt_of(Offsets, prompts, token, 1, SEARCHED)
    if prompt < prompts:
        keys, values, pitch = _cache(Addresses + 4 * prompt, heads, K, False)
        place, ok = tl.load(Rows + token) * pitch, heads < HKV
        store(keys + place, load(K + token * k_token + heads * k_head, ok, D, WIDTH), ok, D, WIDTH)
        store(values + place, load(V + token * v_token + heads * v_head, ok, D, WIDTH), ok, D, WIDTH)


@triton.jit(do_not_specialize=["prompts"])
def step_attend(
    Q, q_token, q_head, Shares, Lse, Bounds, BlockRows, Bias, Addresses, Offsets, prompts, scale,
    H: tl.constexpr, GROUP: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, R: tl.constexpr,
    TOP_K: tl.constexpr, BLOCK: tl.constexpr, PART: tl.constexpr,
    TILE: tl.constexpr, STEP: tl.constexpr, SEARCHED: tl.constexpr,
):  # fmt: skip
    """Writes the softmax over one split's keys to Shares [T, H, splits, D] and Lse [T, H, splits]."""
    tile, kv_head, per_tile = tl.program_id(0), tl.program_id(1), TILE // GROUP
    prompt = prompt_of(Offsets, prompts, tile, per_tile, SEARCHED)
    if prompt == prompts:
        return
    begin, end = tl.load(Offsets + prompt).to(tl.int32), tl.load(Offsets + prompt + 1).to(tl.int32)
    begin += (tile - _first_tile(begin, prompt, per_tile)) * per_tile
    if begin >= end:
        return
    tokens = begin + tl.arange(0, TILE) // GROUP
    heads = kv_head * GROUP + tl.arange(0, TILE) % GROUP
    ok = tokens < tl.minimum(end, begin + per_tile)
    q = load(Q + tokens.to(tl.int64) * q_token + heads.to(tl.int64) * q_head, ok, D, WIDTH)

    # Wide loads need addresses that the compiler knows to be aligned, and only the table can tell.
    Address = Addresses + 4 * prompt
    strides = (tl.load(Address + 2) | tl.load(Address + 3)) * (Q.dtype.element_ty.primitive_bitwidth // 8)
    if (tl.load(Address) | tl.load(Address + 1) | strides) % 16 == 0:
        keys, values, pitch = _cache(Address, kv_head, Q, True)
        out, lse = _attend(
            q, keys, values, pitch, Bounds, BlockRows, Bias, tokens, ok, scale,
            D, WIDTH, R, TOP_K, BLOCK, PART, TILE, STEP,
        )  # fmt: skip
    else:
        keys, values, pitch = _cache(Address, kv_head, Q, False)
        out, lse = _attend(
            q, keys, values, pitch, Bounds, BlockRows, Bias, tokens, ok, scale,
            D, WIDTH, R, TOP_K, BLOCK, 16, TILE, 16,
        )  # fmt: skip
    shares = (tokens.to(tl.int64) * H + heads) * tl.num_programs(2) + tl.program_id(2)
    store(Shares + shares * D, out, ok, D, WIDTH)
    tl.store(Lse + shares, lse, ok)


@triton.jit(do_not_specialize=["prompts", "tokens", "splits"])
def step_merge(
    Out, Shares, Lse, Offsets, prompts, tokens, splits,
    H: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, SPLITS: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """A query is one head of a token. Padding has no shares, and gets zeros."""
    queries = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    split, channels = tl.arange(0, SPLITS)[None, :], tl.arange(0, WIDTH)[None, None, :]
    shares = queries[:, None] * splits + split
    ok = (split < splits) & (queries[:, None] < tl.load(Offsets + prompts) * H)
    lse = tl.load(Lse + shares, ok, -float("inf"))
    weights = tl.exp2(lse - tl.maximum(tl.max(lse, 1), FLOOR)[:, None])
    weights /= tl.maximum(tl.sum(weights, 1), 1.0)[:, None]
    outs = tl.load(Shares + shares[:, :, None] * D + channels, ok[:, :, None] & (channels < D), 0.0)
    store(Out + queries * D, tl.sum(outs * weights[:, :, None], 1), queries < tokens * H, D, WIDTH)


@triton.jit
def _attend(
    q, keys, values, pitch, Bounds, BlockRows, Bias, tokens, ok, scale,
    D: tl.constexpr, WIDTH: tl.constexpr, R: tl.constexpr, TOP_K: tl.constexpr,
    BLOCK: tl.constexpr, PART: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    split, splits = tl.program_id(2), tl.num_programs(2)
    slots, own = tl.arange(0, triton.next_power_of_2(R))[None, :], tokens.to(tl.int64)[:, None]
    out, total, peak = new_softmax(TILE, WIDTH)

    # From here on, the rows of this split are numbered without gaps.
    Ranges, has_range = Bounds + (own * R + slots) * 2, ok[:, None] & (slots < R)
    starts = _dealt_before(tl.load(Ranges, has_range, 0).to(tl.int32), STEP)
    ends = _dealt_before(tl.load(Ranges + 1, has_range, 0).to(tl.int32), STEP)
    starts = tl.where(starts < ends, starts, NOWHERE)
    begin = tl.min(starts)
    while begin < NOWHERE:
        # In a run, every row is read, and a token has at most one range: two comparisons make its mask.
        low = tl.min(starts, 1)
        is_next = starts == low[:, None]
        high = tl.max(tl.where(is_next, ends, 0), 1)
        end = tl.minimum(tl.max(tl.where(low == begin, high, 0)), tl.min(tl.where(is_next, NOWHERE, starts)))
        high = tl.minimum(high, end)
        for first in range(begin, end, STEP):
            dealt = first + tl.arange(0, STEP)
            places = ((dealt // STEP * splits + split) * STEP + dealt % STEP).to(tl.int64) * pitch
            k, v = load(keys + places, dealt < end, D, WIDTH), load(values + places, dealt < end, D, WIDTH)
            seen = (dealt[None, :] >= low[:, None]) & (dealt[None, :] < high[:, None])
            products = tl.where(seen, dot(q, tl.trans(k)), -float("inf"))
            out, total, peak = softmax_step(out, total, peak, products, v, scale)
        starts = tl.where(ends > end, tl.maximum(starts, end), NOWHERE)
        begin = tl.min(starts)

    if TOP_K > 0:
        slots = tl.arange(0, triton.next_power_of_2(TOP_K))[None, :]
        has_block = ok[:, None] & (slots < TOP_K)
        blocks = tl.load(BlockRows + own * TOP_K + slots, has_block, -1).to(tl.int32)
        blocks = tl.where((blocks >= 0) & (blocks // BLOCK % splits == split), blocks, NOWHERE)
        biases = tl.load(Bias + own * TOP_K + slots, has_block, 0.0).to(tl.float32) / scale
        block = tl.min(blocks)
        while block < NOWHERE:  # each block once, for all tokens that chose it
            bias = tl.max(tl.where(blocks == block, biases, -float("inf")), 1)
            for part in range(0, BLOCK, PART):
                within = part + tl.arange(0, PART)
                rows, row_ok = block + within, within < BLOCK
                k = load(keys + rows.to(tl.int64) * pitch, row_ok, D, WIDTH)
                v = load(values + rows.to(tl.int64) * pitch, row_ok, D, WIDTH)
                seen = row_ok[None, :] & ~in_ranges(Bounds, tokens[:, None], ok[:, None], rows[None, :], R)
                products = tl.where(seen, dot(q, tl.trans(k)) + bias[:, None], -float("inf"))
                out, total, peak = softmax_step(out, total, peak, products, v, scale)
            block = tl.min(tl.where(blocks > block, blocks, NOWHERE))
    return end_softmax(out, total, peak)


@triton.jit
def _dealt_before(row, STEP: tl.constexpr):
    """How many of the rows before this one belong to this program's split."""
    turn = STEP * tl.num_programs(2)
    return row // turn * STEP + tl.minimum(tl.maximum(row % turn - tl.program_id(2) * STEP, 0), STEP)


@triton.jit
def _cache(Address, head, Like, ALIGNED: tl.constexpr):
    """Where a head's keys and values begin, and the elements from row to row."""
    pitch, offset = tl.load(Address + 2), head * tl.load(Address + 3)
    keys, values = tl.load(Address).to(Like.dtype) + offset, tl.load(Address + 1).to(Like.dtype) + offset
    if ALIGNED:
        keys, values = tl.multiple_of(keys, 16), tl.multiple_of(values, 16)
        pitch = tl.multiple_of(pitch, 128 // Like.dtype.element_ty.primitive_bitwidth)
    return keys, values, pitch


@triton.jit
def _first_tile(offset, prompt, per_tile):
    """Leaves room for a short last tile in each earlier prompt, so that no running sum is needed."""
    return (offset + prompt * (per_tile - 1)) // per_tile


@triton.jit
def prompt_of(Offsets, prompts, tile, per_tile, SEARCHED: tl.constexpr):
    """`prompts` for a tile of padding."""
    prompt = 0
    for first in range(1, prompts + 1, SEARCHED):
        later = first + tl.arange(0, SEARCHED)
        offsets = tl.load(Offsets + later, later <= prompts, NOWHERE).to(tl.int32)
        prompt += tl.sum(((later <= prompts) & (_first_tile(offsets, later, per_tile) <= tile)).to(tl.int32))
    return prompt
