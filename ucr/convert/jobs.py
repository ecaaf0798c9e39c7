"""Converting documents into a folder in one batch, with progress, resuming an earlier run."""

import hashlib
import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from rich.progress import BarColumn, Progress, TextColumn

from ucr.console import console, show_error
from ucr.convert import journal
from ucr.convert.checking import ocr_for
from ucr.convert.errands import Errands
from ucr.convert.reading import Reading
from ucr.document import Document, Page, Pages
from ucr.document.results import check_result, write_document
from ucr.engine.options import Decoding
from ucr.engine.remote import Served, engine_for
from ucr.engine.tasks import Task, run_tasks
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.store.files import lock_folder, remove_if_empty

log = logging.getLogger(__name__)

UPDATE_EVERY = 0.25  # seconds between counts of tokens on the bar, which every decode step would slow
LOG_EVERY = 60  # seconds between lines of progress where there is no terminal


@dataclass(frozen=True)
class Job:
    name: str  # for messages
    open: Callable[[], Pages]  # called when its turn comes, so that few files are open at a time
    pages: int
    folder: Path
    stem: str


@dataclass(frozen=True)
class Outcome:
    job: Job
    error: str | None = None  # why it has no result
    incomplete: tuple[str, ...] = ()  # such as "7 (truncated)"


class Converter:
    """Runs jobs on one engine.

    `identity` is the model's; `style`, `boxes` and `crops` are as in `write_document`.
    """

    def __init__(
        self,
        model: Model | Served,
        identity: str,
        decoding: Decoding,
        style: str,
        *,
        check: bool,
        boxes: bool = False,
        crops: bool | None = None,
    ) -> None:
        self.engine, self.identity = engine_for(model, decoding), identity
        self.style, self.check, self.boxes, self.crops = style, check, boxes, crops
        if check:
            ocr_for(decoding)  # so that a wrong folder is one error, and not one for each job
        self.outcomes: list[Outcome] = []

    def run(self, jobs: Sequence[Job], pool: Executor | None = None) -> list[Outcome]:
        """Run the jobs, reporting any that fails and going on. `pool` gathers evidence and checks pages."""
        if not jobs:
            return []
        errands = Errands(pool if self.check or self.engine.decoding.draft == "ocr" else None)
        with _Progress(jobs) as progress, ExitStack() as unfinished:
            tasks = (
                self._tasks(job, progress, errands, unfinished.enter_context(ExitStack())) for job in jobs
            )
            for _ in run_tasks(self.engine, chain.from_iterable(tasks)):
                pass
        return self.outcomes

    def _tasks(self, job: Job, progress: "_Progress", errands: Errands, held: ExitStack) -> Iterator[Task]:
        """Yield a job's tasks. `held` keeps the lock on its unfinished pages until the job ends."""
        work = job.folder / f"{job.stem}.partial"
        try:
            images = job.open()
            decoded, pages = self._key(images), tuple(map(Page, images.numbers))
            key = self._checked_key(decoded) if self.check else decoded
            planned = Document(pages, job=key, source=job.name, source_sha256=images.content_digest())
            earlier = check_result(planned, job.folder, job.stem, self.style, boxes=self.boxes)
            held.callback(remove_if_empty, work)  # it may hold the pages of a run with other options
            held.enter_context(lock_folder(work))
        except InputError as error:
            progress.skip(job, job.pages)
            return self._fail(job, error)
        saved = journal.Journal(work / decoded[:16])
        if earlier and earlier.job == key:
            log.info("%s was read before, with this model and these options", job.name)
            progress.skip(job, job.pages)
            with held:
                return self._finish(job, images, earlier, saved)

        if earlier and earlier.job == decoded and not saved.entries():
            log.info("%s was read before without the check, so it is only checked", job.name)
            for index, page in enumerate(earlier.pages):
                saved.add(journal.FinishedPage(page, {} if index else dict(earlier.stats), []))

        def on_change(reading: Reading) -> None:
            progress.show(job, len(reading.entries), reading.tokens)
            if not reading.is_done:
                return
            with held:
                if reading.error:
                    return self._fail(job, reading.error)
                read = reading.document()
                document = replace(planned, pages=read.pages, stats=read.stats, dialect=read.dialect)
                self._finish(job, images, document, saved)

        engine = self.engine
        reading = Reading(
            engine.model, images, engine.decoding, saved, on_change, check=self.check, errands=errands
        )
        if done := len(reading.entries) + len(reading.unchecked):
            log.info("%s: resuming, with %d of %d pages done", job.name, done, job.pages)
        elif any(path.parent != saved.folder for path in work.glob("*/page-*.json")):
            log.warning(
                "%s is read anew: %s holds pages of another input, model or options, and is kept",
                job.name,
                work,
            )
        progress.skip(job, len(reading.entries))
        yield from reading.tasks()

    def _key(self, images: Pages) -> str:
        """Return a hash of everything that decides the model's output for these pages."""
        model = self.engine.model
        config, dtype = (
            asdict(model.config),
            str(model.decoder.norm.weight.dtype) if isinstance(model, Model) else "served",
        )
        del config["decoder"]["biases"]  # the identity covers them, and stored keys were made without
        config["decoder"]["attention"] = model.config.decoder.attention.identity()
        reader = [self.identity, config, dtype, self.engine.decoding.deciding()]
        described = [images.digest(), *reader, version("ucr"), journal.FORMAT_VERSION]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()

    def _checked_key(self, key: str) -> str:
        evidence = "ocr" if ocr_for(self.engine.decoding) else "ink"
        return hashlib.sha256(f"{key} checked by {evidence}".encode()).hexdigest()

    def _finish(self, job: Job, images: Pages, document: Document, saved: journal.Journal) -> None:
        try:
            path = write_document(
                document, images, job.folder, job.stem, self.style, boxes=self.boxes, crops=self.crops
            )
        except InputError as error:
            return self._fail(job, error)
        saved.remove()
        log.info("wrote %s", path)
        if forced := document.stats.get("forced_tokens"):
            log.info("%s: the guards overruled the model at %d tokens; the JSON lists them", job.name, forced)
        failed = tuple(f"{page.number} ({page.status})" for page in document.pages if page.status != "ok")
        self.outcomes.append(Outcome(job, incomplete=failed))

    def _fail(self, job: Job, error: InputError) -> None:
        self.outcomes.append(Outcome(job, str(error) if job.name in str(error) else f"{job.name}: {error}"))
        show_error(self.outcomes[-1].error)


