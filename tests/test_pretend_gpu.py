"""The pretend GPU keeps CUDA's rules, and counts what CUDA would do."""

import copy
import ctypes

import pytest
import torch
import torch.nn.functional as F

from benchmarks.pretend_gpu import counting, skipping_triton
from pretend import on_pretend_gpu
from ucr_kernels import Ranges, attention, resolve_backend


def totals(action):
    with counting() as counts:
        action()
    return counts.launches.total(), counts.waits.total(), counts.uploads.total()


@on_pretend_gpu
def test_launches_waits_and_uploads(device):
    host = torch.arange(6.0)
    x, pinned, mask = host.to(device), host.pin_memory(), (host > 2).to(device)
    landing, index = torch.empty(6, pin_memory=True), torch.arange(2, device=device)
    cases = {
        "views": (lambda: x.view(2, 3).T[1:, None].expand(2, 4, 2), (0, 0, 0)),
        "allocation": (lambda: x.new_empty(3), (0, 0, 0)),
        "arithmetic": (lambda: x * 2 + torch.tensor(1.0), (2, 0, 0)),
        "zeros": (lambda: torch.zeros(3, device=device), (1, 0, 0)),
        "cast": (lambda: x.bfloat16(), (1, 0, 0)),
        "norm": (lambda: F.rms_norm(x, [6], x), (1, 0, 0)),
        "item": (lambda: x[0].item(), (0, 1, 0)),
        "list": (lambda: x.tolist(), (0, 1, 0)),
        "mask": (lambda: x[mask], (1, 1, 0)),
        "fill by mask": (lambda: x.__setitem__(mask, 0), (1, 0, 0)),
        "index from the host": (lambda: x[[1, 2]], (1, 1, 1)),
        "fill by index": (lambda: x.__setitem__(index, 0), (1, 1, 1)),
        "fill a slice": (lambda: x.__setitem__(slice(2), 0), (1, 0, 0)),
        "new tensor": (lambda: x.new_tensor([1]), (0, 1, 1)),
        "pageable": (lambda: host.to(device, non_blocking=True), (0, 1, 1)),
        "pinned but blocking": (lambda: pinned.to(device), (0, 1, 1)),
        "pinned": (lambda: x[1:].copy_(pinned[1:], non_blocking=True), (0, 0, 1)),
        "download": (lambda: landing.copy_(x, non_blocking=True), (0, 0, 0)),
        "synchronize": (torch.accelerator.synchronize, (0, 1, 0)),
    }
    for name, (action, expected) in cases.items():
        assert totals(action) == expected, (name, totals(action))


@on_pretend_gpu
def test_counts_name_the_line_and_the_bytes(device):
    with counting() as counts:
        torch.ones(5).to(device).neg()
    ((place, size),) = counts.uploaded_bytes.items()
    assert place.startswith("tests/test_pretend_gpu.py:") and size == 20, counts
    assert counts.moved_bytes == {place.replace("copy", "neg"): 40}, counts.moved_bytes


@on_pretend_gpu
def test_devices_do_not_mix(device):
    host, x = torch.arange(3), torch.arange(3, device=device)
    for mix in (lambda: x + host, lambda: torch.cat([host, x]), lambda: host[x], lambda: x.gather(0, host)):
        with pytest.raises(RuntimeError, match="device"):
            mix()
    with pytest.raises(TypeError):
        x.numpy()


@on_pretend_gpu
def test_addresses_are_real_and_views_share_them(device):
    x = torch.zeros(4, device=device)
    weight = torch.nn.Parameter(torch.ones(2, device=device))
    weight.data = x[2:]
    ctypes.c_float.from_address(weight.data_ptr()).value = 7
    assert x.tolist() == [0, 0, 7, 0]


@on_pretend_gpu
def test_a_module_learns_as_on_the_cpu(device):
    here = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 2), torch.nn.RMSNorm(4), torch.nn.Linear(4, 4))
    there, x = copy.deepcopy(here).to(device), torch.randn(3, 2, 5)
    for module, given in ((here, x), (there, x.to(device))):
        module(given).square().sum().backward()
        torch.optim.AdamW(module.parameters()).step()
    for a, b in zip(here.parameters(), copy.deepcopy(there).parameters(), strict=True):
        torch.testing.assert_close(a, b.cpu())
    for a, b in zip(here.parameters(), there.parameters(), strict=True):
        torch.testing.assert_close(a.grad, b.grad.cpu())


@on_pretend_gpu
def test_triton_is_the_default_and_can_be_skipped(device):
    pytest.importorskip("triton")
    assert resolve_backend("auto", device) == "triton"
    q, ranges = torch.randn(5, 1, 16), Ranges(torch.tensor([[[0, 5]]] * 5))
    expected, q = attention(q, q, q, ranges, backend="reference"), q.to(device)
    torch.testing.assert_close(attention(q, q, q, ranges).cpu(), expected)
    with skipping_triton(), counting() as counts:
        out = attention(q, q, q, ranges)
    assert [place.split()[1] for place in counts.launches] == ["ranges_forward"], counts
    assert not out.any()
