import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ucr_kernels import Ranges
from ucr_kernels.reference import dense_mask
from ucr_kernels.runs import key_runs, key_visits, query_visits

from .cases import packed_bounds, seeded


def visits(runs, length):
    """How often each tile visits each position."""
    count = np.zeros((len(runs.offsets) - 1, length), int)
    for tile, row in enumerate(count):
        for start, end in runs.spans[runs.offsets[tile] : runs.offsets[tile + 1]]:
            row[start:end] += 1
    return count


@pytest.mark.parametrize("rule", ["full", "swa", "rswa"])
def test_tiles_visit_what_is_visible_once_and_nothing_else(rule):
    bounds, size = packed_bounds(rule, [301, 1, 150]), 16
    length, edges = len(bounds), np.arange(0, len(bounds), size)
    visible = dense_mask(Ranges(bounds), None, length, torch.float32).isfinite().numpy()
    by_query_tile = np.logical_or.reduceat(visible, edges)
    np.testing.assert_array_equal(visits(key_runs(bounds.numpy(), size), length), by_query_tile)


@st.composite
def ranges(draw):
    """A packed row under a rule, or two arbitrary ranges for each query."""
    if rule := draw(st.sampled_from(["full", "swa", "rswa", None])):
        lengths = draw(st.lists(st.integers(1, 90), min_size=1, max_size=3))
        return packed_bounds(rule, lengths, draw(st.integers(1, 40)))
    edges = torch.randint(60, (draw(st.integers(1, 30)), 4), generator=seeded(draw(st.integers(0, 99))))
    return (edges.sort().values + torch.tensor([0, 0, 0, 1])).view(-1, 2, 2)


@settings(max_examples=80)
@given(ranges(), st.sampled_from([1, 3, 8, 16]), st.sampled_from([1, 4, 8]), st.booleans())
def test_steps_cover_what_is_visible_and_only_partly_visible_ones_are_masked(bounds, tile, step, of_keys):
    keys = int(bounds.max()) + 2
    visible = dense_mask(Ranges(bounds), None, keys, torch.float32).isfinite().numpy()
    if of_keys:  # a tile of keys that the end cuts short needs its mask
        visible, plan = (
            np.pad(visible.T, ((0, -keys % tile), (0, 0))),
            query_visits(bounds.numpy(), tile, step, keys),
        )
    else:
        plan = key_visits(bounds.numpy(), tile, step)
    count = sum(visits(runs, visible.shape[1]) for runs in plan)
    assert count.max() == 1
    assert count[np.logical_or.reduceat(visible, np.arange(0, len(visible), tile))].all()
    for runs in plan:
        np.testing.assert_array_equal(runs.lengths, visits(runs, visible.shape[1]).sum(1))
        for owner, (start, end) in zip(runs.owners, runs.spans, strict=True):
            for first in range(start, end, step):
                seen = visible[owner * tile : (owner + 1) * tile, first : min(first + step, end)]
                assert seen.any()
                assert (seen.all() and seen.shape[1] == step) == (runs is plan.whole)
