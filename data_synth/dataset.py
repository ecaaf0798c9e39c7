"""A stored data set: a `DatasetDict` with the split `pages`, and samples that refer to its rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import sha256
from itertools import chain, count
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets import DatasetDict, DatasetInfo, Features, List, Value

from data_synth.rows import PageRow, page_row
from ucr.errors import InputError
from ucr.files import make_folder, read_json, replace_folder, write_json

__all__ = ["FORMAT_VERSION", "MANIFEST", "load_dataset", "page_row", "save_dataset"]

FORMAT_VERSION = 2
MANIFEST = "ucr_data.json"
DROPPED = "dropped.jsonl"
WORK = ".work"  # what an unfinished run keeps in `out` to resume from
SHARD_BYTES = 500 * 2**20
BATCH_BYTES = 8 * 2**20

BLOCK = {
    "label": Value("string"),
    "text": Value("string"),
    "box": List(Value("int16")),
    "level": Value("int8"),
    "continues": Value("bool"),
    "appends": Value("bool"),
    "merges": Value("bool"),
}
PAGE = Features(
    image=datasets.Image(),
    width=Value("int32"),  # so that a sample's length in tokens is known without decoding its images
    height=Value("int32"),
    blocks=List(BLOCK),
    source=Value("string"),
    labeller=Value("string"),
    document=Value("string"),
    number=Value("int32"),
    tags=List(Value("string")),
)
SAMPLE = Features(pages=List(Value("int64")))


def check_out(folder: Path) -> None:
    """An earlier data set may be replaced; nothing else may."""
    if folder.is_file() or (
        folder.exists()
        and not (folder / MANIFEST).exists()
        and any(entry.name != WORK for entry in folder.iterdir())
    ):
        raise InputError(f"{folder} exists and is not a data set; choose another out=")


def write_split(folder: Path, rows: Iterable[Mapping[str, Any]], features: Features) -> str:
    """Stream rows into the files of `Dataset.save_to_disk`, and return a digest of their content.

    That method needs the finished table first, which takes a second copy on disk and maps it into memory.
    """
    make_folder(folder)
    schema, digest, names = features.arrow_schema, sha256(), []
    batches = _batches(rows, schema)
    for shard, first in zip(count(), batches, strict=False):
        names.append(f"data-{shard:05}.arrow")
        with pa.OSFile(str(folder / names[-1]), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for batch in chain([first], batches):
                writer.write_batch(batch)
                digest.update(batch.serialize())
                if file.tell() >= SHARD_BYTES:
                    break
    DatasetInfo(features=features).write_to_directory(str(folder))
    state: dict[str, Any] = {
        "_data_files": [{"filename": name} for name in names],
        "_fingerprint": digest.hexdigest()[:16],
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }
    write_json(folder / "state.json", state)
    return digest.hexdigest()[:16]


def _batches(rows: Iterable[Mapping[str, Any]], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    batch: list[Mapping[str, Any]] = []
    size = 0
    for row in rows:
        if size >= BATCH_BYTES or len(batch) == 1000:
            yield pa.RecordBatch.from_pylist(batch, schema)
            batch, size = [], 0
        batch.append(row)
        size += len(row["image"]["bytes"]) if "image" in row else 0
    yield pa.RecordBatch.from_pylist(batch, schema)


def write_samples(folder: Path, splits: Mapping[str, list[list[int]]], manifest: dict[str, Any]) -> None:
    """Finish a folder whose split `pages` has been written."""
    for name, samples in splits.items():
        write_split(folder / name, ({"pages": pages} for pages in samples), SAMPLE)
    write_json(folder / "dataset_dict.json", {"splits": ["pages", *splits]})
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **manifest})


def save_dataset(
    folder: Path,
    pages: Callable[[], Iterator[PageRow]],
    splits: Mapping[str, list[list[int]]],
    recipe: dict[str, Any],
) -> None:
    """Store results of `page_row` with samples of your own. `assemble` also joins, splits and reports."""
    check_out(folder)
    with replace_folder(folder, stale=rf"eval|report\.html|{DROPPED}") as partial:
        digest = write_split(partial / "pages", pages(), PAGE)
        write_samples(partial, splits, {"recipe": recipe, "digest": digest})


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder}: no data set here; make one with `python -m data_synth`")
    manifest = read_json(folder / MANIFEST)
    if (version := manifest.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{folder}: format version {version} is newer than this ucr reads; upgrade ucr")
    return manifest


def load_dataset(folder: Path) -> DatasetDict:
    """A set of any format version, with today's columns. Its files are left as they are."""
    version = read_manifest(folder)["format_version"]
    datasets.disable_progress_bars()
    try:
        data = datasets.load_from_disk(folder)
    except (OSError, ValueError) as error:
        raise InputError(f"{folder}: damaged data set ({error}); make or copy it again") from None
    if version == 1:  # each page was a document of its own
        pages = data["pages"]
        added = {"document": list(pages["source"]), "number": [1] * len(pages), "tags": [[]] * len(pages)}
        for name, column in added.items():
            pages = pages.add_column(name, column, feature=PAGE[name])
        data["pages"] = pages
    return data


def held_out_rows(data: DatasetDict) -> list[int]:
    """The rows of `pages` that the split `eval` refers to."""
    return [page for pages in data["eval"]["pages"] for page in pages] if "eval" in data else []


def read_rows(pages: datasets.Dataset) -> datasets.Dataset:
    """The split `pages` with its images left encoded, so that its rows are those of `page_row`."""
    return pages.cast_column("image", datasets.Image(decode=False))


def stream_rows(folder: Path) -> Iterator[PageRow]:
    """The rows of `pages` in order. They are read and not mapped, so memory does not grow with the set."""
    for file in load_dataset(folder)["pages"].cache_files:
        with pa.OSFile(file["filename"]) as source:
            for batch in pa.ipc.open_stream(source):
                for row in batch.to_pylist():
                    yield {"document": row["source"], "number": 1, "tags": []} | row
