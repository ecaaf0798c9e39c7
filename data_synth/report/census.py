"""Exact counts over a whole data set, taken by the column. It reads no image and no text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ucr.dataset.stored import Dataset
from ucr.dataset.table import PageTable, codes_of

Trait = tuple[str, str]  # "block", "tag", "labeller" or "cut", and which

COUNTED_AT_ONCE = 2**16  # pages of the index


@dataclass
class Breaks:
    total: int = 0
    cut: int = 0  # those that a paragraph or table runs over


@dataclass
class Split:
    rows: np.ndarray  # [pages] of all samples, one after another
    starts: np.ndarray  # [samples + 1] into `rows`
    counts: Counter[Trait] = field(default_factory=Counter)
    documents: int = 0
    mixed: int = 0  # samples that join pages of several documents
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


def take_census(data: Dataset) -> Census:
    splits = {name: Split(samples.pages, samples.starts) for name, samples in data.samples.items()}
    pages = len(data.pages)
    owner = np.full(pages, len(splits), np.int8)  # a page may be in no sample
    for index, split in enumerate(splits.values()):
        owner[split.rows] = index

    document, number = codes_of(data.pages.index["document"])[0], data.pages.column("number")
    opens_cut = np.zeros(pages, bool)
    examples: dict[Trait, int] = {}
    for trait, rows in _traits(data.pages):
        examples[trait] = min(examples.get(trait, pages), int(rows.min()))
        opens_cut[rows] |= trait[0] == "cut"
        counts = np.bincount(owner[rows], minlength=len(splits))
        for split, count in zip(splits.values(), counts.tolist(), strict=False):
            split.counts[trait] += count
    # an order that is independent of the parts
    examples = dict(sorted(examples.items(), key=lambda item: (item[1], item[0])))

    def follows(rows: np.ndarray) -> np.ndarray:
        """Mask each page but the first that is the neighbour of the one before it."""
        return (np.diff(document[rows]) == 0) & (np.diff(number[rows]) == 1)

    for split in splits.values():
        split.documents = len(np.unique(document[split.rows]))
        changes = np.setdiff1d(1 + np.flatnonzero(np.diff(document[split.rows])), split.starts)
        split.mixed = len(np.unique(np.searchsorted(split.starts, changes)))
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


def _traits(pages: PageTable) -> Iterator[tuple[Trait, np.ndarray]]:
    """Yield traits with pages that have them, in chunks. A block type lists a page once for each block."""
    for rows, found in pages.scan(["blocks.label", "blocks.continues", "blocks.appends"]):
        yield from _block_traits(rows, found["blocks"].combine_chunks())
    for start in range(0, len(pages), COUNTED_AT_ONCE):
        tags, labellers = (
            pages.index[x].slice(start, COUNTED_AT_ONCE).combine_chunks() for x in ("tags", "labeller")
        )
        lengths, rows = tags.value_lengths().to_numpy(), start + np.arange(len(tags))
        yield from _by_value("tag", tags.flatten().dictionary_encode(), np.repeat(rows, lengths))
        yield from _by_value("labeller", labellers.dictionary_encode(), rows)


def _block_traits(rows: np.ndarray, lists: pa.ListArray) -> Iterator[tuple[Trait, np.ndarray]]:
    blocks, page = lists.flatten(), np.repeat(rows, lists.value_lengths().to_numpy())
    labels = blocks.field("label").dictionary_encode()
    continues, appends = (blocks.field(x).to_numpy(zero_copy_only=False) for x in ("continues", "appends"))
    # If a page's first linked block of some type appends, no earlier column can hold its beginning.
    linked = np.flatnonzero(continues | appends)
    keys = page[linked].astype(np.int64) * len(labels.dictionary) + labels.indices.to_numpy()[linked]
    first = linked[np.unique(keys, return_index=True)[1]]
    cut = first[appends[first]]
    yield from _by_value("block", labels, page)
    yield from _by_value("cut", labels.take(cut), page[cut])


def _by_value(kind: str, values: pa.DictionaryArray, rows: np.ndarray) -> Iterator[tuple[Trait, np.ndarray]]:
    codes, names = values.indices.to_numpy(), values.dictionary.to_pylist()
    return (((kind, names[code]), rows[codes == code]) for code in np.unique(codes))
