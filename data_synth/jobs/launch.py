"""One launch of a job: its steps, each a list of tasks, and then the data set."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from data_synth.assemble import announce, finish
from data_synth.counting import counter_for
from data_synth.dataset import WORK, StagedSet, new_set
from data_synth.jobs import pages as page_tasks
from data_synth.jobs.board import private_folder
from data_synth.jobs.remote import new_remote_set
from data_synth.jobs.settings import Job
from data_synth.jobs.steps import TASKS, Steps, private_path
from data_synth.jobs.tasks import Stage, Work, plan
from data_synth.locations import is_remote
from data_synth.rows import Dropped
from ucr.dataset.format import PARTS
from ucr.dataset.parts import Part
from ucr.dataset.stored import Dataset
from ucr.store.files import remove_if_empty

DOCUMENT_PAGES = 20  # the pages assumed for a unit, if the recipe gives no estimate


@contextmanager
def launch(settings: Job) -> Iterator["Launch"]:
    """Lock `out` and yield a launch, whose data set replaces the one in `out` when the block ends."""
    out, private = settings.out, private_path(settings.out)
    with new_remote_set(out, private_folder(private)) if is_remote(out) else new_set(out) as staged:
        job = Launch(settings, staged)
        try:
            yield job
        finally:
            job.tidy()
            if not is_remote(out):
                remove_if_empty(out / WORK / TASKS)
                remove_if_empty(out / WORK)
    if job.data:
        announce(staged, job.data)


class Launch(Steps):
    def __init__(self, settings: Job, staged: StagedSet) -> None:
        super().__init__(settings)
        self.staged, self._counter = staged, counter_for(settings)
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
        """Store the rows of the units as parts. `run_job` explains most of the arguments.

        A unit that `continues` into the next stays in one task with it. `then` transforms a task's items.
        """
        settings, folder = self.settings, self.settings.out / PARTS
        lacks_model = bool(settings.max_tokens and settings.model is None)
        keep = partial(page_tasks.store, folder, then, lacks_model)
        stage = Stage(title, "pages" if pages else "documents", work, keep, crashed)
        limit = settings.task_pages if pages else max(settings.task_pages // DOCUMENT_PAGES, 1)
        tasks = plan(stage, units, self._records, limit, pages or (lambda _: 1), continues)
        parts = []
        for outcome in self._run(stage, tasks, partial(page_tasks.is_intact, folder)):
            self.staged.drop(Dropped(**item) for item in outcome["dropped"])
            parts += page_tasks.parts_of(folder, outcome)
        self._parts = parts

    def finish(self, origin: Mapping[str, Any] | None) -> int:
        """Split and join the pages, and return the exit code."""
        pages = page_tasks.without_copies(self._parts or [], self.staged)
        self.data = finish(self.staged, pages, self.settings, origin, counter=self._counter)
        return int(self.staged.failed)

    def tidy(self) -> None:
        """Once all tasks have ended, remove the task records that no later launch can use."""
        if self._parts is not None:
            self.forget(keep_own=bool(self._parts))
