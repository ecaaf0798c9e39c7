"""Pages by reference: an index in memory, whose rows point to images and labels in parts on disk."""

import io
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from ucr.dataset.format import DESCRIPTION, HASHES, PAGE_INDEX, PageRow, hash_bytes, hash_image, hash_label
from ucr.dataset.parts import ArrowPart, Part

# What decoding a damaged image raises. A broken chunk of a PNG is a SyntaxError.
DAMAGED = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
POINTERS = ("image_row", "label_row")
OF_A_LABEL = ("labeller", "label_row", "label_hash", "tokens")  # columns of the index
HASHED_AT_ONCE = 256  # pages


class PageTable:
    """A table of pages. Selecting, joining and retagging change only its index, a PAGE_INDEX table."""

    def __init__(self, parts: Sequence[Part], index: pa.Table) -> None:
        self.parts, self.index = list(parts), index
        self._starts = np.cumsum([0, *(part.rows for part in parts)])

    @classmethod
    def of_parts(cls, parts: Sequence[Part]) -> Self:
        """Build the table of every row of these parts, in order, without reading images or labels."""
        tables, start = [PAGE_INDEX.empty_table()], 0
        for part in parts:
            found = part.read([*DESCRIPTION, *(() if isinstance(part, ArrowPart) else HASHES)])
            columns = {field.name: pa.nulls(part.rows, field.type) for field in PAGE_INDEX}
            columns |= dict(zip(found.column_names, found.columns, strict=True))
            columns |= dict.fromkeys(POINTERS, np.arange(start, start + part.rows))
            tables.append(pa.table(columns).cast(PAGE_INDEX))
            start += part.rows
        return cls(parts, pa.concat_tables(tables).combine_chunks())

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Join tables. A part that several use is listed once, and parts with images come first."""
        parts = list(dict.fromkeys(part for table in tables for part in table.parts))
        parts.sort(key=lambda part: not part.has_images)
        starts = _first_rows(parts)
        return cls(parts, pa.concat_tables(table._pointing_to(starts) for table in tables).combine_chunks())

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> np.ndarray:
        return self.index[name].to_numpy()

    def with_columns(self, **columns: Any) -> Self:
        return type(self)(self.parts, _replaced(self.index, columns))

    def take(self, pages: np.ndarray) -> Self:
        """Select pages by their numbers, and forget the parts that are then unused."""
        taken = type(self)(self.parts, self.index.take(pa.array(pages, pa.int64())))
        used = np.union1d(*(taken.part_numbers(name) for name in POINTERS))
        parts = [self.parts[number] for number in used]
        return type(self)(parts, taken._pointing_to(_first_rows(parts)))

    def relabelled(self, changed: np.ndarray, labels: Self) -> Self:
        """Give the pages that the mask `changed` selects the rows of `labels`, in order, as their labels."""
        both = self.concatenate([self, labels])
        rows = np.arange(len(self))
        rows[changed] = len(self) + np.arange(len(labels))
        columns = {name: both.index[name].take(rows) for name in OF_A_LABEL}
        index = _replaced(both.index.slice(0, len(self)), columns)
        return type(self)(both.parts, index).take(np.arange(len(self)))

    def part_numbers(self, pointer: str) -> np.ndarray:
        """Return the place in `parts` of the part that holds each page's image or label [pages]."""
        return np.searchsorted(self._starts, self.column(pointer), side="right") - 1

    def has_tag(self, tags: Iterable[str]) -> np.ndarray:
        """Return whether each page has any of these tags [pages]."""
        found, column = np.zeros(len(self), bool), self.index["tags"].combine_chunks()
        matches = pc.is_in(column.flatten(), pa.array(list(tags), pa.string()))
        found[column.value_parent_indices().filter(matches).to_numpy()] = True
        return found

    def row(self, page: int, *, image: bool = False) -> PageRow:
        """Return a page in the form of `data_synth.rows.page_row`, with its image only if asked."""
        (row,) = self._described.slice(page, 1).to_pylist()
        part, place = self._locate(self._label_rows[page])
        row |= part.labels(place)
        if image:
            row["image"] = {"bytes": self.image(page), "path": None}
        return row

    def rows(self, *, image: bool = False) -> Iterator[PageRow]:
        return (self.row(page, image=image) for page in range(len(self)))

    def image(self, page: int) -> bytes:
        """Return the bytes of a page's image file."""
        part, place = self._locate(self._image_rows[page])
        return part.image(place)

    def scan(self, columns: list[str]) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Read columns of all pages' labels, a part at a time, and yield them after those pages' numbers."""
        order = np.argsort(self._label_rows, kind="stable")
        ends = np.searchsorted(self._label_rows[order], self._starts)
        for number, part in enumerate(self.parts):
            if len(pages := order[ends[number] : ends[number + 1]]):
                yield pages, part.read(columns).take(self._label_rows[pages] - self._starts[number])

    @property
    def has_hashes(self) -> bool:
        return not self.index["image_hash"].null_count

    def hashed(self) -> Self:
        """Compute the hashes that version 2 lacks, for which its images are decoded."""
        if self.has_hashes:
            return self
        hashes = np.stack([self.index[name].fill_null(0).to_numpy() for name in HASHES], axis=1)
        missing = np.flatnonzero(self.index["image_hash"].is_null().to_numpy())
        with ThreadPoolExecutor() as pool:  # Pillow and hashlib release the interpreter's lock
            for start in range(0, len(missing), HASHED_AT_ONCE):
                pages = missing[start : start + HASHED_AT_ONCE]
                hashes[pages] = list(pool.map(self._hash, pages))
        return self.with_columns(**dict(zip(HASHES, hashes.T, strict=True)))

    def hashed_by_file(self) -> Self:
        """Tell the images of one version 2 set apart by their files. Only those of equal size are read."""
        if self.has_hashes:
            return self
        files = (pc.struct_field(part.read(["image"])["image"], "bytes") for part in self.parts)
        sizes = np.concatenate([pc.binary_length(x).fill_null(0).to_numpy() for x in files])[self._image_rows]
        _, kind, counts = np.unique(sizes, return_inverse=True, return_counts=True)
        hashes = [
            hash_bytes(self.image(page) if count > 1 else b"page %d" % page)
            for page, count in enumerate(counts[kind])
        ]
        return self.with_columns(image_hash=hashes)

    def _hash(self, page: int) -> tuple[int, int]:
        encoded = self.image(page)
        try:
            image_hash = hash_image(Image.open(io.BytesIO(encoded)))
        except DAMAGED:  # whoever needs its pixels reports it
            image_hash = hash_bytes(encoded)
        return image_hash, hash_label(self.row(page)["blocks"])

    @cached_property
    def _described(self) -> pa.Table:
        return self.index.select([*DESCRIPTION, "image_hash"])

    @cached_property
    def _image_rows(self) -> np.ndarray:
        return self.column("image_row")

    @cached_property
    def _label_rows(self) -> np.ndarray:
        return self.column("label_row")

    def _locate(self, row: int) -> tuple[Part, int]:
        number = int(np.searchsorted(self._starts, row, side="right")) - 1
        return self.parts[number], int(row - self._starts[number])

    def _pointing_to(self, starts: dict[Part, int]) -> pa.Table:
        """Return the index for another list of parts, each beginning at the row that `starts` gives."""
        shifts = np.array([starts.get(part, 0) for part in self.parts], np.int64) - self._starts[:-1]
        moved = {name: self.column(name) + shifts[self.part_numbers(name)] for name in POINTERS}
        return _replaced(self.index, moved)


def codes_of(names: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Number the distinct values in order of appearance. Return each row's number, and the values."""
    encoded = names.combine_chunks().dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary


def _first_rows(parts: Sequence[Part]) -> dict[Part, int]:
    return dict(zip(parts, np.cumsum([0, *(part.rows for part in parts)]).tolist(), strict=False))


def _replaced(index: pa.Table, columns: dict[str, Any]) -> pa.Table:
    for name, values in columns.items():
        field = PAGE_INDEX.field(name)
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, field.type)
        index = index.set_column(PAGE_INDEX.get_field_index(name), field, values)
    return index
