import torch

from ucr.attention import sieve
from ucr.attention.config import AttentionConfig
from ucr.attention.gate import Candidates
from ucr.attention.sieve import Entmax15, Router, prior_bias


def test_worked_example():
    scores = torch.tensor([[2, 1.5, 0.5, -3]])
    bias = prior_bias(scores, torch.ones(1, 4, dtype=torch.bool), top_k=12, floor=1e-4)
    assert torch.allclose(Entmax15.apply(scores), torch.tensor([0.671164, 0.324041, 0.004795, 0]), atol=1e-6)
    assert torch.allclose(bias, torch.tensor([3.620295, 2.892152, -1.321143, -5.191304]), atol=1e-4)


def test_entmax_gradient_equals_finite_differences():
    scores = torch.randn(6, 16, dtype=torch.float64).sort(descending=True).values.requires_grad_()
    assert torch.autograd.gradcheck(Entmax15.apply, scores)


def test_selection_equals_scoring_each_query_alone(monkeypatch):
    monkeypatch.setattr(sieve, "CPU_SCORES", 200)
    router = Router(8, AttentionConfig(rule="srswa", router_dim=8, top_k=3, scale=4.0, sigma=2.0), layer=0)
    queries, summaries = torch.randn(30, 8), torch.randn(60, 8)
    first = torch.randint(30, (30,))
    end = first + torch.arange(30)  # from no candidate to more than the shortlist
    selection = router.select(queries, summaries, Candidates(torch.arange(60) * 32, first, end))

    assert selection.index[0].tolist() == [-1] * 3
    assert not selection.bias[:2].any()
    for t in range(1, 30):
        scores, order = (summaries[first[t] : end[t]] @ queries[t] * 4 / 8).topk(min(t, 16))
        log_prior = Entmax15.apply(scores)[:3].clamp(min=1e-4).log()
        assert selection.index[t, :t].tolist() == (order[:3] + first[t]).tolist()
        assert torch.allclose(selection.bias[t, :t], (log_prior - log_prior.mean()) / 2, atol=1e-4)
