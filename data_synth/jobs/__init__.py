"""Runs the work of a recipe on many cores or machines, and makes one data set of the results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from data_synth.assemble import DatasetJob, assemble
from data_synth.rows import Dropped, PageRow
from ucr.runtime.workers import cores, in_order

Unit = TypeVar("Unit")


@dataclass(frozen=True, kw_only=True)
class Job(DatasetJob):
    """The keys that say where the work runs. None of them changes what is written."""


def run_job(
    settings: Job,
    units: Sequence[Unit],
    work: Callable[[Unit], Iterable[PageRow | Dropped]],
    origin: Mapping[str, Any] | None = None,
) -> int:
    """Write the rows of `work(unit)`, in the order of `units`, as a data set, and return the exit code.

    A unit is one document. It and `work` are sent to other processes, so both must be picklable.
    """
    workers = min(cores() if settings.workers is None else settings.workers, len(units))
    results = in_order(partial(_collect, work), units, workers if workers > 1 else 0)
    return assemble((item for result in results for item in result), settings, settings.out, origin)


def _collect(work: Callable[[Unit], Iterable[PageRow | Dropped]], unit: Unit) -> list[PageRow | Dropped]:
    return list(work(unit))
