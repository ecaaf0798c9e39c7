"""Run the matmuls of frozen float32 weights on a CPU through the packed C++ kernels, forward and backward.

Under LoRA these matmuls are most of a step, and PyTorch's own run well below the CPU's peak.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ucr.model.decoder import Decoder
from ucr_kernels import native

LONGEST_SUM = 16384  # the kernel does not split a sum, so the head's backward pass would overflow the cache


@contextmanager
def packed_frozen_weights(decoder: Decoder) -> Iterator[None]:
    """Use the packed kernels within this context. The frozen weights must not change meanwhile.

    Each weight is packed at its first use.
    """
    products: list[tuple[Any, str]] = [
        (module, "forward")
        for module in decoder.modules()
        if type(module) is nn.Linear and module.bias is None
    ]
    with ExitStack() as undo:
        for module, method in [*products, (decoder.embed_tokens, "project")]:
            weight = module.weight
            can_pack = weight.is_cpu and weight.dtype == torch.float32
            if can_pack and not weight.requires_grad and native.is_available():
                setattr(module, method, _FrozenMatrix(weight))
                undo.callback(delattr, module, method)
        yield


class _FrozenMatrix:
    def __init__(self, weight: Tensor) -> None:
        self.weight = weight  # [outputs, inputs]

    def __call__(self, x: Tensor) -> Tensor:
        """Multiply [..., inputs] by the matrix, giving [..., outputs]."""
        if x.ndim == 2:
            return _Product.apply(x, self)
        return _Product.apply(x.flatten(0, -2), self).unflatten(0, x.shape[:-1])

    @cached_property
    def packed(self) -> native.Matrix:
        return native.Matrix([self.weight])

    @cached_property
    def transposed(self) -> native.Matrix:
        return native.Matrix([self.weight.T])


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: _FrozenMatrix) -> Tensor:
        ctx.matrix = matrix
        return matrix.packed(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        matrix = ctx.matrix
        return matrix.transposed(grad) if len(matrix.weight) <= LONGEST_SUM else grad @ matrix.weight, None
