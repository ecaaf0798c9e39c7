"""What curation remembers of each page between its passes over the set: a few bytes, and the rest on disk."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_synth.curate.content import kind, plain, script
from data_synth.curate.judging import Verdict
from data_synth.curate.links import End, cut_links, lost_links
from data_synth.curate.screening import Screened
from data_synth.rows import PageRow, row_blocks
from ucr.dataset.format import DISAGREES, PAGE_INDEX
from ucr.dataset.table import PageTable

ATTRIBUTES = ("difficulty", "kind", "script")
# Tags, and families of tags, that a new label outdates.
OF_THE_LABEL = ("doubtful", "no boxes", "merged blocks", "confirmed", DISAGREES)
TAGGED_AT_ONCE = 10_000  # pages


class Ledger:
    def __init__(self, table: PageTable, edits: TextIO) -> None:
        self._table, pages = table, len(table)
        self.kept = np.zeros(pages, bool)
        self.faulty = np.zeros(pages, bool)  # kept in the hope of a better label
        self.spared = np.zeros(pages, bool)
        self.priority = np.zeros(pages, np.float32)  # in a draw, the lowest first
        self.cluster = np.zeros(pages, np.int16)
        self.groups = {name: np.zeros(pages, np.int16) for name in ATTRIBUTES}
        self._codes: dict[str | None, int] = defaultdict(count(1).__next__, {None: 0})
        self._edits = edits  # a line for each new label, in the order of the pages
        self._is_changed = np.zeros(pages, bool)  # whether it is kept with other blocks than it came with
        self._outcome = np.zeros(pages, np.int16)
        self._loose: dict[tuple[str, int], set[End]] = defaultdict(set)  # by document and number

    def rows(self, wanted: np.ndarray | None = None, *, image: bool = True) -> Iterator[tuple[int, PageRow]]:
        indices = np.arange(len(self._table)) if wanted is None else np.flatnonzero(wanted)
        return ((index, self._table.row(index, image=image)) for index in map(int, indices))

    def chunks(self, wanted: np.ndarray, size: int) -> Iterator[PageTable]:
        indices = np.flatnonzero(wanted)
        return (self._table.take(indices[start : start + size]) for start in range(0, len(indices), size))

    def sources(self, wanted: np.ndarray) -> Iterator[tuple[int, str]]:
        sources = self._table.index["source"]
        return ((index, sources[index].as_py()) for index in map(int, np.flatnonzero(wanted)))

    def admit(self, index: int, page: Screened, priority: float) -> None:
        self.kept[index], self.priority[index] = True, priority
        self.faulty[index], self.spared[index] = bool(page.fault), page.spared
        earlier = (tag.partition(":")[2] for tag in page.row["tags"] if tag.startswith("difficulty:"))
        self._describe(index, difficulty=next(earlier, None), kind=page.kind, script=page.script)

    def _describe(self, index: int, **attributes: str | None) -> None:
        for name, value in attributes.items():
            self.groups[name][index] = self._codes[value]

    def record(self, index: int, row: PageRow, verdict: Verdict) -> None:
        self._outcome[index] = self._codes[verdict.outcome]
        if verdict.difficulty:
            self._describe(index, difficulty=verdict.difficulty)
        if verdict.outcome == "relabelled":
            self._describe(index, kind=kind(verdict.blocks), script=script(plain(verdict.blocks)))
            edit = {"blocks": [block.to_dict() for block in verdict.blocks], "labeller": verdict.labeller}
            self._edits.write(json.dumps(edit) + "\n")
            for step, end in lost_links(row_blocks(row), verdict.blocks):
                self._loose[row["document"], row["number"] + step].add(end)

    def new_labels(self) -> Iterator[PageRow]:
        """Yield the kept pages that were relabelled, or that lost a link to a page that was."""
        is_relabelled = self._outcome == self._codes["relabelled"]
        documents = pa.array({document for document, _ in self._loose}, pa.string())
        may_be_cut = pc.is_in(self._table.index["document"], documents).to_numpy()
        self._edits.seek(0)
        for index, row in self.rows(is_relabelled | may_be_cut, image=False):
            if is_relabelled[index]:
                row |= json.loads(self._edits.readline())
            if ends := self._loose.get((row["document"], row["number"])):
                row["blocks"] = [block.to_dict() for block in cut_links(row_blocks(row), ends)]
            if self.kept[index] and (is_relabelled[index] or ends):
                self._is_changed[index] = True
                yield row | {"tags": self._tags(index, row["tags"])}

    def result(self, new_labels: PageTable) -> PageTable:
        """Return the kept pages with their new tags, pointing to the stored `new_labels`."""
        kept = np.flatnonzero(self.kept)
        pages, tags, kind = self._table.take(kept), [], PAGE_INDEX.field("tags").type
        for start in range(0, len(kept), TAGGED_AT_ONCE):
            old = pages.index["tags"].slice(start, TAGGED_AT_ONCE).to_pylist()
            tags.append(pa.array(map(self._tags, kept[start:], old), kind))
        pages = pages.with_columns(tags=pa.chunked_array(tags, kind))
        return pages.relabelled(self._is_changed[kept], new_labels)

    def _tags(self, index: int, old: list[str]) -> list[str]:
        names = list(self._codes)
        difficulty, outcome = names[self.groups["difficulty"][index]], names[self._outcome[index]]
        outdated = ("cluster", "difficulty", *(OF_THE_LABEL if outcome == "relabelled" else ()))
        tags = [tag for tag in old if tag.partition(":")[0] not in outdated]
        new = [f"cluster:{self.cluster[index]}", difficulty and f"difficulty:{difficulty}", outcome]
        return list(dict.fromkeys(filter(None, [*tags, *new])))
