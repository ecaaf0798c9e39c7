"""Sending the host's plans to a device without waiting for it."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

Shape = tuple[int, ...]


def has_own_memory(device: torch.device) -> bool:
    """Whether the device has memory of its own.

    Apple's GPUs share the host's, and the meta device has none.
    """
    return device.type not in ("cpu", "mps", "meta")


def upload(x: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Copy x to the device without waiting, through pinned memory.

    A copy from ordinary memory would first wait for all the work that is queued on the device.
    """
    tensor = torch.from_numpy(x) if isinstance(x, np.ndarray) else x
    if not has_own_memory(device) or not tensor.is_cpu:
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


class Packed(NamedTuple):
    """Several integer arrays in one int64 tensor, so that they take one upload."""

    data: Tensor
    shapes: tuple[Shape, ...]

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray], shapes: Sequence[Shape] | None = None) -> Self:
        """Pack arrays, padding each with zeros at the end of every axis up to its entry in `shapes`."""
        shapes = tuple(shapes or (x.shape for x in arrays))
        starts = _starts(shapes)
        data = np.zeros(starts[-1], dtype=np.int64)
        for x, shape, start in zip(arrays, shapes, starts, strict=False):
            data[start : start + prod(shape)].reshape(shape)[tuple(map(slice, x.shape))] = x
        return cls(torch.from_numpy(data), shapes)

    def to(self, device: torch.device) -> Self:
        return self._replace(data=upload(self.data, device))

    def unpack(self) -> list[Tensor]:
        places = zip(self.shapes, _starts(self.shapes), strict=False)
        return [self.data[start : start + prod(shape)].view(shape) for shape, start in places]


def _starts(shapes: Sequence[Shape]) -> list[int]:
    """Return each array's offset, aligned to 16 bytes because Triton recompiles for an unaligned pointer."""
    return [*accumulate(((prod(shape) + 1) // 2 * 2 for shape in shapes), initial=0)]
