"""A step over many caches on every backend, against the dense reference in float64."""

import math
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from ucr_kernels import Blocks, Step, Storage, cached_attention

from .cases import TARGETS, assert_close, needs_cuda, needs_triton, seeded

every_target = pytest.mark.parametrize("target", TARGETS)
triton_targets = pytest.mark.parametrize("target", [x for x in TARGETS if x.values[0][0] == "triton"])
LAYERS, LAYER = 2, 1


class Prompt(NamedTuple):
    capacity: int
    tokens: list[tuple[int, list[tuple[int, int]]]]  # the row that each writes, and the ranges that it reads


def drafts(length, count, window=20, reference=9):
    """`count` tokens after `length` rows, under R-SWA."""
    rows = range(length, length + count)
    return Prompt(
        length + count + 3, [(t, [(0, reference), (max(reference, t + 1 - window), t + 1)]) for t in rows]
    )


def forks(branches, count, prefix=70):
    """Children that share a prefix, inherit different parts of the trunk, and have rows of their own."""
    tokens = []
    for branch in range(branches):
        inherited, own = prefix + 5 * branch, 500 + 90 * (branch * 7 % branches)
        for t in range(own + 2 * branch % 11, own + 2 * branch % 11 + count):
            tokens.append((t, [(own, t + 1), (0, prefix), (inherited, inherited + 12 * (branch % 3))]))
    return Prompt(500 + 90 * branches, tokens)


def new_cache(order, rows, heads, size, **options):
    if order == "rows":
        return torch.empty(rows, heads, size, **options)
    if order == "heads":
        return torch.empty(heads, rows, size, **options).transpose(0, 1)
    return torch.empty(rows, heads, size + 3, **options)[..., 1:-2]  # nothing is aligned


