"""`+recipe=label`: from a folder of PDFs and images to a data set."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Literal

from data_synth.dataset import WORK
from data_synth.inputs import File, find_files
from data_synth.jobs import Job, launch
from data_synth.label.cache import LabelCache
from data_synth.label.documents import form_documents, group_files
from data_synth.label.labellers import RULE_BASED, ModelOptions, identify, takes_one_core
from data_synth.label.links import link_pages
from data_synth.label.paddle import Options
from data_synth.label.worker import PageJob, SurveyedFile, Worker, file_crashed, sharing_password, survey
from data_synth.locations import Location
from data_synth.rows import Dropped
from ucr.bounds import NonNegativeInt, PositiveFloat, PositiveInt
from ucr.document.pages import DPI
from ucr.engine.options import TIMEOUT
from ucr.errors import InputError

log = logging.getLogger(__name__)

_MODEL_BATCH = 16  # pages that are in memory at a time, and that a model reads side by side


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    # A PDF, an image, a folder that is searched recursively, or a list of these such as `[A,B]`.
    inputs: Location | list[Location]
    # What writes the labels. `text` uses a PDF's text layer, and `ppocr`, `structure` and `vl` are
    # PaddleOCR's pipelines. `auto` uses `text` where it can and `ppocr` elsewhere. A model's folder or hub id
    # labels with that model.
    labeller: str = "auto"
    # A folder with a subfolder for each of PaddleOCR's models, or `download` to fetch them from their
    # publisher. With null, `ppocr` uses the same two PP-OCRv6 small models as the check.
    model_files: str | None = None
    # The inference engine of PaddleOCR, which is `onnxruntime`, `paddle` or `transformers`. With null,
    # `ppocr` uses the first and the other pipelines use the second.
    engine: str | None = None
    # The device to label on, written as `gpu:0` for PaddleOCR and as `cuda:0` for a model.
    device: str | None = None
    # The dtype to run a labelling model in. With null, it is `bfloat16` on CUDA and `float32` elsewhere.
    dtype: Literal["float32", "bfloat16"] | None = None
    # A folder in which to cache a labelling model's encoder features, which training can reuse as
    # `trainer.feature_cache`.
    feature_cache: Path | None = None
    # The PaddleOCR pipeline that transcribes the tables which a labelling model leaves empty.
    tables: Literal["ppocr", "structure", "vl"] | None = None
    # The URL of an OpenAI-compatible server that runs the model, or several URLs separated by commas.
    server: str | None = None
    # The number of seconds to wait for a server's response.
    timeout: PositiveFloat = TIMEOUT
    # An instruction that replaces the model's own prompt.
    prompt: str | None = None
    # The format in which the model's output is parsed. With `dialect=markdown` and a `prompt`, any model at a
    # server can be the labeller.
    dialect: str | None = None
    # The resolution at which PDFs are rendered.
    dpi: PositiveInt = DPI
    # The password to try on encrypted PDFs. It is never stored.
    password: str | None = None
    # Whether the images in each folder are the pages of one document. With null, they are if their names form
    # a numbered series.
    image_folders: bool | None = None
    # The index, from 0, of the share of the documents that this machine labels. Its result goes to
    # `OUT/shard-I-of-N`.
    shard: NonNegativeInt = 0
    # The number of shares into which the documents are divided, for labelling on several machines without
    # Slurm.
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
    groups, others = _shard(settings)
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
    worker = Worker(settings.labeller, options, name, cache, settings.dpi, model)
    workers = settings.workers
    if workers is None and not takes_one_core(settings.labeller, options):
        workers = 1

    with sharing_password(settings.password), launch(replace(settings, out=out, workers=workers)) as job:
        files = [file for group in groups for file in group]
        facts = job.map(
            "checking", "files", files, partial(survey, settings.dpi), file_crashed, is_light=True
        )
        surveys = {
            file: x if isinstance(x, Dropped) else SurveyedFile(file, *x)
            for file, x in zip(files, facts, strict=True)
        }
        documents, left_out = form_documents(groups, surveys, whole_folders=bool(settings.image_folders))
        job.staged.drop([*(Dropped(file.name, "not a PDF or an image") for file in others), *left_out])

        batches = list(_batches(documents, settings))
        pages = [page for batch in batches for page in batch]
        if recalled := cache.count(page.key for page in pages):
            log.info(f"resuming: {recalled:,} of {len(pages):,} pages are labelled already")
        job.make_pages(
            batches,
            worker.label,
            title="labelling",
            pages=len,
            continues=_continues,
            crashed=worker.crashed,
            then=link_pages,
        )
        return job.finish({"labeller": name, "documents": len(groups)})


def _shard(settings: Settings) -> tuple[list[list[File]], list[File]]:
    """Return this shard's groups of files, and its share of the files of other types."""
    groups, others = group_files(find_files(settings.inputs, settings.out), settings.image_folders)
    if not groups:
        raise InputError("inputs= holds no PDF and no image; check the path")
    if settings.shards > len(groups):
        has_books = any(len(group) > 1 for group in groups)
        raise InputError(
            f"shards={settings.shards} is more than the {len(groups)} documents; lower it"
            + ", or add image_folders=false if the numbered images are unrelated" * has_books
        )
    mine = slice(settings.shard, None, settings.shards)
    return groups[mine], others[mine]


def _batches(documents: list[list[PageJob]], settings: Settings) -> Iterator[list[PageJob]]:
    """Batch the pages. Short documents share a batch, and a long one starts a new one, as a task may."""
    servers = len((settings.server or "").split(","))
    size = 1 if settings.labeller in RULE_BASED else _MODEL_BATCH * servers
    batch: list[PageJob] = []
    for pages in documents:
        if batch and len(batch) + len(pages) > size:
            yield batch
            batch = []
        for page in pages:
            if len(batch) == size:
                yield batch
                batch = []
            batch.append(page)
    if batch:
        yield batch


def _continues(before: list[PageJob], after: list[PageJob]) -> bool:
    return before[-1].document == after[0].document
