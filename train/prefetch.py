"""A rank's worker processes, and the transfer of their rows into pinned memory.

Like those of PyTorch's DataLoader, the workers are forked, so they start at once and inherit the tokenizer
and the mapped data. DataLoader itself runs one kind of task at a fixed pace, and hangs if shared memory runs
out.
"""

import gc
import multiprocessing
import pickle
import signal
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from train.batches import Row
from ucr.errors import InputError
from ucr.runtime.workers import follow_parent, submit

R = TypeVar("R")

ALIGNMENT = 64  # bytes, of each tensor in a row's shared memory

_inherited: Any = None  # the prefetcher's subject, set in each worker


class Prefetcher:
    """Runs methods of `subject` in workers. Starting one returns a function that waits for its result.

    Without workers, that function does the work itself.
    """

    def __init__(self, subject: object, workers: int, device: torch.device) -> None:
        self.workers, self._subject, self._device = workers, subject, device

    def __enter__(self) -> Self:
        if self.workers:
            context = multiprocessing.get_context("fork")
            self._pool = ProcessPoolExecutor(self.workers, context, _become_worker, (self._subject,))
            self._receiver = ThreadPoolExecutor(1)
            # otherwise a worker's garbage collector could free tensors on a device that it cannot use
            gc.freeze()
            self._pool.submit(int)  # the first task forks them all
            gc.unfreeze()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.workers:
            return
        # The workers ignore SIGTERM, and their results are no longer needed.
        for process in list(self._pool._processes.values()):
            process.kill()
        self._pool._result_queue._writer.close()  # type: ignore[attr-defined] # or half a result is awaited
        self._pool.shutdown()
        self._receiver.shutdown()

    def start(self, method: Callable[..., R], *arguments: Any) -> Callable[[], R]:
        if not self.workers:
            return partial(method, self._subject, *arguments)
        return partial(_result, submit(self._pool, _call, method, *arguments))

    def start_row(self, method: Callable[..., Row], *arguments: Any) -> Callable[[], Row]:
        if not self.workers:
            return self.start(method, *arguments)
        return self._receiver.submit(self._receive, submit(self._pool, _send_row, method, *arguments)).result

    def _receive(self, sent: Future[Row | bytes]) -> Row:
        """Receive a worker's row and pin its memory. This runs in a thread, as pinning copies every pixel."""
        message = _result(sent)
        row: Row = pickle.loads(message) if isinstance(message, bytes) else message
        if self._device.type == "cpu":
            return row
        with torch.get_device_module(self._device).device(self._device):  # a new thread is on the first GPU
            return row.map(Tensor.pin_memory)


def _result(future: Future[R]) -> R:
    try:
        return future.result()
    except BrokenProcessPool:
        raise InputError(
            "a worker that prepares rows died, perhaps for lack of memory or of room in /dev/shm; "
            "lower trainer.workers, and the run goes on from its last checkpoint"
        ) from None


def _become_worker(subject: object) -> None:
    global _inherited
    _inherited = subject
    # Launchers signal all of a job's processes, and the rank needs its rows to finish the step and save.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    follow_parent()
    torch.set_num_threads(1)


def _call(method: Callable[..., R], *arguments: Any) -> R:
    return method(_inherited, *arguments)


def _send_row(method: Callable[..., Row], *arguments: Any) -> Row | bytes:
    """Build a row and move it into a single block of shared memory.

    Each block takes a file descriptor, and a row has hundreds of tensors.
    """
    row, sizes = _call(method, *arguments), []

    def note_size(x: Tensor) -> Tensor:
        sizes.append(x.nbytes + -x.nbytes % ALIGNMENT)
        return x

    row.map(note_size)
    try:
        places = iter(torch.empty(sum(sizes), dtype=torch.uint8).share_memory_().split(sizes))
    except RuntimeError:  # a container has only 64 MB by default, so fall back to the slower pipe
        return pickle.dumps(row)
    return row.map(lambda x: next(places)[: x.nbytes].view(x.dtype).view(x.shape).copy_(x))
