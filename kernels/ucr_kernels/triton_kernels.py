# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN201, ANN202 (Triton reads annotations as argument types)
"""Flash-attention kernels over key ranges and selected blocks. `triton_backend` plans and launches them.

Forward and dq give each program a tile of queries. It visits the runs of keys in their ranges, then the
union of their selected blocks, laid end to end so that any block size fills the matrix products.
dk and dv give each program a tile of keys. A selected block gathers just the queries that chose it, which
also yields the bias gradient. Nothing is added atomically, so results are reproducible.

Tensors are contiguous [tokens, heads, D]. Logits are in base 2 and sums in float32.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def forward(
    Q, K, V, Out, Lse, Bounds, RunOffsets, Runs, UnionOffsets, UnionStarts, UnionBias, queries, scale,
    H: tl.constexpr, HKV: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK: tl.constexpr,
    TILE: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    tile, head = tl.program_id(0), tl.program_id(1)
    kv_head = head // (H // HKV)
    rows = tile * TILE + tl.arange(0, TILE)
    row_ok = rows < queries
    q = _load(Q, rows, row_ok, head, H, D, WIDTH)
    out = tl.zeros((TILE, WIDTH), tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    peak = tl.full((TILE,), -1e38, tl.float32)  # finite: a query may see nothing in its first key tile

    for run in range(tl.load(RunOffsets + tile), tl.load(RunOffsets + tile + 1)):
        end = tl.load(Runs + 2 * run + 1)
        for first in range(tl.load(Runs + 2 * run), end, TILE):
            keys, key_ok, mask = _run_tile(Bounds, rows, row_ok, first, end, R, TILE)
            k = _load(K, keys, key_ok, kv_head, HKV, D, WIDTH)
            v = _load(V, keys, key_ok, kv_head, HKV, D, WIDTH)
            out, total, peak = _softmax_step(out, total, peak, q, k, v, mask, scale)
    if BLOCK > 0:
        base = tl.load(UnionOffsets + tile)
        length = (tl.load(UnionOffsets + tile + 1) - base) * BLOCK
        for first in range(0, length, TILE):
            keys, key_ok, mask = _union_tile(
                Bounds, UnionStarts, UnionBias, rows, row_ok, base, first, length, R, BLOCK, TILE
            )
            k = _load(K, keys, key_ok, kv_head, HKV, D, WIDTH)
            v = _load(V, keys, key_ok, kv_head, HKV, D, WIDTH)
            out, total, peak = _softmax_step(out, total, peak, q, k, v, mask, scale)

    total = tl.where(row_ok, total, 1.0)
    _store(Out, out / total[:, None], rows, row_ok, head, H, D, WIDTH)
    tl.store(Lse + rows.to(tl.int64) * H + head, peak + tl.log2(total), row_ok)


@triton.jit
def backward_queries(
    Q, K, V, Out, DOut, Lse, Delta, DQ, Bounds, RunOffsets, Runs, UnionOffsets, UnionStarts, UnionBias,
    queries, scale,
    H: tl.constexpr, HKV: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK: tl.constexpr,
    TILE: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Writes dq, and Delta = sum(out * d_out) for the two kernels below."""
    tile, head = tl.program_id(0), tl.program_id(1)
    kv_head = head // (H // HKV)
    rows = tile * TILE + tl.arange(0, TILE)
    row_ok = rows < queries
    q = _load(Q, rows, row_ok, head, H, D, WIDTH)
    d_out = _load(DOut, rows, row_ok, head, H, D, WIDTH)
    delta = tl.sum(_load(Out, rows, row_ok, head, H, D, WIDTH).to(tl.float32) * d_out.to(tl.float32), 1)
    tl.store(Delta + rows.to(tl.int64) * H + head, delta, row_ok)
    lse = tl.load(Lse + rows.to(tl.int64) * H + head, row_ok, 0.0)
    dq = tl.zeros((TILE, WIDTH), tl.float32)

    for run in range(tl.load(RunOffsets + tile), tl.load(RunOffsets + tile + 1)):
        end = tl.load(Runs + 2 * run + 1)
        for first in range(tl.load(Runs + 2 * run), end, TILE):
            keys, key_ok, mask = _run_tile(Bounds, rows, row_ok, first, end, R, TILE)
            k = _load(K, keys, key_ok, kv_head, HKV, D, WIDTH)
            v = _load(V, keys, key_ok, kv_head, HKV, D, WIDTH)
            dq = _dq_step(dq, q, k, v, d_out, lse, delta, mask, scale)
    if BLOCK > 0:
        base = tl.load(UnionOffsets + tile)
        length = (tl.load(UnionOffsets + tile + 1) - base) * BLOCK
        for first in range(0, length, TILE):
            keys, key_ok, mask = _union_tile(
                Bounds, UnionStarts, UnionBias, rows, row_ok, base, first, length, R, BLOCK, TILE
            )
            k = _load(K, keys, key_ok, kv_head, HKV, D, WIDTH)
            v = _load(V, keys, key_ok, kv_head, HKV, D, WIDTH)
            dq = _dq_step(dq, q, k, v, d_out, lse, delta, mask, scale)

    _store(DQ, dq * scale, rows, row_ok, head, H, D, WIDTH)


