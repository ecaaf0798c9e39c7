"""Curation as HPD-Parsing describes it, after filters and the removal of near-duplicates."""

import shutil
from collections.abc import Iterator

from data_synth import merge
from data_synth.assemble import assemble
from data_synth.curate.judging import Judge
from data_synth.curate.ledger import Ledger
from data_synth.curate.readers import CachedLabeller
from data_synth.curate.settings import Settings
from data_synth.curate.steps import Curation
from data_synth.dataset import WORK
from data_synth.rows import Dropped, PageRow
from ucr.store.files import make_folder, remove_if_empty

__all__ = ["Settings", "run"]


def run(settings: Settings) -> int:
    held_out = merge.held_out(settings)
    settings, folders = merge.inherit(settings), merge.find_sets(settings.inputs)
    work = settings.out / WORK

    def readers(key: str) -> list[CachedLabeller]:
        return [
            CachedLabeller.find(key, name, settings.options, work / "readings")
            for name in settings.names(key)
        ]

    judge = Judge(
        settings, list(dict.fromkeys(readers("checkpoint") + readers("labellers"))), readers("relabellers")
    )
    origin = merge.origin(settings.inputs)

    def items() -> Iterator[PageRow | Dropped]:
        for folder in folders:
            yield from merge.dropped_before(folder)
        scratch = work / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)  # of a run that was killed
        try:
            with (make_folder(scratch) / "edits").open("w+", encoding="utf-8") as edits:
                ledger = Ledger(folders, len(merge.read_sets(settings.inputs)), edits)
                curation = Curation(settings, judge, ledger, scratch)
                yield from curation.items()
                origin["curation"] = curation.summary
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            remove_if_empty(work)  # it stays if it holds readings

    return assemble(items(), settings, settings.out, origin, held_out)
