"""What the worker processes of a labelling job do: look at a file, and label a page or recall its labels."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from data_synth.inputs import File, printable
from data_synth.label.files import content_id, file_row
from data_synth.label.labellers import ModelOptions, load_labeller
from data_synth.label.paddle import Options
from data_synth.label.results import Labels
from data_synth.rows import Dropped, PageRow
from ucr.document import Block, read_pages
from ucr.errors import InputError
from ucr.files import read_json, write_json

_DIED = "the process that read it died; if the file is sound, memory ran out, so lower workers="


class Survey(NamedTuple):
    file: File
    content: str
    pages: int


class PageJob(NamedTuple):
    survey: Survey
    page: int  # in the file, from 1
    document: str
    number: int  # in the document, which may be several files

    @property
    def source(self) -> str:
        name = self.survey.file.name
        return f"{name}#page={self.page}" if self.survey.pages > 1 or name.lower().endswith(".pdf") else name


@dataclass(frozen=True)
class Worker:
    labeller: str
    options: Options
    name: str
    cache: Path  # of this labeller with these settings
    dpi: int
    password: str | None
    model: ModelOptions = field(default_factory=ModelOptions)

    def survey(self, file: File) -> Survey | Dropped:
        try:
            content = content_id(file.path)
            return Survey(file, content, len(read_pages(file.path, password=self.password, dpi=self.dpi)))
        except InputError as error:
            return Dropped(file.name, "unreadable file", printable(error), failed=True)

    def label(self, job: PageJob) -> PageRow | Dropped:
        path = job.survey.file.path
        try:
            pages = read_pages(path, pages=[job.page], password=self.password, dpi=self.dpi)
            image = pages[0]
        except InputError as error:
            return Dropped(job.source, "unreadable page", printable(error), failed=True)
        if (labels := self._recall(job)) is None:
            # If this fails, so does the whole job.
            labeller = load_labeller(self.labeller, self.options, self.model)
            try:
                labels = labeller.read(image, pages.text(0))
            except InputError as error:
                return Dropped(job.source, "not labelled", str(error), failed=True)
            write_json(self.saved(job), {"blocks": [b.to_dict() for b in labels.blocks], "tags": labels.tags})
        return file_row(path, image, labels, job.source, self.name, job.document, job.number)

    def saved(self, job: PageJob) -> Path:
        return self.cache / job.survey.content[:2] / f"{job.survey.content}-{job.page}.json"

    def _recall(self, job: PageJob) -> Labels | None:
        try:
            saved = read_json(self.saved(job))
            return Labels(tuple(map(Block.from_dict, saved["blocks"])), tuple(saved["tags"]))
        except (InputError, KeyError, TypeError):
            return None


def file_crashed(file: File) -> Dropped:
    return Dropped(file.name, "unreadable file", _DIED, failed=True)


def page_crashed(job: PageJob) -> Dropped:
    return Dropped(job.source, "not labelled", _DIED, failed=True)
