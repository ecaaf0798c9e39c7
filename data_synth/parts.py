"""Write pages into parts: Parquet files named by their hash, so a name never stands for other pages."""

import io
import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from ucr.dataset.format import LABEL_PART, PAGE_PART, PageRow, hash_label
from ucr.dataset.parts import Part

PART_BYTES = 500 * 2**20
PART_ROWS = 20_000
GROUP_BYTES = 32 * 2**20
GROUP_ROWS = 100  # reading one page's label decodes those of its whole row group
NAME_LENGTH = 20  # digits of the SHA-256
PART_NAME = re.compile(rf"[0-9a-f]{{{NAME_LENGTH}}}\.parquet")


def write_parts(rows: Iterable[PageRow], folder: Path, *, images: bool = True) -> list[Part]:
    """Stream rows of `page_row` into as many parts as they need. `folder` may be a `upath.UPath`.

    A part gets its name only when it is complete. Without `images`, it holds only labels.
    """
    schema, parts = PAGE_PART if images else LABEL_PART, []
    groups = _row_groups(rows, schema)
    for first in groups:
        folder.mkdir(parents=True, exist_ok=True)
        partial, count = folder / f".{uuid4().hex}.partial", 0
        try:
            with partial.open("wb") as file, _writer(sink := _HashingSink(file), schema) as writer:
                for group in chain([first], groups):
                    writer.write_batch(group)
                    count += len(group)
                    if sink.size >= PART_BYTES or count >= PART_ROWS:
                        break
            digest = sink.digest.hexdigest()
            path = folder / f"{digest[:NAME_LENGTH]}.parquet"
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)
        parts.append(Part(path, count, sink.size, digest, images))
    return parts


def _writer(sink: "_HashingSink", schema: pa.Schema) -> pq.ParquetWriter:
    """Open a Parquet writer that stores a row group's images as one raw data page.

    `Part.image` relies on that page having no dictionary and no compression.
    """
    empty = io.BytesIO()
    pq.write_table(schema.empty_table(), empty)
    leaves = [column.path for column in pq.read_metadata(empty).schema]
    return pq.ParquetWriter(
        sink,
        schema,
        compression={leaf: "none" if leaf == "image.bytes" else "zstd" for leaf in leaves},
        use_dictionary=["blocks.list.element.label", "tags.list.element", "labeller", "document"],
        write_statistics=False,
        data_page_size=2**30,
    )


def _row_groups(rows: Iterable[PageRow], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    group: list[PageRow] = []
    size = 0
    for row in rows:
        image_bytes = len(row["image"]["bytes"]) if "image" in schema.names else 0
        group.append(row | {"image_bytes": image_bytes, "label_hash": hash_label(row["blocks"])})
        size += image_bytes
        if size >= GROUP_BYTES or len(group) == GROUP_ROWS:
            yield pa.RecordBatch.from_pylist(group, schema)
            group, size = [], 0
    if group:
        yield pa.RecordBatch.from_pylist(group, schema)


class _HashingSink(io.RawIOBase):
    """Hashes a file as it is written, so that nobody has to read it again."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.digest, self.size = file, sha256(), 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(data)
        self.digest.update(data)
        self.size += len(data)
        return len(data)
