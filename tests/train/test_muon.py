import pytest
import torch

from train.muon import Muon


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_it_equals_torchs_muon_to_the_rounding_of_bfloat16(shape):
    ours, theirs = (torch.nn.Parameter(torch.full(shape, 0.1)) for _ in range(2))
    settings = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.5}
    optimizers = [
        Muon([ours], **settings),
        torch.optim.Muon([theirs], adjust_lr_fn="match_rms_adamw", **settings),
    ]
    for gradient in torch.randn(4, *shape):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=4e-3, rtol=0)
    assert (ours - 0.1).abs().mean() > 0.03
