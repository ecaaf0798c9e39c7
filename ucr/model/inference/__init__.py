"""Makes a model's twin for decoding: a copy that shares the weights and has faster modules.

These are ucr's Triton kernels on a GPU, and its C++ kernels in float32 on a CPU. A module that has been
wrapped or hooked, as by LoRA, is called as it is.
"""

import torch

from ucr.errors import InputError
from ucr.model.decoder import Decoder
from ucr.model.inference import cpu
from ucr.model.inference.twins import M, twin
from ucr_kernels import native, resolve_backend


def for_inference(model: M, *, int8: bool = False) -> M:
    """Return the inference twin of a model or decoder.

    It has no gradients, and the weights must not change.

    `int8` rounds the linear layers' weights and inputs. A decoder whose backend is `reference` stays plain.
    """
    decoder = next(module for module in model.modules() if isinstance(module, Decoder))
    weight, backend = decoder.norm.weight, resolve_backend(decoder.backend, decoder.device)
    if backend == "tiled" and weight.is_cpu and weight.dtype == torch.float32 and native.is_available():
        return cpu.packed(model, int8)
    if int8:
        raise InputError("int8 needs a float32 model on the CPU, and a C++ compiler; leave int8 off")
    if backend == "triton":
        from ucr.model.inference import gpu  # Triton is optional, and slow to import

        return twin(model, gpu.FUSED)
    return twin(model, {})


def can_capture(decoder: Decoder) -> bool:
    """Whether this twin's decode step never waits for the GPU, so that a CUDA graph can capture it."""
    has_graphs = hasattr(torch.get_device_module(decoder.device), "CUDAGraph")
    if not has_graphs or resolve_backend(decoder.backend, decoder.device) != "triton":
        return False
    from ucr.model.inference import gpu

    return gpu.never_waits(decoder)
