"""One launch of a job: its steps, each a list of tasks, and then the data set."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
from ucr.dataset.format import PARTS
from ucr.dataset.parts import Part
from ucr.dataset.stored import Dataset

from data_synth.assemble import announce, finish
from data_synth.counting import counter_for
from data_synth.dataset import WORK, Draft, new_set
from data_synth.jobs import pages as page_tasks
from data_synth.jobs.board import private_folder
from data_synth.jobs.local import run_here
from data_synth.jobs.remote import new_remote_set
from data_synth.jobs.settings import Job
from data_synth.jobs.slurm import run_on_slurm, running_jobs
from data_synth.jobs.tasks import Outcome, Stage, Task, Work, plan
from data_synth.locations import is_remote
from data_synth.rows import Dropped
from ucr.console import progress_bar
from ucr.errors import InputError
from ucr.runtime.workers import cores
from ucr.store.files import remove_if_empty, writing

log = logging.getLogger(__name__)

TASKS = "tasks"
DOCUMENT_PAGES = 20  # that a unit is taken to have, if the recipe gives no estimate


@contextmanager
def launch(settings: Job) -> Iterator["Launch"]:
    """Lock `out`. The set that the block finishes takes its place there when the block ends."""
    out, private = settings.out, _private_path(settings.out)
    with new_remote_set(out, private_folder(private)) if is_remote(out) else new_set(out) as draft:
        job = Launch(settings, draft)
        try:
            yield job
        finally:
            job.tidy()
    if job.data:
        announce(draft, job.data)


class Executors:
    """Runs steps on the executor that `settings` names, and keeps their records in `OUT/.work`."""

    def __init__(self, settings: Job) -> None:
        self.settings, self._records = settings, settings.out / WORK / TASKS
        self._planned: set[str] = set()
        self._board = _private_path(settings.out) / "slurm"
        if alive := running_jobs(self._board):
            raise InputError(
                f"an earlier launch's Slurm jobs are working in {settings.out}; run this again when they "
                f"have ended, or end them with `scancel {' '.join(alive)}`"
            )

    def map(self, title: str, unit_name: str, units: Sequence[Any], work: Work, crashed: Work) -> list[Any]:
        """Return all that `work` yields for the units. Each result is `Dropped`, or a list of JSON values."""
        stage = Stage(title, unit_name, work, _keep_results, crashed)
        tasks = plan(stage, units, self._records, self.settings.task_pages, size=lambda _: 1)
        outcomes = self._run(stage, tasks, is_light=len(tasks) == 1)
        return [
            Dropped(**x) if isinstance(x, dict) else x for outcome in outcomes for x in outcome["results"]
        ]

    def _run(
        self,
        stage: Stage,
        tasks: Sequence[Task],
        is_intact: Callable[[Outcome], bool] = lambda _: True,
        is_light: bool = False,
    ) -> Iterator[Outcome]:
        """Run the tasks that have not finished. A failure may have been passing, so it is tried again."""
        self._planned |= {task.record.name for task in tasks}
        left = [x for x in tasks if not (done := x.outcome()) or done["failed"] or not is_intact(done)]
        for task in left:
            task.record.unlink(missing_ok=True)
        if len(left) < len(tasks):
            log.info(
                f"{stage.title}: {len(tasks) - len(left):,} of {len(tasks):,} tasks are finished already"
            )
        if left:
            with progress_bar() as bar, writing(self.settings.out):
                total = sum(task.size for task in tasks)
                row = bar.add_task(stage.title, total=total, note=stage.unit_name)
                before = total - sum(task.size for task in left)
                self._execute(stage, left, is_light, lambda done: bar.update(row, completed=before + done))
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


class Launch(Executors):
    def __init__(self, settings: Job, draft: Draft) -> None:
        super().__init__(settings)
        self.draft, self._counter = draft, counter_for(settings)
        self.data: Dataset | None = None
        self._parts: list[Part] | None = None

    def make_pages(
        self,
        units: Iterable[Any],
        work: Work,
        *,
        title: str = "making pages",
        pages: Callable[[Any], int] | None = None,
        continues: Callable[[Any, Any], bool] | None = None,
        crashed: Work | None = None,
        then: page_tasks.Transform | None = None,
    ) -> None:
        """Store the rows of the units as parts. `run_job` explains the arguments."""
        settings, folder = self.settings, self.settings.out / PARTS
        lacks_model = bool(settings.max_tokens and settings.model is None)
        keep = partial(page_tasks.store, folder, then, lacks_model)
        stage = Stage(title, "pages" if pages else "documents", work, keep, crashed)
        limit = settings.task_pages if pages else max(settings.task_pages // DOCUMENT_PAGES, 1)
        tasks = plan(stage, units, self._records, limit, pages or (lambda _: 1), continues)
        parts = []
        for outcome in self._run(stage, tasks, partial(page_tasks.is_intact, folder)):
            self.draft.drop(Dropped(**item) for item in outcome["dropped"])
            parts += page_tasks.parts_of(folder, outcome)
        self._parts = parts

    def finish(self, origin: Mapping[str, Any] | None) -> int:
        """Split and join the pages, and return the exit code."""
        pages = page_tasks.without_copies(self._parts or [], self.draft)
        self.data = finish(self.draft, pages, self.settings, origin, counter=self._counter)
        return int(self.draft.failed)

    def tidy(self) -> None:
        """Remove the records that no later launch can use."""
        if self._parts is not None and self._records.exists():
            for path in list(self._records.iterdir()):
                if not self._parts or path.name not in self._planned:
                    path.unlink()
        if not is_remote(self._records):
            for folder in (self._records, self._records.parent):
                remove_if_empty(folder)


def _keep_results(results: Iterator[list[Any]]) -> Outcome:
    found = [item for result in results for item in result]
    failed = any(isinstance(item, Dropped) and item.failed for item in found)
    return {"results": [asdict(x) if isinstance(x, Dropped) else x for x in found], "failed": failed}


def _outcome(task: Task) -> Outcome:
    if (outcome := task.outcome()) is None:
        raise InputError(f"{task.record} is missing, though its task has ended; all nodes must share out=")
    return outcome


def _private_path(out: Path) -> Path:
    """A folder for `out` in the user's own cache, since `out` itself may be open to others."""
    place = str(out) if is_remote(out) else str(out.resolve())
    return user_cache_path("ucr") / "jobs" / sha256(place.encode(errors="replace")).hexdigest()[:16]
