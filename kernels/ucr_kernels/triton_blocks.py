# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN201 (Triton reads annotations as argument types)
"""Attention over selected blocks, block by block. `triton_backend` plans and launches these kernels.

A program owns TILE keys of a block, a part, and gathers just the queries that chose it, STEP at a time. So
the products are dense however the selections scatter, and the work is that of the keys that are read.
What a query gets from a part is its share. A second kernel folds each query's shares into the result of its
ranges, in a fixed order and without atomics.

Pairs holds places in the flattened selection [queries, top_k], sorted by the block that they name. A launch
covers some heads, from `first_head` on; Shares is [queries * top_k * PARTS, those heads, D].
"""

import triton
import triton.language as tl

from ucr_kernels.triton_tiles import (
    FLOOR,
    LOG2_E,
    dot,
    end_softmax,
    in_ranges,
    load,
    scalars,
    store,
    vectors,
)

# K changes at almost every step while it is annealed, and must not cost a compilation each time.
VARYING = ["queries", "top_k", "first_head", "heads"]


@triton.jit(do_not_specialize=VARYING)
def blocks_forward(
    Q, K, V, Shares, ShareLse, Bounds, Starts, PairOffsets, Pairs, Bias,
    queries, top_k, first_head, heads, scale,
    H: tl.constexpr, HKV: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, R: tl.constexpr,
    BLOCK: tl.constexpr, PARTS: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """A share is the softmax over one part alone. Its log-sum-exp goes to ShareLse [heads, shares]."""
    block, own_head, part = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    begin, end = tl.load(PairOffsets + block), tl.load(PairOffsets + block + 1)
    if begin == end:
        return
    head = first_head + own_head
    within = part * TILE + tl.arange(0, TILE)
    keys, key_ok = tl.load(Starts + block) + within, within < BLOCK
    k = load(vectors(K, keys, head // (H // HKV), HKV, D), key_ok, D, WIDTH)
    v = load(vectors(V, keys, head // (H // HKV), HKV, D), key_ok, D, WIDTH)

    for first in range(begin, end, STEP):
        row_ok = first + tl.arange(0, STEP) < end
        pairs = tl.load(Pairs + first + tl.arange(0, STEP), row_ok, 0)
        rows, shares = pairs // top_k, pairs.to(tl.int64) * PARTS + part
        q = load(vectors(Q, rows, head, H, D), row_ok, D, WIDTH)
        seen = key_ok[None, :] & ~in_ranges(Bounds, rows[:, None], row_ok[:, None], keys[None, :], R)
        logits = tl.where(seen, dot(q, tl.trans(k)) * (scale * LOG2_E), -float("inf"))
        peak = tl.maximum(tl.max(logits, 1), FLOOR)
        weights = tl.exp2(logits - peak[:, None])
        out, lse = end_softmax(dot(weights, v), tl.sum(weights, 1), peak)
        lse += tl.load(Bias + pairs, row_ok, 0.0) * LOG2_E  # the same for all keys, so it leaves `out` alone
        store(vectors(Shares, shares, own_head, heads, D), out, row_ok, D, WIDTH)
        tl.store(scalars(ShareLse, shares, own_head, queries.to(tl.int64) * top_k * PARTS), lse, row_ok)


@triton.jit(do_not_specialize=VARYING)
def merge_shares(
    Out, Lse, Shares, ShareLse, Index, queries, top_k, first_head, heads,
    H: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr,
    PARTS: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """Widens the softmax in Out and Lse by each query's shares."""
    rows, own_head = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1)
    row_ok = rows < queries
    outs = vectors(Out, rows, first_head + own_head, H, D)
    lses = scalars(Lse, rows, first_head + own_head, queries)
    out, peak = load(outs, row_ok, D, WIDTH).to(tl.float32), tl.load(lses, row_ok, 0.0)
    total = tl.full((TILE,), 1.0, tl.float32)
    for slot in range(top_k * PARTS):
        shares = rows.to(tl.int64) * (top_k * PARTS) + slot
        chosen = tl.load(Index + shares // PARTS, row_ok, -1) >= 0
        share = load(vectors(Shares, shares, own_head, heads, D), chosen, D, WIDTH).to(tl.float32)
        share_lses = scalars(ShareLse, shares, own_head, queries.to(tl.int64) * top_k * PARTS)
        lse = tl.load(share_lses, chosen, -float("inf"))
        raised = tl.maximum(peak, lse)
        decay, weight = tl.exp2(peak - raised), tl.exp2(lse - raised)
        out, total, peak = out * decay[:, None] + share * weight[:, None], total * decay + weight, raised
    out, lse = end_softmax(out, total, peak)
    tl.debug_barrier()  # other threads than the one that writes a log-sum-exp have read it
    store(outs, out, row_ok, D, WIDTH)
    tl.store(lses, lse, row_ok)


@triton.jit(do_not_specialize=VARYING)
def blocks_backward(
    Q, K, V, DOut, Lse, Delta, Shares, DK, DV, DBias, Bounds, Starts, PairOffsets, Pairs, Bias,
    queries, top_k, first_head, heads, scale,
    H: tl.constexpr, HKV: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, R: tl.constexpr,
    BLOCK: tl.constexpr, PARTS: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """Adds to dk and dv, and writes the shares of dq and those of the bias gradient, DBias [H, shares]."""
    block, part = tl.program_id(0), tl.program_id(2)
    begin, end = tl.load(PairOffsets + block), tl.load(PairOffsets + block + 1)
    if begin == end:
        return
    kv_head = first_head // (H // HKV) + tl.program_id(1)
    within = part * TILE + tl.arange(0, TILE)
    keys, key_ok = tl.load(Starts + block) + within, within < BLOCK
    k = load(vectors(K, keys, kv_head, HKV, D), key_ok, D, WIDTH)
    v = load(vectors(V, keys, kv_head, HKV, D), key_ok, D, WIDTH)
    dk, dv = tl.zeros((TILE, WIDTH), tl.float32), tl.zeros((TILE, WIDTH), tl.float32)

    for member in range(H // HKV):
        head = kv_head * (H // HKV) + member
        for first in range(begin, end, STEP):
            row_ok = first + tl.arange(0, STEP) < end
            pairs = tl.load(Pairs + first + tl.arange(0, STEP), row_ok, 0)
            rows, shares = pairs // top_k, pairs.to(tl.int64) * PARTS + part
            q = load(vectors(Q, rows, head, H, D), row_ok, D, WIDTH)
            d_out = load(vectors(DOut, rows, head, H, D), row_ok, D, WIDTH)
            delta = tl.load(scalars(Delta, rows, head, queries), row_ok, 0.0)
            shift = tl.load(Bias + pairs, row_ok, -float("inf")) * LOG2_E
            shift -= tl.load(scalars(Lse, rows, head, queries), row_ok, 0.0)
            seen = key_ok[None, :] & ~in_ranges(Bounds, rows[:, None], row_ok[:, None], keys[None, :], R)
            logits = dot(q, tl.trans(k)) * (scale * LOG2_E) + shift[:, None]
            weights = tl.exp2(tl.where(seen, logits, -float("inf")))
            d_logits = weights * (dot(d_out, tl.trans(v)) - delta[:, None])
            d_biases = scalars(DBias, shares, head, queries.to(tl.int64) * top_k * PARTS)
            tl.store(d_biases, tl.sum(d_logits, 1), row_ok)
            dv = dot(tl.trans(weights.to(q.dtype)), d_out, dv)
            dk = dot(tl.trans(d_logits.to(q.dtype)), q, dk)
            dq = dot(d_logits, k) * scale
            store(vectors(Shares, shares, head - first_head, heads, D), dq, row_ok, D, WIDTH)

    dks, dvs = vectors(DK, keys, kv_head, HKV, D), vectors(DV, keys, kv_head, HKV, D)
    store(dks, dk * scale + load(dks, key_ok, D, WIDTH).to(tl.float32), key_ok, D, WIDTH)
    store(dvs, dv + load(dvs, key_ok, D, WIDTH).to(tl.float32), key_ok, D, WIDTH)


@triton.jit(do_not_specialize=VARYING)
def add_shares(
    DQ, Shares, Index, queries, top_k, first_head, heads,
    H: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr,
    PARTS: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    rows, own_head = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1)
    row_ok = rows < queries
    dqs = vectors(DQ, rows, first_head + own_head, H, D)
    dq = load(dqs, row_ok, D, WIDTH).to(tl.float32)
    for slot in range(top_k * PARTS):
        shares = rows.to(tl.int64) * (top_k * PARTS) + slot
        chosen = tl.load(Index + shares // PARTS, row_ok, -1) >= 0
        dq += load(vectors(Shares, shares, own_head, heads, D), chosen, D, WIDTH).to(tl.float32)
    store(dqs, dq, row_ok, D, WIDTH)
