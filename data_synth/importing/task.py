"""`+recipe=import`: from files of labels to a data set. The format is told from each record's fields."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from data_synth.assemble import DatasetJob, assemble
from data_synth.importing import benchmarks, markdown, paddle
from data_synth.importing.records import Draft, Record, crashed, finish, read_records, refuse
from data_synth.inputs import File, find_files
from data_synth.label.links import link_pages
from data_synth.rows import Dropped, PageRow
from ucr.console import progress_bar
from ucr.errors import InputError
from ucr.runtime.workers import cores, in_order

_SUFFIXES = (".json", ".jsonl", ".ndjson")


@dataclass(frozen=True, kw_only=True)
class Settings(DatasetJob):
    inputs: Path | list[Path]  # a JSON or JSONL file, a folder that is searched recursively, or [A,B]
    images: Path | None = None  # the folder of the files that the records name, if they are not beside them
    labeller: str | None = None  # whom the data set credits; by default what the format or the record says


def run(settings: Settings) -> int:
    found = find_files(settings.inputs, settings.out)
    files = [
        file for file in found if file.named or file.path.suffix.lower() in _SUFFIXES or file.path.is_dir()
    ]
    if not files:
        raise InputError("inputs= holds no JSON or JSONL file; to label PDFs and images, use +recipe=label")
    images = settings.images and settings.images.expanduser()
    if images and not images.is_dir():
        raise InputError(f"images={settings.images}: no such folder; check the path")
    workers = cores() if settings.workers is None else settings.workers

    def items() -> Iterator[PageRow | Dropped]:
        seen: set[tuple[str, int, str]] = set()
        with progress_bar() as bar:
            task = bar.add_task("importing", total=None, note="pages")
            for item in in_order(finish, read_drafts(files, images), workers, crashed):
                if isinstance(item, dict):
                    if (page := (item["document"], item["number"], item["labeller"])) in seen:
                        item = Dropped(item["source"], "repeats an earlier record")
                    elif settings.labeller:
                        item["labeller"] = settings.labeller
                    seen.add(page)
                yield item
                bar.advance(task)

    return assemble(link_pages(items()), settings, settings.out, {"files": len(files)})


def read_drafts(files: Iterable[File], images: Path | None = None) -> Iterator[Draft | Dropped]:
    last_pages: Counter[str] = Counter()
    for file in files:
        for record in read_records(file, images):
            if isinstance(record, Dropped):
                yield record
                continue
            try:
                yield from _drafts(record, last_pages)
            except InputError as error:
                yield refuse(record.place, error)


def _drafts(record: Record, last_pages: Counter[str]) -> Iterator[Draft | Dropped]:
    if isinstance(record.value, dict) and isinstance(record.value.get("res"), dict):
        record = record._replace(value=record.value["res"])
    keys = record.value.keys() if isinstance(record.value, dict) else set()
    if keys & paddle.KEYS:
        return paddle.drafts(record)
    if keys & benchmarks.KEYS:
        return benchmarks.drafts(record)
    if keys & markdown.KEYS:
        return markdown.drafts(record, last_pages)
    raise InputError(
        "of no known format; it should be an object with image and markdown, with rec_texts or "
        "parsing_res_list (PaddleOCR), or with layout_dets (a benchmark's ground truth)"
    )
