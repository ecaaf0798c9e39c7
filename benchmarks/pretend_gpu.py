"""A simulated GPU: a PyTorch device whose memory is the host's, and which keeps CUDA's rules and counts.

    device = pretend_gpu.install()
    model.to(device)
    with pretend_gpu.counting() as counts:
        model(x.to(device))
    print(counts)

Its tensors are ordinary ones that point at host memory, so `data_ptr()` can be followed. Each of PyTorch's
kernels checks its arguments as CUDA would, is counted, and runs as the CPU's kernel on the same memory.
Triton's kernels run in its interpreter. Nothing is really asynchronous, so races do not show.

PyTorch cannot unregister a device, and `torch.accelerator` answers with this one from then on. So install
it in a process of its own; tests share one through `tests/pretend.py`.
"""

import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils import backend_registration

from ucr_kernels import triton_launch

NAME = "gpu"
KEY = "PrivateUse1"  # the dispatch key that PyTorch keeps for a device from outside
ROOT = f"{Path(__file__).parent.parent}/"
MEMORY = 80 * 2**30
aten = torch.ops.aten

# These only describe memory, so the CPU's kernels serve any device.
VIEWS = {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "is_set_to"}
ALLOCATIONS = {"empty", "empty_strided", "resize_", "set_"}
# The host needs their result, or its size.
WAITING = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "repeat_interleave"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive"),
}
INDEXING = {"index", "_index_put_impl_"}  # their indices may lie on the host
# One kernel each on CUDA, though PyTorch would compose them of others for an unknown device.
FUSED = ("aten::convolution", "aten::_foreach_", "aten::native_layer_norm", "aten::native_group_norm")
COLLECTIVES = (
    *("allreduce_", "broadcast_", "reduce_", "alltoall_base_"),
    *("allgather_", "_allgather_base_", "_reduce_scatter_base_"),
)


@dataclass
class Counts:
    """What the device was asked to do, keyed by source line and operation: `ucr/model/layers.py:40 mm`."""

    launches: Counter[str] = field(default_factory=Counter)
    """Kernels, and copies within the device. Views, allocations and transfers are not among them."""
    waits: Counter[str] = field(default_factory=Counter)
    """Whatever blocks the host. A transfer does, unless it is non-blocking and the host's side is pinned."""
    uploads: Counter[str] = field(default_factory=Counter)
    """Copies from the host to the device, blocking or not."""
    uploaded_bytes: Counter[str] = field(default_factory=Counter)
    moved_bytes: Counter[str] = field(default_factory=Counter)
    """The sizes of what PyTorch's kernels take and return. A gather reads as much as it writes.

    Only a Triton kernel knows what it reads, so those are left out.
    """

    def __repr__(self) -> str:
        lines = []
        for name in ("launches", "waits", "uploads"):
            counter = getattr(self, name)
            lines.append(f"{counter.total()} {name}")
            lines += [f"{count:8}  {place}" for place, count in counter.most_common(40)]
        return "\n".join(lines)


_open_counts: list[Counts] = []
_runs_triton = True


@contextmanager
def counting() -> Iterator[Counts]:
    """Count what the device is asked to do inside the block. Blocks may be nested."""
    _open_counts.append(Counts())
    try:
        yield _open_counts[-1]
    finally:
        _open_counts.pop()


@contextmanager
def skipping_triton() -> Iterator[None]:
    """Count Triton's launches without running them, as the interpreter is slow. Their outputs stay zero."""
    global _runs_triton
    before, _runs_triton = _runs_triton, False
    try:
        yield
    finally:
        _runs_triton = before


@cache
def install() -> torch.device:
    """Register the device for the rest of this process. Call it before Triton is imported."""
    if "triton" in sys.modules and not sys.modules["triton"].knobs.runtime.interpret:
        raise RuntimeError("install the simulated GPU before Triton is imported, or set TRITON_INTERPRET=1")
    os.environ["TRITON_INTERPRET"] = "1"
    backend_registration._setup_privateuseone_for_python_backend(NAME, _DeviceModule())
    torch.autograd.set_multithreading_enabled(False)  # so that backward has a source line too
    with warnings.catch_warnings(action="ignore"):  # about replacing kernels
        _register_kernels()
    _pretend_pinning()
    Tensor.__setitem__ = _set_item  # type: ignore[method-assign, assignment]
    Tensor.data = property(torch._C.TensorBase.data.__get__, _set_data)  # type: ignore[assignment, attr-defined]
    torch.Generator = _Generator  # type: ignore[misc]
    torch.accelerator.synchronize = _DeviceModule.synchronize
    triton_launch.run = _run_triton
    return torch.device(NAME, 0)


