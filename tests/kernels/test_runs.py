import numpy as np
import pytest
import torch

from ucr_kernels import Ranges
from ucr_kernels.reference import dense_mask
from ucr_kernels.runs import key_runs, query_runs

from .cases import packed_bounds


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
    by_key_tile = np.logical_or.reduceat(by_query_tile.T, edges).repeat(size, axis=1)[:, :length]
    np.testing.assert_array_equal(visits(query_runs(bounds.numpy(), size, length), length), by_key_tile)
