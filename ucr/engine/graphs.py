"""CUDA graphs, which launch the hundreds of kernels of a decode step in one call.

A graph repeats the launches that it recorded, on the same memory. So it serves every call whose inputs have
the same shapes, if they are first copied into its own, and if the function never waits for the device.
"""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Function = Callable[..., Sequence[Tensor]]
Replay = Callable[[], Sequence[Tensor]]  # always returns the same tensors, with new contents

TOLERANCE = 0.02  # of the norm. The kernels are the same, but cuBLAS may round otherwise inside a graph.


class Recorder:
    """Its graphs share their working memory, so one's outputs last only until another is replayed."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._cuda = device, torch.get_device_module(device)
        self._stream, self._pool = self._cuda.Stream(device), self._cuda.graph_pool_handle()

    def record(self, function: Callable[[], Sequence[Tensor]]) -> Replay:
        cuda, graph, stream = self._cuda, self._cuda.CUDAGraph(), self._stream
        stream.wait_stream(cuda.current_stream(self._device))
        with cuda.device(self._device), cuda.stream(stream):
            # cuBLAS sets itself up at its first call on a stream, which it cannot do while that is recorded.
            function()
            # It begins by waiting for the device. Other threads, such as the one that pins training's
            # batches, may go on using it.
            with cuda.graph(graph, pool=self._pool, stream=stream, capture_error_mode="thread_local"):
                outputs = function()

        def replay() -> Sequence[Tensor]:
            graph.replay()
            return outputs

        return replay


@dataclass
class _Graph:
    inputs: list[Tensor]
    replay: Replay
    is_checked: bool = False


class Graphs:
    """Calls functions through graphs, one for each key and shape of the inputs.

    The first call is eager, and records. The second replays on its new inputs, and is compared with the eager
    result. If the two differ, or recording fails, a warning says so and all later calls are eager.
    """

    def __init__(self, device: torch.device, *, is_on: bool = True) -> None:
        self.is_on, self.replays = is_on, 0
        self._recorder = Recorder(device) if is_on else None
        self._graphs: dict[Hashable, _Graph] = {}

    def call(self, key: Hashable, function: Function, *inputs: Tensor) -> Sequence[Tensor]:
        """`function(*inputs)`, which must be harmless to repeat. `key` holds all else that it goes by."""
        if not self.is_on:
            return function(*inputs)
        key = key, *(x.shape for x in inputs)
        if (graph := self._graphs.get(key)) is None:
            outputs = function(*inputs)  # compiles the kernels, and raises any error of its own
            self._record(key, function, [x.clone() for x in inputs])
            return outputs
        for own, new in zip(graph.inputs, inputs, strict=True):
            own.copy_(new)
        outputs = [x.clone() for x in graph.replay()]
        self.replays += 1
        if not graph.is_checked:
            graph.is_checked, replayed, outputs = True, outputs, function(*inputs)
            if not all(map(_agree, replayed, outputs)):
                self._give_up("a replayed step differed from the eager one")
        return outputs

    def _record(self, key: Hashable, function: Function, inputs: list[Tensor]) -> None:
        assert self._recorder
        try:
            self._graphs[key] = _Graph(inputs, self._recorder.record(lambda: function(*inputs)))
        except RuntimeError as error:
            self._give_up(f"a step could not be recorded: {error}")

    def _give_up(self, reason: str) -> None:
        log.warning(f"Decoding goes on without CUDA graphs, which is slower, because {reason}")
        self.is_on = False
        self._graphs.clear()


def _agree(replayed: Tensor, eager: Tensor) -> bool:
    """NaN in a replay is a difference too."""
    return bool((replayed.float() - eager.float()).norm() <= TOLERANCE * eager.float().norm())
