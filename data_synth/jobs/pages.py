"""What a task that makes pages stores, and how the pages of all tasks become one table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from data_synth.counting import TokenCounter
from data_synth.dataset import StagedSet
from data_synth.jobs.tasks import Outcome, Task
from data_synth.locations import at_url, stamp
from data_synth.parts import write_parts
from data_synth.rows import Dropped, PageRow
from ucr.dataset.parts import Part
from ucr.dataset.table import PageTable, codes_of
from ucr.store.files import digest_files

Transform = Callable[[Iterable[PageRow | Dropped]], Iterator[PageRow | Dropped]]


def store(folder: Path, then: Transform | None, lacks_model: bool, results: Iterator[list[Any]]) -> Outcome:
    """Write the rows into parts in `folder`. If `max_tokens` lacks its model, say so at the first page."""
    dropped: list[Dropped] = []
    read: dict[str, str] = {}
    counter = TokenCounter(None, "<PAGE>") if lacks_model else None

    def items() -> Iterator[PageRow | Dropped]:
        for item in chain.from_iterable(results):
            if isinstance(item, dict | Dropped):
                yield item
            else:
                read[str(item)] = stamp(item)

    def rows() -> Iterator[PageRow]:
        for item in then(items()) if then else items():
            if isinstance(item, Dropped):
                dropped.append(item)
                continue
            if counter:
                counter.check(item)
            yield item

    parts = write_parts(rows(), folder)
    return {
        "parts": [[part.path.name, part.rows, part.size, part.sha256] for part in parts],
        "dropped": list(map(asdict, dropped)),
        "read": read,
        "failed": any(item.failed for item in dropped),
    }


def parts_of(folder: Path, outcome: Outcome) -> list[Part]:
    return [Part(folder / Path(name).name, *facts) for name, *facts in outcome["parts"]]


def is_intact(folder: Path, task: Task, outcome: Outcome) -> bool:
    """Return whether a finished task's parts, and the files that it read, are unchanged."""
    finished = task.record.stat().st_mtime
    for part in parts_of(folder, outcome):
        if not part.path.exists() or (status := part.path.stat()).st_size != part.size:
            return False
        if status.st_mtime > finished and digest_files([part.path]) != part.sha256:
            return False
    return all(stamp(at_url(x) if "://" in x else Path(x)) == was for x, was in outcome["read"].items())


def without_copies(parts: Sequence[Part], staged: StagedSet) -> PageTable:
    """Return the pages of the parts, and drop each that repeats an earlier one of its document."""
    pages = PageTable.of_parts(parts)
    if not len(pages):
        return pages
    documents, labellers = (codes_of(pages.index[name])[0] for name in ("document", "labeller"))
    keys = np.stack([documents, labellers, pages.column("number")], axis=1)
    _, first, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    if len(first) == len(pages):
        return pages

    def file_of(page: int) -> str:
        return pages.index["source"][page].as_py().rsplit("#", 1)[0]

    originals = first[inverse]
    copies = {file_of(x): file_of(originals[x]) for x in np.flatnonzero(originals != np.arange(len(pages)))}
    staged.drop(
        Dropped(copy, "copy of a file", f"the same as {original}") for copy, original in copies.items()
    )
    return pages.take(np.sort(first))
