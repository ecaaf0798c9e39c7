"""Running the tasks of one step after another on the chosen executor, and skipping finished ones."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from data_synth.dataset import WORK
from data_synth.jobs.board import private_folder
from data_synth.jobs.local import run_here
from data_synth.jobs.settings import Execution
from data_synth.jobs.slurm import run_on_slurm, running_jobs
from data_synth.jobs.tasks import Outcome, Stage, Task, Work, plan
from data_synth.locations import is_remote
from data_synth.rows import Dropped
from ucr.console import console, progress_bar
from ucr.errors import InputError
from ucr.runtime.workers import cores
from ucr.store.files import remove_if_empty, writing

log = logging.getLogger(__name__)

TASKS = "tasks"
LOG_SECONDS = 300


class Steps:
    """Runs a job's steps, keeping the tasks' records in `OUT/.work`. The caller holds the lock on `out`."""

    def __init__(self, settings: Execution) -> None:
        self.settings, self._records = settings, settings.out / WORK / TASKS
        self._planned: set[str] = set()
        self._board = private_path(settings.out) / "slurm"
        if alive := running_jobs(self._board):
            raise InputError(
                f"an earlier launch's Slurm jobs are working in {settings.out}; run this again when they "
                f"have ended, or end them with `scancel {' '.join(alive)}`"
            )

    def map(
        self,
        title: str,
        unit_name: str,
        units: Iterable[Any],
        work: Work,
        crashed: Work,
        size: Callable[[Any], int] = lambda _: 1,
        is_light: bool = False,
    ) -> list[Any]:
        """Return all that `work` yields for the units. Each result is `Dropped`, or a list of JSON values.

        One task of work that `is_light` runs here, rather than wait in Slurm's queue.
        """
        stage = Stage(title, unit_name, work, _keep_results, crashed)
        tasks = plan(stage, units, self._records, self.settings.task_pages, size)
        outcomes = self._run(stage, tasks, is_light=is_light and len(tasks) == 1)
        results = (result for outcome in outcomes for result in outcome["results"])
        return [Dropped(**result) if isinstance(result, dict) else result for result in results]

    def forget(self, keep_own: bool = False) -> None:
        """Remove the records of all tasks, or of all that this launch has not planned."""
        for path in list(self._records.glob("*.json")):
            if not (keep_own and path.name in self._planned):
                path.unlink()
        if not is_remote(self._records):
            remove_if_empty(self._records)

    def _run(
        self,
        stage: Stage,
        tasks: Sequence[Task],
        is_intact: Callable[[Task, Outcome], bool] = lambda *_: True,
        is_light: bool = False,
    ) -> Iterator[Outcome]:
        """Run the unfinished tasks. A failed task is tried again, as its failure may have been transient."""
        self._planned |= {task.record.name for task in tasks}
        left = [x for x in tasks if not (done := x.outcome()) or done["failed"] or not is_intact(x, done)]
        for task in left:
            task.record.unlink(missing_ok=True)
        if len(left) < len(tasks):
            log.info(
                f"{stage.title}: {len(tasks) - len(left):,} of {len(tasks):,} tasks are finished already"
            )
        if left:
            total = sum(task.size for task in tasks)
            before = total - sum(task.size for task in left)
            with _progress(stage, total, before) as show, writing(self.settings.out):
                self._execute(stage, left, is_light, show)
        return map(_outcome, tasks)

    def _execute(self, stage: Stage, tasks: list[Task], is_light: bool, show: Callable[[int], None]) -> None:
        settings = self.settings
        on_slurm = settings.executor == "slurm"
        workers = settings.workers
        if workers is None:
            workers = settings.slurm.cpus if on_slurm else cores()
        if on_slurm and not is_light:
            private_folder(self._board.parent)
            run_on_slurm(stage, tasks, settings.slurm, workers, self._board, show)
        else:
            run_here(stage, tasks, workers, show)


@contextmanager
def _progress(stage: Stage, total: int, before: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that reports this launch's progress, as a bar or, in a log, as lines."""
    logged = time.monotonic()
    with progress_bar() as bar:
        row = bar.add_task(stage.title, total=total, completed=before, note=stage.unit_name)

        def show(done: int) -> None:
            nonlocal logged
            bar.update(row, completed=before + done)
            if not console.is_terminal and time.monotonic() > logged + LOG_SECONDS:
                log.info(f"{stage.title}: {before + done:,} of {total:,} {stage.unit_name}")
                logged = time.monotonic()

        yield show


def _keep_results(results: Iterator[list[Any]]) -> Outcome:
    found = [item for result in results for item in result]
    failed = any(isinstance(item, Dropped) and item.failed for item in found)
    return {"results": [asdict(x) if isinstance(x, Dropped) else x for x in found], "failed": failed}


def _outcome(task: Task) -> Outcome:
    if (outcome := task.outcome()) is None:
        raise InputError(f"{task.record} is missing, though its task has ended; all nodes must share out=")
    return outcome


def private_path(out: Path) -> Path:
    """Return a folder for this job in the user's own cache, since `out` may be open to others."""
    place = str(out) if is_remote(out) else str(out.resolve())
    return user_cache_path("ucr") / "jobs" / sha256(place.encode(errors="replace")).hexdigest()[:16]
