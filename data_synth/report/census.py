"""Exact counts over a whole data set, taken by the column. It reads no image and no text."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_synth.report.reading import scan
from ucr.store.files import read_json

Trait = tuple[str, str]  # "block", "tag", "labeller" or "cut", and which


@dataclass
class Breaks:
    total: int = 0
    cut: int = 0  # that a paragraph or table runs over


@dataclass
class Split:
    rows: np.ndarray  # [pages] of all samples, one after another
    starts: np.ndarray  # [samples + 1] into `rows`
    counts: Counter[Trait] = field(default_factory=Counter)
    documents: int = 0
    in_documents: Breaks = field(default_factory=Breaks)
    in_samples: Breaks = field(default_factory=Breaks)
    cuts: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # places in `rows` after a cut break

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def sample(self, index: int) -> list[int]:
        return self.rows[self.starts[index] : self.starts[index + 1]].tolist()


@dataclass
class Census:
    splits: dict[str, Split]
    pages: int
    examples: dict[Trait, int]  # the first page that has each trait
    before: dict[int, int]  # for the examples of a cut, the page on which the item begins


def take_census(folder: Path) -> Census:
    names = [name for name in read_json(folder / "dataset_dict.json")["splits"] if name != "pages"]
    splits = {name: _read_samples(folder / name) for name in names}
    pages = max(int(split.rows.max(initial=-1)) for split in splits.values()) + 1
    owner = np.zeros(pages, np.int8)
    for index, split in enumerate(splits.values()):
        owner[split.rows] = index

    document, number, opens_cut = np.zeros(pages, np.int64), np.zeros(pages, np.int32), np.zeros(pages, bool)
    examples: dict[Trait, int] = {}
    for start, batch in scan(folder / "pages"):
        here = slice(start, start + len(batch))
        document[here] = [hash(name) for name in batch["document"].to_pylist()]  # only ever compared
        number[here] = batch["number"].to_numpy()
        for trait, rows in _traits(batch).items():
            examples.setdefault(trait, start + int(rows[0]))
            opens_cut[start + rows] |= trait[0] == "cut"
            counts = np.bincount(owner[start + rows], minlength=len(splits))
            for split, count in zip(splits.values(), counts.tolist(), strict=True):
                split.counts[trait] += count

    def follows(rows: np.ndarray) -> np.ndarray:
        """Whether each page but the first is the neighbour of the one before it."""
        return (np.diff(document[rows]) == 0) & (np.diff(number[rows]) == 1)

    for split in splits.values():
        split.documents = len(np.unique(document[split.rows]))
        ordered = split.rows[np.lexsort((number[split.rows], document[split.rows]))]
        later = ordered[1:][follows(ordered)]
        split.in_documents = Breaks(len(later), int(opens_cut[later].sum()))
        places = 1 + np.flatnonzero(follows(split.rows) & opens_cut[split.rows[1:]])
        split.cuts = np.setdiff1d(places, split.starts)
        split.in_samples = Breaks(len(split.rows) - len(split.sizes), len(split.cuts))

    before = {}
    for row in (row for (kind, _), row in examples.items() if kind == "cut"):
        for found in np.flatnonzero((document == document[row]) & (number == number[row] - 1))[:1]:
            before[row] = int(found)
    return Census(splits, pages, examples, before)


def _read_samples(folder: Path) -> Split:
    columns = [batch["pages"] for _, batch in scan(folder)]
    sizes = np.concatenate([[0], *(column.value_lengths().to_numpy() for column in columns)])
    return Split(np.concatenate([column.flatten().to_numpy() for column in columns]), np.cumsum(sizes))


def _traits(batch: pa.RecordBatch) -> dict[Trait, np.ndarray]:
    """The rows of the batch that have each trait; for a type of block, once for each such block."""
    blocks, tags = batch["blocks"].flatten(), batch["tags"]
    page = batch["blocks"].value_parent_indices().to_numpy()
    labels = blocks.field("label").dictionary_encode()
    continues, appends = (blocks.field(x).to_numpy(zero_copy_only=False) for x in ("continues", "appends"))
    # If a page's first linked block of some type appends, no earlier column can hold its beginning.
    linked = np.flatnonzero(continues | appends)
    keys = page[linked].astype(np.int64) * len(labels.dictionary) + labels.indices.to_numpy()[linked]
    first = linked[np.unique(keys, return_index=True)[1]]
    cut = first[appends[first]]

    traits: dict[Trait, np.ndarray] = {}
    for kind, values, rows in (
        ("block", labels, page),
        ("cut", labels.take(cut), page[cut]),
        ("tag", tags.flatten().dictionary_encode(), tags.value_parent_indices().to_numpy()),
        ("labeller", batch["labeller"].dictionary_encode(), np.arange(len(batch))),
    ):
        codes, names = values.indices.to_numpy(), values.dictionary.to_pylist()
        traits |= {(kind, names[code]): rows[codes == code] for code in np.unique(codes)}
    return traits
