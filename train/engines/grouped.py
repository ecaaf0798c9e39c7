"""The grouped matmul that trains the routed experts. PyTorch's has a kernel only for sm_90 and sm_100."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.integrations.moe import ExpertsInterface

from ucr.model.decoder import Decoder
from ucr_kernels import resolve_backend, triton_launch

NAME = "ucr_triton"


def choose_grouped_matmul(decoder: Decoder) -> None:
    """Switch the experts to our Triton matmul on GPUs for which PyTorch has no kernel, such as an A800.

    There, PyTorch's fallback would synchronise with the device six times in each layer.
    """
    if decoder.device.type == "cpu" or resolve_backend(decoder.backend, decoder.device) != "triton":
        return
    if triton_launch.gpu(decoder.device).capability // 10 in (9, 10):
        return
    ExpertsInterface.register(NAME, _routed)
    for layer in decoder.layers:
        if layer.is_sparse:
            layer.mlp.config._experts_implementation = NAME  # type: ignore[union-attr]


def keep_offsets_in_range(experts: Any) -> None:
    """Make AutoEP's experts fall back to PyTorch's slower matmul when a pass has too many rows.

    Before sm_90 they use DeepSpeed's Triton matmul, whose offsets have 32 bits. At the released width those
    overflow past 1,677,721 rows, which an uneven load can send to one rank.
    """
    most_rows = 2**31 // max(experts.w1.shape[1:])

    def choose(_: Any, arguments: tuple[Tensor, ...]) -> None:
        experts.use_triton_grouped_mm = len(arguments[0]) <= most_rows

    if experts.use_triton_grouped_mm:
        experts.register_forward_pre_hook(choose)


def _routed(experts: Any, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    """Run tokens [T, C] through their `chosen` experts [T, k], and sum the outputs by `shares` [T, k]."""
    from ucr_kernels.triton_grouped import grouped_linear  # Triton is optional, and slow to import

    groups, order = chosen.flatten().sort(stable=True)
    ends = torch.searchsorted(groups, torch.arange(experts.num_experts, device=x.device), right=True)
    gate, up = grouped_linear(x[order // chosen.shape[1]], experts.gate_up_proj, ends).chunk(2, dim=1)
    out = grouped_linear(F.silu(gate) * up, experts.down_proj, ends)
    out = torch.empty_like(out).index_copy_(0, order, out).unflatten(0, chosen.shape)
    return (out * shares[:, :, None]).sum(1).to(x.dtype)
