"""The steps of curation. Each takes pages out of the ledger, and yields the reasons."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from random import Random
from typing import TypeVar

import numpy as np

from data_synth.curate.duplicates import Originals
from data_synth.curate.judging import Judge, Verdict
from data_synth.curate.ledger import ATTRIBUTES, Ledger
from data_synth.curate.sampling import cluster, draw, trim
from data_synth.curate.screening import screen
from data_synth.curate.settings import Settings
from data_synth.jobs.steps import Steps
from data_synth.rows import Dropped, PageRow
from ucr.console import progress_bar
from ucr.dataset.table import PageTable
from ucr.runtime.workers import cores, in_order

log = logging.getLogger(__name__)

T = TypeVar("T")

CHUNK = 8  # pages that a worker screens at a time
SLURM_CHUNK = 50  # pages that a task's worker reads at a time
FEW_PAGES = 200  # up to so many pages, screening is quicker than starting workers


class Curation:
    def __init__(self, settings: Settings, judge: Judge, ledger: Ledger, scratch: Path) -> None:
        self.settings, self.judge, self.ledger, self.scratch = settings, judge, ledger, scratch
        self.summary: dict[str, str] = {}  # what each step did, for the log and the manifest

    def run(self) -> Iterator[Dropped]:
        ledger = self.ledger
        yield from self._screen()
        if not ledger.kept.any():
            return
        yield from self._draw_candidates()
        yield from self._judge()
        judged = ledger.kept.copy()
        self._balance()
        for _, source in ledger.sources(judged & ~ledger.kept):
            yield Dropped(source, "not drawn in balancing")

    def _screen(self) -> Iterator[Dropped]:
        settings, ledger, counts = self.settings, self.ledger, Counter[str]()
        pages, rows = len(ledger.kept), (row for _, row in ledger.rows())
        chunks = iter(lambda: list(islice(rows, CHUNK)), [])
        workers = self._workers(cores() if pages > FEW_PAGES else 0)
        screened = chain.from_iterable(in_order(partial(screen, settings), chunks, workers))
        rng, priority, last = Random(f"curate/{settings.seed}"), 0.0, None
        with (
            closing(Originals(self.scratch / "originals", settings.duplicate_edit or 0)) as originals,
            (self.scratch / "features").open("wb") as features,
        ):
            for index, page in enumerate(_tracked(screened, "screening", pages)):
                if isinstance(page, Dropped):
                    yield page
                    continue
                row, unique = page.row, settings.duplicate_edit is None
                if page.fault and not settings.may_relabel(row):
                    counts["failed a filter"] += 1
                    yield Dropped(row["source"], *page.fault)
                elif (
                    not unique
                    and page.fingerprint
                    and (why := originals.admit(row["source"], page.fingerprint))
                ):
                    counts["repeat an earlier page"] += 1
                    yield Dropped(row["source"], "near-duplicate", why)
                else:
                    # Pages that share a cut item share their priority, or a draw would leave few such items
                    # whole.
                    if not (page.goes_on and last == (row["document"], row["number"] - 1)):
                        priority = rng.random()
                    last = row["document"], row["number"]
                    ledger.admit(index, page, priority)
                    features.write(page.features.tobytes())
        self._say("screening", f"{ledger.kept.sum():,} of {pages:,} pages go on", counts)

    def _draw_candidates(self) -> Iterator[Dropped]:
        settings, ledger, before = self.settings, self.ledger, self.ledger.kept.copy()
        with (self.scratch / "features").open("rb") as features:
            ledger.cluster[before] = cluster(
                features, int(before.sum()), settings.clusters, settings.seed or 0
            )
        self._keep(settings.candidates, [ledger.cluster])
        drawn = f"{ledger.kept.sum():,} of {before.sum():,} pages drawn"
        self._say("clustering", f"{drawn} from {ledger.cluster.max() + 1} clusters")
        for index, source in ledger.sources(before & ~ledger.kept):
            yield Dropped(source, "not drawn from its cluster", f"cluster {ledger.cluster[index]}")

    def _judge(self) -> Iterator[Dropped]:
        settings, ledger, judge = self.settings, self.ledger, self.judge
        grades, outcomes = Counter[str](), Counter[str]()
        # Without grades, only a page that failed a filter can need a model.
        wanted = ledger.kept & (ledger.faulty | bool(judge.graders))
        if pages := int(wanted.sum()):
            light = all(reader.takes_one_core for reader in judge.graders + judge.relabellers)
            workers = self._workers(cores() if light else 1)
            if settings.executor == "slurm":
                self._read_on_slurm(wanted, settings if light else replace(settings, workers=workers))
                workers = self._workers(cores())  # no model is loaded for a cached label
            verdicts = in_order(judge, (row for _, row in ledger.rows(wanted)), min(workers, pages), _crashed)
            for verdict, (index, row) in zip(
                _tracked(verdicts, "reading", pages), ledger.rows(wanted, image=False), strict=True
            ):
                if isinstance(verdict, Dropped):
                    ledger.kept[index] = False
                    outcomes["left out"] += 1
                    yield verdict
                    continue
                ledger.record(index, row, verdict)
                grades[verdict.difficulty or "ungraded, since a labeller cannot grade its own label"] += 1
                if verdict.outcome:
                    outcomes[verdict.outcome] += 1
                elif verdict.difficulty == "hard" and row["labeller"] in settings.exact_labellers:
                    outcomes["hard but kept as they are (exact_labellers)"] += 1
        if judge.graders:
            self._say("grading", "against " + " and ".join(x.shown for x in judge.graders), grades)
        else:
            self._say("grading", "left out; it needs checkpoint=MODEL or labellers=NAME")
        if judge.relabellers:
            self._say("relabelling", "by " + " and ".join(x.shown for x in judge.relabellers), outcomes)
        else:
            self._say("relabelling", "left out; it needs a stronger labeller, as relabellers=NAME")

    def _read_on_slurm(self, wanted: np.ndarray, settings: Settings) -> None:
        """Judge the pages in Slurm tasks, which cache every label, so the verdicts then need no model."""
        steps, chunks = Steps(settings), self.ledger.chunks(wanted, min(SLURM_CHUNK, settings.task_pages))
        steps.map("reading on Slurm", "pages", chunks, partial(_read, self.judge), _nothing, size=len)
        steps.forget()

    def _balance(self) -> None:
        ledger, wanted, before = self.ledger, self.settings.pages, self.ledger.kept.sum()
        levels = [ledger.groups[name] for name in ATTRIBUTES]
        self._keep(wanted, [*levels, ledger.cluster] if wanted else levels[:2])
        self._say("balancing", f"{ledger.kept.sum():,} of {before:,} pages drawn")
        if wanted and before < wanted:
            log.warning(f"pages={wanted} asks for more than the {before:,} that are left")

    def _keep(self, count: int | None, levels: list[np.ndarray]) -> None:
        ledger, max_skew = self.ledger, self.settings.max_skew
        rows = np.flatnonzero(ledger.kept if count else ledger.kept & ~ledger.spared)
        rows = rows[np.argsort(ledger.priority[rows], kind="stable")]
        if len(rows) and (count or max_skew):
            ledger.kept[rows] = False
            ledger.kept[draw(rows, levels, count) if count else trim(rows, levels, max_skew or 1)] = True

    def _workers(self, default: int) -> int:
        return default if self.settings.workers is None else self.settings.workers

    def _say(self, step: str, text: str, counts: Counter[str] | None = None) -> None:
        tally = ", ".join(f"{count:,} {name}" for name, count in sorted((counts or {}).items()))
        self.summary[step] = f"{text}; {tally}" if tally else text
        log.info(f"{step}: {self.summary[step]}")


def _read(judge: Judge, pages: PageTable) -> list[Dropped]:
    for row in pages.rows(image=True):
        judge(row)
    return []


def _nothing(_: PageTable) -> list[Dropped]:
    return []


def _crashed(row: PageRow) -> Verdict | Dropped:
    return Dropped(row["source"], "labeller crashed", "its process died; lower workers=", failed=True)


def _tracked(items: Iterable[T], name: str, total: int) -> Iterator[T]:
    with progress_bar() as bar:
        task = bar.add_task(name, total=int(total), note="pages")
        for item in items:
            yield item
            bar.advance(task)
