# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN201, ANN202 (Triton reads annotations as argument types)
"""Flash attention over key ranges. `triton_backend` plans and launches these kernels.

A program owns TILE queries (forward, dq) or TILE keys (dk, dv), and visits the other side STEP at a time.
Its row of Jobs names the tile and two lists of Spans: those that are partly visible, and those that are
wholly visible, which take neither a mask nor a bounds check. Nothing else is visited.

Vectors are contiguous [tokens, heads, D]. Lse and Delta are [H, queries].
"""

import triton
import triton.language as tl

from ucr_kernels.triton_tiles import (
    LOG2_E,
    adjacent,
    dot,
    end_softmax,
    in_ranges,
    load,
    new_softmax,
    scalars,
    softmax_step,
    store,
    vectors,
)

JOB = tl.constexpr(5)  # the tile, then where its masked spans begin and end, and where its whole ones do


@triton.jit(do_not_specialize=["queries"])
def ranges_forward(
    Q, K, V, Out, Lse, Bounds, Jobs, Spans, queries, scale,
    H: tl.constexpr, HKV: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, R: tl.constexpr,
    TILE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    Job, head = Jobs + JOB * tl.program_id(0), tl.program_id(1)
    kv_head = head // (H // HKV)
    rows = _owned(Job, TILE)
    row_ok = rows < queries
    q = load(vectors(Q, rows, head, H, D), row_ok, D, WIDTH)
    out, total, peak = new_softmax(TILE, WIDTH)

    for whole in tl.static_range(2):
        for span in range(tl.load(Job + 2 * whole + 1), tl.load(Job + 2 * whole + 2)):
            end = tl.load(Spans + 2 * span + 1)
            for first in range(tl.load(Spans + 2 * span), end, STEP):
                keys = first + tl.arange(0, STEP)
                key_ok = (keys < end) | (whole == 1)
                k = load(adjacent(K, first, kv_head, HKV, D, STEP), key_ok, D, WIDTH)
                v = load(adjacent(V, first, kv_head, HKV, D, STEP), key_ok, D, WIDTH)
                products = dot(q, tl.trans(k))
                if not whole:  # past this span's end the next may begin, and its keys must not count twice
                    seen = in_ranges(Bounds, rows[:, None], row_ok[:, None], keys[None, :], R)
                    products = tl.where(seen & key_ok[None, :], products, -float("inf"))
                out, total, peak = softmax_step(out, total, peak, products, v, scale)

    out, lse = end_softmax(out, total, peak)
    rows = _owned(Job, TILE)
    store(vectors(Out, rows, head, H, D), out, rows < queries, D, WIDTH)
    tl.store(scalars(Lse, rows, head, queries), lse, rows < queries)


@triton.jit(do_not_specialize=["queries"])
def deltas(
    Out, DOut, Delta, queries, H: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr
):
    """Delta = sum(out * d_out), which the softmax's gradient subtracts."""
    rows, head = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1)
    out = load(vectors(Out, rows, head, H, D), rows < queries, D, WIDTH).to(tl.float32)
    d_out = load(vectors(DOut, rows, head, H, D), rows < queries, D, WIDTH).to(tl.float32)
    tl.store(scalars(Delta, rows, head, queries), tl.sum(out * d_out, 1), rows < queries)


