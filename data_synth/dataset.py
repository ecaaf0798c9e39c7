"""A stored data set: a `DatasetDict` with the split `pages`, and samples that refer to its rows."""

from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from itertools import chain, count
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets import DatasetDict, DatasetInfo, Features, List, Value

from data_synth.rows import PageRow
from ucr.errors import InputError
from ucr.store.files import make_folder, read_json, write_json
from ucr.store.outputs import Outputs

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


def checked_out(folder: Path) -> Outputs:
    """An earlier data set that is unchanged may be replaced; nothing else may."""
    shards = [f"{split}/data-[0-9]*.arrow" for split in ("pages", "train", "eval")]
    outputs = Outputs(folder, unrecorded=[*shards, "eval/state.json", "eval/dataset_info.json"])
    outputs.check_folder(MANIFEST, "a data set", allowed=[WORK])
    outputs.check()
    return outputs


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


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder}: no data set here; make one with `python -m data_synth`")
    manifest = read_json(folder / MANIFEST)
    if (version := manifest.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{folder}: format version {version} is unknown here; upgrade ucr, or make it again")
    return manifest


def load_dataset(folder: Path) -> DatasetDict:
    read_manifest(folder)
    datasets.disable_progress_bars()
    try:
        return datasets.load_from_disk(folder)
    except (OSError, ValueError) as error:
        raise InputError(f"{folder}: damaged data set ({error}); make or copy it again") from None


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
                yield from batch.to_pylist()
