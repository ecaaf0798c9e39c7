"""The task `render`: the user's Markdown and HTML as a data set with exact labels."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Literal

import pyarrow as pa

from data_synth.inputs import File, find_files
from data_synth.jobs import Job, run_job
from data_synth.locations import Location, is_remote
from data_synth.render import columns, sources
from data_synth.render.columns import Rows
from data_synth.render.design import Paper, Printing
from data_synth.render.encoding import encode
from data_synth.render.items import Item
from data_synth.render.volume import Volume
from data_synth.rows import Dropped, PageRow, page_row
from ucr.bounds import PositiveInt, Share
from ucr.errors import InputError

log = logging.getLogger(__name__)

LABELLER = "typesetter"
BYTES_A_PAGE = 4000  # of source, roughly


@dataclass(frozen=True, kw_only=True)
class Settings(Job, Printing):
    # The files to typeset, or folders of them. They are Markdown or HTML files, or Parquet or JSONL tables
    # that have one document in each row.
    inputs: Location | list[Location] | None = None
    # Whether each file is a document, or all files in a folder together form one, as the chapters of a manual
    # do.
    document: Literal["file", "folder"] = "file"
    # The hub id of a data set of documents, to use in place of `inputs`.
    dataset: str | None = None
    # The configuration of that data set to load.
    subset: str | None = None
    # The split of that data set to load.
    split: str = "train"
    # The column of a table or data set that holds the documents. With null, it is `text`.
    column: str | None = None
    # The markup language of that column. `auto` detects it for each row.
    markup: Literal["auto", "markdown", "html"] = "auto"
    # The number of rows to take, from the first. With null, all are taken.
    max_rows: PositiveInt | None = None

    papers: tuple[Paper, ...] = ("a4", "a4", "letter", "letter", "b5", "a5")
    scanned_share: Share = 0.3
    consecutive_share: Share = 1.0


@dataclass(frozen=True)
class Work:
    """The files of one document, in reading order."""

    name: str
    files: tuple[File, ...]
    root: Path | None  # the tree from which its images may come


def run(settings: Settings) -> int:
    settings.check()
    if settings.chinese_share:
        raise InputError("chinese_share applies only to seeded content; use +recipe=a4")
    work = partial(_render_unit, Printing.of(settings), settings.seed, settings.markup)
    return run_job(settings, _units(settings), work, pages=estimated_pages, crashed=crashed)


def _units(settings: Settings) -> list[Work | Rows]:
    if bool(settings.inputs) == bool(settings.dataset):
        raise InputError(
            "name either inputs=, Markdown or HTML files or a folder, or dataset=, an id on the hub"
        )
    works: list[Work] = []
    if settings.dataset:
        tables = columns.hub_files(settings.dataset, settings.subset, settings.split)
    else:
        assert settings.inputs
        found = find_files(settings.inputs, settings.out)
        tables = [file for file in found if file.path.suffix.lower() in columns.TABLES]
        # A data set's folder has a README, and a folder of documents may hold data.
        if not settings.column:
            works = find_works(found, by_folder=settings.document == "folder")
        if works and not (tables and all(work.files[0].path.name == "README.md" for work in works)):
            tables = [file for file in tables if file.named]
        else:
            works = []
        if others := len(found) - len(tables) - sum(len(work.files) for work in works):
            log.info(f"passed over {others:,} other files, such as images")
        if not (works or tables):
            wanted = "Parquet or JSONL" if settings.column else "Markdown, HTML, Parquet or JSONL"
            raise InputError(
                f"inputs={settings.inputs} holds no {wanted} file; name one, or a folder of them"
            )
    batches = (rows for file in tables for rows in columns.batches_of(file, settings.column or "text"))
    return [*works, *_first(batches, settings.max_rows)]


def _first(batches: Iterable[Rows], limit: int | None) -> Iterator[Rows]:
    taken = 0
    for rows in batches:
        if limit and taken + rows.count >= limit:
            yield replace(rows, count=limit - taken)
            return
        taken += rows.count
        yield rows


def find_works(found: Sequence[File], by_folder: bool = False) -> list[Work]:
    groups: dict[object, list[File]] = {}
    for file in found:
        if file.path.suffix.lower() in (*sources.MARKDOWN, *sources.HTML):
            groups.setdefault(file.path.parent if by_folder else file.path, []).append(file)
    works = []
    for files in groups.values():
        first = files[0]
        name = (first.name.rpartition("/")[0] if by_folder else "") or first.name
        # A file's name runs from the input on, so its parts say how far up that lies.
        depth = max(first.name.count("/") - 1, 0)
        root = None if is_remote(first.path) else first.path.absolute().parents[depth]
        works.append(Work(name, tuple(files), root))
    return works


def estimated_pages(unit: Work | Rows) -> int:
    if isinstance(unit, Rows):
        return 2 * unit.count
    return 1 + sum(file.path.stat().st_size for file in unit.files if file.path.is_file()) // BYTES_A_PAGE


def crashed(unit: Work | Rows) -> list[Dropped]:
    if isinstance(unit, Work):
        names = [unit.name]
    else:
        names = [f"{unit.file.name}#row={unit.start + row + 1}" for row in range(unit.count)]
    return [
        Dropped(name, "the typesetter crashed", "it may have run out of memory", failed=True)
        for name in names
    ]


def _render_unit(
    printing: Printing, seed: int, markup: str, unit: Work | Rows
) -> Iterator[PageRow | Dropped | Path]:
    if isinstance(unit, Work):
        yield from render_files(printing, seed, unit)
        return
    try:
        values = list(unit.values())
    except (OSError, pa.ArrowException) as error:
        yield Dropped(f"{unit.file.name}#row={unit.start + 1}", "unreadable file", str(error), failed=True)
        return
    for number, value in enumerate(values, start=unit.start + 1):
        name = f"{unit.file.name}#row={number}"
        try:
            items = _read_value(value, markup)
        except InputError as error:
            yield Dropped(name, "unreadable record", str(error), failed=True)
        else:
            yield from _document(items, name, printing, seed) if items else [Dropped(name, "empty record")]


def _read_value(value: object, markup: str) -> list[Item]:
    if isinstance(value, InputError):
        raise value
    if value is None:
        return []
    if not isinstance(value, str):
        raise InputError(f"its column holds {type(value).__name__}, not text; set column=")
    if len(value) > sources.MAX_BYTES:
        raise InputError(f"it is over the limit of {sources.MAX_BYTES:,} characters")
    return sources.read_source(
        value, markup == "html" or (markup == "auto" and sources.looks_like_html(value))
    )


def render_files(printing: Printing, seed: int, work: Work) -> Iterator[PageRow | Dropped | Path]:
    """Yield a work's pages, what was left out, and the images that it looked for."""
    items: list[Item] = []
    names = {file.path: file.name for file in work.files}
    for path in sources.in_reading_order(list(names)):
        try:
            read = sources.read_file(path, work.root)
        except InputError as error:
            yield Dropped(names[path], "unreadable file", str(error), failed=True)
            continue
        if not read:
            yield Dropped(names[path], "empty file")
        items += read
    pictures = (item.picture or item.missing for item in items)
    yield from dict.fromkeys(picture for picture in pictures if isinstance(picture, Path))
    if items:
        yield from _document(items, work.name, printing, seed)


def _document(items: list[Item], name: str, printing: Printing, seed: int) -> Iterator[PageRow | Dropped]:
    # It is named by its content, so that a copy of it falls into the same split.
    content = [(item.label, item.written, getattr(item.picture, "name", item.picture)) for item in items]
    document = sha256(repr(content).encode()).hexdigest()[:16]
    yield from volume_rows(Volume(f"markdown/{seed}/{document}", items, printing), name, document)


def volume_rows(volume: Volume, name: str, document: str) -> Iterator[PageRow | Dropped]:
    for number, sheet in enumerate(volume, start=1):
        source = f"{name}#page={number}"
        if sheet.problem:
            yield Dropped(source, "labels differ from the page", sheet.problem, failed=True)
            continue
        image, encoded = sheet.render()
        encoded = encoded or encode(image)
        tags = [*sheet.tags, f"columns:{volume.design.columns}", f"language:{volume.language}"]
        yield page_row(
            image,
            sheet.blocks,
            source,
            LABELLER,
            document=document,
            number=number,
            tags=tags,
            encoded=encoded,
        )
    for what, why in volume.refused:
        yield Dropped(name, "block cannot be typeset", f"{what}: {why}")
