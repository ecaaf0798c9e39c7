"""Packed weights for `linear.cpp`."""

import struct
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ucr_kernels.native.build import library
from ucr_kernels.native.operators import address, checked

FORMATS = {"float32": 4, "bfloat16": 2, "int8": 1}  # the bytes per weight of each format
GROUP = 64  # inputs that share a scale in int8


class Matrix:
    """A packed copy of float32 weights [outputs, depth] that share their input, concatenated by outputs.

    Weights that bfloat16 holds exactly, as in most checkpoints, are stored in it: a matmul then reads half
    the memory and gives the same float32 result. `int8` rounds the weights and the inputs, which changes the
    result. Under `swiglu` there are two weights, and the result is silu(x @ first.T) * (x @ second.T).
    """

    def __init__(
        self,
        weights: Sequence[Tensor],
        bias: Tensor | None = None,
        *,
        swiglu: bool = False,
        int8: bool = False,
    ) -> None:
        kernels, self.depth = library(), weights[0].shape[1]
        weights = [checked(weight.detach(), len(weight), self.depth) for weight in weights]
        self.sizes = [len(weight) for weight in weights]
        if swiglu and (bias is not None or self.sizes != [self.sizes[0]] * 2):
            raise ValueError("swiglu takes two weights of one shape, and no bias")
        self.outputs = self.sizes[0] if swiglu else sum(self.sizes)

        width = kernels.panel_width()
        rows = [weight.data_ptr() + 4 * self.depth * np.arange(len(weight)) for weight in weights]
        if swiglu:
            by_panel = np.hstack([_in_panels(part, width // 2) for part in rows])
        else:
            by_panel = _in_panels(np.concatenate(rows), width)

        exact = (kernels.is_bfloat16(weight.data_ptr(), weight.numel()) for weight in weights)
        self.format = "int8" if int8 else "bfloat16" if all(exact) else "float32"
        padding = -self.depth % GROUP if int8 else 0
        panel_bytes = (self.depth + padding) * width * FORMATS[self.format]
        self._panels = weights[0].new_empty(len(by_panel) * panel_bytes, dtype=torch.uint8)
        self._scales = weights[0].new_empty(by_panel.size if int8 else 0)
        self._bias = None if bias is None else F.pad(checked(bias.detach(), self.outputs), (0, width))
        self._fields = struct.pack(
            "8q",
            *map(address, (self._panels, self._scales, self._bias)),
            *(self.outputs, self.depth, panel_bytes),
            *(list(FORMATS).index(self.format), swiglu),
        )
        kernels.pack(self._fields, by_panel.ctypes.data, len(by_panel), torch.get_num_threads())
        self._linear = kernels.linear

    @property
    def nbytes(self) -> int:
        return self._panels.nbytes

    def __call__(self, x: Tensor) -> Tensor:
        """Multiply x [T, depth] by the weights, giving [T, outputs]."""
        rows = x.shape[0]
        x, out = checked(x, rows, self.depth), x.new_empty(rows, self.outputs)
        self._linear(self._fields, x.data_ptr(), rows, out.data_ptr(), torch.get_num_threads())
        return out


def _in_panels(rows: np.ndarray, width: int) -> np.ndarray:
    """Group rows [N] into [panels, width]. The last row pads the last panel, and its copies are dropped."""
    return np.pad(rows, (0, -len(rows) % width), mode="edge").reshape(-1, width)
