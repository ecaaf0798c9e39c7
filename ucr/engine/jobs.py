"""Converting documents into a folder: in one batch, with progress, and from where an earlier run stopped."""

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

from rich.progress import BarColumn, Progress, TextColumn

from ucr.console import console, show_error
from ucr.document import Document, Pages
from ucr.engine import journal
from ucr.engine.encoding import PageEncoder
from ucr.engine.options import Decoding
from ucr.engine.reading import Reading
from ucr.engine.scheduler import Engine, Task
from ucr.errors import InputError
from ucr.files import digest_files, lock_folder, read_json
from ucr.model.base import Model
from ucr.model.sources import locate
from ucr.output import write_document

log = logging.getLogger(__name__)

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


def model_digest(source: str | Path) -> str:
    files = sorted(locate(source).iterdir())
    return digest_files(path for path in files if path.suffix in (".safetensors", ".json", ".jinja"))


class Converter:
    """`digest` names the model's weights; without one, nothing that an earlier run left is used.

    `style` and `pictures` are for `write_document`.
    """

    def __init__(
        self, model: Model, digest: str | None, decoding: Decoding, style: str, **pictures: bool
    ) -> None:
        self.model, self.digest, self.decoding = model, digest, decoding
        self.style, self.pictures = style, pictures
        self._encoder = PageEncoder(model, decoding)
        self.outcomes: list[Outcome] = []

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        """One that fails is reported, and the others go on."""
        engine = Engine(self.model, self.decoding)
        if not jobs:
            return []
        with _Progress(jobs) as progress, ExitStack() as unfinished:
            engine.run(
                task
                for job in jobs
                for task in self._tasks(job, progress, unfinished.enter_context(ExitStack()))
            )
        return self.outcomes

    def _tasks(self, job: Job, progress: "_Progress", held: ExitStack) -> Iterator[Task]:
        work = job.folder / f"{job.stem}.partial"

        def on_change(reading: Reading) -> None:
            progress.show(job, len(reading.entries), reading.tokens)
            if reading.is_done:
                with held:
                    self._finish(job, images, lambda: replace(reading.document(), job=key), work)

        try:
            images = job.open()
            key = self._key(images)
            held.enter_context(lock_folder(work))
        except InputError as error:
            progress.skip(job, job.pages)
            self._fail(job, error)
            return
        if key and (earlier := _result(job)) and earlier.job == key:
            log.info("%s was read before, with this model and these options", job.name)
            progress.skip(job, job.pages)
            with held:
                return self._finish(job, images, lambda: earlier, work)
        saved = journal.Journal(work / key[:16]) if key else None
        reading = Reading(self.model, images, self.decoding, saved, on_change, self._encoder)
        if reading.entries:
            log.info("%s: resuming, with %d of %d pages done", job.name, len(reading.entries), job.pages)
        elif any(work.glob("*/page-*.json")):
            log.warning(
                "%s is read anew: %s holds pages of another input, model or options, and is kept",
                job.name,
                work,
            )
        progress.skip(job, len(reading.entries))
        yield from reading.tasks()

    def _key(self, images: Pages) -> str | None:
        """Of all that decides the result."""
        if self.digest is None:
            return None
        dtype = str(self.model.decoder.norm.weight.dtype)
        reader = [self.digest, asdict(self.model.config), dtype, self.decoding.deciding()]
        described = [images.digest(), *reader, version("ucr"), journal.FORMAT_VERSION]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()

    def _finish(self, job: Job, images: Pages, result: Callable[[], Document], work: Path) -> None:
        try:
            document = result()
            path = write_document(document, images, job.folder, job.stem, self.style, **self.pictures)
        except InputError as error:
            return self._fail(job, error)
        if document.job:
            shutil.rmtree(work / document.job[:16], ignore_errors=True)
        (work / ".lock").unlink(missing_ok=True)
        with suppress(OSError):  # it may hold the pages of a run with other options
            work.rmdir()
        log.info("wrote %s", path)
        if forced := document.stats.get("forced_tokens"):
            log.info("%s: the guards overruled the model at %d tokens; the JSON lists them", job.name, forced)
        failed = tuple(f"{page.number} ({page.status})" for page in document.pages if page.status != "ok")
        self.outcomes.append(Outcome(job, incomplete=failed))

    def _fail(self, job: Job, error: InputError) -> None:
        self.outcomes.append(Outcome(job, str(error) if job.name in str(error) else f"{job.name}: {error}"))
        show_error(self.outcomes[-1].error)


def _result(job: Job) -> Document | None:
    with suppress(InputError):
        return Document.from_dict(read_json(job.folder / f"{job.stem}.json"))
    return None


class _Progress:
    """One bar for all jobs. The rate counts only the pages that this run has read."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._total, self._done, self._skipped, self._tokens = sum(job.pages for job in jobs), 0, 0, 0
        self._shown: dict[Job, tuple[int, int]] = {}
        self._started = self._logged = time.perf_counter()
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
        note = f"{self._done}/{self._total} pages, {self._tokens:,} tokens"
        if rate := (self._done - self._skipped) / (now - self._started):
            left = timedelta(seconds=round((self._total - self._done) / rate))
            note += f", {rate:.2g} pages/s, {left} left"
        self._bar.update(self._task, completed=self._done, note=note)
        if not console.is_terminal and now - self._logged > LOG_EVERY:
            self._logged = now
            log.info("%s", note)