def on_host(x: Any) -> Any:
    """Return a CPU view of a device tensor's memory, without counting it. Lists and tuples are mapped."""
    if type(x) in (list, tuple):
        return type(x)(map(on_host, x))
    if isinstance(x, torch.device):
        return torch.device("cpu")
    if not isinstance(x, Tensor) or x.is_cpu:
        return x
    memory = x.untyped_storage().memory  # type: ignore[attr-defined]
    return torch.empty(0, dtype=x.dtype, device="cpu").set_(memory, x.storage_offset(), x.shape, x.stride())


class _DeviceModule(backend_registration._DummyBackendModule):
    """What `torch.get_device_module` returns in place of `torch.cuda`. It describes an A800."""

    @staticmethod
    def synchronize(device: Any = None, /) -> None:
        _count("synchronize", waits=1)

    def get_device_properties(self, device: Any = None) -> SimpleNamespace:
        return SimpleNamespace(major=8, minor=0, multi_processor_count=108, total_memory=MEMORY)

    def mem_get_info(self, device: Any = None) -> tuple[int, int]:
        return MEMORY, MEMORY

    def memory_reserved(self, device: Any = None) -> int:
        return 0

    memory_allocated = memory_reserved

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device: Any = None) -> Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: Tensor, device: Any = None) -> None:
        torch.set_rng_state(state)

    @contextmanager
    def device(self, device: Any) -> Iterator[None]:
        yield


class _Generator(torch.Generator):
    """A generator for the device. It is really the CPU's, since the CPU's kernels draw the numbers."""

    def __new__(cls, device: Any = None) -> "_Generator":
        return super().__new__(cls)


def _count(operation: str, **amounts: int) -> None:
    if not _open_counts:
        return
    key = f"{_source_line()} {operation}"
    for counts in _open_counts:
        for name, amount in amounts.items():
            if amount:
                getattr(counts, name)[key] += amount


def _source_line() -> str:
    """Return the innermost calling line outside PyTorch and the launch code."""
    frame: FrameType | None = sys._getframe()
    while frame:
        path = frame.f_code.co_filename
        if path not in (__file__, triton_launch.__file__) and "/torch/" not in path:
            return f"{path.rpartition('site-packages/')[2].removeprefix(ROOT)}:{frame.f_lineno}"
        frame = frame.f_back
    return "torch"


def _tensors(x: Any) -> list[Tensor]:
    if isinstance(x, list | tuple):
        return [tensor for item in x for tensor in _tensors(item)]
    return [x] if isinstance(x, Tensor) else []


def _with_cpu_kernel(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return op.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)


def _point(tensor: Tensor, host: Tensor) -> Tensor:
    """Make a tensor of the device describe the memory of a CPU tensor."""
    memory = host.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), tensor.device, memory.nbytes())
    storage.memory = memory  # type: ignore[attr-defined]  # which so lives as long as any view does
    place = host.storage_offset(), host.shape, host.stride()
    return _with_cpu_kernel(aten.set_.source_Storage_storage_offset, tensor, storage, *place)


def _on_device(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_on_device, x))
    if isinstance(x, Tensor):
        return _point(torch._C._acc.create_empty_tensor((0,), x.dtype), x)
    return x


