"""`+recipe=label`: from a folder of PDFs and images to a data set."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Literal

from data_synth.assemble import DatasetJob, assemble
from data_synth.dataset import WORK
from data_synth.inputs import File, find_files
from data_synth.label.cache import LabelCache
from data_synth.label.labellers import RULE_BASED, ModelOptions, identify, takes_one_core
from data_synth.label.links import link_pages
from data_synth.label.paddle import Options
from data_synth.label.worker import PageJob, Survey, Worker, file_crashed
from data_synth.rows import Dropped, PageRow
from ucr.bounds import NonNegativeInt, PositiveFloat, PositiveInt
from ucr.console import progress_bar
from ucr.document.pages import DPI
from ucr.document.readers.images import image_suffixes
from ucr.engine.options import TIMEOUT
from ucr.errors import InputError
from ucr.runtime.workers import cores, in_order

log = logging.getLogger(__name__)

_SUFFIXES = {".pdf", *image_suffixes()}
_MODEL_BATCH = 16  # pages that are in memory at a time, and that a model reads side by side


@dataclass(frozen=True, kw_only=True)
class Settings(DatasetJob):
    inputs: Path | list[Path]  # a PDF or an image, a folder that is searched recursively, or [A,B]
    labeller: str = "auto"  # text where a page has it, else ppocr; or structure, vl or a model
    model_files: str | None = None  # this and the next two are as in `pipelines.Options`
    engine: str | None = None
    device: str | None = None
    dtype: Literal["float32", "bfloat16"] | None = None  # of a model; by default bfloat16 on CUDA
    feature_cache: Path | None = None  # of a model: a folder of its encoder's features, for training to reuse
    tables: Literal["ppocr", "structure", "vl"] | None = None  # reads the tables that a model leaves empty
    server: str | None = None  # URLs of OpenAI-compatible servers that run the model, with commas between
    timeout: PositiveFloat = TIMEOUT  # seconds to wait for a server's answer
    prompt: str | None = None  # an instruction in place of the model's own
    dialect: str | None = None  # how to read the answer. With markdown and prompt=, any served model will do.
    dpi: PositiveInt = DPI  # of PDFs
    password: str | None = None  # tried on locked PDFs, and never stored
    image_folders: bool = False  # the images in each folder are the pages of one document
    shard: NonNegativeInt = 0  # this machine's share of the documents, which goes to OUT/shard-I-of-N
    shards: PositiveInt = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shard >= self.shards:
            raise InputError(f"shard={self.shard} counts from 0, and must be below shards={self.shards}")
        for key in ("dtype", "feature_cache", "tables", "server", "prompt", "dialect"):
            if getattr(self, key) and self.labeller in RULE_BASED:
                raise InputError(f"{key} is for a model, and not for labeller={self.labeller}; leave it out")


def run(settings: Settings) -> int:
    out = settings.out
    if settings.shards > 1:
        out /= f"shard-{settings.shard:0{len(str(settings.shards))}}-of-{settings.shards}"
    documents, others = _documents(settings)
    options = Options(model_files=settings.model_files, engine=settings.engine, device=settings.device)
    model = ModelOptions(**{field.name: getattr(settings, field.name) for field in fields(ModelOptions)})
    name, key = identify(settings.labeller, options, out / WORK, model)
    if settings.tables:
        second, second_key = identify(settings.tables, options, out / WORK)
        name, key = f"{name}, with empty tables from {second}", f"{key}-{second_key}"
    log.info(f"labeller: {name}")
    cache = LabelCache(
        out / WORK / "-".join(filter(None, ["labels", key, str(settings.dpi), settings.dtype]))
    )
    worker = Worker(settings.labeller, options, name, cache, settings.dpi, settings.password, model)
    if (workers := settings.workers) is None:
        workers = cores() if takes_one_core(settings.labeller, options) else 1

    def items() -> Iterator[PageRow | Dropped]:
        yield from (Dropped(file.name, "not a PDF or an image") for file in others)
        surveyed: list[tuple[str, list[Survey | Dropped]]] = []
        yield from _survey(documents, worker, workers, surveyed)
        total = recalled = 0
        for job in _jobs(surveyed):
            total, recalled = total + 1, recalled + cache.has(job.key)
        if recalled:
            log.info(f"resuming: {recalled:,} of {total:,} pages are labelled already")
        with progress_bar() as bar:
            task = bar.add_task("labelling", total=total, note="pages")
            servers = len((settings.server or "").split(","))
            size, jobs = 1 if settings.labeller in RULE_BASED else _MODEL_BATCH * servers, _jobs(surveyed)
            batches = iter(lambda: list(islice(jobs, size)), [])
            for rows in in_order(worker.label, batches, min(workers, total), worker.crashed):
                yield from rows
                bar.advance(task, len(rows))

    origin = {"labeller": name, "documents": len(documents)}
    return assemble(link_pages(items()), replace(settings, password=None), out, origin)


def _documents(settings: Settings) -> tuple[list[list[File]], list[File]]:
    """This shard's documents, each a list of files, and its share of the files of other types."""
    documents: dict[Path, list[File]] = {}
    others = []
    for file in find_files(settings.inputs, settings.out):
        suffix = file.path.suffix.lower()
        if file.named or suffix in _SUFFIXES or file.path.is_dir():
            in_book = settings.image_folders and suffix != ".pdf"
            documents.setdefault(file.path.parent if in_book else file.path, []).append(file)
        else:
            others.append(file)
    if not documents:
        raise InputError("inputs= holds no PDF and no image; check the path")
    if settings.shards > len(documents):
        raise InputError(f"shards={settings.shards} is more than the {len(documents)} documents; lower it")
    mine = slice(settings.shard, None, settings.shards)
    return list(documents.values())[mine], others[mine]


def _survey(
    documents: list[list[File]], worker: Worker, workers: int, found: list[tuple[str, list[Survey | Dropped]]]
) -> Iterator[Dropped]:
    """Fills `found` with each document's id and files, so that bad files are known before the long wait."""
    files = [file for document in documents for file in document]
    surveys = in_order(worker.survey, files, min(workers, len(files)), file_crashed)
    names: dict[str, str] = {}
    with progress_bar() as bar:
        task = bar.add_task("checking", total=len(files), note="files")
        for document in documents:
            parts = list(islice(surveys, len(document)))
            yield from (part for part in parts if isinstance(part, Dropped))
            contents = [part.content for part in parts if isinstance(part, Survey)]
            key = contents[0] if len(contents) == 1 else sha256("".join(contents).encode()).hexdigest()[:16]
            if key in names:
                yield from (Dropped(file.name, "copy of another file", names[key]) for file in document)
            elif contents:
                names[key] = document[0].name
                found.append((key, parts))
            bar.advance(task, len(document))
    next(surveys, None)  # lets its processes end


def _jobs(surveyed: list[tuple[str, list[Survey | Dropped]]]) -> Iterator[PageJob]:
    for document, parts in surveyed:
        before = 0
        for part in parts:
            if isinstance(part, Survey):
                yield from (PageJob(part, page, document, before + page) for page in range(1, part.pages + 1))
                before += part.pages
            else:
                before += 1  # so that the pages around an unreadable file are not linked