@triton.jit(do_not_specialize=["queries", "key_count"])
def ranges_backward(
    Q, K, V, DOut, Lse, Delta, DQ, DK, DV, Bounds, KeyJobs, KeySpans, QueryJobs, QuerySpans,
    queries, key_count, scale,
    H: tl.constexpr, HKV: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, R: tl.constexpr,
    TILE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """Writes dk and dv, then dq, in one launch.

    Under R-SWA the few tiles of the reference visit every query. Alone they would leave most of a GPU idle.
    """
    job, head = tl.program_id(0), tl.program_id(1)
    if tl.program_id(2) == 0:
        if (job * TILE < key_count) & (head < HKV):
            _key_gradients(
                Q, K, V, DOut, Lse, Delta, DK, DV, Bounds, KeyJobs + JOB * job, KeySpans,
                head, queries, key_count, scale, H, HKV, D, WIDTH, R, TILE, STEP,
            )  # fmt: skip
    elif job * TILE < queries:
        _query_gradients(
            Q, K, V, DOut, Lse, Delta, DQ, Bounds, QueryJobs + JOB * job, QuerySpans,
            head, queries, scale, H, HKV, D, WIDTH, R, TILE, STEP,
        )  # fmt: skip


@triton.jit
def _key_gradients(
    Q, K, V, DOut, Lse, Delta, DK, DV, Bounds, Job, Spans, kv_head, queries, key_count, scale,
    H: tl.constexpr, HKV: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, R: tl.constexpr,
    TILE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """Works on transposed logits [keys, queries]."""
    keys = _owned(Job, TILE)
    key_ok = keys < key_count
    k = load(vectors(K, keys, kv_head, HKV, D), key_ok, D, WIDTH)
    v = load(vectors(V, keys, kv_head, HKV, D), key_ok, D, WIDTH)
    dk, dv = tl.zeros((TILE, WIDTH), tl.float32), tl.zeros((TILE, WIDTH), tl.float32)

    for whole in tl.static_range(2):
        for member in range(H // HKV):
            head = kv_head * (H // HKV) + member
            for span in range(tl.load(Job + 2 * whole + 1), tl.load(Job + 2 * whole + 2)):
                end = tl.load(Spans + 2 * span + 1)
                for first in range(tl.load(Spans + 2 * span), end, STEP):
                    rows = first + tl.arange(0, STEP)
                    row_ok = (rows < end) | (whole == 1)
                    q = load(adjacent(Q, first, head, H, D, STEP), row_ok, D, WIDTH)
                    lse = tl.load(scalars(Lse, rows, head, queries), row_ok, 0.0)
                    products = dot(k, tl.trans(q))
                    if not whole:
                        seen = in_ranges(Bounds, rows[None, :], row_ok[None, :], keys[:, None], R)
                        products = tl.where(seen, products, -float("inf"))
                    weights = tl.exp2(products * (scale * LOG2_E) - lse[None, :])
                    d_out = load(adjacent(DOut, first, head, H, D, STEP), row_ok, D, WIDTH)
                    dv = dot(weights, d_out, dv)
                    delta = tl.load(scalars(Delta, rows, head, queries), row_ok, 0.0)
                    dk = dot(weights * (dot(v, tl.trans(d_out)) - delta[None, :]), q, dk)

    keys = _owned(Job, TILE)
    store(vectors(DK, keys, kv_head, HKV, D), dk * scale, keys < key_count, D, WIDTH)
    store(vectors(DV, keys, kv_head, HKV, D), dv, keys < key_count, D, WIDTH)


@triton.jit
def _query_gradients(
    Q, K, V, DOut, Lse, Delta, DQ, Bounds, Job, Spans, head, queries, scale,
    H: tl.constexpr, HKV: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, R: tl.constexpr,
    TILE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    kv_head = head // (H // HKV)
    rows = _owned(Job, TILE)
    row_ok = rows < queries
    q = load(vectors(Q, rows, head, H, D), row_ok, D, WIDTH)
    d_out = load(vectors(DOut, rows, head, H, D), row_ok, D, WIDTH)
    lse = tl.load(scalars(Lse, rows, head, queries), row_ok, 0.0)
    delta = tl.load(scalars(Delta, rows, head, queries), row_ok, 0.0)
    dq = tl.zeros((TILE, WIDTH), tl.float32)

    for whole in tl.static_range(2):
        for span in range(tl.load(Job + 2 * whole + 1), tl.load(Job + 2 * whole + 2)):
            end = tl.load(Spans + 2 * span + 1)
            for first in range(tl.load(Spans + 2 * span), end, STEP):
                keys = first + tl.arange(0, STEP)
                key_ok = (keys < end) | (whole == 1)
                k = load(adjacent(K, first, kv_head, HKV, D, STEP), key_ok, D, WIDTH)
                v = load(adjacent(V, first, kv_head, HKV, D, STEP), key_ok, D, WIDTH)
                products = dot(q, tl.trans(k))
                if not whole:
                    seen = in_ranges(Bounds, rows[:, None], row_ok[:, None], keys[None, :], R)
                    products = tl.where(seen & key_ok[None, :], products, -float("inf"))
                weights = tl.exp2(products * (scale * LOG2_E) - lse[:, None])
                dq = dot(weights * (dot(d_out, tl.trans(v)) - delta[:, None]), k, dq)

    rows = _owned(Job, TILE)
    store(vectors(DQ, rows, head, H, D), dq * scale, rows < queries, D, WIDTH)


@triton.jit
def _owned(Job, TILE: tl.constexpr):
    """The job's tokens. Volatile, or their addresses would fill registers from first load to last store."""
    return tl.load(Job, volatile=True) * TILE + tl.arange(0, TILE)
