"""Every backend against the reference: the output and all gradients."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ucr_kernels import Ranges, Selection, attention, triton_launch
from ucr_kernels.triton_launch import for_short_ranges

from .cases import (
    TARGETS,
    assert_close,
    assert_matches_reference,
    needs_cuda,
    packed_bounds,
    packed_selection,
    random_inputs,
    run,
    run_reference,
    seeded,
)

every_target = pytest.mark.parametrize("target", TARGETS)


@pytest.fixture(autouse=True)
def poison_empty_tensors():
    """In deterministic mode `torch.empty` is filled with NaN, so an element that no kernel writes fails."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def test_reference_follows_the_definition():
    # Zero queries leave only the bias in the logits, and one-hot values read the weights out.
    q, k, v = torch.zeros(1, 1, 8), torch.ones(8, 1, 8), torch.eye(8)[:, None]
    ranges = Ranges(torch.tensor([[[6, 8], [5, 2]]]))
    bias = torch.tensor([[3.0, 100.0, 2.0]]).log()
    selection = Selection(torch.tensor([0, 2, 5]), 2, torch.tensor([[2, -1, 0]]), bias)
    weights = attention(q, k, v, ranges, selection, backend="reference").flatten()
    torch.testing.assert_close(weights, torch.tensor([2, 2, 0, 0, 0, 3, 1, 1]) / 9)


def test_reference_equals_pytorch_on_causal_grouped_heads():
    *qkv, _ = random_inputs(37, heads=(6, 2))
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(x.transpose(0, 1) for x in qkv), is_causal=True, enable_gqa=True
    )
    actual = attention(*qkv, Ranges(packed_bounds("full", [37])), backend="reference")
    torch.testing.assert_close(actual, expected.transpose(0, 1))


@every_target
@pytest.mark.parametrize("rule", ["full", "swa", "rswa"])
def test_packed_row(target, rule):
    assert_matches_reference(target, packed_bounds(rule, [141, 1, 63]))


@every_target
@pytest.mark.parametrize(("length", "window"), [(1, 1), (63, 1), (64, 42), (64, 43), (65, 45), (129, 64)])
def test_edges_of_window_and_tile(target, length, window):
    assert_matches_reference(target, packed_bounds("rswa", [length], window), heads=(1, 1))


@every_target
@pytest.mark.parametrize(
    ("block_size", "top_k"), [(1, 64), (8, 1), (12, 3), (16, 20), (32, 2), (64, 2), (70, 1)]
)
def test_selected_blocks(target, block_size, top_k):
    lengths = [block_size - 1, block_size, block_size + 1, 97]
    selection = packed_selection(lengths, block_size, top_k)
    assert_matches_reference(target, packed_bounds("swa", lengths), selection, heads=(1, 1))


@every_target
@pytest.mark.parametrize(("heads", "size"), [((6, 2), 24), ((3, 3), 5), ((1, 1), 100)])
def test_head_layouts(target, heads, size):
    selection = packed_selection([67], 8, 3)
    assert_matches_reference(target, packed_bounds("rswa", [67], 9), selection, heads=heads, size=size)


@every_target
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("selects", [False, True])
def test_half_precision(target, dtype, selects):
    selection = packed_selection([90], 16, 2) if selects else None
    assert_matches_reference(target, packed_bounds("rswa", [90]), selection, size=64, dtype=dtype)


@every_target
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_reference_longer_than_a_tile(target, dtype):
    assert_matches_reference(target, packed_bounds("rswa", [5, 800]), dtype=dtype)


@every_target
def test_many_ranges(target):
    bounds = (torch.arange(40)[:, None] + 9 * torch.arange(16)).view(40, 8, 2)
    selection = Selection(torch.tensor([3, 100]), 20, torch.tensor([[0], [1]] * 20), torch.ones(40, 1))
    assert_matches_reference(target, bounds, selection, keys=180)


@pytest.mark.parametrize("target", [x for x in TARGETS if x.values[0][0] == "triton"])
def test_heads_that_take_turns(target, monkeypatch):
    two_kv_heads = 2 * (40 * 3) * (2 * 16) * 4
    monkeypatch.setattr("ucr_kernels.triton_backend.SHARE_BYTES", two_kv_heads)
    assert_matches_reference(
        target, packed_bounds("swa", [40], 9), packed_selection([40], 8, 3), heads=(6, 3)
    )


@pytest.mark.parametrize("target", [x for x in TARGETS if x.values[0][0] == "triton"])
@pytest.mark.parametrize(("keys", "tile"), [(300, 32), (800, 64), (2000, 128)])
def test_the_tiles_for_ranges_of_every_length(target, keys, tile, monkeypatch):
    tilings = for_short_ranges(triton_launch.tilings(torch.bfloat16, 16, 80), keys)
    assert tilings.ranges_forward.tile == tile
    monkeypatch.setattr("ucr_kernels.triton_backend._tilings", lambda *_: tilings)
    assert_matches_reference(target, packed_bounds("rswa", [130, 9]), heads=(1, 1), dtype=torch.bfloat16)


@every_target
@pytest.mark.parametrize("blocks", [0, 2])
def test_nothing_selected(target, blocks):
    selection = Selection(8 * torch.arange(blocks), 8, torch.full((21, 3), -1), torch.ones(21, 3))
    assert_matches_reference(target, packed_bounds("swa", [21], 4), selection)


