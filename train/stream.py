"""Mix data sets and pack samples into rows. A step's rows depend on the seed, not on the number of ranks."""

import logging
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from statistics import fmean

import numpy as np

from train import ranks
from train.samples import Samples
from train.targets import Target
from ucr.model.base import Model
from ucr.runtime.ranks import SharedError

log = logging.getLogger(__name__)

# A rank measures so many samples at once, or fewer if they are long, so that no worker is kept from its rows.
MEASURED_AT_ONCE = 16
MEASURED_TOKENS = 2**17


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
    skipped: int = 0  # samples that are too long, each counted once however many epochs draw it


Drawn = Sequence[tuple[int, int]]  # sources and indices
Measured = list[tuple[Planned, np.ndarray]]  # with the tokens of each target


def measure(sources: Sequence[Samples], drawn: Drawn) -> Measured:
    measured = []
    for source, index in drawn:
        sample = sources[source].read(index)
        planned = Planned(source, index, len(sample), sample.supervised, sample.page_count)
        measured.append((planned, np.array(sample.target, dtype=np.int32)))
    return measured


class SampleStream:
    """Draws samples and packs them into rows.

    All ranks plan all rows, and must call `next_row` together. They share the work of measuring samples.
    """

    def __init__(
        self,
        model: Model,
        sources: Sequence[tuple[Samples, float]],
        row_tokens: int,
        lookahead: int,
        seed: int,
        packs: bool = True,
        start_measuring: Callable[[Drawn], Callable[[], Measured]] | None = None,
    ) -> None:
        """Start the stream. With `packs=False`, each row holds one sample.

        `start_measuring` can hand the calls of `measure` to workers.
        """
        self._seed, self._packs = seed, packs
        self._sources, self._weights = zip(*sources, strict=True)
        self._start_measuring = start_measuring or (lambda drawn: partial(measure, self._sources, drawn))
        self._row_tokens, self._limit = row_tokens, min(row_tokens, model.config.decoder.context)
        # A window wider than the data would let one sample wait in it twice.
        self._lookahead = min(lookahead, sum(map(len, self._sources)))
        self.restore(StreamState())

    @property
    def state(self) -> StreamState:
        return StreamState(tuple(self._positions), tuple(self._waiting.values()), self.skipped)

    def restore(self, state: StreamState) -> None:
        self._positions, self.skipped = list(state.positions or [0] * len(self._sources)), state.skipped
        self._draws, self._arrivals = self._draw(self._positions.copy()), count()
        self._measuring: deque[Callable[[], Measured]] = deque()
        self._being_measured, self._at_once = 0, 1  # samples in flight on all ranks, and a rank's batch size
        self._measured: deque[tuple[Planned, Target]] = deque()
        self._targets: dict[Planned, list[Target]] = {}  # a sample may wait twice, around an epoch's end
        self._waiting: dict[int, Planned] = {}  # by the order of their arrival
        self._by_length: list[tuple[int, int]] = []  # sorted pairs of (tokens, -arrival)
        for sample in state.waiting:
            self._add_waiting(sample)

    def next_row(self) -> list[Planned]:
        """Pack a row: first the oldest waiting sample, so that none starves, then the longest that fit."""
        row: list[Planned] = []
        room = self._row_tokens
        while True:
            self._refill()
            fitting = bisect_left(self._by_length, (room + 1,))
            if not fitting or (row and not self._packs):
                return row
            # Of several that are equally long, the last in the list is the oldest.
            arrival = -self._by_length[fitting - 1][1] if row else next(iter(self._waiting))
            row.append(self._waiting.pop(arrival))
            del self._by_length[bisect_left(self._by_length, (row[-1].tokens, -arrival))]
            room -= row[-1].tokens

    def take_target(self, sample: Planned) -> Target | None:
        """Remove and return a packed sample's target, or None if the sample came from a restored state."""
        if len(self._targets.get(sample, ())) > 1:
            return self._targets[sample].pop()
        return self._targets.pop(sample, [None])[0]

    def measure_ahead(self, samples: int) -> None:
        """Start measuring until at least so many samples are in flight. This needs no collective."""
        while self._being_measured < samples:
            drawn = list(islice(self._draws, self._at_once * ranks.world_size()))
            self._measuring.append(self._start_measuring(drawn[ranks.rank() :: ranks.world_size()]))
            self._being_measured += len(drawn)

    def _add_waiting(self, sample: Planned) -> None:
        arrival = next(self._arrivals)
        self._waiting[arrival] = sample
        insort(self._by_length, (sample.tokens, -arrival))

    def _refill(self) -> None:
        too_long = [0] * len(self._sources)  # consecutive skips from each source
        while len(self._waiting) < self._lookahead:
            if not self._measured:
                self._share_measures()
            sample, target = self._measured.popleft()
            self._positions[sample.source] += 1
            if sample.tokens <= self._limit:
                self._add_waiting(sample)
                self._targets.setdefault(sample, []).append(target)
                too_long = [0] * len(self._sources)
            else:
                too_long[sample.source] += 1
                self._skip(sample, too_long)

    def _draw(self, positions: list[int]) -> Iterator[tuple[int, int]]:
        """Yield (source, index) from the source furthest behind its weight, so the mix is always exact."""
        while True:
            source = min(range(len(positions)), key=lambda s: (positions[s] + 0.5) / self._weights[s])
            yield source, self._sources[source].shuffled(positions[source], self._seed)
            positions[source] += 1

    def _share_measures(self) -> None:
        """Send the measured samples' sizes to all ranks. Their tokens stay on the rank that measured them."""
        self.measure_ahead(1)
        with ranks.together():
            mine = self._measuring.popleft()()
        me = ranks.rank()
        parts = ranks.gather([(me, sample, len(target)) for sample, target in mine])
        for (_, tokens), turn in zip(mine, zip(*parts, strict=True), strict=True):
            for holder, sample, length in turn:
                self._measured.append((sample, Target(holder, length, tokens if holder == me else None)))
        self._being_measured -= len(self._measured)
        mean_tokens = fmean(sample.tokens for sample, _ in self._measured)
        self._at_once = max(1, min(int(MEASURED_TOKENS / mean_tokens), MEASURED_AT_ONCE))

    def _skip(self, sample: Planned, too_long: list[int]) -> None:
        fix = "join fewer pages, or raise " + (
            "trainer.row_tokens" if self._limit == self._row_tokens else "context="
        )
        # Twice the set, because the search may have begun in the middle of an epoch.
        if all(
            skips >= min(2 * len(source), 10_000)
            for skips, source in zip(too_long, self._sources, strict=True)
        ):
            raise SharedError(f"every sample is longer than {self._limit:,} tokens; {fix}")
        if not self.skipped:
            log.warning(
                f"a sample of {len(sample):,} tokens is over the limit of {self._limit:,}. Such samples "
                f"are left out, never cut, and counted as skipped_samples; to keep them, {fix}"
            )
        is_first_epoch = self._positions[sample.source] <= len(self._sources[sample.source])
        self.skipped += is_first_epoch
