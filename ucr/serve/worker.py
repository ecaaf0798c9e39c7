"""The thread that owns the engine, and the jobs through which the HTTP handlers talk to it."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from threading import Thread
from typing import Any

from ucr.engine.scheduler import Engine
from ucr.engine.tasks import Runner, Task
from ucr.errors import InputError

log = logging.getLogger(__name__)

BOOKS_SHARE = 0.75

# Gives a job's tasks, on the engine's thread. They may `emit` events, and one must `finish` the job.
Plan = Callable[["Job"], Iterable[Task]]


class Job:
    """One request's work. The engine's thread writes to it, and handlers on the event loop read it."""

    def __init__(self, plan: Plan, on_finish: Callable[["Job"], None]) -> None:
        self._on_finish = on_finish
        self.status = "queued"  # then running, and at last done, failed or cancelled
        self.events: list[Any] = []
        self.result: Any = None
        self.error: Exception | None = None
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._unbegun, self._begun = _planned(plan, self), set[Task]()

    @property
    def is_over(self) -> bool:
        return self.status not in ("queued", "running")

    def emit(self, event: Any) -> None:
        self.events.append(event)
        self._notify()

    def finish(self, result: Any) -> None:
        """Set the job's result, and cancel any task that it still has."""
        self.result = result
        self._on_finish(self)

    async def follow(self) -> AsyncIterator[Any]:
        """Yield all the job's events, from the first, until it is over."""
        sent = 0
        while True:
            changed, is_over, events = self._changed, self.is_over, self.events[sent:]
            for event in events:
                yield event
            if is_over:
                return
            sent += len(events)
            await changed.wait()

    def _notify(self) -> None:
        def wake() -> None:
            self._changed.set()
            self._changed = asyncio.Event()

        self._loop.call_soon_threadsafe(wake)


def _planned(plan: Plan, job: Job) -> Iterator[Task]:
    yield from plan(job)


class Worker:
    """Runs jobs on the engine's thread.

    They take turns at beginning their tasks, so that a book does not hold up the requests behind it.
    """

    def __init__(self, engine: Engine, on_over: Callable[[Job], None] = lambda _: None) -> None:
        self.engine, self._on_over = engine, on_over
        self._runner = Runner(engine, self._end_task)
        self._turns = deque[Job]()  # those that may have more tasks to begin
        self._jobs: dict[Task, Job] = {}
        self._is_stopped = False
        self._thread = Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def submit(self, plan: Plan) -> Job:
        """Queue a new job and return it. Call this on the event loop."""
        job = Job(plan, lambda job: self._runner.call_soon(partial(self._end, job, "done")))
        self._runner.call_soon(partial(self._turns.append, job))
        return job

    def cancel(self, job: Job) -> None:
        """Cancel a job, freeing its caches before the next step. A job that is over stays as it is."""
        if not job.is_over:
            self._runner.call_soon(partial(self._end, job, "cancelled"))

    def stop(self) -> None:
        """Stop the engine's thread, after waiting for the step under way."""
        self._is_stopped = True
        self._runner.call_soon(lambda: None)
        self._thread.join()

    def _run(self) -> None:
        runner = self._runner
        while not self._is_stopped:
            while runner.may_begin and (job := self._next_job()):
                self._take_turn(job)
            try:
                runner.step()
            except Exception as error:  # as when a GPU runs out of memory
                for job in {self._jobs[runner.owners[x]] for x in self.engine.upcoming()}:
                    self._end(job, "failed", error)

    def _next_job(self) -> Job | None:
        """Choose the job whose turn is next.

        A book's task lasts for many pages, so books leave part of the batch to jobs that have no task yet.
        """
        is_crowded = len(self._jobs) >= BOOKS_SHARE * self.engine.limits.batch
        return next((job for job in self._turns if not (job._begun and is_crowded)), None)

    def _take_turn(self, job: Job) -> None:
        self._turns.remove(job)
        job.status = "running"
        try:
            task = next(job._unbegun, None)
        except Exception as error:
            return self._end(job, "failed", error)
        if task:
            self._turns.append(job)
            self._jobs[task] = job
            job._begun.add(task)
            self._runner.begin(task)

    def _end_task(self, task: Task, error: Exception | None) -> None:
        job = self._jobs.pop(task)
        job._begun.remove(task)
        if error:
            self._end(job, "failed", error)

    def _end(self, job: Job, status: str, error: Exception | None = None) -> None:
        if job.is_over:
            return
        if error and not isinstance(error, InputError):
            log.error("a request failed", exc_info=error)
        while job._begun:
            del self._jobs[task := job._begun.pop()]
            self._runner.cancel(task)
        if job in self._turns:
            self._turns.remove(job)
        # A traceback would keep the failed step's tensors alive.
        job._unbegun, job.error, job.status = iter(()), error and error.with_traceback(None), status
        self._on_over(job)
        job._notify()
