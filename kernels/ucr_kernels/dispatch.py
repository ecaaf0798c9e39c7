"""The public operators: check the arguments, then hand them to a backend."""

import importlib
import logging
import os
import shutil
import sysconfig
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from ucr_kernels import native, reference, tiled
from ucr_kernels.step import Blocks, Step, prompt_by_prompt
from ucr_kernels.visibility import Ranges, Selection

logger = logging.getLogger(__name__)

BACKENDS = ("auto", "reference", "tiled", "triton")


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    ranges: Ranges,
    selection: Selection | None = None,
    *,
    backend: str = "auto",
) -> Tensor:
    """Attend with one softmax over each query's key ranges and selected blocks, scaled by 1/sqrt(D).

    q is [Tq, H, D]; k and v are [Tk, Hkv, D], and head h reads KV head h // (H / Hkv). Returns [Tq, H, D].
    A key that lies in both a range and a selected block counts once, without the bias.
    """
    backend = resolve_backend(backend, q.device)
    _check(q, k, v, ranges, selection, backend)
    if torch.is_autocast_enabled(q.device.type):  # the backends choose their own precision
        with torch.autocast(q.device.type, enabled=False):
            return attention(q, k, v, ranges, selection, backend=backend)
    if backend == "reference" or len(q) == 0:
        return reference.attention(q, k, v, ranges, selection)
    if backend == "triton":
        from ucr_kernels import triton_backend  # Triton is optional, and slow to import

        return triton_backend.attention(q, k, v, ranges, selection)
    return tiled.attention(q, k, v, ranges, selection)


def cached_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    step: Step,
    layer: int,
    blocks: Blocks | None = None,
    *,
    backend: str = "auto",
) -> Tensor:
    """Write the step's k and v [T, Hkv, D] into a layer of its caches, then attend there with q [T, H, D].

    It has no gradient. Apart from their channels, q, k and v may have any strides.
    """
    backend = resolve_backend(backend, q.device)
    if backend == "triton":
        from ucr_kernels import triton_step

        if step.longest <= triton_step.MAX_TOKENS:
            return triton_step.attention(q, k, v, step, layer, blocks)
    if backend == "tiled" and native.applies(q):
        return native.cached_attention(q, k, v, step, layer, blocks)
    return prompt_by_prompt(partial(attention, backend=backend), q, k, v, step, layer, blocks)


def resolve_backend(backend: str, device: torch.device) -> str:
    """Return the backend that `attention` runs on this device: "reference", "tiled" or "triton"."""
    if backend not in BACKENDS:
        raise ValueError(f"unknown attention backend {backend!r}; choose one of {', '.join(BACKENDS)}")
    if backend == "auto":
        return "tiled" if device.type == "cpu" else _accelerator_backend(device)
    if backend == "triton":
        try:
            triton = importlib.import_module("triton")
        except ImportError as error:
            raise ValueError(f"the triton backend needs Triton ({error}); install ucr[kernels]") from error
        if triton.knobs.runtime.interpret:
            return backend
        if device.type != "cuda":
            raise ValueError(
                f"the triton backend needs CUDA, not {device.type}; use 'tiled', "
                "or set TRITON_INTERPRET=1 to run the kernels in Triton's slow interpreter"
            )
        if lack := _lacking_build_tools():
            raise ValueError(f"the triton backend builds a C module at its first launch, but {lack}")
    return backend


@cache
def _accelerator_backend(device: torch.device) -> str:
    try:
        return resolve_backend("triton", device)
    except ValueError as error:
        logger.warning("Attention uses the slower tiled backend: %s", error)
        return "tiled"


@cache
def _lacking_build_tools() -> str | None:
    """Say which of Triton's build tools is missing and how to get it, looking where Triton will look."""
    named = os.environ.get("CC")
    if named is not None and not shutil.which(named):
        return f"the compiler CC={named!r} is not found; correct or unset CC"
    if named is None and not (shutil.which("gcc") or shutil.which("clang")):
        return "there is no C compiler; install gcc or clang, or name one in CC"
    folders = [sysconfig.get_path("include", "posix_prefix")]
    for variable in ("CPATH", "C_INCLUDE_PATH"):
        folders += filter(None, os.environ.get(variable, "").split(os.pathsep))
    if not any(Path(folder, "Python.h").exists() for folder in folders):
        return f"{folders[0]} has no Python.h; install Python's headers (python3-dev or python3-devel)"
    return None


def _check(
    q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, selection: Selection | None, backend: str
) -> None:
    if q.ndim != 3 or k.ndim != 3 or k.shape != v.shape or q.shape[2] != k.shape[2]:
        shapes = [list(x.shape) for x in (q, k, v)]
        raise ValueError(f"q must be [Tq, H, D], and k and v [Tk, Hkv, D], got {shapes}")
    if q.shape[1] % k.shape[1]:
        raise ValueError(f"{q.shape[1]} query heads cannot be shared among {k.shape[1]} KV heads")
    if not q.dtype == k.dtype == v.dtype:
        raise ValueError(f"q, k and v must have one dtype, got {q.dtype}, {k.dtype} and {v.dtype}")
    if len(ranges.bounds) != len(q):
        raise ValueError(f"there are {len(q)} queries but ranges for {len(ranges.bounds)}")
    if ranges._end > len(k):
        raise ValueError(f"a range ends at {ranges._end} but there are only {len(k)} keys")
    if selection is None:
        return
    if len(selection.index) != len(q):
        raise ValueError(f"there are {len(q)} queries but a selection for {len(selection.index)}")
    starts, index, size = selection.starts, selection.index, selection.block_size
    faults = {
        f"every block must lie inside the {len(k)} keys": (starts < 0) | (starts > len(k) - size),
        "blocks must be ascending and disjoint": starts.diff() < size,
        f"index must lie in -1..{len(starts) - 1}": (index < -1) | (index >= len(starts)),
    }
    for message, is_wrong in faults.items():
        if backend == "triton" and not q.is_cpu:  # the GPU checks by itself, so that no layer waits for it
            torch._assert_async(~is_wrong.any(), message)
        elif is_wrong.any():
            raise ValueError(message)
