"""Curation as HPD-Parsing describes it, after filters and the removal of near-duplicates."""

import shutil
from pathlib import Path

import numpy as np

from data_synth import merge
from data_synth.assemble import announce, finish
from data_synth.counting import counter_for
from data_synth.curate.judging import Judge
from data_synth.curate.ledger import Ledger
from data_synth.curate.readers import CachedLabeller
from data_synth.curate.settings import Settings
from data_synth.curate.steps import Curation
from data_synth.dataset import WORK, StagedSet, new_set
from data_synth.rows import Dropped
from data_synth.splitting import settle
from ucr.dataset.table import PageTable
from ucr.store.files import make_folder, remove_if_empty

__all__ = ["Settings", "run"]


def run(given: Settings) -> int:
    folders = merge.find_sets(given.inputs, given.out)
    settings, counter, origin = merge.inherit(given, folders), counter_for(given), merge.origin(folders)
    work, keeps_splits = settings.out / WORK, given.eval_share is None

    def readers(key: str) -> list[CachedLabeller]:
        return [
            CachedLabeller.find(key, name, settings.options, work / "readings")
            for name in settings.names(key)
        ]

    judge = Judge(
        settings, list(dict.fromkeys(readers("checkpoint") + readers("labellers"))), readers("relabellers")
    )
    with new_set(settings.out) as staged:
        pages = PageTable.concatenate(merge.read_sets(folders, counter, keeps_splits=keeps_splits))
        staged.drop(dropped for folder in folders for dropped in merge.dropped_before(folder))
        if keeps_splits:
            pages = _without_copies_of_eval(staged, pages)
        pages, origin["curation"] = _curate(staged, pages, judge, work / "scratch")
        data = finish(staged, pages, settings, origin, counter=counter, is_derived=True)
    return announce(staged, data)


def _without_copies_of_eval(staged: StagedSet, pages: PageTable) -> PageTable:
    """Settle the splits, and drop the training pages that copy a held-out image.

    This comes before the removal of duplicates, so that the surviving copy is the held-out one.
    """
    held_out, in_eval = settle(pages, pages.column("held_out"), is_drawn=False)
    is_copy = in_eval & ~held_out
    staged.drop(Dropped(x.as_py(), "copy of a held-out page") for x in pages.index["source"].filter(is_copy))
    return pages.with_columns(held_out=held_out).take(np.flatnonzero(~is_copy))


def _curate(
    staged: StagedSet, pages: PageTable, judge: Judge, scratch: Path
) -> tuple[PageTable, dict[str, str]]:
    """Return the pages that are kept, and what each step did. Only labels that have changed are stored."""
    shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
    try:
        with (make_folder(scratch) / "edits").open("w+", encoding="utf-8") as edits:
            ledger = Ledger(pages, edits)
            curation = Curation(judge.settings, judge, ledger, scratch)
            staged.drop(curation.run())
            return ledger.result(staged.store(ledger.new_labels(), images=False)), curation.summary
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        remove_if_empty(scratch.parent)  # it stays if it holds cached labels
