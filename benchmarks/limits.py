"""Measure this machine's peak rates: of large matmuls, and of reading memory.

python benchmarks/limits.py
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.timing import hardware_name, seconds
from ucr.model.loading import choose_device
from ucr_kernels import native

SIDE = 1024  # of a matrix


def _best(steps: list[Callable[[], object]], device: torch.device) -> float:
    return min(seconds(step, device) for step in steps for _ in range(10))


@torch.inference_mode()
def flops(device: torch.device, dtype: torch.dtype) -> float:
    """Return the FLOP/s of a large matmul in the fastest available backend."""
    side = SIDE * (8 if device.type == "cuda" else 1)
    x, weight = torch.randn(2, side, side, device=device, dtype=dtype)
    steps: list[Callable[[], object]] = [partial(F.linear, x, weight)]
    if x.is_cpu and torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, side)
        steps.append(partial(torch.ops.mkldnn._linear_pointwise, x, packed, None, "none", [], ""))
    if x.is_cpu and dtype == torch.float32 and native.is_available():
        steps.append(partial(native.Matrix([weight]), x))
    return 2 * side**3 / _best(steps, device)


@torch.inference_mode()
def bandwidth(device: torch.device) -> float:
    """Return the bytes per second of reading 1 GiB, which no cache holds."""
    data = torch.full((256 * SIDE, SIDE), 0.1, device=device)
    steps: list[Callable[[], object]] = [data.sum]
    if data.is_cpu and native.is_available():
        steps.append(partial(native.Matrix([data]), data[:1]))
    return data.nbytes / _best(steps, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", help="by default a GPU if any")
    device = choose_device(parser.parse_args().device)
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    rates = f"{flops(device, dtype) / 1e9:,.0f} GFLOP/s in {dtype}, {bandwidth(device) / 1e9:,.1f} GB/s"
    print(f"{hardware_name(device)}: {rates}")


if __name__ == "__main__":
    main()
