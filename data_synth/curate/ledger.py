"""What curation remembers of each page between its passes over the set: a few bytes, and the rest on disk."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import TextIO

import numpy as np

from data_synth.curate.content import kind, plain, script
from data_synth.curate.judging import Verdict
from data_synth.curate.links import End, cut_links, lost_links
from data_synth.curate.screening import Screened
from data_synth.dataset import stream_rows
from data_synth.rows import PageRow, row_blocks

ATTRIBUTES = ("difficulty", "kind", "script")
OF_THE_LABEL = ("doubtful", "no boxes", "merged blocks", "confirmed")  # tags that a new label outdates


class Ledger:
    def __init__(self, folders: list[Path], pages: int, edits: TextIO) -> None:
        self.folders = folders
        self.kept = np.zeros(pages, bool)
        self.faulty = np.zeros(pages, bool)  # kept in the hope of a better label
        self.spared = np.zeros(pages, bool)
        self.priority = np.zeros(pages, np.float32)  # in a draw, the lowest first
        self.cluster = np.zeros(pages, np.int16)
        self.groups = {name: np.zeros(pages, np.int16) for name in ATTRIBUTES}
        self._codes: dict[str | None, int] = defaultdict(count(1).__next__, {None: 0})
        self._edits = edits  # a line for each new label, in the order of the pages
        self._outcome = np.zeros(pages, np.int16)
        self._loose: dict[tuple[str, int], set[End]] = defaultdict(set)  # by document and number

    def rows(self, wanted: np.ndarray | None = None) -> Iterator[tuple[int, PageRow]]:
        rows = enumerate(row for folder in self.folders for row in stream_rows(folder))
        return ((index, row) for index, row in rows if wanted is None or wanted[index])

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

    def results(self, wanted: np.ndarray) -> Iterator[tuple[int, PageRow]]:
        """The rows with their new labels and tags. `wanted` includes every page that was relabelled."""
        names = list(self._codes)
        self._edits.seek(0)
        for index, row in self.rows(wanted):
            difficulty, outcome = names[self.groups["difficulty"][index]], names[self._outcome[index]]
            if outcome == "relabelled":
                row |= json.loads(self._edits.readline())
                row["tags"] = [tag for tag in row["tags"] if tag not in OF_THE_LABEL]
            if ends := self._loose.get((row["document"], row["number"])):
                row["blocks"] = [block.to_dict() for block in cut_links(row_blocks(row), ends)]
            tags = [tag for tag in row["tags"] if not tag.startswith(("cluster:", "difficulty:"))]
            tags += [f"cluster:{self.cluster[index]}", difficulty and f"difficulty:{difficulty}", outcome]
            yield index, row | {"tags": list(dict.fromkeys(filter(None, tags)))}
