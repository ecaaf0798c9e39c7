"""The grouped matmul against one product for each group."""

import pytest
import torch

pytest.importorskip("triton")
from ucr_kernels.triton_grouped import grouped_linear


@pytest.mark.parametrize(
    ("sizes", "inputs", "outputs", "dtype"),
    [
        ([0, 65, 64, 0, 1], 40, 70, torch.float32),
        ([3], 8, 8, torch.float32),
        ([129, 2, 0], 32, 128, torch.bfloat16),
    ],
)
def test_output_and_gradients(triton_device, sizes, inputs, outputs, dtype):
    shapes = (sum(sizes), inputs), (len(sizes), outputs, inputs), (sum(sizes), outputs)
    x, weights, grad = (torch.randn(shape).to(triton_device, dtype).requires_grad_() for shape in shapes)
    found = grouped_linear(x, weights, torch.tensor(sizes, device=x.device).cumsum(0))
    wanted = torch.cat([a @ b.T for a, b in zip(x.double().split(sizes), weights.double(), strict=True)])
    results = ([y, *torch.autograd.grad(y, (x, weights), grad)] for y in (found, wanted.to(dtype)))
    for a, b in zip(*results, strict=True):
        torch.testing.assert_close(a, b, atol=1e-4, rtol=1e-5 if dtype == torch.float32 else 1.6e-2)


def test_frozen_weights_keep_no_rows(triton_device):
    x, weights = (
        torch.randn(5, 8, device=triton_device, requires_grad=True),
        torch.randn(1, 4, 8).to(triton_device),
    )
    out = grouped_linear(x, weights, torch.tensor([5], device=x.device))
    assert out.grad_fn.saved_tensors[0] is None
    out.sum().backward()
    torch.testing.assert_close(x.grad, weights.sum(1).expand(5, 8))


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="expected"):
        grouped_linear(torch.ones(5, 8), torch.ones(2, 4, 8), torch.tensor([5]))
