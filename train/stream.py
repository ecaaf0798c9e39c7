"""Mixing data sets and packing rows. A step's rows depend on the seed alone, not on the number of ranks."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from train import ranks
from train.batches import Row
from train.samples import Samples
from ucr.errors import InputError
from ucr.model.base import Model

log = logging.getLogger(__name__)

MEASURED_AT_ONCE = 16  # samples, by each rank


@dataclass(frozen=True)
class Planned:
    """A sample of which only the size is known."""

    source: int
    index: int
    tokens: int
    supervised: int
    page_count: int

    def __len__(self) -> int:
        return self.tokens


@dataclass(frozen=True)
class StreamState:
    positions: tuple[int, ...] = ()  # samples taken from each source, over all epochs
    waiting: tuple[Planned, ...] = ()  # taken, and not yet in a row
    skipped: int = 0


class SampleStream:
    """All ranks plan all rows, and must call `next_row` in step. They share the work of measuring samples."""

    def __init__(
        self,
        model: Model,
        sources: Sequence[tuple[Samples, float]],
        row_tokens: int,
        lookahead: int,
        seed: int,
        packs: bool = True,
    ) -> None:
        """Unless it `packs`, a row is one sample."""
        self._model, self._seed, self._packs = model, seed, packs
        self._sources, self._weights = zip(*sources, strict=True)
        self._row_tokens, self._limit = row_tokens, min(row_tokens, model.config.decoder.context)
        # A window wider than the data would let one sample wait in it twice.
        self._lookahead = min(lookahead, sum(map(len, self._sources)))
        self.restore(StreamState())

    @property
    def state(self) -> StreamState:
        return StreamState(tuple(self._positions), tuple(self._waiting), self.skipped)

    def restore(self, state: StreamState) -> None:
        self._positions = list(state.positions or [0] * len(self._sources))
        self._waiting, self.skipped = list(state.waiting), state.skipped
        self._draws = self._draw(self._positions.copy())
        self._measured: deque[Planned] = deque()

    def next_row(self) -> list[Planned]:
        """The sample that has waited longest, so that none starves, and then always the longest that fits."""
        row: list[Planned] = []
        room = self._row_tokens
        while True:
            self._refill()
            fitting = [sample for sample in self._waiting if sample.tokens <= room]
            if not fitting or (row and not self._packs):
                return row
            row.append(max(fitting, key=len) if row else fitting[0])
            self._waiting.remove(row[-1])
            room -= row[-1].tokens

    def load(self, planned: Sequence[Planned]) -> Row:
        sources = [self._sources[sample.source] for sample in planned]
        samples = [source.read(sample.index) for source, sample in zip(sources, planned, strict=True)]
        return Row.pack(self._model, samples, [a.images(b) for a, b in zip(sources, samples, strict=True)])

    def _refill(self) -> None:
        too_long = [0] * len(self._sources)  # in a row, from each source
        while len(self._waiting) < self._lookahead:
            if not self._measured:
                self._measure()
            sample = self._measured.popleft()
            self._positions[sample.source] += 1
            if sample.tokens <= self._limit:
                self._waiting.append(sample)
                too_long = [0] * len(self._sources)
            else:
                too_long[sample.source] += 1
                self._skip(sample, too_long)

    def _draw(self, positions: list[int]) -> Iterator[tuple[int, int]]:
        """Always from the source that is furthest behind its weight, so the mix is exact at every step."""
        while True:
            source = min(range(len(positions)), key=lambda s: (positions[s] + 0.5) / self._weights[s])
            yield source, self._sources[source].shuffled(positions[source], self._seed)
            positions[source] += 1

    def _measure(self) -> None:
        drawn, mine = list(islice(self._draws, MEASURED_AT_ONCE * ranks.world_size())), []
        with ranks.together():
            for source, index in drawn[ranks.rank() * MEASURED_AT_ONCE :][:MEASURED_AT_ONCE]:
                sample = self._sources[source].read(index)
                mine.append(Planned(source, index, len(sample), sample.supervised, sample.page_count))
        self._measured += (sample for part in ranks.gather(mine) for sample in part)

    def _skip(self, sample: Planned, too_long: list[int]) -> None:
        fix = "join fewer pages, or raise " + (
            "trainer.row_tokens" if self._limit == self._row_tokens else "context="
        )
        # Twice the set, because the search may have begun in the middle of an epoch.
        if all(
            count >= min(2 * len(source), 10_000)
            for count, source in zip(too_long, self._sources, strict=True)
        ):
            raise InputError(f"every sample is longer than {self._limit:,} tokens; {fix}")
        if not self.skipped:
            log.warning(
                f"a sample of {len(sample):,} tokens is over the limit of {self._limit:,}. Such samples "
                f"are left out, never cut, and counted as skipped_samples; to keep them, {fix}"
            )
        self.skipped += 1
