"""A data set on disk, of any version: its pages, and the samples of each split."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ucr.dataset.format import (
    FILES,
    FORMAT_VERSION,
    INDEX,
    PAGE_INDEX,
    PARTS,
    SAMPLE,
    SAMPLES,
    SPLITS,
    read_manifest,
    reading,
)
from ucr.dataset.parts import ArrowPart, Part, mapped_batches
from ucr.dataset.table import POINTERS, PageTable
from ucr.errors import InputError
from ucr.store.files import read_json


@dataclass(frozen=True)
class SampleList:
    """A list of samples, each of which is a list of pages by their rows in the index."""

    pages: np.ndarray  # the pages of all samples, one after another
    starts: np.ndarray  # [samples + 1] into `pages`

    @classmethod
    def of(cls, samples: Sequence[Sequence[int]] | pa.ListArray) -> Self:
        lists = pa.array(samples, SAMPLE.field("pages").type)
        sizes = lists.value_lengths().fill_null(0).to_numpy()
        return cls(lists.flatten().fill_null(-1).to_numpy(), starts_of(sizes))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, sample: int) -> list[int]:
        return self.pages[self.starts[sample] : self.starts[sample + 1]].tolist()

    def __iter__(self) -> Iterator[list[int]]:
        return (self[sample] for sample in range(len(self)))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def count(self, flags: np.ndarray) -> np.ndarray:
        """Count the flagged pages of each sample [samples]. `flags` runs along `pages`."""
        return np.diff(starts_of(flags)[self.starts])

    def where(self, wanted: np.ndarray) -> Self:
        """Select samples by a mask."""
        return type(self)(self.pages[np.repeat(wanted, self.sizes)], starts_of(self.sizes[wanted]))

    def without(self, flags: np.ndarray) -> Self:
        """Take the flagged pages out of their samples, and drop the samples that are then empty."""
        sizes = self.count(~flags)
        return type(self)(self.pages[~flags], starts_of(sizes[sizes > 0]))

    def to_arrow(self) -> pa.Table:
        return pa.table([pa.ListArray.from_arrays(self.starts.astype(np.int32), self.pages)], SAMPLE)


def starts_of(sizes: np.ndarray | Sequence[int]) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


@dataclass(frozen=True)
class Dataset:
    folder: Path
    manifest: dict[str, Any]
    pages: PageTable
    samples: dict[str, SampleList]  # by split


def open_dataset(folder: Path) -> Dataset:
    """Read the index and the samples, and check that every part is there."""
    manifest = read_manifest(folder)
    with reading(folder):
        if manifest["format_version"] != FORMAT_VERSION:
            return _checked(_open_version_2(folder, manifest))
        parts = listed_parts(folder)
        for part in parts:
            _check_part(folder, part)
        pages = PageTable(parts, _read_table(folder / INDEX).cast(PAGE_INDEX))
        rows = sum(part.rows for part in parts)
        if not all(((column >= 0) & (column < rows)).all() for column in map(pages.column, POINTERS)):
            raise ValueError(f"{INDEX} does not fit {FILES}")
        samples = {
            split: SampleList.of(_read_table(folder / SAMPLES / f"{split}.parquet")["pages"].chunk(0))
            for split in known_splits(manifest["samples"])
        }
        return _checked(Dataset(folder, manifest, pages, samples))


def known_splits(names: Iterable[str]) -> list[str]:
    """Check the names of splits, since a set may come from someone else and these names become paths."""
    if unknown := set(splits := list(names)) - set(SPLITS):
        raise ValueError(f"it has the unknown split {min(unknown)!r}")
    return splits


def _checked(data: Dataset) -> Dataset:
    for split, samples in data.samples.items():
        if len(outside := samples.pages[(samples.pages < 0) | (samples.pages >= len(data.pages))]):
            raise ValueError(f"a sample of {split} lists page {outside[0]} of {len(data.pages)}")
    return data


def listed_parts(folder: Path) -> list[Part]:
    """Return the parts that a set of the current version names, whether or not they still exist."""
    parts, home = [], folder.resolve()
    with reading(folder / FILES):
        for entry in read_json(folder / FILES)["parts"]:
            # Not `resolve`, since in the hub's cache each file is a link to a blob that has no suffix.
            path = Path(os.path.normpath(home / entry["path"]))
            if "absolute" in entry and not path.exists():  # this set may have been moved alone
                absolute = Path(entry["absolute"])
                if absolute.exists() or (absolute.parent.exists() and not path.parent.exists()):
                    path = absolute
            kind = ArrowPart if path.suffix == ".arrow" else Part
            parts.append(kind(path, int(entry["rows"]), entry["bytes"], entry["sha256"], entry["images"]))
    return parts


def _check_part(folder: Path, part: Part) -> None:
    is_there = part.path.is_file()
    if is_there and part.path.stat().st_size == part.size:
        return
    owner, state = part.path.parent.parent, "has changed" if is_there else "is missing"
    if owner == folder.resolve():
        raise InputError(
            f"{folder}: damaged data set ({PARTS}/{part.path.name} {state}); make or copy it again"
        )
    raise InputError(
        f"{folder} refers to the pages of {owner}, where {PARTS}/{part.path.name} {state}; put that set "
        "there, or make this one again. `+recipe=pack` makes a copy that needs no other set"
    )


def _read_table(path: Path) -> pa.Table:
    with path.open("rb") as file:
        table = pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)
    return pa.table([column.combine_chunks() for column in table.columns], table.schema)


def _open_version_2(folder: Path, manifest: dict[str, Any]) -> Dataset:
    """Open a version 2 set: a `DatasetDict` from `save_to_disk`, with the pages as one more split."""
    home = folder.resolve()

    def files(split: str) -> list[Path]:
        listed = read_json(folder / split / "state.json")["_data_files"]
        return [home / split / Path(x["filename"]).name for x in listed]

    parts = [ArrowPart(x, sum(map(len, mapped_batches(x))), x.stat().st_size) for x in files(PARTS)]
    pages, samples = PageTable.of_parts(parts), {}
    for split in known_splits(x for x in read_json(folder / "dataset_dict.json")["splits"] if x != PARTS):
        lists = [batch["pages"] for path in files(split) for batch in mapped_batches(path)]
        samples[split] = SampleList.of(pa.concat_arrays(lists))
    held_out = np.isin(np.arange(len(pages)), samples["eval"].pages if "eval" in samples else [])
    pages = pages.with_columns(split=pc.if_else(held_out, "eval", "train"), held_out=held_out)
    return Dataset(folder, manifest, pages, samples)
