"""Attention over key ranges and selected blocks, as dense reference, tiled PyTorch and Triton."""

from ucr_kernels.dispatch import attention, cached_attention, resolve_backend
from ucr_kernels.step import Blocks, Offers, Sieve, Step, Storage
from ucr_kernels.visibility import Ranges, Selection

__all__ = [
    "Blocks",
    "Offers",
    "Ranges",
    "Selection",
    "Sieve",
    "Step",
    "Storage",
    "attention",
    "cached_attention",
    "resolve_backend",
]