@triton.jit
def backward_ranges(
    Q, K, V, DOut, Lse, Delta, DK, DV, Bounds, RunOffsets, Runs, key_count, scale,
    H: tl.constexpr, HKV: tl.constexpr, D: tl.constexpr, R: tl.constexpr,
    TILE: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Writes the ranges' share of dk and dv, for every key. The runs here are runs of queries."""
    tile, kv_head = tl.program_id(0), tl.program_id(1)
    keys = tile * TILE + tl.arange(0, TILE)
    key_ok = keys < key_count
    k = _load(K, keys, key_ok, kv_head, HKV, D, WIDTH)
    v = _load(V, keys, key_ok, kv_head, HKV, D, WIDTH)
    dk, dv = tl.zeros((TILE, WIDTH), tl.float32), tl.zeros((TILE, WIDTH), tl.float32)

    for head in range(kv_head * (H // HKV), (kv_head + 1) * (H // HKV)):
        for run in range(tl.load(RunOffsets + tile), tl.load(RunOffsets + tile + 1)):
            end = tl.load(Runs + 2 * run + 1)
            for first in range(tl.load(Runs + 2 * run), end, TILE):
                rows = first + tl.arange(0, TILE)
                row_ok = rows < end
                seen = _in_ranges(Bounds, rows[None, :], row_ok[None, :], keys[:, None], R)
                mask = tl.where(seen, 0.0, -float("inf"))
                dk, dv, _ = _dkv_step(
                    dk, dv, k, v, Q, DOut, Lse, Delta, rows, row_ok, head, mask, scale, H, D, WIDTH
                )

    _store(DK, dk * scale, keys, key_ok, kv_head, HKV, D, WIDTH)
    _store(DV, dv, keys, key_ok, kv_head, HKV, D, WIDTH)


@triton.jit
def backward_blocks(
    Q, K, V, DOut, Lse, Delta, DK, DV, Bounds, Starts, PairOffsets, Pairs, Bias, DBias, top_k, scale,
    H: tl.constexpr, HKV: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK: tl.constexpr,
    TILE: tl.constexpr, PART: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Adds the selection's share of dk and dv for PART keys of a block; writes DBias [Tq * K, parts, H].

    Pairs holds places in the flattened [Tq, K] selection, sorted by the block they name.
    """
    block, kv_head, part = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    within = part * PART + tl.arange(0, PART)
    keys, key_ok = tl.load(Starts + block) + within, within < BLOCK
    k = _load(K, keys, key_ok, kv_head, HKV, D, WIDTH)
    v = _load(V, keys, key_ok, kv_head, HKV, D, WIDTH)
    dk, dv = tl.zeros((PART, WIDTH), tl.float32), tl.zeros((PART, WIDTH), tl.float32)

    end = tl.load(PairOffsets + block + 1)
    for head in range(kv_head * (H // HKV), (kv_head + 1) * (H // HKV)):
        for first in range(tl.load(PairOffsets + block), end, TILE):
            row_ok = first + tl.arange(0, TILE) < end
            pairs = tl.load(Pairs + first + tl.arange(0, TILE), row_ok, 0)
            rows = pairs // top_k
            bias = tl.load(Bias + pairs, row_ok, -float("inf"))
            local = _in_ranges(Bounds, rows[None, :], row_ok[None, :], keys[:, None], R)
            mask = tl.where(key_ok[:, None] & ~local, bias[None, :], -float("inf"))
            dk, dv, d_logits = _dkv_step(
                dk, dv, k, v, Q, DOut, Lse, Delta, rows, row_ok, head, mask, scale, H, D, WIDTH
            )
            place = (pairs.to(tl.int64) * tl.num_programs(2) + part) * H + head
            tl.store(DBias + place, tl.sum(d_logits, 0), row_ok)

    dk = dk * scale + _load(DK, keys, key_ok, kv_head, HKV, D, WIDTH)
    dv += _load(DV, keys, key_ok, kv_head, HKV, D, WIDTH)
    _store(DK, dk, keys, key_ok, kv_head, HKV, D, WIDTH)
    _store(DV, dv, keys, key_ok, kv_head, HKV, D, WIDTH)


@triton.jit
def _run_tile(Bounds, rows, row_ok, first, end, R: tl.constexpr, TILE: tl.constexpr):
    """A tile of consecutive keys, and what to add to their logits [queries, keys]."""
    keys = first + tl.arange(0, TILE)
    key_ok = keys < end
    # Past the end of this run the next may begin, and its keys must not count twice.
    seen = _in_ranges(Bounds, rows[:, None], row_ok[:, None], keys[None, :], R) & key_ok[None, :]
    return keys, key_ok, tl.where(seen, 0.0, -float("inf"))


@triton.jit
def _union_tile(
    Bounds, UnionStarts, UnionBias, rows, row_ok, base, first, length,
    R: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """A tile of the keys in a union of blocks, and what to add to their logits [queries, keys]."""
    place = first + tl.arange(0, TILE)
    key_ok = place < length
    member = base + place // BLOCK
    keys = tl.load(UnionStarts + member, key_ok, 0) + place % BLOCK
    offsets = member.to(tl.int64)[None, :] * TILE + tl.arange(0, TILE)[:, None]
    bias = tl.load(UnionBias + offsets, key_ok[None, :], -float("inf"))
    local = _in_ranges(Bounds, rows[:, None], row_ok[:, None], keys[None, :], R)
    return keys, key_ok, tl.where(local, -float("inf"), bias)


@triton.jit
def _in_ranges(Bounds, rows, row_ok, keys, R: tl.constexpr):
    """`rows` and `keys` broadcast against each other."""
    own = Bounds + rows.to(tl.int64) * (2 * R)
    seen = (keys >= tl.load(own, row_ok, 0)) & (keys < tl.load(own + 1, row_ok, 0))
    for r in tl.static_range(1, R):
        seen |= (keys >= tl.load(own + 2 * r, row_ok, 0)) & (keys < tl.load(own + 2 * r + 1, row_ok, 0))
    return seen


@triton.jit
def _softmax_step(out, total, peak, q, k, v, mask, scale):
    logits = _logits(q, k, mask, scale)
    raised = tl.maximum(peak, tl.max(logits, 1))
    decay = tl.exp2(peak - raised)
    weights = tl.exp2(logits - raised[:, None])
    return out * decay[:, None] + _dot(weights, v), total * decay + tl.sum(weights, 1), raised


@triton.jit
def _dq_step(dq, q, k, v, d_out, lse, delta, mask, scale):
    weights = tl.exp2(_logits(q, k, mask, scale) - lse[:, None])
    return dq + _dot(weights * (_dot(d_out, tl.trans(v)) - delta[:, None]), k)


@triton.jit
def _dkv_step(
    dk, dv, k, v, Q, DOut, Lse, Delta, rows, row_ok, head, mask, scale,
    H: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Works on transposed logits [keys, queries], and returns their gradient too."""
    q = _load(Q, rows, row_ok, head, H, D, WIDTH)
    d_out = _load(DOut, rows, row_ok, head, H, D, WIDTH)
    lse = tl.load(Lse + rows.to(tl.int64) * H + head, row_ok, 0.0)
    delta = tl.load(Delta + rows.to(tl.int64) * H + head, row_ok, 0.0)
    weights = tl.exp2(_logits(k, q, mask, scale) - lse[None, :])
    d_logits = weights * (_dot(v, tl.trans(d_out)) - delta[None, :])
    return dk + _dot(d_logits, q), dv + _dot(weights, d_out), d_logits


@triton.jit
def _logits(a, b, mask, scale):
    return (_dot(a, tl.trans(b)) * scale + mask) * LOG2_E


@triton.jit
def _dot(a, b):
    """The product in b's precision, summed in float32. "ieee" keeps float32 from becoming TF32."""
    a = a.to(b.dtype)
    if INTERPRETED:  # the interpreter would multiply the bit patterns of bfloat16 as integers
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, input_precision="ieee")


@triton.jit
def _locate(tokens, ok, head, HEADS: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr):
    channels = tl.arange(0, WIDTH)[None, :]
    return (tokens.to(tl.int64)[:, None] * HEADS + head) * D + channels, ok[:, None] & (channels < D)


@triton.jit
def _load(X, tokens, ok, head, HEADS: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr):
    """One head of some tokens, padded with zeros to [tokens, WIDTH]."""
    offsets, mask = _locate(tokens, ok, head, HEADS, D, WIDTH)
    return tl.load(X + offsets, mask, 0.0)


@triton.jit
def _store(X, value, tokens, ok, head, HEADS: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr):
    offsets, mask = _locate(tokens, ok, head, HEADS, D, WIDTH)
    tl.store(X + offsets, value.to(X.dtype.element_ty), mask)
