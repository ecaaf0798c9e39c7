"""What the worker processes of a labelling job do: look at a file, and label a page or recall its labels."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from data_synth.inputs import File, printable
from data_synth.label.cache import LabelCache
from data_synth.label.checking import checked
from data_synth.label.files import content_id, file_row, open_pages
from data_synth.label.labellers import ModelOptions, load_labeller
from data_synth.label.paddle import Options
from data_synth.label.page import InputPage
from data_synth.label.results import Labels
from data_synth.locations import stamp
from data_synth.rows import Dropped, PageRow
from ucr.document import Pages
from ucr.errors import InputError
from ucr.runtime.workers import in_order

_PASSWORD = "UCR_JOB_PASSWORD"
_DIED = "the process that read it died; if the file is sound, memory ran out, so lower workers="


class SurveyedFile(NamedTuple):
    file: File
    content: str
    pages: int
    version: str  # the file's stamp when it was read


class PageJob(NamedTuple):
    survey: SurveyedFile
    page: int  # in the file, from 1
    document: str
    number: int  # in the document, which may be several files

    @property
    def key(self) -> str:
        return f"{self.survey.content[:2]}/{self.survey.content}-{self.page}"

    @property
    def source(self) -> str:
        name = self.survey.file.name
        return f"{name}#page={self.page}" if self.survey.pages > 1 or name.lower().endswith(".pdf") else name


@dataclass(frozen=True)
class Worker:
    labeller: str
    options: Options
    name: str
    cache: LabelCache  # of this labeller with these settings
    dpi: int
    model: ModelOptions = field(default_factory=ModelOptions)

    def label(self, jobs: Sequence[PageJob]) -> list[PageRow | Dropped]:
        """Return the pages' rows. Pages that are not in the cache are labelled in one batch."""
        found: dict[PageJob, Labels | Dropped | None] = {}
        shown = {}
        for job in jobs:
            try:
                shown[job] = InputPage(_open(job.survey, self.dpi), job.page - 1)
                _, found[job] = shown[job].image, self.cache.read(job.key)
            except InputError as error:
                found[job] = Dropped(job.source, "unreadable page", printable(error), failed=True)
        if new := [job for job in jobs if found[job] is None]:
            # If this fails, so does the run.
            labeller = load_labeller(self.labeller, self.options, self.model)
            for index, labels in labeller.read([shown[job] for job in new]):
                if labels.error:
                    found[new[index]] = Dropped(new[index].source, "not labelled", labels.error, failed=True)
                else:
                    found[new[index]] = labels
                    self.cache.write(new[index].key, labels)
        rows: list[PageRow | Dropped] = []
        for job, result in found.items():
            if isinstance(result, Labels):
                path, image = job.survey.file.path, shown[job].image
                labels, name = checked(result, shown[job], self.labeller), result.labeller or self.name
                rows.append(file_row(path, image, labels, job.source, name, job.document, job.number))
            elif result:
                rows.append(result)
        return rows

    def crashed(self, jobs: Sequence[PageJob]) -> list[PageRow | Dropped]:
        """Retry a batch that killed its process one page at a time, so that only the culprit is lost."""
        if len(jobs) == 1:
            return [Dropped(jobs[0].source, "not labelled", _DIED, failed=True)]
        return [
            row for rows in in_order(self.label, ([job] for job in jobs), 1, self.crashed) for row in rows
        ]


def survey(dpi: int, file: File) -> Iterator[list[str | int] | Dropped]:
    """Yield the facts of a `SurveyedFile`, in the form in which they are stored."""
    try:
        version = stamp(file.path)
        yield [content_id(file.path), len(open_pages(file.path, _password(), dpi)), version]
    except InputError as error:
        yield Dropped(file.name, "unreadable file", printable(error), failed=True)


def file_crashed(file: File) -> list[Dropped]:
    return [Dropped(file.name, "unreadable file", _DIED, failed=True)]


@contextmanager
def sharing_password(password: str | None) -> Iterator[None]:
    """Pass the password to workers and Slurm tasks in the environment, as arguments are written to disk."""
    if password:
        os.environ[_PASSWORD] = password
    try:
        yield
    finally:
        os.environ.pop(_PASSWORD, None)


def _password() -> str | None:
    return os.environ.get(_PASSWORD)


def _open(file: SurveyedFile, dpi: int) -> Pages:
    """Open a surveyed file, refusing one that has changed since, as labels are cached under its content."""
    if stamp(file.file.path) != file.version:
        raise InputError("the file has changed since the run began; run the command again")
    return open_pages(file.file.path, _password(), dpi)
