"""Float32 inference on a CPU, in C++ that is compiled for that CPU at first use."""

from ucr_kernels.native.build import is_available
from ucr_kernels.native.linear import Matrix, experts, gelu_tanh, rms_norm

__all__ = ["Matrix", "experts", "gelu_tanh", "is_available", "rms_norm"]
