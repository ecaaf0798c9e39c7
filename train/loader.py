"""Load a rank's packed sequences step by step. Workers prepare the next ones while the model trains.

The main thread plans the rows, which needs collectives. The workers do the slow work: they tokenise, build
token layouts, and decode and resize images. What a step trains on does not depend on the number of workers.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from math import ceil

import numpy as np
import torch

from train import ranks
from train.batches import Row, Totals
from train.config import TrainConfig
from train.features import Features
from train.prefetch import Prefetcher
from train.samples import Samples
from train.stream import Drawn, Measured, Planned, SampleStream, StreamState, measure
from train.targets import deliver_targets
from ucr.model.base import Model
from ucr.runtime.ranks import SharedError
from ucr.runtime.workers import cores

MAX_WORKERS = 6  # by default; each holds a row's pixels


@dataclass
class PlannedRow:
    number: int  # among the rows of its step, on all ranks
    samples: Sequence[Planned]
    targets: Sequence[np.ndarray | None]  # None for a sample that was measured before the run was resumed
    result: Callable[[], Row] | None = None  # while it is being prepared


@dataclass(frozen=True)
class PlannedStep:
    rows: Sequence[PlannedRow]  # this rank's
    totals: Totals
    state: StreamState  # after this step


@dataclass(frozen=True)
class Preparer:
    """The work that can run in a worker process. It touches neither the device nor the other ranks."""

    model: Model
    sources: Sequence[Samples]
    features: Features

    def measure(self, drawn: Drawn) -> Measured:
        return measure(self.sources, drawn)

    def row(self, planned: Sequence[Planned], targets: Sequence[np.ndarray | None]) -> Row:
        samples, images = [], []
        for sample, target in zip(planned, targets, strict=True):
            source = self.sources[sample.source]
            samples.append(source.read(sample.index, target=None if target is None else target.tolist()))
            images.append(source.images(samples[-1]))
        return Row.on_host(self.model, samples, self.features.prepare(images))


class Loader:
    """Hands out a rank's rows.

    All ranks call `next_step` together, and then `load` for each of their rows.
    """

    def __init__(
        self,
        config: TrainConfig,
        stream: SampleStream,
        prefetcher: Prefetcher,
        steps: int,
        device: torch.device,
    ) -> None:
        self.state = stream.state  # as of the last step handed out; the stream itself is further ahead
        self.seconds = 0.0  # the time that this step has waited for its rows
        self._config, self._stream, self._prefetcher, self._device = config, stream, prefetcher, device
        self._unplanned = steps
        self._steps: deque[PlannedStep | SharedError] = deque()
        self._rows: deque[PlannedRow] = deque()  # planned, and not yet loaded
        rows_per_rank = config.trainer.rows_per_step * config.parallel.sp // ranks.world_size()
        # Planning takes collectives, so nodes with different numbers of workers must still plan equally far.
        self._steps_ahead = ceil(max(ranks.gather(prefetcher.workers)) / rows_per_rank)

    def next_step(self) -> PlannedStep:
        started = time.perf_counter()
        while self._unplanned and len(self._steps) <= self._steps_ahead:
            self._unplanned -= 1
            try:
                self._steps.append(self._plan())
            except SharedError as error:  # a bad record stops the run at its own step, and no earlier
                self._steps.append(error)
                self._unplanned = 0
        step = self._steps.popleft()
        if isinstance(step, SharedError):
            raise step
        self.state, self.seconds = step.state, time.perf_counter() - started
        return step

    def load(self, planned: PlannedRow) -> Row:
        """Return the row on the device. Its pixels follow later, one encoder pass at a time.

        A second call prepares the row again.
        """
        started = time.perf_counter()
        self._start_rows()
        if self._rows and self._rows[0] is planned:
            self._rows.popleft()
        result, planned.result = planned.result or self._start(planned), None
        with ranks.together():
            row = result().to(self._device)
            self.seconds += time.perf_counter() - started
        return row

    def _plan(self) -> PlannedStep:
        """Plan the next step. Every rank plans all of it, so the totals need no communication."""
        stream, sp = self._stream, self._config.parallel.sp
        rows = [stream.next_row() for _ in range(self._config.trainer.rows_per_step)]
        samples = [sample for row in rows for sample in row]
        targets = deliver_targets([[stream.take_target(sample) for sample in row] for row in rows], sp)
        mine = [PlannedRow(number, rows[number], found) for number, found in targets.items()]
        self._rows += mine
        self._start_rows()
        if self._unplanned:
            # A worker takes these up only after the rows that are queued, so they too need a head start.
            stream.measure_ahead(len(samples) * (1 + self._steps_ahead))
        return PlannedStep(mine, Totals.of(samples), stream.state)

    def _start_rows(self) -> None:
        """Start preparing the next row, and one more for each worker."""
        for planned in islice(self._rows, 1 + self._prefetcher.workers):
            planned.result = planned.result or self._start(planned)

    def _start(self, planned: PlannedRow) -> Callable[[], Row]:
        return self._prefetcher.start_row(Preparer.row, planned.samples, planned.targets)


@contextmanager
def open_loader(
    config: TrainConfig,
    model: Model,
    sets: Sequence[tuple[Samples, float]],
    features: Features,
    state: StreamState,
    steps: int,
) -> Iterator[Loader]:
    """Open a loader for `steps` more steps, starting from `state`."""
    trainer, device = config.trainer, model.decoder.device
    workers = default_workers(device) if trainer.workers is None else trainer.workers
    if steps and features.cache:
        features.cache.encoder_key  # noqa: B018 (it reads the weights, which a worker cannot)
    preparer = Preparer(model, [source for source, _ in sets], features)
    with Prefetcher(preparer, workers if steps else 0, device) as prefetcher:
        stream = SampleStream(
            model,
            sets,
            trainer.row_tokens,
            trainer.lookahead,
            config.seed,
            packs=not config.is_rl,
            start_measuring=lambda drawn: prefetcher.start(Preparer.measure, drawn),
        )
        stream.restore(state)
        stream.measure_ahead(trainer.lookahead if steps else 0)
        yield Loader(config, stream, prefetcher, steps, device)


def default_workers(device: torch.device) -> int:
    """Return a rank's share of the node's cores less one, or 0 on a CPU, which has no core to spare."""
    if device.type == "cpu":
        return 0
    share = cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(share - 1, MAX_WORKERS))
