"""A server's state: its engine, the places in its queue, and the jobs that clients come back for."""

import secrets
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass

from fastapi import HTTPException

from ucr.convert.errands import Errands
from ucr.engine.scheduler import Engine
from ucr.serve.metrics import Metrics
from ucr.serve.options import Serving
from ucr.serve.worker import Job, Worker

KEPT_SECONDS = 3600  # how long a job is kept after it is over
KEPT_FETCHED = 32  # fetched jobs that are kept, for a client that asks again


@dataclass
class Kept:
    job: Job
    pages: int
    over_since: float | None = None
    fetched_at: float | None = None  # when a client was last sent how it ended

    async def mark_fetched(self) -> None:
        self.fetched_at = time.monotonic()


class Service:
    """The server's state, which only the event loop may use. `name` and `identity` are the model's."""

    def __init__(
        self, engine: Engine, name: str, identity: str, options: Serving, pool: Executor | None = None
    ) -> None:
        self.engine, self.name, self.identity, self.options = engine, name, identity, options
        self.errands, self.metrics = Errands(pool), Metrics(engine, lambda: self.unfinished)
        self.worker = Worker(engine, self.metrics.count)
        self.is_draining = False
        self._kept: dict[str, Kept] = {}
        self._connected = 0

    @property
    def unfinished(self) -> int:
        """The number of open requests and jobs.

        Results live only in memory, so a job counts until a client has fetched its end.
        """
        return self._connected + sum(not kept.fetched_at for kept in self._kept.values())

    @contextmanager
    def place(self) -> Iterator[None]:
        """Hold a place in the queue for as long as a request's connection lasts."""
        if self.is_draining:
            raise HTTPException(503, "the server is shutting down", {"Retry-After": "10"})
        if self.unfinished >= (most := self.options.max_queue):
            raise HTTPException(429, f"the queue is full, at {most} requests", {"Retry-After": "1"})
        self._connected += 1
        try:
            yield
        finally:
            self._connected -= 1

    def keep(self, job: Job, pages: int) -> str:
        """Keep a job for later polling, and return its id, which cannot be guessed."""
        self._kept[name := secrets.token_hex(16)] = Kept(job, pages)
        return name

    def find(self, name: str) -> Kept:
        if name not in self._kept:
            raise HTTPException(
                404, f"no such job; one that is over is kept for {KEPT_SECONDS // 60} minutes"
            )
        return self._kept[name]

    def delete(self, name: str) -> None:
        self.worker.cancel(self.find(name).job)
        del self._kept[name]

    def forget_old_jobs(self) -> None:
        now = time.monotonic()
        fetched = sorted((kept.fetched_at, name) for name, kept in self._kept.items() if kept.fetched_at)
        for _, name in fetched[:-KEPT_FETCHED]:
            del self._kept[name]
        for name, kept in list(self._kept.items()):
            if kept.job.is_over:
                kept.over_since = kept.over_since or now
                if now - kept.over_since > KEPT_SECONDS:
                    del self._kept[name]
