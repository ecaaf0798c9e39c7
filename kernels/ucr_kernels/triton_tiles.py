# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN201, ANN202 (Triton reads annotations as argument types)
"""What all Triton kernels do with a tile: load it, mask it, multiply it, and fold it into a softmax.

A head of D channels is padded with zeros to WIDTH. Every offset that grows with the number of tokens is
computed in 64 bits. Exponentials are in base 2, and sums in float32.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
FLOOR = tl.constexpr(-1e38)  # a first peak that is finite, since a query may see nothing in a tile
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def vectors(X, tokens, head, heads, D: tl.constexpr):
    """Where one head of each token begins in a contiguous [tokens, heads, D]."""
    return X + (tokens.to(tl.int64) * heads + head) * D


@triton.jit
def adjacent(X, first, head, HEADS: tl.constexpr, D: tl.constexpr, N: tl.constexpr):
    """The same for N tokens from `first` on. One 64-bit offset serves them all, which saves registers."""
    return X + (tl.cast(first, tl.int64) * HEADS + head) * D + tl.arange(0, N) * (HEADS * D)


@triton.jit
def scalars(X, tokens, head, length):
    """Where one head of each token lies in a contiguous [heads, length]."""
    return X + tl.cast(head, tl.int64) * length + tokens


@triton.jit
def load(starts, ok, D: tl.constexpr, WIDTH: tl.constexpr):
    """The vectors [N, WIDTH] that begin at `starts` [N]; zeros where not `ok`."""
    channels = tl.arange(0, WIDTH)[None, :]
    return tl.load(starts[:, None] + channels, ok[:, None] & ((channels < D) | (D == WIDTH)), 0.0)


@triton.jit
def store(starts, value, ok, D: tl.constexpr, WIDTH: tl.constexpr):
    channels = tl.arange(0, WIDTH)[None, :]
    tl.store(starts[:, None] + channels, value, ok[:, None] & ((channels < D) | (D == WIDTH)))


@triton.jit
def in_ranges(Bounds, queries, ok, keys, R: tl.constexpr):
    """Whether a key lies in one of a query's ranges. `queries` and `keys` broadcast against each other."""
    own = Bounds + queries.to(tl.int64) * (2 * R)
    seen = _in_range(own, ok, keys)
    if R <= 4:  # enough for every rule in a row; a cache may split them into too many to unroll
        for r in tl.static_range(1, R):
            seen |= _in_range(own + 2 * r, ok, keys)
    else:
        for r in range(1, R):
            seen |= _in_range(own + 2 * r, ok, keys)
    return seen


@triton.jit
def _in_range(Range, ok, keys):
    return (keys >= tl.load(Range, ok, 0).to(tl.int32)) & (keys < tl.load(Range + 1, ok, 0).to(tl.int32))


@triton.jit
def dot(a, b, into=None):
    """The product in b's precision, summed in float32. "ieee" keeps float32 from becoming TF32."""
    a = a.to(b.dtype)
    if INTERPRETED:  # the interpreter would multiply the bit patterns of bfloat16 as integers
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, into, input_precision="ieee")


@triton.jit
def new_softmax(QUERIES: tl.constexpr, WIDTH: tl.constexpr):
    """The weighted sum of values, the sum of the weights, and the logit that has the weight 1."""
    out = tl.zeros((QUERIES, WIDTH), tl.float32)
    return out, tl.zeros((QUERIES,), tl.float32), tl.full((QUERIES,), FLOOR, tl.float32)


@triton.jit
def softmax_step(out, total, peak, products, v, scale):
    """Takes in more keys. `products` [queries, keys] are not yet scaled, so that one FMA does it."""
    raised = tl.maximum(peak, tl.max(products, 1) * (scale * LOG2_E))
    decay = tl.exp2(peak - raised)
    weights = tl.exp2(products * (scale * LOG2_E) - raised[:, None])
    return dot(weights, v, out * decay[:, None]), total * decay + tl.sum(weights, 1), raised


@triton.jit
def end_softmax(out, total, peak):
    """The output and the log-sum-exp. A query that saw no key gets zeros and -inf."""
    divisor = tl.where(total == 0, 1.0, total)
    return out * (1 / divisor)[:, None], tl.where(total == 0, -float("inf"), peak + tl.log2(divisor))


@triton.jit
def within(index, SIZE: tl.constexpr, STEP: tl.constexpr):
    """The compiler drops the comparison if the steps end with the axis."""
    return (index < SIZE) | (SIZE % STEP == 0)
