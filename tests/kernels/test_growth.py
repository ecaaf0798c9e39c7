"""Memory and work of the tiled backend as the row grows, counted from tensor sizes."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ucr_kernels import Ranges, attention

from .cases import packed_bounds, packed_selection, random_inputs, run

SHORT, LONG = 512, 2048
LINEAR = 1.25 * LONG / SHORT  # quadratic growth would be 16


class Census(TorchDispatchMode):
    """Records the largest tensor that any operation returns, and the multiplications of all products."""

    largest = products = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.largest = max([self.largest, *(x.numel() for x in tree_leaves(result) if torch.is_tensor(x))])
        if func is torch.ops.aten.bmm.default:
            self.products += result.numel() * args[0].shape[2]
        return result


def visibility(rule, length):
    if rule == "srswa":
        return packed_bounds("swa", [length]), packed_selection([length], 4, 3)
    return packed_bounds(rule, [length]), None


def census(backend, rule, length):
    inputs, (bounds, selection) = random_inputs(length, heads=(1, 1), size=128), visibility(rule, length)
    with Census() as counts:
        run((backend, "cpu"), inputs, bounds, selection)
    return counts


def kept_for_backward(rule, length):
    bounds, selection = visibility(rule, length)
    q, k, v, _ = random_inputs(length)
    node = attention(q.requires_grad_(), k, v, Ranges(bounds), selection, backend="tiled").grad_fn
    kept = [*node.saved_tensors, *(x for patch in node.patches for x in vars(patch).values())]
    return sum({x.data_ptr(): x.nbytes for x in kept if torch.is_tensor(x)}.values())


@pytest.mark.parametrize("rule", ["full", "rswa", "srswa"])
def test_memory_is_linear_in_length(rule):
    assert census("tiled", rule, LONG).largest <= LINEAR * census("tiled", rule, SHORT).largest
    assert kept_for_backward(rule, 4 * LONG) <= LINEAR * kept_for_backward(rule, 4 * SHORT)


@pytest.mark.parametrize("rule", ["swa", "srswa"])
def test_work_is_linear_when_each_query_reads_a_fixed_number_of_keys(rule):
    assert census("tiled", rule, LONG).products <= LINEAR * census("tiled", rule, SHORT).products


def test_census_catches_the_quadratic_reference():
    short, long = (census("reference", "srswa", length) for length in (SHORT, LONG))
    assert long.largest > LINEAR * short.largest
    assert long.products > LINEAR * short.products
