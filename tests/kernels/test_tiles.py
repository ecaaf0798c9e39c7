"""How much more the Triton kernels visit than the rule reads."""

import pytest
import torch

from ucr.attention.config import AttentionConfig
from ucr_kernels import Ranges, attention, triton_launch
from ucr_kernels.reference import dense_mask

from .cases import INTERPRETER, packed_bounds, packed_selection, random_inputs, run

pytest.importorskip("triton")
from benchmarks import tiles
from benchmarks.attention import pairs_read

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("row", [tiles.base_pages, tiles.tiled_pages])
def test_rswa_visits_little_more_than_it_reads_and_seldom_masks(row, capability):
    found = tiles.ratios(AttentionConfig(rule="rswa"), row(32_768), capability)
    assert all(1 <= found[name] <= 1.15 for name in tiles.PASSES), found
    assert found["whole"] > 0.85


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("image", [tiles.BASE_PAGE, 550, 700, 1200, tiles.TILED_PAGE])
def test_packed_single_pages_visit_at_most_a_fifth_more(image, capability):
    found = tiles.ratios(AttentionConfig(rule="rswa"), tiles.single_pages(32_768, image), capability)
    assert all(1 <= found[name] <= 1.2 for name in tiles.PASSES), found


@pytest.mark.parametrize(("tokens", "page_gate"), [(32_768, True), (131_072, True), (32_768, False)])
def test_srswa_visits_a_fixed_multiple_of_what_it_reads(tokens, page_gate):
    found = tiles.ratios(AttentionConfig(rule="srswa", page_gate=page_gate), tiles.tiled_pages(tokens))
    assert all(1 <= found[name] <= 1.2 for name in tiles.PASSES), found


def test_the_pairs_read_are_those_of_the_dense_mask():
    bounds, selection = packed_bounds("rswa", [90, 70]), packed_selection([90, 70], 8, 3)
    assert (
        pairs_read(bounds, selection)
        == dense_mask(Ranges(bounds), selection, 160, torch.float32).isfinite().sum()
    )


@pytest.mark.parametrize("target", [pytest.param(("triton", "cpu"), marks=INTERPRETER)])
def test_the_count_is_what_the_kernels_multiply(target, monkeypatch):
    from triton.runtime.interpreter import InterpreterBuilder

    def counting(builder, a, b, *others):
        products.append(a.data.size * b.data.shape[1])
        return multiply(builder, a, b, *others)

    monkeypatch.setattr(triton_launch, "gpu", lambda device: triton_launch.Gpu(80, 1))
    products, multiply = [], InterpreterBuilder.create_dot
    monkeypatch.setattr(InterpreterBuilder, "create_dot", counting)
    bounds, selection = packed_bounds("rswa", [150]), packed_selection([150], 32, 2)
    run(target, random_inputs(150, heads=(1, 1), size=128, dtype=torch.bfloat16), bounds, selection)
    both, ranges = tiles.visited(bounds, selection), tiles.visited(bounds, None)
    # For blocks, dq needs one product more than dk and dv. For ranges it repeats two of theirs.
    expected = 2 * both["forward"] + 4 * both["dk, dv"] + both["dq"] + 2 * ranges["dq"]
    assert sum(products) == 128 * expected


def test_annealing_k_compiles_nothing_new(monkeypatch):
    def note(kernel, grid, arguments, options):
        varying = kernel.kwargs.get("do_not_specialize") or ()
        given = zip(kernel.arg_names, arguments, strict=False)
        numbers = [x for name, x in given if name not in varying and not torch.is_tensor(x)]
        variants.add((kernel.fn.__name__, *numbers, *options.items()))

    variants, x = set(), torch.zeros(200, 1, 16, requires_grad=True)
    monkeypatch.setattr(triton_launch, "run", note)
    for top_k in (1, 12, 13, 64):
        selection = packed_selection([200], 2, top_k)
        attention(x, x, x, Ranges(packed_bounds("swa", [200])), selection, backend="triton").backward(x)
    assert len(variants) == len({name for name, *_ in variants}) == 7
