"""The Triton kernels of the decoder's other layers, against the plain modules."""

import math

import pytest
import torch

from ucr.attention.rotary import Rotary
from ucr.attention.sieve import OffsetNorm
from ucr.engine.sampling import Draw, add_noise
from ucr.model.config import MoeConfig
from ucr.model.layers import RMSNorm, moe_block

from .cases import assert_close

pytest.importorskip("triton")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_gradients")]
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def random_norm(norm):
    norm.weight.normal_()
    return norm


@DTYPES
@pytest.mark.parametrize("shape", [(3, 1280), (70, 2, 33)])
def test_rms_norm(triton_device, dtype, shape):
    from ucr_kernels.triton_norms import rms_norm

    norm, x = random_norm(RMSNorm(shape[-1], 0.1)).to(dtype), torch.randn(shape).to(dtype)
    found = rms_norm(x.to(triton_device), norm.weight.to(triton_device), norm.eps)
    assert_close("out", found, norm(x).double(), dtype)


@DTYPES
@pytest.mark.parametrize("norm", [None, "plain", "offset"])
@pytest.mark.parametrize(("tokens", "size"), [(23, 128), (2, 6)])
def test_rotation_with_a_norm_for_each_head(triton_device, dtype, norm, tokens, size):
    from ucr_kernels.triton_norms import rotate

    angles = 9 * torch.randn(tokens, 1, size // 2)
    tables = [torch.cat(x, -1).to(dtype) for x in ([angles.cos()] * 2, [-angles.sin(), angles.sin()])]
    x = torch.randn(tokens, 5, size).to(dtype)
    normed, weights = x[:, 1:4], None
    if norm:
        norms = [random_norm(RMSNorm(size, 1e-6) if norm == "plain" else OffsetNorm(size)) for _ in range(3)]
        normed = torch.stack([each.to(dtype)(normed[:, head]) for head, each in enumerate(norms)], dim=1)
        weights = torch.stack([each.weight for each in norms]).to(triton_device)
    on_device = x.to(triton_device)[:, 1:4], *(table.to(triton_device) for table in tables)
    found = rotate(*on_device, weights, 1e-6, is_offset=norm == "offset")
    assert_close("out", found, Rotary(*tables)(normed).double(), dtype)


def random_moe(width, size, count, top_k, dtype):
    config = MoeConfig(
        experts=count, experts_per_token=top_k, shared_experts=1, expert_size=size, dense_layers=0
    )
    block = moe_block(width, config)
    for weight in block.parameters():
        weight.copy_((torch.randn_like(weight) * weight.shape[-1] ** -0.5).to(dtype))
    return block


def check_experts(device, dtype, tokens, width, size, count, top_k):
    from ucr_kernels.triton_experts import experts

    block, x = random_moe(width, size, count, top_k, dtype), torch.randn(tokens, width).to(dtype)
    logits, shares, chosen = block.gate(x)
    expected = block.experts(x.float(), chosen, shares)
    weights = [weight.to(device, dtype) for weight in (block.experts.gate_up_proj, block.experts.down_proj)]
    for weight in weights:  # so that reading one that nobody chose shows
        weight[sorted({*range(count)} - {*chosen.flatten().tolist()})] = math.nan
    assert_close("out", experts(x.to(device), logits.to(device), top_k, *weights), expected.double(), dtype)


@DTYPES
@pytest.mark.parametrize(
    "shape", [(1, 136, 40, 7, 2), (40, 24, 16, 3, 2), (70, 16, 8, 2, 2), (260, 16, 8, 3, 1)], ids=str
)
def test_experts(triton_device, dtype, shape):
    check_experts(triton_device, dtype, *shape)


@pytest.mark.cuda
@pytest.mark.parametrize("tokens", [1, 16, 200, 2048])
def test_experts_at_the_released_shape(tokens):
    check_experts("cuda", torch.bfloat16, tokens, 1280, 896, 64, 6)


def test_equal_logits_still_give_each_token_k_experts(triton_device):
    from ucr_kernels.triton_experts import route

    choices, counts, shares = route(torch.zeros(3, 5, device=triton_device), 2)
    assert counts.tolist() == [3, 3, 0, 0, 0]
    assert choices[:2].tolist() == [[0, 2, 4], [1, 3, 5]]
    assert shares.tolist() == pytest.approx([0.2] * 6)


def test_an_expert_is_read_once_for_each_tile_of_its_tokens(monkeypatch):
    """The count of `benchmarks/launches.py`, against the loads that the interpreter performs."""
    from triton.runtime.interpreter import InterpreterBuilder

    from benchmarks.launches import expert_bytes
    from ucr_kernels.triton_experts import experts

    def counted(builder, pointers, mask, *others):
        for weight in weights:
            inside = (pointers.data >= weight.data_ptr()) & (
                pointers.data < weight.data_ptr() + weight.nbytes
            )
            read.append(int((inside & mask.data).sum()) * weight.itemsize)
        return load(builder, pointers, mask, *others)

    weights, read = (torch.randn(4, 80, 24), torch.randn(4, 24, 40)), []
    load = InterpreterBuilder.create_masked_load
    monkeypatch.setattr(InterpreterBuilder, "create_masked_load", counted)
    logits = torch.tensor([[2.0, 1, 0, 0]] * 15 + [[2.0, 0, 1, 0]] * 3)
    experts(torch.randn(18, 24), logits, 2, *weights)
    assert sum(read) == expert_bytes(logits, 2, *weights) == (2 + 1 + 1) * (80 * 24 + 24 * 40) * 4


@pytest.mark.parametrize("backend", ["tiled", "triton"])
def test_with_noise_the_best_token_is_a_sample_of_the_softmax(triton_device, backend):
    """Four groups of equal logits, so that a row spans two tiles."""
    row = torch.tensor([0.0, 1, 2, -9]).repeat_interleave(300)
    logits = row.repeat(203, 1).to(triton_device)
    add_noise(
        logits,
        [*(Draw(n * (2**40 + 1), 2.0) for n in range(200)), Draw(0, 2.0), Draw(5, 0), Draw(0, 1.0)],
        backend,
    )
    logits = logits.cpu()
    shares = (logits[:200].argmax(1) // 300).bincount(minlength=4) / 200
    torch.testing.assert_close(shares, (row[::300] / 2).softmax(0), atol=0.08, rtol=0)
    noise = logits[:200] - row / 2
    assert (noise.mean(), noise.std()) == (pytest.approx(0.5772, abs=0.01), pytest.approx(1.2825, abs=0.01))
    assert torch.equal(logits[200], logits[0]) and torch.equal(logits[201], row)
    torch.testing.assert_close(logits[202] - row, noise[0])
