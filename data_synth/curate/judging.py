"""Grade one page, and relabel it if it is hard or fails a filter. This runs in worker processes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

from data_synth.curate.disagreement import disagreement
from data_synth.curate.filters import find_fault
from data_synth.curate.links import carry_links
from data_synth.curate.look import Look
from data_synth.curate.readers import CachedLabeller
from data_synth.curate.settings import Settings
from data_synth.curate.views import VIEWS
from data_synth.label.checking import checked
from data_synth.label.page import InputPage
from data_synth.label.results import Labels
from data_synth.rows import Dropped, PageRow, row_blocks, row_image
from ucr.dataset.format import DISAGREES
from ucr.document import Block, Pages

Readings = dict[tuple[CachedLabeller, int], Labels]  # by reader and view


class Verdict(NamedTuple):
    difficulty: str | None  # of the label that the page ends with
    outcome: str | None = None  # `confirmed` or `relabelled`
    blocks: Sequence[Block] = ()  # the new label
    labeller: str = ""


@dataclass(frozen=True)
class Judge:
    settings: Settings
    graders: list[CachedLabeller]
    relabellers: list[CachedLabeller]

    def __call__(self, row: PageRow) -> Verdict | Dropped:
        settings, label = self.settings, row_blocks(row)
        # A labeller's agreement with its own label says nothing.
        grades = {(x, 0): x.read(row) for x in self.graders if x.shown != row["labeller"]}
        difficulty = self._grade(label, grades)
        if not settings.may_relabel(row) or settings.spares(row):
            return Verdict(difficulty)
        look = Look(row_image(row))
        fault = settings.disagreement(row) or find_fault(label, look, settings.filters(row))
        if not fault and difficulty != "hard":
            return Verdict(difficulty)
        if not fault and self._is_backed(label, grades):  # hard for one reader, and not wrong
            return Verdict(difficulty, "confirmed")

        readings, failures = dict(grades), []
        for reader, view in self._tries(row):
            others = {key: reading for key, reading in readings.items() if key != (reader, view)}
            reading = readings[reader, view] = reader.read(row, view)
            if not fault and self._is_backed(label, {(reader, view): reading}):
                return Verdict(difficulty, "confirmed")
            if objection := self._objection(reading, row, look):
                failures.append(objection)
            elif not self._is_backed(reading.blocks, others):
                failures.append("no other reading agrees")
            elif not fault and self._is_quibble(label, reader, reading, others):
                return Verdict(difficulty)
            else:
                rest = {key: grade for key, grade in grades.items() if key[0] != reader}
                blocks = carry_links(label, reading.blocks)
                return Verdict(self._grade(blocks, rest) or difficulty, "relabelled", blocks, reader.shown)
        tries = "; ".join(f"try {number}: {failure}" for number, failure in enumerate(failures, start=1))
        return Dropped(row["source"], "no label passed", f"{fault.reason if fault else 'hard'}; {tries}")

    def _grade(self, label: Sequence[Block], readings: Readings) -> str | None:
        if not readings:
            return None
        worst = max(1 if x.error else disagreement(label, x.blocks) for x in readings.values())
        if worst <= self.settings.easy_edge:
            return "easy"
        return "hard" if worst > self.settings.hard_edge else "medium"

    def _tries(self, row: PageRow) -> Iterator[tuple[CachedLabeller, int]]:
        """Yield the relabellers and views to try, skipping the pair that made the label.

        Each relabeller first sees the page as it is, and then each sees the next view.
        """
        tries = product(range(len(VIEWS)), self.relabellers)
        new = ((reader, view) for view, reader in tries if view or reader.shown != row["labeller"])
        return islice(new, self.settings.tries)

    def _is_backed(self, label: Sequence[Block], readings: Readings) -> bool:
        return any(
            not x.error and disagreement(label, x.blocks) <= self.settings.agreement
            for x in readings.values()
        )

    def _is_quibble(
        self, label: Sequence[Block], reader: CachedLabeller, reading: Labels, others: Readings
    ) -> bool:
        """Return whether a new label is near the old one and has no other labeller's support.

        Two views can share a mistake, so a labeller alone overrules only a label that it finds far off.
        """
        independent = {key: other for key, other in others.items() if key[0] != reader}
        near = disagreement(label, reading.blocks) <= self.settings.hard_edge
        return near and not self._is_backed(reading.blocks, independent)

    def _objection(self, reading: Labels, row: PageRow, look: Look) -> str | None:
        if reading.error:
            return reading.error
        if found := find_fault(reading.blocks, look, self.settings.filters(row)):
            return found.reason
        # Two views can repeat the very mistake for which the old label was tagged.
        is_as_before = disagreement(row_blocks(row), reading.blocks) <= self.settings.agreement
        if is_as_before and self.settings.disagreement(row):
            return "it repeats the label that disagrees with the page"
        if DISAGREES in checked(reading, InputPage(Pages.of([row_image(row)]), 0), ocr=False).tags:
            return "it fails the check of labels"
        # A labeller that knows no tables would agree with itself on reading one as prose.
        lost = {block["label"] for block in row["blocks"]} - {block.label for block in reading.blocks}
        return next((f"it finds no {label}" for label in ("table", "equation") if label in lost), None)
