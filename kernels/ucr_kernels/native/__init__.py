"""Float32 inference on a CPU, in C++ that is compiled for that CPU at first use."""

from ucr_kernels.native.attending import attention, cached_attention
from ucr_kernels.native.build import is_available
from ucr_kernels.native.linear import Matrix
from ucr_kernels.native.operators import applies, experts, gelu_tanh, rms_norm, rotate, sieve

__all__ = [
    "Matrix",
    "applies",
    "attention",
    "cached_attention",
    "experts",
    "gelu_tanh",
    "is_available",
    "rms_norm",
    "rotate",
    "sieve",
]
