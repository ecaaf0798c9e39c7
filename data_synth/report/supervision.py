"""Samples as a model is trained on them: how many tokens they take, and which of those are supervised."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from random import Random
from typing import NamedTuple

import numpy as np

from data_synth.join import sample_blocks
from data_synth.report.census import Census
from data_synth.rows import PageRow
from ucr.dataset.table import PageTable
from ucr.errors import InputError
from ucr.model.processor import Processor

MEASURED_PAGES = 500  # of each split; past that, lengths come from a seeded draw of samples
MIN_MEASURED = 8  # samples, however long they are
CONTEXT = 500  # tokens shown at each end of a target, and on each side of its cut page break
MAX_PIECE = 4  # tokens that one character can take


@dataclass
class Lengths:
    samples: int
    total: dict[int, int] = field(default_factory=dict)  # by sample
    supervised: dict[int, int] = field(default_factory=dict)
    refused: list[str] = field(default_factory=list)  # the model's reason, for each sample it cannot take

    def note(self, name: str) -> str:
        notes, drawn = [], len(self.total) + len(self.refused)
        if drawn < self.samples:
            notes.append(f"{name}: from a seeded draw of {drawn:,} of its {self.samples:,} samples.")
        if self.total:
            share = sum(self.supervised.values()) / sum(self.total.values())
            notes.append(f"In {name}, {share:.0%} of the tokens are supervised.")
        if self.refused:
            notes.append(f"The model refuses {len(self.refused):,} samples of {name}: {self.refused[0]}.")
        return " ".join(notes)


class ShownTokens(NamedTuple):
    text: str
    tokens: int  # several if they spell one character, repeat in a prompt, or are not shown
    hidden: bool = False


@dataclass(frozen=True)
class TokenView:
    title: str
    sources: list[str]
    prompt: list[ShownTokens]
    target: list[ShownTokens]


def measure(table: PageTable, census: Census, tokens: Processor, rng: Random) -> dict[str, Lengths]:
    lengths = {}
    for name, split in census.splits.items():
        samples = len(split.sizes)
        count = max(MIN_MEASURED, MEASURED_PAGES * samples // max(len(split.rows), 1))
        drawn = {index: split.sample(index) for index in rng.sample(range(samples), min(count, samples))}
        lengths[name] = found = Lengths(samples)
        for index, sample in drawn.items():
            try:
                prompt, target = _encode([table.row(row) for row in sample], tokens)
            except InputError as error:
                found.refused.append(str(error))
            else:
                found.total[index], found.supervised[index] = len(prompt) + len(target), len(target)
    return lengths


def token_views(
    table: PageTable, census: Census, lengths: Mapping[str, Lengths], tokens: Processor
) -> list[TokenView]:
    """Show the tokens of a median sample, and of the shortest with a cut item or else with several pages."""
    name, split = next(iter(census.splits.items()))
    sizes, measured = split.sizes, lengths[name].supervised
    ranked = sorted(measured, key=measured.__getitem__)
    breaks = dict.fromkeys(ranked[len(ranked) // 2 :][:1], 1)  # sample -> the page after the break to show
    if len(split.cuts):
        owners = np.searchsorted(split.starts, split.cuts, side="right") - 1
        best = np.argmin(sizes[owners])
        breaks[int(owners[best])] = int(split.cuts[best] - split.starts[owners[best]])
    else:
        breaks |= dict.fromkeys([index for index in ranked if sizes[index] > 1][:1], 1)

    views = []
    for index, page in breaks.items():
        pages = [table.row(row) for row in split.sample(index)]
        try:
            prompt, target = _encode(pages, tokens)
        except InputError:  # the chart of lengths gives the reason
            continue
        marks = sorted({0, len(tokens.target(sample_blocks(pages)[:page])), len(target)})
        folded = [ShownTokens(tokens.detokenize([token]), len(list(run))) for token, run in groupby(prompt)]
        sources = [row["source"] for row in pages]
        views.append(TokenView(f"{name}[{index}]", sources, folded, list(_excerpts(target, marks, tokens))))
    return views


def _encode(rows: list[PageRow], tokens: Processor) -> tuple[list[int], list[int]]:
    return tokens.prompt([(row["width"], row["height"]) for row in rows]), tokens.target(sample_blocks(rows))


def _excerpts(target: Sequence[int], marks: list[int], tokens: Processor) -> Iterator[ShownTokens]:
    """Yield the tokens near the `marks`, and a count of the hidden ones between them."""
    at = 0
    for mark in marks:
        if (start := mark - CONTEXT) > at + CONTEXT:
            while start < mark and tokens.detokenize(target[start : start + MAX_PIECE]).startswith("\ufffd"):
                start += 1
            yield ShownTokens("", start - at, hidden=True)
            at = start
        while at < min(mark + CONTEXT, len(target)):
            yield (piece := _piece(target[at : at + MAX_PIECE], tokens))
            at += piece.tokens


def _piece(ahead: Sequence[int], tokens: Processor) -> ShownTokens:
    """Return the fewest leading tokens that end with a whole character."""
    for count in range(1, len(ahead) + 1):
        if not (text := tokens.detokenize(ahead[:count])).endswith("\ufffd"):
            return ShownTokens(text, count)
    return ShownTokens(tokens.detokenize(ahead[:1]), 1)
