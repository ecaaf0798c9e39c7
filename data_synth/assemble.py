"""Turn any source's pages into a finished data set: store, split, join and report them."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from pydantic_core import to_jsonable_python

from data_synth.counting import TokenCounter, counter_for
from data_synth.dataset import DROPPED, StagedSet, new_set
from data_synth.join import Joining, join
from data_synth.report import REPORT, write_report
from data_synth.rows import Dropped, PageRow
from data_synth.splitting import Splits, draw_held_out, settle
from ucr.bounds import NonNegativeInt
from ucr.dataset.format import DISAGREES
from ucr.dataset.stored import Dataset
from ucr.dataset.table import PageTable
from ucr.errors import InputError
from ucr.runtime.workers import cores

log = logging.getLogger(__name__)

# Keys that do not change what is written, and that the manifest therefore leaves out.
INCIDENTAL = (
    "out",
    "workers",
    "feature_cache",
    "server",
    "timeout",
    "executor",
    "slurm",
    "task_pages",
    "password",
)


@dataclass(frozen=True, kw_only=True)
class DatasetJob(Joining):
    """The keys that every task shares. Neither of these two changes what is written."""

    # The folder to write the data set to.
    out: Path = Path("outputs/data")
    # The number of worker processes, which does not change the result. With null, there is one for each core,
    # or a single one if it has to run a large model.
    workers: NonNegativeInt | None = None


def assemble(
    items: Iterable[PageRow | Dropped], joining: Joining, out: Path, origin: Mapping[str, Any] | None = None
) -> int:
    """Store the rows as a data set, and return the exit code.

    `origin` goes into the manifest, and is read once `items` has ended.
    """
    with new_set(out) as staged:
        counter = counter_for(joining)
        pages = staged.store(_checked(items, counter) if joining.max_tokens else items)
        data = finish(staged, pages, joining, origin, counter=counter)
    return announce(staged, data)


def finish(
    staged: StagedSet,
    pages: PageTable,
    joining: Joining,
    origin: Mapping[str, Any] | None = None,
    *,
    counter: TokenCounter | None = None,
    is_derived: bool = False,
) -> Dataset:
    """Split and join pages that are stored already, and write the rest of the set. No image is copied.

    If the index has `held_out`, those documents stay held out; otherwise they are drawn. A set that
    `is_derived` from others may leave some rows of their parts unused.
    """
    counter, facts = counter or counter_for(joining), dict[str, Any]()
    if joining.max_tokens and len(pages):
        workers = getattr(joining, "workers", 0)
        pages = counter.count(pages, cores() if workers is None else workers)
        too_long, sources = dict(counter.too_long(pages, joining.max_tokens)), pages.index["source"]
        staged.drop(
            Dropped(sources[x].as_py(), "over max_tokens", f"{n:,} tokens") for x, n in too_long.items()
        )
        pages = pages.take(np.setdiff1d(np.arange(len(pages)), list(too_long)))
    if not len(pages):
        raise InputError(f"no page is left ({_tally(staged.dropped) or 'none was found'}); check inputs=")
    if not is_derived:
        pages = _compacted(staged, pages)
    if pages.index["tokens"].null_count < len(pages):
        facts["tokens_of"] = counter.identity

    disagrees = pages.has_tag([] if joining.keep_disagreeing else [DISAGREES])
    held_out, in_eval = _split(pages, joining, disagrees)
    pages = pages.with_columns(split=pc.if_else(in_eval, "eval", "train"), held_out=held_out)
    is_dealt = ~disagrees & (held_out == in_eval)
    budget = joining.max_tokens - counter.frame if joining.max_tokens else None
    samples = {"train": join(pages, is_dealt & ~held_out, joining, budget)}
    if held_out.any():
        samples["eval"] = join(pages, is_dealt & held_out, joining, budget)

    recipe = {k: v for k, v in to_jsonable_python(joining, fallback=str).items() if k not in INCIDENTAL}
    unused = {DISAGREES: int(disagrees.sum()), "shared": int((~disagrees & ~is_dealt).sum())}
    facts |= {"in_no_sample": unused, "recipe": recipe, "origin": dict(origin or {})}
    data = staged.write(pages, samples, facts)
    write_report(data, counter.processor, staged.staging)
    return data


def announce(staged: StagedSet, data: Dataset) -> int:
    """Log what was written, and return the exit code."""
    out, unused = staged.out, data.manifest.get("in_no_sample", {})
    log.info(f"wrote {out}: {len(data.pages):,} pages in {_tally(data.manifest['samples'])} samples")
    if owners := list(dict.fromkeys(part.path.parent.parent for part in staged.borrowed)):
        others = f" and {len(owners) - 1:,} more" if len(owners) > 1 else ""
        log.info(
            f"it refers to the pages of {owners[0]}{others}; +recipe=pack makes a copy that stands alone"
        )
    if count := unused.get(DISAGREES):
        log.warning(
            f"{count:,} of {len(data.pages):,} pages are in no sample, because their labels disagree with "
            "the page; the report shows why, and keep_disagreeing=true keeps them"
        )
    if count := unused.get("shared"):
        log.info(f"{count:,} pages are in no sample, because the other split has the same image")
    if staged.dropped:
        log.warning(f"left out: {_tally(staged.dropped)}; {out / DROPPED} names each")
    log.info(f"report: {out / REPORT}")
    return int(staged.failed)


def _checked(items: Iterable[PageRow | Dropped], counter: TokenCounter) -> Iterator[PageRow | Dropped]:
    """Pass the items through, refusing a wrong token counter at the first page rather than the last."""
    for item in items:
        if not isinstance(item, Dropped):
            counter.check(item)
        yield item


def _compacted(staged: StagedSet, pages: PageTable) -> PageTable:
    """Rewrite any part that holds a dropped page, so that a set of new pages stores exactly its own."""
    numbers = pages.part_numbers("image_row")
    is_whole = np.bincount(numbers) == [part.rows for part in pages.parts]
    if is_whole.all():
        return pages
    runs = np.split(np.arange(len(pages)), 1 + np.flatnonzero(np.diff(numbers)))
    tables = [
        pages.take(run) if is_whole[numbers[run[0]]] else staged.store(pages.take(run).rows(image=True))
        for run in runs
    ]
    return PageTable.concatenate(tables).with_columns(tokens=pages.index["tokens"])


def _split(pages: PageTable, joining: Joining, disagrees: np.ndarray) -> Splits:
    is_drawn = pages.index["held_out"].null_count > 0
    wanted = draw_held_out(pages, joining.seed, joining.eval_share) if is_drawn else pages.column("held_out")
    splits = settle(pages, wanted, is_drawn=is_drawn)
    usable = splits.held_out[~disagrees & (splits.held_out == splits.in_eval)]
    if usable.any() and not usable.all():
        if not is_drawn and (more := int((splits.held_out & ~wanted).sum())):
            log.info(f"{more:,} more pages are held out, because held-out documents share images with theirs")
        return splits
    if joining.eval_share:
        log.info(f"there is no eval split: too few documents for eval_share={joining.eval_share}")
    return Splits(*np.zeros((2, len(pages)), bool))


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
