"""The compiled CPU kernels against PyTorch in float64, with three sets of instructions."""

import platform

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from ucr_kernels import Ranges, attention, native
from ucr_kernels.native import build

from .cases import assert_close, packed_bounds, packed_selection, random_inputs, seeded
from .test_parity import visibilities
from .test_step import Case, drafts, forks

IS_X86 = platform.machine() == "x86_64" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
OLDER = [pytest.mark.slow, pytest.mark.skipif(not IS_X86, reason="needs an x86 CPU with AVX2")]


@pytest.fixture(
    scope="module",
    autouse=True,
    params=["native", pytest.param("haswell", marks=OLDER), pytest.param("x86-64", marks=OLDER)],
)
def instructions(request):
    library = build.compiled_for(request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "_library_or_none", lambda: library)
        yield


@pytest.fixture(autouse=True)
def three_threads_and_no_gradients():
    torch.set_num_threads(3)
    with torch.no_grad():
        yield
    torch.set_num_threads(1)


def close(actual, expected):
    assert_close("out", actual, expected, torch.float32)


@settings(max_examples=60)
@given(visibilities(150, 900), st.sampled_from([((1, 1), 16), ((6, 2), 21), ((5, 1), 144)]))
def test_any_visibility(case, shape):
    bounds, selection, keys = case
    *qkv, _ = random_inputs(len(bounds), keys, *shape)
    expected = attention(*(x.double() for x in qkv), Ranges(bounds), selection, backend="reference")
    close(native.attention(*qkv, Ranges(bounds), selection)[0], expected)


@pytest.mark.parametrize("rule", ["full", "rswa", "swa"])
def test_rows_whose_tiles_share_their_keys(rule):
    bounds, selection = packed_bounds(rule, [300, 1, 63]), packed_selection([300, 1, 63], 100, 2)
    *qkv, _ = random_inputs(len(bounds), heads=(4, 2), size=40)
    expected = attention(*(x.double() for x in qkv), Ranges(bounds), selection, backend="reference")
    close(native.attention(*qkv, Ranges(bounds), selection)[0], expected)


@pytest.mark.parametrize(
    "prompt", [drafts(3000, 1, reference=2000), drafts(3000, 7, reference=900), forks(5, 3, 400)]
)
def test_a_step_that_is_split_over_threads(prompt):
    Case([prompt], heads=(2, 1), size=64, block=32).check(("tiled", "cpu"))


@settings(max_examples=40)
@given(
    st.integers(1, 90),
    st.lists(st.integers(1, 150), min_size=1, max_size=3),
    st.integers(1, 200),
    st.booleans(),
)
def test_packed_products(rows, sizes, depth, is_bfloat16):
    generator = seeded()
    x, bias = torch.randn(rows, depth, generator=generator), torch.randn(sum(sizes), generator=generator)
    weight = torch.randn(sum(sizes), depth, generator=generator)
    weight = weight.bfloat16().float() if is_bfloat16 else weight
    matrix = native.Matrix(weight.split(sizes), bias)
    assert matrix.format == ("bfloat16" if is_bfloat16 else "float32")
    close(matrix(x), F.linear(x.double(), weight.double(), bias.double()))
    assert torch.equal(matrix(x)[-1:], matrix(x[-1:]))  # a batch or a draft changes no bit


@pytest.mark.parametrize("size", [1, 37, 128])
def test_swiglu(size):
    x, (gate, up) = 30 * torch.randn(7, 50), torch.randn(2, size, 50)
    expected = F.silu(x.double() @ gate.double().T) * (x.double() @ up.double().T)
    close(native.Matrix([gate, up], swiglu=True)(x), expected)


@pytest.mark.parametrize("depth", [3, 64, 700])
def test_int8_is_close(depth):
    x, weight, bias = torch.randn(20, depth), torch.randn(90, depth) * torch.rand(90, 1), torch.randn(90)
    x[0], weight[0] = 0, 0
    exact, rounded = F.linear(x, weight), native.Matrix([weight], bias, int8=True)(x) - bias
    assert 0 < (rounded - exact).norm() < 0.02 * exact.norm()


def test_int8_keeps_nan():
    x, weight = torch.ones(2, 70), torch.ones(2, 70)
    x[0, 66] = weight[0, 3] = torch.nan
    assert native.Matrix([weight], int8=True)(x).isnan().tolist() == [[True, True], [True, False]]


def test_int8_confines_an_outlier_and_never_saturates():
    x, weight = torch.randn(4, 640), torch.randn(30, 640)
    x[:, 0], weight[:, :64] = 1000, 0
    exact = F.linear(x, weight)
    assert (native.Matrix([weight], int8=True)(x) - exact).norm() < 0.02 * exact.norm()
    extremes = torch.tensor([[1.0], [-1.0]]).expand(2, 128)
    close(native.Matrix([extremes], int8=True)(extremes), (extremes @ extremes.T).double())


@pytest.mark.parametrize(("tokens", "width", "size"), [(1, 96, 64), (23, 50, 7), (9, 130, 67)])
def test_experts(tokens, width, size):
    x, shares = torch.randn(tokens, width), torch.rand(tokens, 2)
    gate_up, down = torch.randn(5, 2 * size, width), torch.randn(5, width, size)
    chosen = torch.rand(tokens, 4).topk(2).indices  # the last expert has no token
    gate, up = torch.einsum("tc,tksc->tks", x.double(), gate_up[chosen].double()).chunk(2, dim=-1)
    expected = torch.einsum("tks,tkcs,tk->tc", F.silu(gate) * up, down[chosen].double(), shares.double())
    close(native.experts(x, chosen, shares, gate_up, down), expected)


def test_elementwise():
    x, weight = 8 * torch.randn(5, 4, 38)[:, 1:], torch.randn(38)
    cos, sin = torch.randn(2, 5, 1, 38)
    close(native.rms_norm(x, weight, 0.5), F.rms_norm(x.double(), [38], weight.double(), 0.5))
    close(native.gelu_tanh(x), F.gelu(x.double(), approximate="tanh"))
    close(native.rotate(x, cos, sin), x.double() * cos + x.double().roll(19, -1) * sin)


def test_what_would_leave_its_memory_is_refused():
    x, matrix = torch.ones(2, 8), native.Matrix([torch.ones(3, 8)])
    for wrong in (x[:, 1:], x.double()):
        with pytest.raises(ValueError, match=r"expected torch.float32 \[2, 8\]"):
            matrix(wrong)
    with pytest.raises(ValueError, match=r"must lie in 0..1"):
        native.experts(x, torch.tensor([[0], [-1]]), x[:, :1], torch.ones(2, 2, 8), torch.ones(2, 8, 1))
    q, k, v, step, layer, _ = (case := Case([drafts(10, 1)])).arguments("cpu", torch.bfloat16, case.caches)
    with pytest.raises(ValueError, match="do not fit"):
        native.cached_attention(q.float(), k.float(), v.float(), step, layer, None)
