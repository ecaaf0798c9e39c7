"""Driving the engine for clients whose next request depends on how the last one ended."""

from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Protocol

from ucr.engine.request import Request

# A task yields a request, and is sent its generation after each step that advances it. It yields None until
# the generation is done. Between requests it may yield a future, and resumes when that is done.
Task = Generator[Request | Future[Any] | None, Any, Any]

MOST_PARKED = 16  # with so many tasks waiting for futures, a new one would only wait behind them


class AnyEngine(Protocol):
    """What tasks need of the local engine, or of the remote one."""

    @property
    def waiting(self) -> Sequence[Any]: ...
    @property
    def has_room(self) -> bool: ...
    def add(self, request: Request) -> Any: ...
    def step(self) -> list[Any]: ...
    def abort(self, generation: Any) -> None: ...


class Runner:
    """Runs tasks on one thread. A task that ends, fails or is cancelled takes its generation with it."""

    def __init__(
        self, engine: AnyEngine, on_end: Callable[[Task, Exception | None], None] | None = None
    ) -> None:
        """`on_end` is called for each task that has returned or raised. Without it, errors propagate."""
        self.engine, self._on_end = engine, on_end
        self.owners: dict[Any, Task] = {}  # the task of each generation
        self._parked: set[Task] = set()
        self._calls = SimpleQueue[Callable[[], None]]()

    @property
    def may_begin(self) -> bool:
        """Whether a new task may begin. It waits for room in the engine, so that few files are open."""
        return not self.engine.waiting and len(self._parked) < MOST_PARKED and self.engine.has_room

    @property
    def is_idle(self) -> bool:
        return not (self.owners or self._parked)

    def begin(self, task: Task) -> None:
        self._resume(task, None)

    def cancel(self, task: Task) -> None:
        self._parked.discard(task)
        for generation in [generation for generation, owner in self.owners.items() if owner is task]:
            del self.owners[generation]
            self.engine.abort(generation)
        task.close()

    def call_soon(self, call: Callable[[], None]) -> None:
        """Queue a call for the next `step` to make. This is safe from any thread."""
        self._calls.put(call)

    def step(self) -> None:
        """Make a call that has come in, or else advance the engine. With nothing to do, wait for a call."""
        if not self.owners or not self._calls.empty():
            self._calls.get()()
            return
        for generation in self.engine.step():
            if owner := self.owners.get(generation):  # an earlier one's failure may have cancelled it
                if generation.is_done:
                    del self.owners[generation]
                self._resume(owner, generation)

    def _resume(self, task: Task, generation: Any) -> None:
        try:
            wanted = task.send(generation)
            if isinstance(wanted, Future):
                self._parked.add(task)
                wanted.add_done_callback(lambda _: self.call_soon(lambda: self._wake(task)))
            elif wanted:
                self.owners[self.engine.add(wanted)] = task
        except Exception as end:
            self.cancel(task)
            error = None if isinstance(end, StopIteration) else end
            if self._on_end:
                self._on_end(task, error)
            elif error:
                raise

    def _wake(self, task: Task) -> None:
        if task in self._parked:
            self._parked.remove(task)
            self._resume(task, None)


def run_tasks(engine: AnyEngine, tasks: Iterable[Task]) -> Generator[None, None, None]:
    """Run tasks on an engine until all have ended, yielding after each step."""
    fresh, runner = iter(tasks), Runner(engine)
    try:
        while True:
            while runner.may_begin and (task := next(fresh, None)):
                runner.begin(task)
            if runner.is_idle:
                return
            runner.step()
            yield
    finally:
        for generation in runner.owners:
            engine.abort(generation)
