"""Driving the engine for clients whose next request depends on how the last one ended."""

from collections.abc import Generator, Iterable
from typing import Any

from ucr.engine.generation import Generation
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine

# A task yields a request, and is sent its generation after each step that advances it. It answers with None
# until that is done, and then yields its next request or returns.
Task = Generator[Request | None, Generation, Any]


def run_tasks(engine: Engine, tasks: Iterable[Task]) -> Generator[None, None, None]:
    """Yields after each step. A task is begun only when the engine has room, so few files are open."""
    fresh, owners = iter(tasks), dict[Generation, Task]()

    def resume(task: Task, generation: Generation | None) -> None:
        try:
            request = next(task) if generation is None else task.send(generation)
        except StopIteration:
            return
        if request:
            owners[engine.add(request)] = task

    try:
        while True:
            while not engine.waiting and engine.has_room and (task := next(fresh, None)):
                resume(task, None)
            if not owners:
                return
            for generation in engine.step():
                resume(owners.pop(generation) if generation.is_done else owners[generation], generation)
            yield
    finally:
        for generation in owners:
            engine.abort(generation)
