"""Driving the engine for clients whose next request depends on how the last one ended."""

from collections.abc import Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from ucr.engine.generation import Generation
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine

# A task yields a request, and is sent its generation after each step that advances it. It answers with None
# until that is done. Between requests it may yield a future, and goes on when that is done.
Task = Generator[Request | Future[Any] | None, Any, Any]

MOST_PARKED = 16  # with so many tasks waiting for futures, a new one would only wait behind them


def run_tasks(engine: Engine, tasks: Iterable[Task]) -> Generator[None, None, None]:
    """Yields after each step. A task is begun only when the engine has room, so few files are open."""
    fresh, owners = iter(tasks), dict[Generation, Task]()
    parked, woken = set[Task](), SimpleQueue[Task]()

    def resume(task: Task, generation: Generation | None = None) -> None:
        parked.discard(task)
        try:
            wanted = task.send(generation)
        except StopIteration:
            return
        if isinstance(wanted, Future):
            parked.add(task)
            wanted.add_done_callback(lambda _: woken.put(task))
        elif wanted:
            owners[engine.add(wanted)] = task

    def may_begin() -> bool:
        return not engine.waiting and len(parked) < MOST_PARKED and engine.has_room

    try:
        while True:
            while not woken.empty():
                resume(woken.get())
            while may_begin() and (task := next(fresh, None)):
                resume(task)
            if owners:
                for generation in engine.step():
                    resume(owners.pop(generation) if generation.is_done else owners[generation], generation)
            elif parked:
                resume(woken.get())
            else:
                return
            yield
    finally:
        for generation in owners:
            engine.abort(generation)
