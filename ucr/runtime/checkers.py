"""The processes in which a command gathers the evidence of pages, and checks them."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from ucr.runtime.workers import cores, process_pool

MOST_CHECKERS = 8  # each takes about a second for a page, and a GPU reads a few pages in that time


@contextmanager
def checkers(device_type: str, count: int | None = None) -> Iterator[Executor | None]:
    """Yield a pool of `count` processes, or None for 0.

    By default it has the cores that a GPU leaves idle. A process starts only when there is work for it.
    """
    if count is None:
        spare = cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1
        count = 0 if device_type == "cpu" else min(spare, MOST_CHECKERS)
    if count < 1:
        yield None
        return
    pool = process_pool(count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