class Case:
    """Random contents for some prompts. Their caches take turns in the three orders of memory."""

    def __init__(
        self, prompts, heads=(4, 2), size=16, dtype=torch.float32, block=0, top_k=3, padding=0, seed=0
    ):
        generator, self.dtype, self.block = seeded(seed), dtype, block
        tokens = [token for prompt in prompts for token in prompt.tokens]
        self.offsets = np.cumsum([0, *(len(prompt.tokens) for prompt in prompts)]).tolist()
        self.rows = np.array([row for row, _ in tokens] + [0] * padding)
        self.bounds = np.zeros((len(self.rows), max(len(ranges) for _, ranges in tokens), 2), int)
        for bounds, (_, ranges) in zip(self.bounds, tokens, strict=False):
            bounds[: len(ranges)] = ranges

        def random(*shape):
            return torch.randn(shape, generator=generator).to(dtype)

        self.fused, self.heads = random(len(self.rows), heads[0] + 2 * heads[1], size), heads
        self.caches = [random(2, LAYERS, prompt.capacity, heads[1], size) for prompt in prompts]
        self.bias = 2 * torch.randn(len(self.rows), top_k, generator=generator)
        self.block_rows = torch.full((len(self.rows), top_k), -1)
        for prompt, first, end in zip(prompts, self.offsets, self.offsets[1:], strict=False) if block else ():
            count = min(12, (prompt.capacity - 1) // block)
            index = torch.rand(end - first, count + top_k, generator=generator).argsort()[:, :top_k]
            self.block_rows[first:end] = (1 + index * block).where(index < count, -1)

    def arguments(self, device, dtype, caches):
        storages = []
        for number, cache in enumerate(caches):
            order = ("rows", "heads", "odd")[number % 3]
            keys, values = (
                [new_cache(order, *x.shape, device=device, dtype=dtype).copy_(x) for x in half]
                for half in cache
            )
            storages.append(Storage(keys, values))
        q, k, v = self.fused.to(device, dtype).split([self.heads[0], self.heads[1], self.heads[1]], dim=1)
        blocks = Blocks(self.block_rows.to(device), self.bias.to(device), self.block) if self.block else None
        return q, k, v, Step.of(storages, self.offsets, self.rows, self.bounds), LAYER, blocks

    def run(self, backend, device, dtype, caches):
        """The output, and the caches afterwards."""
        q, k, v, step, layer, blocks = self.arguments(device, dtype, caches)
        out = cached_attention(q, k, v, step, layer, blocks, backend=backend)
        assert (out.shape, out.dtype) == (q.shape, dtype)
        return out, [torch.stack([torch.stack(x.keys), torch.stack(x.values)]).cpu() for x in step.storages]

    def poisoned(self):
        """The caches with NaN in all rows that the step does not read, or is yet to write."""
        caches = [torch.full_like(cache, math.nan) for cache in self.caches]
        for old, new, first, end in zip(self.caches, caches, self.offsets, self.offsets[1:], strict=False):
            starts = self.block_rows[first:end].flatten().tolist()
            blocks = [(start, start + self.block) for start in starts if start >= 0]
            for start, stop in self.bounds[first:end].reshape(-1, 2).tolist() + blocks:
                new[:, LAYER, start:stop] = old[:, LAYER, start:stop]
            new[:, LAYER, self.rows[first:end]] = math.nan
        return caches

    def check(self, target):
        expected, written = self.run("reference", "cpu", torch.float64, self.caches)
        # The other backends may multiply a hidden row by zero.
        before = self.poisoned() if target[0] == "triton" else self.caches
        actual, after = self.run(*target, self.dtype, before)
        assert_close("out", actual, expected, self.dtype)
        assert not actual[self.offsets[-1] :].any()
        for number, (old, new) in enumerate(zip(before, after, strict=True)):
            rows, wanted = self.rows[self.offsets[number] : self.offsets[number + 1]], old.clone()
            wanted[:, LAYER, rows] = written[number][:, LAYER, rows].to(self.dtype)
            torch.testing.assert_close(new, wanted, rtol=0, atol=0, equal_nan=True)


@every_target
@pytest.mark.parametrize("block", [0, 8])
def test_a_ragged_batch_with_padding(target, block):
    prompts = [drafts(150, 1), drafts(9, 3), Prompt(4, []), drafts(63, 2, window=500), drafts(200, 1)]
    Case(prompts, block=block, padding=3).check(target)


@every_target
@pytest.mark.parametrize("block", [0, 16])
def test_forks_and_drafts(target, block):
    Case([forks(9, 1), drafts(100, 33), forks(3, 7)], heads=(2, 1), block=block, padding=1).check(target)


@every_target
@pytest.mark.parametrize(("heads", "size"), [((9, 3), 64), ((2, 2), 5), ((20, 1), 24), ((70, 1), 8)])
def test_head_layouts(target, heads, size):
    Case([drafts(70, 1), drafts(30, 2)], heads, size, block=12).check(target)


@every_target
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("count", [1, 20])
def test_half_precision(target, dtype, count):
    prompts = [drafts(200, count, window=128), drafts(90, 1), drafts(40, 1)]
    Case(prompts, (2, 1), 64, dtype, block=32).check(target)


@every_target
@pytest.mark.parametrize(("block", "top_k"), [(1, 20), (70, 1)])
def test_block_sizes(target, block, top_k):
    Case([drafts(220, 3)], (1, 1), block=block, top_k=top_k).check(target)


@every_target
def test_logits_too_large_for_a_plain_exponential(target):
    case = Case([drafts(100, 2)], block=8, dtype=torch.float16)
    case.bias += 100
    case.check(target)


@st.composite
def prompts(draw):
    """Up to 9 arbitrary ranges a token, in any order, empty and reversed ones included."""
    generator = np.random.default_rng(draw(st.integers(0, 2**16)))
    capacity, count = draw(st.integers(20, 400)), draw(st.integers(1, 9))
    tokens = []
    for row in generator.permutation(capacity)[: draw(st.integers(1, 20))]:
        edges = np.sort(generator.integers(capacity, size=2 * count)).reshape(-1, 2)
        edges[-1, 1] += 1
        edges[:-1] = np.where(generator.random((count - 1, 1)) < 0.3, edges[:-1, ::-1], edges[:-1])
        tokens.append((row, generator.permutation(edges).tolist()))
    return Prompt(capacity, tokens)


@every_target
def test_any_step(target, monkeypatch):
    if target == ("triton", "cpu"):  # left to itself, the interpreter does not split
        split(monkeypatch, 3)

    @settings(max_examples=6 if target == ("triton", "cpu") else 40, phases=[Phase.generate])
    @given(st.lists(prompts(), min_size=1, max_size=3), st.sampled_from([0, 7, 32]))
    def check(drawn, block):
        Case(drawn, heads=(2, 1), block=block).check(target)

    check()


def split(monkeypatch, ways):
    from ucr_kernels.triton_launch import Gpu

    monkeypatch.setattr("ucr_kernels.triton_step.gpu", lambda device: Gpu(80, 10_000))
    monkeypatch.setattr("ucr_kernels.triton_step.MAX_SPLITS", ways)


@triton_targets
@pytest.mark.parametrize("ways", [1, 2, 3, 32])
def test_any_number_of_splits(target, ways, monkeypatch):
    split(monkeypatch, ways)
    Case([forks(4, 2, prefix=300), drafts(9, 1)], heads=(2, 1), block=8, padding=1).check(target)


@triton_targets
def test_more_prompts_than_one_search_covers(target, monkeypatch):
    monkeypatch.setattr("ucr_kernels.triton_step.SEARCHED", 2)
    Case([drafts(10 + n, 1 + n % 2) for n in range(5)], heads=(1, 1), padding=2).check(target)


@triton_targets
def test_a_cache_of_another_dtype_is_refused(target):
    case = Case([drafts(10, 1)])
    q, k, v, *others = case.arguments(target[1], torch.float32, case.caches)
    with pytest.raises(ValueError, match="q's dtype"):
        cached_attention(q.half(), k.half(), v.half(), *others, backend="triton")


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))


