"""The sizes of the Triton kernels' tiles, and their launch. Nothing is tuned at run time.

The sizes for 16-bit heads of up to 128 are the largest that compile without spilling registers.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
MAX_HEAD_SIZE = 256
MIN_DOT = 16  # the shortest side that tl.dot accepts
COMPILER_OPTIONS = ("num_warps", "num_stages", "maxnreg")


class Gpu(NamedTuple):
    capability: int  # 80 for an A800, 90 for an H100
    processors: int


class Tiling(NamedTuple):
    """A program owns `tile` queries or keys, and visits `step` of the others at a time."""

    tile: int
    step: int
    warps: int
    stages: int

    @property
    def options(self) -> dict[str, int]:
        # Unless it is told that it may use all registers, ptxas spills a few to fit in one more program.
        compiler = {"num_warps": self.warps, "num_stages": self.stages, "maxnreg": 255}
        return {"TILE": self.tile, "STEP": self.step, **compiler}


class Tilings(NamedTuple):
    ranges_forward: Tiling
    ranges_backward: Tiling
    blocks_forward: Tiling  # for these two, a smaller block size shrinks the tile
    blocks_backward: Tiling
    step: Tiling  # here, fewer tokens shrink it


@cache
def gpu(device: torch.device) -> Gpu:
    if device.type != "cuda":  # the interpreter gains nothing from more programs
        return Gpu(80, 0)
    properties = torch.cuda.get_device_properties(device)
    return Gpu(10 * properties.major + properties.minor, properties.multi_processor_count)


def width(size: int) -> int:
    """Return the padded side of a matmul that holds `size` channels, keys or queries."""
    return max(MIN_DOT, 1 << (size - 1).bit_length())


def tilings(dtype: torch.dtype, head_size: int, capability: int) -> Tilings:
    if dtype not in DTYPES or head_size > MAX_HEAD_SIZE:
        raise ValueError(
            f"the triton backend takes float32, float16 or bfloat16 heads of up to {MAX_HEAD_SIZE}, "
            f"not {dtype} heads of {head_size}; use 'tiled'"
        )
    if dtype == torch.float32 or head_size > 128:  # these only have to fit in shared memory
        side = min(64, 2**14 // (width(head_size) * dtype.itemsize))
        return Tilings(*[Tiling(side, side, 4, 2) if head_size <= 64 else Tiling(side, MIN_DOT, 8, 2)] * 5)
    return Tilings(
        ranges_forward=Tiling(128, 64, 8, 3),
        ranges_backward=Tiling(128, 64, 8, 2) if capability == 90 else Tiling(128, 32, 8, 3),
        blocks_forward=Tiling(64, 64, 4, 3),
        blocks_backward=Tiling(32, 32, 4, 3),
        step=Tiling(32, 64, 8, 3),
    )


def for_short_ranges(usual: Tilings, keys: float) -> Tilings:
    """Shrink the tiles for a sequence whose queries have on average only `keys` keys in their ranges.

    Large tiles load each key less often. But at the edges of its ranges a query visits about 1.7 times the
    tile's size in hidden keys, and these sizes keep that below a fifth of the keys that it reads.
    """
    forward = backward = Tiling(64, 32, 4, 3)
    if keys < 600:
        forward, backward = Tiling(32, 32, 2, 2), Tiling(32, 16, 2, 3)
    if keys >= 1100 or usual.ranges_forward.tile <= forward.tile:
        return usual
    return usual._replace(ranges_forward=forward, ranges_backward=backward)


def tilings_for(q: Tensor) -> Tilings:
    return tilings(q.dtype, q.shape[2], gpu(q.device).capability)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Launch a kernel, passing only Triton's own options and the constants that it declares."""
    options = {name: x for name, x in options.items() if name in (*kernel.arg_names, *COMPILER_OPTIONS)}
    run(kernel, grid, arguments, options | {"enable_fp_fusion": True})  # Triton is changing its default


def run(kernel: Any, grid: tuple[int, ...], arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **options)
