"""CUDA graphs for the simulated GPU: record each kernel with its arguments, and run just those again.

As on CUDA, a replay runs no Python of the recorded code, reads the same memory, and keeps every number that
was passed by value. So a step replays rightly only if all that changes reaches it through its input tensors.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from benchmarks import pretend_gpu
from benchmarks.pretend_gpu import on_host
from ucr_kernels import triton_launch


class Graph(TorchDispatchMode):
    """A recorded graph. It replays on the host's view of the memory, so a replay is not counted."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Callable[[], object]] = []
        self.results: list[Tensor] = []  # that it allocated
        self._recording = ExitStack()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        given = {x.untyped_storage().data_ptr() for x in _tensors((args, kwargs))}
        new = [x for x in _tensors(result) if x.untyped_storage().data_ptr() not in given]
        if any(not x.is_cpu for x in _tensors(result)) and (new or op._schema.is_mutable):
            host_kwargs = {name: on_host(x) for name, x in (kwargs or {}).items()}
            self.kernels.append(partial(_repeat, op, on_host(args), host_kwargs, on_host(result)))
            self.results += on_host(new)
        return result

    def capture_begin(self, pool: object, capture_error_mode: str) -> None:
        self._recording.enter_context(_record(self))

    def capture_end(self) -> None:
        self._recording.close()

    def replay(self) -> None:
        for kernel in self.kernels:
            kernel()


@contextmanager
def _record(graph: Graph) -> Iterator[None]:
    run = triton_launch.run

    def record_launch(kernel: Any, grid: Any, arguments: Any, options: Any) -> None:
        with _disable_current_modes():
            graph.kernels.append(partial(run, kernel, grid, on_host(arguments), options))

    with pretend_gpu.counting() as counts, patch.object(triton_launch, "run", record_launch), graph:
        yield
    if counts.waits or counts.uploads:
        raise RuntimeError(
            f"operation not permitted when stream is capturing: {counts.waits + counts.uploads}"
        )
    for result in graph.results:  # CUDA computes nothing while it records
        result.zero_()


class _Stream:
    def __init__(self, device: Any = None) -> None:
        pass

    def wait_stream(self, other: "_Stream") -> None:
        pass


@contextmanager
def with_graphs(device: torch.device) -> Iterator[None]:
    """Inside the block, the device has the part of `torch.cuda` that recording needs."""
    names: dict[str, Any] = {"CUDAGraph": Graph, "graph_pool_handle": object}
    names |= {"Stream": _Stream, "current_stream": _Stream, "stream": nullcontext}
    with patch.multiple(torch.get_device_module(device), create=True, **names):
        yield


def _tensors(tree: Any) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


def _repeat(op: Any, args: Any, kwargs: Any, recorded: Any) -> None:
    for old, new in zip(_tensors(recorded), _tensors(op(*args, **kwargs)), strict=True):
        old.copy_(new)