def equal_shapes(**options):
    """Two steps with nothing else in common."""
    first = Case([forks(5, 4), drafts(20, 1), drafts(700, 3)], block=8, **options)
    return first, Case([drafts(31, 2), forks(2, 1), forks(3, 6)], block=8, padding=2, seed=1, **options)


@needs_triton
def test_triton_launches_by_shapes_alone_and_never_waits(monkeypatch):
    from ucr_kernels import triton_step

    def record(kernel, grid, arguments, options):
        described = [(x.shape, x.stride(), x.dtype) if torch.is_tensor(x) else x for x in arguments]
        launches[-1].append((kernel, grid, described, options))

    monkeypatch.setattr("ucr_kernels.triton_launch.run", record)
    split(monkeypatch, 8)
    launches = []
    # Meta tensors have no contents, so any look at them raises.
    for case, device in zip(equal_shapes() * 2, ["cpu", "cpu", "meta", "meta"], strict=True):
        arguments = case.arguments(device, case.dtype, case.caches)
        launches.append([])
        with Operations() as operations:
            triton_step.attention(*arguments)
        assert set(operations.names) == {"new_empty", "select"}
    assert len(launches[0]) == 3
    assert all(launch == launches[0] for launch in launches)


@needs_triton
@needs_cuda
def test_a_cuda_graph_replays_another_step():
    first, second = equal_shapes(size=128, dtype=torch.bfloat16)
    captured, later = (case.arguments("cuda", case.dtype, case.caches) for case in (first, second))
    cached_attention(*captured)  # compiles
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = cached_attention(*captured)

    def tensors(q, k, v, step, layer, blocks):
        return q, k, v, step.addresses, step.offsets, step.rows, step.bounds, blocks.rows, blocks.bias

    for old, new in zip(tensors(*captured), tensors(*later), strict=True):
        old.copy_(new)
    graph.replay()
    assert_close("out", out, second.run("reference", "cpu", torch.float64, second.caches)[0], second.dtype)


@needs_triton
@needs_cuda
@pytest.mark.parametrize(("heads", "size"), [((10, 10), 128), ((9, 3), 64)])
@pytest.mark.parametrize("block", [0, 32])
def test_released_shapes_on_cuda(heads, size, block):
    for batch in ([drafts(9000, 1, 128, 8000)], [forks(64, 32), drafts(3000, 32, 128, 2500)]):
        Case(batch, heads, size, torch.bfloat16, block, top_k=12).check(("triton", "cuda"))
