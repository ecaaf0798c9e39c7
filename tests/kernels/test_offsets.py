"""The Triton kernels on tensors of more than 2^31 elements, where a 32-bit offset would wrap round.

The tensors are real, but have so many heads that few tokens fill them, and only the first head is computed.
On a CPU the rest is never touched, and takes no memory.
"""

import ctypes

import numpy as np
import pytest
import torch

from ucr_kernels import Blocks, Ranges, Selection, Step, Storage, attention, cached_attention

from .cases import TARGETS, assert_close, packed_bounds, random_inputs, run_reference

TOKENS, HEADS, SIZE, DTYPE = 290, 2**15, 256, torch.float16  # token 256 begins at element 2^31
PR_SET_THP_DISABLE = 41

pytestmark = pytest.mark.parametrize("target", [x for x in TARGETS if x.values[0][0] == "triton"])


@pytest.fixture
def widen(target, monkeypatch):
    """[TOKENS, 1, SIZE] -> the first head of [TOKENS, HEADS, SIZE], whose others no kernel will visit."""
    from ucr_kernels import triton_launch

    def first_head(kernel, grid, *others):
        launch(kernel, (grid[0], 1, *grid[2:]), *others)

    def widen(x):
        try:
            wide = torch.empty(TOKENS, HEADS, SIZE, dtype=DTYPE, device=target[1])
        except RuntimeError:
            pytest.skip("the system refuses 5 GB of addresses")
        wide[:, :1] = x
        return wide

    if target[1] == "cuda" and torch.cuda.mem_get_info()[0] < 60e9:
        pytest.skip("needs 60 GB on the GPU")
    launch, libc = triton_launch.run, ctypes.CDLL(None)
    monkeypatch.setattr(triton_launch, "run", first_head)
    libc.prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)  # or each row that is touched may cost 2 MB
    yield widen
    libc.prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0)


def test_a_row(target, widen, monkeypatch):
    monkeypatch.setattr("ucr_kernels.triton_backend.SHARE_BYTES", 2**40)  # the shares are as large too
    inputs, bounds = (
        random_inputs(TOKENS, heads=(1, 1), size=SIZE, dtype=DTYPE),
        packed_bounds("swa", [TOKENS], 9),
    )
    blocks = torch.tensor([0, 260]), 16, torch.arange(TOKENS)[:, None] % 2, torch.randn(TOKENS, 1)
    expected = run_reference(inputs, bounds, Selection(*blocks))

    *qkv, grad = map(widen, inputs)
    selection = Selection(*(x.to(target[1]) if torch.is_tensor(x) else x for x in blocks))
    leaves = [x.requires_grad_() for x in (*qkv, selection.bias)]
    out = attention(*qkv, Ranges(bounds.to(target[1])), selection, backend="triton")
    for name, actual in zip(expected, (out.detach(), *torch.autograd.grad(out, leaves, grad)), strict=True):
        assert_close(name, actual[:, :1], expected[name], DTYPE)


def test_a_step(target, widen):
    q, k, v, _ = random_inputs(TOKENS, heads=(1, 1), size=SIZE, dtype=DTYPE)
    rows, bounds = np.array([3, 4, 289]), np.array([[[0, 4]], [[0, 5]], [[280, 290]]])

    def step(place, backend):
        storage = Storage([place(k)[:, :1]], [place(v)[:, :1]])
        new = place(q)[::144, :1]  # its stride fits in 32 bits, but twice that does not
        blocks = Blocks(torch.tensor([[260], [-1], [20]]).to(new.device), torch.ones(3, 1).to(new.device), 16)
        return cached_attention(
            new, new, new, Step.of([storage], [0, 3], rows, bounds), 0, blocks, backend=backend
        )

    assert_close("out", step(widen, "triton"), step(torch.Tensor.double, "reference"), DTYPE)
