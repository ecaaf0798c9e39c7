"""Attention over key ranges and selected blocks, as dense reference, tiled PyTorch and Triton."""

from ucr_kernels.dispatch import attention, resolve_backend
from ucr_kernels.visibility import Ranges, Selection

__all__ = ["Ranges", "Selection", "attention", "resolve_backend"]