@every_target
def test_scattered_selection_from_a_longer_cache(target):
    selection = packed_selection([300], 8, 2)
    selection = replace(selection, index=selection.index[-70:].int(), bias=selection.bias[-70:])
    assert_matches_reference(target, packed_bounds("swa", [300])[-70:].int(), selection, keys=311)


@every_target
def test_logits_too_large_for_a_plain_exponential(target):
    selection = packed_selection([70], 8, 2)
    selection = replace(selection, bias=selection.bias + 100)
    inputs, bounds = random_inputs(70), packed_bounds("swa", [70])
    actual, expected = run(target, inputs, bounds, selection), run_reference(inputs, bounds, selection)
    assert_close("out", actual["out"], expected["out"], torch.float32)
    assert all(x.isfinite().all() for x in actual.values())


@every_target
def test_hidden_keys_are_never_read(target):
    bounds = torch.tensor([[[0, 10], [200 + t, 230 + t]] for t in range(40)])
    selection = Selection(torch.tensor([50, 90, 130]), 12, torch.tensor([[0], [2]] * 20), torch.ones(40, 1))
    q, k, v, grad = inputs = random_inputs(40, 300)
    expected = run_reference(inputs, bounds, selection)
    hidden = (expected["dv"] == 0).all(-1, keepdim=True)
    assert hidden.sum() == 300 - 10 - 69 - 2 * 12
    poisoned = (q, k.masked_fill(hidden, math.nan), v.masked_fill(hidden, math.nan), grad)
    actual = run(target, poisoned, bounds, selection)
    for name in ("out", "dq", "dbias"):
        assert_close(name, actual[name], expected[name], torch.float32)


@st.composite
def visibilities(draw, max_queries, max_keys):
    """Arbitrary ranges, empty and reversed ones included, and blocks with gaps between them."""
    queries, keys = draw(st.integers(1, max_queries)), draw(st.integers(1, max_keys))
    count, generator = draw(st.integers(1, 3)), seeded(draw(st.integers(0, 2**16)))
    bounds = torch.randint(keys, (queries, 2 * count), generator=generator).sort().values.view(-1, count, 2)
    bounds[:, -1, 1] += 1
    reverse = torch.rand(queries, count - 1, 1, generator=generator) < 0.3
    bounds[:, :-1] = torch.where(reverse, bounds[:, :-1].flip(-1), bounds[:, :-1])
    if draw(st.booleans()):
        return bounds.flip(1), None, keys
    size, top_k = draw(st.integers(1, 40)), draw(st.integers(1, 8))
    starts = (size + torch.randint(3, (keys,), generator=generator)).cumsum(0) - size
    starts = starts[starts + size <= keys]
    index = torch.rand(queries, len(starts) + top_k, generator=generator).argsort()[:, :top_k]
    bias = torch.randn(queries, top_k, generator=generator)
    return bounds, Selection(starts, size, torch.where(index < len(starts), index, -1), bias), keys


@every_target
def test_any_visibility(target):
    tiled = target[0] == "tiled"

    @settings(max_examples=60 if tiled else 12, derandomize=True, deadline=None, database=None)
    @given(visibilities(300, 700) if tiled else visibilities(90, 150))
    def check(case):
        bounds, selection, keys = case
        assert_matches_reference(
            target, bounds, selection, keys=keys, dtype=torch.float64 if tiled else torch.float32
        )

    check()


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(visibilities(40, 3000), st.sampled_from([torch.float64, torch.float32, torch.bfloat16]))
def test_decoding_without_gradients(case, dtype):
    bounds, selection, keys = case
    *qkv, _ = random_inputs(len(bounds), keys, heads=(4, 2), dtype=dtype)
    actual = attention(*qkv, Ranges(bounds), selection, backend="tiled")
    expected = attention(*(x.double() for x in qkv), Ranges(bounds), selection, backend="reference")
    assert actual.dtype == dtype
    assert_close("out", actual, expected, dtype)


@pytest.mark.parametrize("rule", ["full", "swa", "rswa", "srswa"])
@pytest.mark.parametrize("queries", [1, 5])
def test_decoding_equals_the_end_of_one_pass(rule, queries):
    bounds, (q, k, v, _) = packed_bounds(rule.replace("srswa", "swa"), [100]), random_inputs(100)
    whole = last = None
    if rule == "srswa":
        whole = packed_selection([100], 8, 4)
        last = replace(whole, index=whole.index[-queries:], bias=whole.bias[-queries:])
    step = attention(q[-queries:], k, v, Ranges(bounds[-queries:]), last)
    torch.testing.assert_close(step, attention(q, k, v, Ranges(bounds), whole)[-queries:])


def test_tiled_splits_long_ranges_and_unions():
    selection = packed_selection([1100], 32, 12)
    assert_matches_reference(("tiled", "cpu"), packed_bounds("rswa", [1100]), selection, dtype=torch.float64)


def test_tiled_keeps_its_precision_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        assert_matches_reference(("tiled", "cpu"), packed_bounds("swa", [70]), packed_selection([70], 8, 2))


@needs_cuda
@pytest.mark.parametrize("backend", ["tiled", "triton"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("rule", ["rswa", "swa"])
@pytest.mark.parametrize(("heads", "size"), [((10, 10), 128), ((9, 3), 64)])
def test_released_shapes_on_cuda(backend, dtype, rule, heads, size):
    lengths = [1500, 549]
    selection = packed_selection(lengths, 32, 12) if rule == "swa" else None
    bounds = packed_bounds(rule, lengths, 128)
    assert_matches_reference((backend, "cuda"), bounds, selection, heads=heads, size=size, dtype=dtype)