class _Progress:
    """One bar for all jobs. The rate counts only the pages that this run has read."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._total, self._done, self._skipped, self._tokens = sum(job.pages for job in jobs), 0, 0, 0
        self._shown: dict[Job, tuple[int, int]] = {}
        self._started = self._logged = self._updated = time.perf_counter()
        title, note = (TextColumn(f"{{task.{key}}}", markup=False) for key in ("description", "fields[note]"))
        self._bar = Progress(title, BarColumn(bar_width=24), note, console=console, refresh_per_second=2)
        name = Path(jobs[0].name).name[-20:] if len(jobs) == 1 else f"{len(jobs)} documents"
        self._task = self._bar.add_task(name, total=self._total, note="")

    def __enter__(self) -> "_Progress":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def skip(self, job: Job, pages: int) -> None:
        self._skipped += pages
        self.show(job, pages, 0)

    def show(self, job: Job, pages: int, tokens: int) -> None:
        old_pages, old_tokens = self._shown.get(job, (0, 0))
        self._shown[job], now = (pages, tokens), time.perf_counter()
        self._done, self._tokens = self._done + pages - old_pages, self._tokens + tokens - old_tokens
        if pages == old_pages and now - self._updated < UPDATE_EVERY:
            return
        self._updated = now
        note = f"{self._done}/{self._total} pages, {self._tokens:,} tokens"
        if rate := (self._done - self._skipped) / (now - self._started):
            left = timedelta(seconds=round((self._total - self._done) / rate))
            note += f", {rate:.2g} pages/s, {left} left"
        self._bar.update(self._task, completed=self._done, note=note)
        if not console.is_terminal and now - self._logged > LOG_EVERY:
            self._logged = now
            log.info("%s", note)
