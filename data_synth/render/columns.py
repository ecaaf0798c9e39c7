"""Read documents from a column of a data set: Parquet, JSONL or Arrow files, or a data set on the hub."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from data_synth.inputs import File
from data_synth.locations import stamp
from ucr.errors import InputError

TABLES = (".parquet", ".jsonl", ".ndjson", ".arrow")
BATCH = 50  # rows in a unit of work


class _NoColumn(InputError):
    def __init__(self, column: str, names: list[str]) -> None:
        super().__init__(f"it has no column {column!r}; set column= to one of {', '.join(names):.200}")


@dataclass(frozen=True)
class Rows:
    """Some rows of a file, and where to find them without reading those before."""

    file: File
    column: str
    start: int
    count: int
    group: int = 0  # Parquet's row group
    offset: int = 0  # rows into that group, or bytes into a JSONL file

    def values(self) -> Iterator[object]:
        """Yield each row's value, or the InputError that says why it has none."""
        if _is_jsonl(self.file.path):
            with self.file.path.open("rb") as lines:
                lines.seek(self.offset)
                yield from (_field(lines.readline(), self.column) for _ in range(self.count))
        else:
            yield from _column(self.file.path, self.column, self.group)[self.offset :][
                : self.count
            ].to_pylist()


def batches_of(file: File, column: str) -> Iterator[Rows]:
    try:
        yield from (_lines if _is_jsonl(file.path) else _groups)(file, column)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{file.path}: cannot be read as a data set ({error}); check the file") from None


def hub_files(name: str, subset: str | None, split: str) -> list[File]:
    """Download a split into the cache of `datasets`, and return its files there."""
    import datasets

    if not split.replace("_", "").replace(".", "").isalnum():
        raise InputError(f"split={split} must be one whole split; to take a part of it, add max_rows=")
    try:
        data = datasets.load_dataset(name, subset, split=split)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"dataset={name} cannot be loaded: {error}") from None
    paths = [Path(entry["filename"]) for entry in data.cache_files]
    return [File(path, f"{name}/{split}-{index}", named=True) for index, path in enumerate(paths)]


def _is_jsonl(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson")


def _lines(file: File, column: str) -> Iterator[Rows]:
    offset = start = count = size = 0
    with file.path.open("rb") as lines:
        for line in lines:
            if not offset + size and isinstance(value := _field(line, column), _NoColumn):
                raise InputError(f"{file.name}: {value}")
            count, size = count + 1, size + len(line)
            if count == BATCH:
                yield Rows(file, column, start, count, offset=offset)
                offset, start, count, size = offset + size, start + count, 0, 0
    if count:
        yield Rows(file, column, start, count, offset=offset)


def _field(line: bytes, column: str) -> object:
    if not line.strip():
        return None
    try:
        record = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return InputError("it is not a line of JSON in UTF-8")
    if not isinstance(record, dict):
        return InputError("it is not a JSON object")
    return record[column] if column in record else _NoColumn(column, list(record))


def _groups(file: File, column: str) -> Iterator[Rows]:
    if file.path.suffix.lower() == ".arrow":
        table = _arrow(file.path)
        names, sizes = table.column_names, [table.num_rows]
    else:
        with file.path.open("rb") as stream:
            reader = parquet.ParquetFile(stream)
            names = reader.schema_arrow.names
            sizes = [reader.metadata.row_group(index).num_rows for index in range(reader.num_row_groups)]
    if column not in names:
        raise InputError(f"{file.name}: {_NoColumn(column, names)}")
    start = 0
    for group, size in enumerate(sizes):
        for offset in range(0, size, BATCH):
            yield Rows(file, column, start + offset, min(BATCH, size - offset), group, offset)
        start += size


def _arrow(path: Path) -> pa.Table:
    return pa.ipc.open_stream(pa.memory_map(str(path))).read_all()


def _column(path: Path, column: str, group: int) -> pa.ChunkedArray:
    return _cached_column(path, stamp(path), column, group)


@lru_cache(maxsize=1)  # neighbouring units lie in one row group
def _cached_column(path: Path, version: str, column: str, group: int) -> pa.ChunkedArray:
    if path.suffix.lower() == ".arrow":
        return _arrow(path)[column]
    with path.open("rb") as stream:
        return parquet.ParquetFile(stream).read_row_group(group, columns=[column])[column]
