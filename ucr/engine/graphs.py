"""CUDA graphs, which launch the hundreds of kernels of a decode step in one call.

A graph repeats the launches that it recorded, on the same memory. So it serves every call whose inputs have
the same shapes, if they are first copied into its own, and if the function never waits for the device.
"""

import gc
import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Function = Callable[..., Sequence[Tensor]]
Replay = Callable[[], Sequence[Tensor]]  # always returns the same tensors, with new contents

EAGER_CALLS = 4  # before a graph is recorded. That costs about three more, which a rare shape never repays.
TOLERANCE = 0.02  # relative to the norm; cuBLAS may round differently inside a graph


class Recorder:
    """Records CUDA graphs that share a memory pool, so one's outputs last only until another is replayed."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._cuda = device, torch.get_device_module(device)
        self._stream, self._pool = self._cuda.Stream(device), self._cuda.graph_pool_handle()

    def record(self, function: Callable[[], Sequence[Tensor]]) -> Replay:
        cuda, graph, stream = self._cuda, self._cuda.CUDAGraph(), self._stream
        with cuda.device(self._device), _beside(cuda, stream):
            # cuBLAS sets itself up at its first call on a stream, which it cannot do while that is recorded.
            function()
            # Not torch.cuda.graph, which empties the allocator's cache, and so slows the training around RL.
            # Other threads, such as the one that pins training's batches, may go on using the device.
            graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
            try:
                outputs = function()
            finally:
                graph.capture_end()

        def replay() -> Sequence[Tensor]:
            graph.replay()
            return outputs

        return replay


@contextmanager
def _beside(cuda: Any, stream: Any) -> Iterator[None]:
    """Run work on another stream, ordered with the current one, with garbage collection paused."""
    current, was_collecting = cuda.current_stream(), gc.isenabled()
    stream.wait_stream(current)
    gc.disable()  # destroying a graph would spoil a recording
    try:
        with cuda.stream(stream):
            yield
    finally:
        current.wait_stream(stream)
        if was_collecting:
            gc.enable()


@dataclass
class _Graph:
    inputs: list[Tensor]
    replay: Replay
    is_checked: bool = False


class Graphs:
    """Calls functions through graphs, one for each key and shape of the inputs.

    The first few calls are eager. The first replay, on new inputs, is compared with the eager
    result. If the two differ, or recording fails, a warning says so and all later calls are eager.
    """

    def __init__(self, device: torch.device, *, is_on: bool = True) -> None:
        self.is_on, self.replays = is_on, 0
        self._recorder = Recorder(device) if is_on else None
        self._graphs: dict[Hashable, _Graph] = {}
        self._eager_calls = Counter[Hashable]()

    def call(self, key: Hashable, function: Function, *inputs: Tensor) -> Sequence[Tensor]:
        """Return `function(*inputs)`, which must be safe to repeat.

        `key` holds all else that it depends on.
        """
        if not self.is_on:
            return function(*inputs)
        key = key, *(x.shape for x in inputs)
        if (graph := self._graphs.get(key)) is None:
            outputs = function(*inputs)  # compiles the kernels, and raises any error of its own
            self._eager_calls[key] += 1
            if self._eager_calls[key] == EAGER_CALLS:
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
    """Whether a replayed output matches the eager one within TOLERANCE.

    NaN counts as a difference. Token ids are not compared, since rounding may flip a tie.
    """
    if not eager.is_floating_point():
        return True
    return bool((replayed.float() - eager.float()).norm() <= TOLERANCE * eager.float().norm())
