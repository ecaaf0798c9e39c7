"""Runs the work of a recipe on many cores or machines, and makes one data set of the results.

The work is cut into tasks, which datatrove's executors run. Each task writes finished parts of the data
set, and a record in `OUT/.work/tasks` by which a later launch skips it.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from data_synth.jobs.launch import launch
from data_synth.jobs.settings import Job
from data_synth.rows import Dropped, PageRow

__all__ = ["Job", "launch", "run_job"]

Unit = TypeVar("Unit")
Item = PageRow | Dropped


def run_job(
    settings: Job,
    units: Iterable[Unit],
    work: Callable[[Unit], Iterable[Item | Path]],
    origin: Mapping[str, Any] | None = None,
    *,
    pages: Callable[[Unit], int] | None = None,
    crashed: Callable[[Unit], Iterable[Item]] | None = None,
) -> int:
    """Write the rows of `work(unit)`, in the order of `units`, as a data set, and return the exit code.

    The units, `work` and `crashed` are pickled for other processes. A finished task is reused while
    they and the files that they name are unchanged. `work` may also yield the path of any other file that
    it has read. A row with the document, number and labeller of an earlier one is dropped as a copy.

    `pages` estimates a unit's pages, and `crashed` gives the result of a unit that kills its process.
    """
    with launch(settings) as job:
        job.make_pages(units, work, pages=pages, crashed=crashed)
        return job.finish(origin)
