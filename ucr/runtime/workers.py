"""Work shared among processes. Results come in order, so no output depends on how many there are."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any, TypeVar

from ucr.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

AHEAD = 2  # items in flight for each worker, which is what keeps memory flat


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    work: Callable[[T], R], items: Iterable[T], workers: int, crashed: Callable[[T], R] | None = None
) -> Generator[R, None, None]:
    """Yield `map(work, items)` from `workers` processes, or from this one if `workers` is 0.

    If an item kills its process, as a bad file can in a native library, `crashed` gives its result.
    """
    if not workers:
        yield from map(work, items)
        return
    pool, rest = process_pool(workers), iter(items)
    pending: deque[tuple[T, Future[R]]] = deque()
    try:
        while True:
            pending += ((x, submit(pool, work, x)) for x in islice(rest, AHEAD * workers - len(pending)))
            if not pending:
                return
            item, future = pending.popleft()
            try:
                result = future.result()
            except BrokenProcessPool:
                # A dead worker fails every item in flight. Only running one alone shows whose fault it was.
                pool.shutdown()
                result = _alone(work, item, crashed)
                pool = process_pool(workers)
                pending = deque((x, submit(pool, work, x) if f.exception() else f) for x, f in pending)
            yield result
    finally:
        if pending:  # interrupted: an item may take minutes, and nobody wants its result
            for process in list((pool._processes or {}).values()):
                process.terminate()
        pool.shutdown(cancel_futures=True)


def listed(work: Callable[[T], Iterable[R]], item: T) -> list[R]:
    """Run `work` to its end, since a generator cannot be sent back from a worker."""
    return list(work(item))


def process_pool(workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), follow_parent)


def submit(pool: ProcessPoolExecutor, work: Callable[..., R], *arguments: Any) -> Future[R]:
    """Submit work to a pool. If it is already broken, the future raises that, as when it breaks later."""
    try:
        return pool.submit(work, *arguments)
    except BrokenProcessPool as error:
        failed: Future[R] = Future()
        failed.set_exception(error)
        return failed


def _alone(work: Callable[[T], R], item: T, crashed: Callable[[T], R] | None) -> R:
    with process_pool(1) as pool:
        try:
            return pool.submit(work, item).result()
        except BrokenProcessPool:
            if crashed is None:
                raise InputError(
                    "a worker process died, perhaps for lack of memory; lower workers="
                ) from None
            return crashed(item)


def follow_parent() -> None:
    """Make a worker ignore Ctrl-C, which the parent reports, and exit when the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
