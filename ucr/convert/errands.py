"""Work on a page that needs no model. In other processes, it leaves the main thread free to feed a GPU."""

import logging
from collections.abc import Callable, Generator
from concurrent.futures import BrokenExecutor, Executor, Future
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")
Waiting = Generator[Future[Any], Any, T]  # the part of a task that waits for a worker, and then returns a T


@dataclass(frozen=True)
class Errand(Generic[T]):
    work: Callable[[], T]
    future: Future[T] | None  # None: it is done here, when its result is asked for

    @property
    def is_ready(self) -> bool:
        return self.future is None or self.future.done()

    def result(self) -> Waiting[T]:
        """Wait for the result.

        Work that fails in a worker is repeated here, where a file that has since been moved is still open.
        """
        if self.future is None:
            return self.work()
        if not self.future.done():
            yield self.future
        return self.work() if self.future.exception() else self.future.result()


class Errands:
    def __init__(self, pool: Executor | None = None) -> None:
        self._pool = pool

    def start(self, work: Callable[[], T]) -> Errand[T]:
        try:
            return Errand(work, self._pool.submit(work) if self._pool else None)
        except BrokenExecutor:
            log.warning("a worker died, perhaps for lack of memory, so the main process checks the pages")
            self._pool = None
            return Errand(work, None)
