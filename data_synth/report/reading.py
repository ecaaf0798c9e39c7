"""Reading parts of a stored split. One file is mapped at a time, and unwanted images are never touched."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from data_synth.rows import PageRow
from ucr.store.files import read_json


def scan(split: Path) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each batch of rows, with the index of its first."""
    start = 0
    for file in read_json(split / "state.json")["_data_files"]:
        with pa.memory_map(str(split / file["filename"])) as source:
            for batch in pa.ipc.open_stream(source):
                yield start, batch
                start += len(batch)


def fetch(folder: Path, rows: Iterable[int], *, images: bool = False) -> dict[int, PageRow]:
    wanted, found = sorted(set(map(int, rows))), {}
    for start, batch in scan(folder / "pages"):
        columns = batch if images else batch.drop_columns("image")
        for row in wanted[bisect_left(wanted, start) : bisect_left(wanted, start + len(batch))]:
            (found[row],) = columns.slice(row - start, 1).to_pylist()
        if len(found) == len(wanted):
            break
    return found
