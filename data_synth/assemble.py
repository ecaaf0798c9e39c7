"""From any source's pages to a finished data set: stored, split, joined and reported."""

import json
import logging
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TextIO

from pydantic_core import to_jsonable_python

from data_synth.dataset import DROPPED, PAGE, checked_out, write_samples, write_split
from data_synth.join import EDITION, Entry, Joining, is_held_out, join
from data_synth.report import REPORT, write_report
from data_synth.rows import Dropped, PageRow, row_blocks
from ucr.bounds import NonNegativeInt
from ucr.console import show_error
from ucr.errors import InputError
from ucr.model.config_files import load_processor
from ucr.model.processor import Processor
from ucr.nano import pages as nano

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DatasetJob(Joining):
    """The keys that every task shares. Neither of these two changes what is written."""

    out: Path = Path("outputs/data")
    workers: NonNegativeInt | None = None  # processes; by default one a core


def assemble(
    items: Iterable[PageRow | Dropped],
    joining: Joining,
    out: Path,
    origin: Mapping[str, Any] | None = None,
    held_out: Container[str] | None = None,
) -> int:
    """Returns the exit code. `origin` goes into the manifest, and is read once `items` has ended.

    `held_out` names the documents of the split `eval`, in place of drawing them.
    """
    outputs = checked_out(out)
    tokens = load_processor(joining.model or "nano")
    tokens.switch_separator(joining.separator)
    with outputs.write() as partial:
        with (partial / DROPPED).open("w", encoding="utf-8") as file:
            intake = _Intake(file, tokens, joining)
            digest = write_split(partial / "pages", intake.rows(items), PAGE)
        if not intake.entries:
            raise InputError(f"no page is left ({_tally(intake.dropped) or 'none was found'}); check inputs=")
        splits = {
            name: join(part, joining, intake.budget)
            for name, part in _split(intake.entries, joining, held_out)
        }
        incidental = ("out", "workers", "feature_cache", "server", "timeout")
        recipe = {k: v for k, v in to_jsonable_python(joining).items() if k not in incidental}
        manifest = {
            "recipe": recipe,
            "digest": digest,
            "labellers": dict(intake.labellers),
            "origin": dict(origin or {}),
            "dropped": dict(intake.dropped),
        }
        write_samples(partial, splits, manifest)
        write_report(partial, tokens)

    pages, samples = len(intake.entries), {name: len(samples) for name, samples in splits.items()}
    log.info(
        f"wrote {out}: {pages:,} pages ({intake.characters / pages:.0f} characters and "
        f"{intake.blocks / pages:.1f} blocks on average) in {_tally(samples)} samples"
    )
    if intake.dropped:
        log.warning(f"left out: {_tally(intake.dropped)}; {out / DROPPED} names each")
    log.info(f"report: {out / REPORT}")
    return int(intake.failed)


class _Intake:
    """Passes rows on, and keeps only what joining and the manifest need."""

    def __init__(self, file: TextIO, tokens: Processor, joining: Joining) -> None:
        max_tokens = joining.max_tokens
        self._lacks_model = joining.model is None
        self.entries: list[Entry] = []
        self.labellers: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()
        self.failed = False
        self.blocks = self.characters = 0
        self._file, self._tokens, self._max_tokens = file, tokens, max_tokens
        self.budget = None  # for the pages of a sample, without the instruction and the end token
        if max_tokens:
            two, three = (self._length([(1, 1)] * count, [()] * count) for count in (2, 3))
            self._frame = 3 * two - 2 * three
            self.budget = max_tokens - self._frame

    def rows(self, items: Iterable[PageRow | Dropped]) -> Iterator[PageRow]:
        for item in items:
            if isinstance(item, Dropped):
                self._drop(item)
            elif self._admit(item):
                yield item

    def _admit(self, row: PageRow) -> bool:
        blocks, size, share = row_blocks(row), (row["width"], row["height"]), 0
        try:
            alone = self._length([size], [blocks])
        except InputError as error:
            self._drop(Dropped(row["source"], "page marker in the text", str(error)))
            return False
        if self._max_tokens:
            if self._lacks_model and size != nano.SIZE:
                raise InputError(
                    "max_tokens counts a model's tokens; name the model that will be trained as model="
                )
            if alone > self._max_tokens:
                self._drop(Dropped(row["source"], "over max_tokens", f"{alone:,} tokens"))
                return False
            # Measured among other pages, where the views may differ, and with or without its links.
            unlinked = [replace(block, continues=False, appends=False) for block in blocks]
            pair = max(self._length([size] * 2, [page] * 2) for page in (blocks, unlinked))
            share = (pair - self._frame) // 2 + 1  # the newline that only the last page lacks
        self.entries.append(Entry(row["document"], row["number"], len(self.entries), share))
        self.labellers[row["labeller"]] += 1
        self.blocks += len(blocks)
        self.characters += sum(len(block.text) for block in blocks)
        return True

    def _length(self, sizes: list[tuple[int, int]], pages: list[Any]) -> int:
        return len(self._tokens.prompt(sizes)) + len(self._tokens.target(pages))

    def _drop(self, dropped: Dropped) -> None:
        self._file.write(json.dumps(asdict(dropped)) + "\n")
        self.dropped[dropped.reason] += 1
        if dropped.failed:
            self.failed = True
            named = dropped.source in dropped.detail
            show_error(dropped.detail if named else f"{dropped.source}: {dropped.detail or dropped.reason}")


def _split(
    entries: list[Entry], joining: Joining, given: Container[str] | None
) -> Iterator[tuple[str, list[Entry]]]:
    held_out = set()
    for document in {entry.document for entry in entries}:
        name = document.partition(EDITION)[0]
        if is_held_out(name, joining.seed, joining.eval_share) if given is None else name in given:
            held_out.add(document)
    train = [entry for entry in entries if entry.document not in held_out]
    yield "train", train or entries
    if train and held_out:
        yield "eval", [entry for entry in entries if entry.document in held_out]
    elif joining.eval_share:
        log.info(f"there is no eval split: too few documents for eval_share={joining.eval_share}")


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
