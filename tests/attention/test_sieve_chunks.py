"""A long row's queries are scored in chunks."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.attention import lay_out, sample
from ucr.attention import sieve
from ucr.attention.config import AttentionConfig
from ucr.attention.gate import Candidates, block_starts, page_gate


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=1), st.integers(1, 300))
def test_chunks_give_the_scores_and_gradients_of_one_matrix(runs, most):
    first, count = torch.tensor(runs).T
    candidates = Candidates(torch.arange(80), first, first + count)
    inputs = [torch.randn(n, 4, dtype=torch.float64, requires_grad=True) for n in (len(runs), 80)]

    def shortlist(most):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sieve, "CPU_SCORES", most)
            scores, blocks = sieve._shortlist(*inputs, candidates, 16)
        return scores, blocks, *torch.autograd.grad(scores.sin().sum(), inputs)

    torch.testing.assert_close(shortlist(most), shortlist(10**9))


@pytest.mark.parametrize(("most", "chunks"), [(sieve.CPU_SCORES, 250), (sieve.GPU_SCORES, 25)])
def test_the_fallback_does_not_widen_the_chunks_of_other_queries(most, chunks):
    config, layout = AttentionConfig(rule="srswa"), lay_out(*sample(131_072, 52, 1513))
    gate = page_gate(config, layout, block_starts(config, layout))
    offered, found = gate.end - gate.first, sieve._chunks(gate, most)
    assert offered.max() > 2000 and offered.median() < 50 and len(found.sizes) <= chunks
    for own, blocks in zip(offered[found.order].split(found.sizes), found.blocks, strict=True):
        width = blocks.stop - blocks.start
        assert len(own) * width <= most and width <= own.min() + 256