def _kernel(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    name, given = op.overloadpacket.__name__, _tensors([*args, *kwargs.values()])
    _check_devices(name, args, given)
    host_args, host_kwargs = on_host(args), {key: on_host(x) for key, x in kwargs.items()}
    aliases = _tensors([*host_args, *host_kwargs.values()])
    if name == "histc":  # CUDA's takes integers too
        result = op(host_args[0].double(), *host_args[1:], **host_kwargs).to(args[0].dtype)
    elif op._overloadname.startswith(("Tensor", "out")) and any(isinstance(x, int | float) for x in args):
        # A number that stood for a tensor has become a number again, which may take another overload.
        result = op.overloadpacket(*host_args, **host_kwargs)
    else:
        result = op(*host_args, **host_kwargs)

    if name in ALLOCATIONS:
        if not _runs_triton and not given:
            result.zero_()
    elif _open_counts:
        read = result if name in ("index", "index_select", "gather") else aliases
        moved = sum(x.nbytes for x in _tensors([read, result]))
        waits = name in WAITING and kwargs.get("output_size") is None
        _count(name, launches=name != "_local_scalar_dense", waits=waits, moved_bytes=moved)

    if not op._schema.is_mutable:
        return _on_device(result)
    originals = {id(alias): x for x, alias in zip(given, aliases, strict=True)}
    for alias in _tensors(result):
        x = originals.get(id(alias))
        if x is not None and (x.shape, x.data_ptr()) != (alias.shape, alias.data_ptr()):  # it was resized
            _point(x, alias)
    if isinstance(result, tuple):
        return tuple(originals[id(x)] if id(x) in originals else _on_device(x) for x in result)
    return originals[id(result)] if id(result) in originals else _on_device(result)


def _check_devices(name: str, args: tuple[Any, ...], tensors: list[Tensor]) -> None:
    """Check and count an operation's host arguments. As on CUDA, only scalars and indices are allowed."""
    if name in INDEXING:
        indices, values = _tensors(args[1]), _tensors(args[2:])
        is_masked = any(index.dtype == torch.bool and not index.is_cpu for index in indices)
        # `x[mask] = scalar` becomes masked_fill, which need not know how many places there are.
        if not (is_masked and len(indices) == 1 and values and values[0].is_cpu):
            _count(name, waits=is_masked)
            for x in indices + values:
                _count(name, waits=x.is_cpu, uploads=x.is_cpu, uploaded_bytes=x.is_cpu * x.nbytes)
        tensors = [args[0], *values]
    if any(x.is_cpu and x.ndim for x in tensors):
        raise RuntimeError(f"{name} expected all tensors on one device, but found {NAME} and cpu")


def _set_item(x: Tensor, place: Any, value: Any) -> None:
    """Assign as on CUDA, where PyTorch leaves a number on the host, so `x[indices] = 0` is an upload."""
    if not x.is_cpu and isinstance(value, int | float):
        value = torch.tensor(value, dtype=x.dtype, device="cpu")
    torch._C.TensorBase.__setitem__(x, place, value)


def _set_data(x: Tensor, data: Tensor) -> None:
    """Let `weight.data = ...` move a weight to or from the device, which PyTorch allows only for CUDA."""
    if x.device.type == data.device.type:
        torch._C.TensorBase.data.__set__(x, data)  # type: ignore[attr-defined]
    else:
        torch._C._swap_tensor_impl(x, data.detach().requires_grad_(x.requires_grad))


def _copy(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    on_host(target).copy_(on_host(source))
    if not target.numel():
        return target
    if source.is_cpu or target.is_cpu:
        blocks = not (non_blocking and (source if source.is_cpu else target).is_pinned())
        _count("copy", waits=blocks, uploads=source.is_cpu, uploaded_bytes=source.is_cpu * source.nbytes)
    else:
        _count("copy", launches=1, moved_bytes=source.nbytes + target.nbytes)
    return target


def _to_copy(x: Tensor, *, non_blocking: bool = False, **options: Any) -> Tensor:
    """Copy a tensor, pinning the target of a non-blocking download, which PyTorch cannot do here."""
    target = torch.empty_like(x, **options | {"pin_memory": None})
    if non_blocking and target.is_cpu:
        _pin(target)
    return _copy(x, target, non_blocking)


def _collective(op: OpOverload, *args: Any) -> Any:
    """Run a collective on gloo in place of NCCL. Like all work here, it has finished on return."""
    _count(op.overloadpacket.__name__, launches=1)
    result = op(*on_host(args))
    *outputs, work = result if isinstance(result, tuple) else [result]
    torch.distributed.Work.unbox(work).wait()
    return (*_on_device(outputs), work) if outputs else work


def _rms_norm(x: Tensor, shape: list[int], weight: Tensor | None, eps: float | None) -> Any:
    _check_devices("rms_norm", (), _tensors([x, weight]))
    _count("rms_norm", launches=1, moved_bytes=2 * x.nbytes)
    return _on_device(aten._fused_rms_norm(on_host(x), shape, on_host(weight), eps))


def _rms_norm_backward(*args: Any) -> Any:
    _count("rms_norm_backward", launches=1, moved_bytes=3 * args[0].nbytes)
    grad, x, shape, inverse_rms, weight, _ = on_host(args)
    normed, scaled = x * inverse_rms, grad if weight is None else grad * weight
    along = (scaled * normed).mean(list(range(-len(shape), 0)), keepdim=True)
    d_weight = None if weight is None else (grad * normed).sum_to_size(shape).to(weight.dtype)
    return _on_device((((scaled - normed * along) * inverse_rms).to(x.dtype), d_weight))


@cache
def _register_kernels() -> dict[str, torch.library.Library]:
    """Register the device's kernels, which stay registered as long as the result lives."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    kernels: dict[str, Callable[..., Any]] = {}
    for full_name in torch._C._dispatch_get_all_op_names():
        if full_name.startswith("aten::") and (has_kernel(full_name, "CPU") or full_name.startswith(FUSED)):
            name, _, overload = full_name.removeprefix("aten::").partition(".")
            op = getattr(getattr(aten, name), overload or "default")
            kernels[full_name] = partial(_with_cpu_kernel if name in VIEWS else _kernel, op)
    kernels |= {
        "aten::_copy_from": _copy,
        "aten::_to_copy": _to_copy,
        "aten::_fused_rms_norm": _rms_norm,
        "aten::_fused_rms_norm_backward": _rms_norm_backward,
    }
    for name in COLLECTIVES:
        kernels[f"c10d::{name}"] = partial(_collective, getattr(torch.ops.c10d, name).default)
    libraries = {name: torch.library.Library(name, "IMPL") for name in ("aten", "c10d")}
    for full_name, kernel in kernels.items():
        libraries[full_name.partition("::")[0]].impl(full_name, kernel, KEY)
    return libraries


def _pin(x: Tensor) -> Tensor:
    if not x.is_cpu:
        raise RuntimeError("only CPU tensors can be pinned")
    x.untyped_storage().is_page_locked = True  # type: ignore[attr-defined]
    return x


def _pretend_pinning() -> None:
    """Make pinning work, by treating ordinary memory with a mark on its storage as pinned."""

    def is_pinned(x: Tensor) -> bool:
        return hasattr(x.untyped_storage(), "is_page_locked")

    def pinning(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @wraps(factory)
        def make(*args: Any, pin_memory: bool | None = False, **kwargs: Any) -> Tensor:
            return _pin(factory(*args, **kwargs)) if pin_memory else factory(*args, **kwargs)

        return make

    Tensor.is_pinned = is_pinned  # type: ignore[method-assign, assignment]
    Tensor.pin_memory = lambda x: x if is_pinned(x) else _pin(x.clone())  # type: ignore[method-assign, misc, assignment]
    for name in ("empty", "empty_like", "zeros", "ones", "full", "tensor"):
        setattr(torch, name, pinning(getattr(torch, name)))


def _run_triton(
    kernel: Any, grid: tuple[int, ...], arguments: tuple[Any, ...], options: dict[str, Any]
) -> None:
    """Count and run a launch in place of `triton_launch.run`. One on CPU tensors alone is not counted."""
    name, tensors = kernel.fn.__name__, _tensors([*arguments, *options.values()])
    if not all(x.is_cpu for x in tensors):
        if any(x.is_cpu for x in tensors):
            raise ValueError(f"a pointer argument of {name} cannot be accessed from Triton (cpu tensor?)")
        _count(name, launches=1)
        if not _runs_triton:
            return
    kernel[grid](*on_host(arguments), **{key: on_host(x) for key, x in options.items()})
