"""Inputs for the attention operator, and its comparison with the float64 reference."""

from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch

from ucr_kernels import Ranges, Selection, attention

# The largest error allowed, as a share of the largest expected magnitude (or of 1, if that is smaller).
TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed")
INTERPRETER = [needs_triton, pytest.mark.slow]
needs_cuda = pytest.mark.cuda
TARGETS = [
    pytest.param(("tiled", "cpu"), id="tiled"),
    pytest.param(("triton", "cpu"), id="interpreter", marks=INTERPRETER),
    pytest.param(("triton", "cuda"), id="cuda", marks=[needs_triton, needs_cuda]),
]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def packed_bounds(rule, lengths, window=20):
    """A row of samples whose prompt is their first third."""
    rows, s = [], 0
    for length in lengths:
        m = s + length // 3
        for t in range(s, s + length):
            by_rule = {
                "full": [(s, t + 1)],
                "swa": [(max(s, t - window + 1), t + 1)],
                "rswa": [(s, min(m, t + 1)), (max(m, t - window + 1), t + 1)],
            }
            rows.append(by_rule[rule])
        s += length
    return torch.tensor(rows)


def packed_selection(lengths, block_size, top_k, seed=0):
    """Each query picks at random among its sample's finished blocks, as a fallback query may."""
    generator = seeded(seed)
    sample_start = torch.tensor([0, *lengths]).cumsum(0)[:-1]
    starts = torch.cat(
        [s + block_size * torch.arange(n // block_size) for s, n in zip(sample_start, lengths, strict=True)]
    )
    t = torch.arange(sum(lengths))[:, None]
    allowed = (starts >= sample_start.repeat_interleave(torch.tensor(lengths))[:, None]) & (
        starts + block_size <= t
    )
    scores = torch.nn.functional.pad(torch.rand(allowed.shape, generator=generator) + allowed, (0, top_k))
    best, index = scores.topk(top_k)
    bias = 2 * torch.randn(index.shape, generator=generator)
    return Selection(starts, block_size, torch.where(best >= 1, index, -1), bias)


def random_inputs(queries, keys=None, heads=(2, 1), size=16, dtype=torch.float32):
    """q, k, v and the gradient of the output. k and v are strided views, as from a fused projection."""
    generator = seeded()
    q, grad = torch.randn(2, queries, heads[0], size, generator=generator).to(dtype)
    k, v = torch.randn(keys or queries, heads[1], 2, size, generator=generator).to(dtype).unbind(2)
    return q, k, v, grad


def run(target, inputs, bounds, selection):
    """The output and every gradient, by name."""
    backend, device = target
    *qkv, grad = (x.to(device).detach() for x in inputs)
    leaves = dict(zip(("dq", "dk", "dv"), (x.requires_grad_() for x in qkv), strict=True))
    if selection is not None:
        bias = selection.bias.to(device, torch.promote_types(grad.dtype, torch.float32))
        leaves["dbias"] = bias = bias.detach().requires_grad_()
        starts, index = selection.starts.to(device), selection.index.to(device)
        selection = replace(selection, starts=starts, index=index, bias=bias)
    out = attention(*qkv, Ranges(bounds.to(device)), selection, backend=backend)
    assert out.dtype == grad.dtype
    gradients = torch.autograd.grad(out, list(leaves.values()), grad)
    return {"out": out.detach(), **dict(zip(leaves, gradients, strict=True))}


def run_reference(inputs, bounds, selection):
    return run(("reference", "cpu"), [x.double() for x in inputs], bounds, selection)


def assert_close(name, actual, expected, dtype):
    limit = TOLERANCE[dtype] * max(1.0, expected.abs().max().item())
    torch.testing.assert_close(
        actual.cpu().double(), expected, rtol=0, atol=limit, msg=lambda m: f"{name}: {m}"
    )


def assert_matches_reference(target, bounds, selection=None, inputs=None, **shape):
    inputs = inputs or random_inputs(len(bounds), **shape)
    actual = run(target, inputs, bounds, selection)
    for name, expected in run_reference(inputs, bounds, selection).items():
        assert_close(name, actual[name], expected, inputs[0].dtype)
