"""The sieve's kernels on real caches, against its specification in terms of the router."""

from copy import deepcopy

import pytest
import torch

from ucr.attention.cache import Cache
from ucr.attention.config import AttentionConfig
from ucr.attention.keys import CachedKeys, Route
from ucr.attention.layout import PageTracker
from ucr.attention.plan import Feed, Plan
from ucr.attention.sieve import Router

from .cases import TARGETS

IMAGE, PAGE, TEXT = 2, 3, 9
pytestmark = pytest.mark.parametrize("target", TARGETS)


def random_router(**settings):
    config = AttentionConfig(rule="srswa", positions="page2d", router_dim=22, floor=0.01, **settings)
    router = Router(8, config, layer=1).requires_grad_(False)
    router.head_cls.normal_()
    return router


def select(router, feeds, backend, *, bucketed=False, pairs=None):
    plan, device = Plan(router.config, feeds, bucketed=bucketed), router.head_cls.device
    keys = CachedKeys(plan, plan.packed.data.to(device), backend)
    if pairs is None:
        pairs = torch.randn(512, 2, 22, generator=torch.Generator().manual_seed(feeds[0].branch.length))
    return keys._select(Route(router, *pairs[: len(keys.tokens)].to(device).unbind(1)))


def filled_cache(router, images, written):
    prompt = [0, *(token for size in images for token in (PAGE, *[IMAGE] * size))]
    row = router.head_cls.new_empty(1, 2)
    cache = Cache(router.config, PageTracker(prompt, IMAGE, PAGE), 2, row)
    cache.stays_in_pages = True
    for tokens in (prompt, *([token] for token in written)):
        select(router, [Feed(cache, cache.trunk, tokens)], "reference")
        cache.trunk.skip(tokens)
    return cache


@pytest.mark.parametrize(
    "settings",
    [
        {"window": 4, "block_size": 3, "top_k": 3, "scale": 4.0, "sigma": 2.0},
        {"window": 2, "block_size": 1, "top_k": 12, "scale": 128.0},
        {"window": 5, "block_size": 2, "top_k": 20, "scale": 0.1, "page_gate": False},
    ],
    ids=["few", "sharp", "flat"],
)
@torch.inference_mode()
def test_a_padded_step_with_drafts_and_a_fork(target, settings):
    """Its tokens are offered no block, a few, more than one tile of them, and some that they complete."""
    backend, device = target
    router = random_router(**settings).to(device)
    caches = [
        filled_cache(router, (9, 80), [PAGE, *[TEXT] * 9, PAGE]),
        filled_cache(router, (7,), [TEXT]),
        Cache(router.config, PageTracker([0] * 9, IMAGE, PAGE), 2, router.head_cls.new_empty(1, 2)),
    ]
    caches[0].fork()

    def step(caches, backend):
        first, second, third = caches
        feeds = [Feed(first, first.branches[1], [TEXT] * 2), Feed(first, first.trunk, [TEXT] * 4)]
        feeds += [Feed(second, second.trunk, [TEXT, TEXT, PAGE]), Feed(third, third.trunk, [0] * 9)]
        return select(router, feeds, backend, bucketed=True)

    copies = deepcopy(caches)
    expected, found = step(caches, "reference"), step(copies, backend)
    assert len(found.rows) == 24 and (found.rows[18:] == -1).all()
    assert (expected.rows[9] == -1).all() and (expected.rows[17] >= 0).any()
    assert torch.equal(found.rows, expected.rows)
    torch.testing.assert_close(found.bias, expected.bias, atol=1e-4, rtol=0)
    for cache, copy in zip(caches, copies, strict=True):
        torch.testing.assert_close(copy.router.summaries, cache.router.summaries, atol=1e-5, rtol=0)
        written = slice(cache.router.row_of(cache.trunk.length + 3))
        assert torch.equal(copy.router.keys[1, written], cache.router.keys[1, written])


@torch.inference_mode()
def test_tied_or_undefined_scores_select_only_blocks_that_are_on_offer(target):
    backend, device = target
    router = random_router(window=2, block_size=1, top_k=4).to(device)
    cache, pairs = filled_cache(router, (70,), [PAGE]), torch.zeros(2, 2, 22)
    pairs[1, 0] = torch.nan
    tied, undefined = select(
        router, [Feed(cache, cache.trunk, [TEXT] * 2)], backend, pairs=pairs
    ).rows.tolist()
    assert tied == [2, 3, 4, 5]
    assert {*undefined} <= {-1, *range(2, 72)}
