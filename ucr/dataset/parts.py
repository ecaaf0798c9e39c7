"""A part is one file of pages. Its labels are read by the row group, and its images one at a time."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ucr.dataset.format import LABELS, reading

LENGTH_BYTES = 4  # the length prefix that Parquet's plain encoding puts before each value


@dataclass(frozen=True)
class Part:
    """One file of a data set's pages. It holds no open file, so worker processes can share it."""

    path: Path
    rows: int
    size: int  # in bytes
    sha256: str = field(default="", compare=False)
    has_images: bool = True  # a part without them holds new labels for the images of other parts

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each row group, followed by the number of rows [groups + 1]."""
        footer = _footer(self)
        return np.cumsum([0, *(footer.row_group(group).num_rows for group in range(footer.num_row_groups))])

    def read(self, columns: list[str], group: int | None = None) -> pa.Table:
        """Read these columns of one row group, or of all. `blocks.label` names one field of the blocks."""
        columns = [name.replace("blocks.", "blocks.list.element.") for name in columns]
        groups = range(len(self.starts) - 1) if group is None else [group]
        with reading(self.path), self.path.open("rb") as file:
            # Arrow's threads do not survive the fork of a training worker.
            reader = pq.ParquetFile(file, metadata=_footer(self), pre_buffer=False)
            return reader.read_row_groups(groups, columns, use_threads=False)

    def labels(self, row: int) -> dict:
        group, place = self._locate(row)
        return _labels(self, group).slice(place, 1).to_pylist()[0]

    def image(self, row: int) -> bytes:
        """Read only this image, where Arrow would read all those of its row group.

        The images of a group are the uncompressed values of one data page, which ends its column chunk.
        """
        group, place = self._locate(row)
        chunk, sizes = _footer(self).row_group(group).column(0), _image_sizes(self, group)
        end = chunk.data_page_offset + chunk.total_compressed_size
        with reading(self.path), self.path.open("rb") as file:
            file.seek(end - int((sizes[place:] + LENGTH_BYTES).sum()))
            if int.from_bytes(file.read(LENGTH_BYTES), "little") != sizes[place]:
                raise ValueError(f"the image of row {row} is not in its place")
            return file.read(sizes[place])

    def _locate(self, row: int) -> tuple[int, int]:
        group = int(np.searchsorted(self.starts, row, side="right")) - 1
        return group, row - int(self.starts[group])


@dataclass(frozen=True)
class ArrowPart(Part):
    """A file of a version 2 set: an Arrow stream, whose batches stand for row groups."""

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, mapped_batches(self.path))])

    def read(self, columns: list[str], group: int | None = None) -> pa.Table:
        batches = _batches(self) if group is None else [_batches(self)[group]]
        return pa.Table.from_batches(batches).select(list({name.partition(".")[0]: 0 for name in columns}))

    def image(self, row: int) -> bytes:
        group, place = self._locate(row)
        return (_batches(self)[group]["image"][place].as_py() or {}).get("bytes") or b""


def mapped_batches(path: Path) -> list[pa.RecordBatch]:
    with reading(path), pa.memory_map(str(path)) as source:
        return list(pa.ipc.open_stream(source))


@lru_cache(maxsize=128)
def _footer(part: Part) -> pq.FileMetaData:
    with reading(part.path), part.path.open("rb") as file:
        return pq.read_metadata(file)


@lru_cache(maxsize=64)
def _labels(part: Part, group: int) -> pa.Table:
    return part.read(list(LABELS), group)


@lru_cache(maxsize=1024)
def _image_sizes(part: Part, group: int) -> np.ndarray:
    return part.read(["image_bytes"], group)["image_bytes"].to_numpy().astype(np.int64)


@lru_cache(maxsize=32)
def _batches(part: ArrowPart) -> list[pa.RecordBatch]:
    return mapped_batches(part.path)
