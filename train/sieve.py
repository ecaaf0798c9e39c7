"""Schedule the token sieve's K, bias and scale over a run, and count the blocks that it selects.

K's schedule and the controller's constants are those of the training path released with Unlimited-OCR-2.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from train.config import SieveConfig
from train.recall import dense_recall_sums
from ucr.attention.config import NO_BIAS
from ucr.attention.observing import Attended
from ucr.attention.sieve import Entmax15, Router
from ucr.errors import InputError
from ucr.model.base import Model

SCALES = (0.05, 128.0)  # the range of s
FLOORS = {2.0: 1e-2, 8.0: 1e-4}  # the floor at these values of s, and geometric in between
MOMENTUM, GAIN, MAX_CHANGE = 0.9, 0.1, 1.05
TRIED = np.geomspace(*SCALES, 24)  # the scales that calibration tries on the first batch


@dataclass(frozen=True)
class SieveState:
    """The scale controller's state for each layer. It is empty until the controller has seen a batch."""

    scales: tuple[float, ...] = ()
    supports: tuple[float, ...] = ()  # running mean of how many blocks have a prior above zero


class Sieve:
    def __init__(self, model: Model, config: SieveConfig, sigma: float | None = None) -> None:
        """Take charge of the model's routers. With `sigma`, the bias grows from zero to that divisor."""
        self.state = SieveState()
        self._model, self._config = model, config
        self._final_k = model.config.decoder.attention.top_k
        self._final_sigma = sigma
        self._routers = model.decoder.routers
        if config.controller and not self._routers:
            raise InputError("sieve.controller tunes SR-SWA's routers; use attention=srswa, or switch it off")

    @property
    def needs_calibration(self) -> bool:
        return self._config.controller and not self.state.scales

    def prepare(self, steps_done: int) -> None:
        """Set K, sigma, the scales and the floors. They hold for a step, and are saved with the model."""
        if not self._routers:
            return
        start = self._config.anneal_from or self._final_k
        done = min(1, steps_done / self._config.anneal_steps)
        changes: dict[str, Any] = {"top_k": round(start * (self._final_k / start) ** done)}
        if self._final_sigma:
            strength = min(1, steps_done / self._config.bias_steps)
            changes["sigma"] = min(self._final_sigma / strength, NO_BIAS) if strength else NO_BIAS
        if scales := self.state.scales:
            floors = np.interp(np.log(scales), np.log(list(FLOORS)), np.log(list(FLOORS.values())))
            changes |= {"scale": scales, "floor": tuple(np.exp(floors).tolist())}
        attention = replace(self._model.config.decoder.attention, **changes)
        self._model.reconfigure(
            replace(self._model.config, decoder=replace(self._model.config.decoder, attention=attention))
        )
        for router in self._routers:
            # The sieve's own shortlist could not show the controller a support above K.
            router.config, router.observed = attention, 2 * attention.top_k * self._config.controller

    def end_annealing(self) -> None:
        """Set K to its final value, for a model that took no step and so never began annealing."""
        self._config = replace(self._config, anneal_from=None)
        self.prepare(0)

    def calibrate(self, run_forward: Callable[[], object]) -> None:
        """Find the scales at which K blocks have a prior above zero, on the data that `run_forward` feeds."""
        sums = self._zeros(1 + len(TRIED))
        with self.watch(sums, TRIED.tolist()), torch.no_grad():
            run_forward()
        dist.all_reduce(sums)
        supports, k = (sums[:, 2:] / sums[:, :1].clamp(min=1)).cpu().numpy(), self._routers[0].config.top_k
        # The support falls as the scale rises.
        scales = [math.exp(np.interp(-k, -layer, np.log(TRIED))) for layer in supports]
        self.state = SieveState(tuple(scales), (float(k),) * len(scales))

    def new_sums(self) -> Tensor:
        """Return zeroed counters for `watch` and `finish_step`."""
        return self._zeros(2)

    @contextmanager
    def watch(self, sums: Tensor, scales: list[float] | None = None) -> Iterator[None]:
        """Count in each layer's row of `sums` the queries that have candidates, their blocks and supports."""

        def observe(router: Router, scores: Tensor, blocks: Tensor) -> None:
            present, finite = blocks >= 0, scores.clamp(min=-1e30)
            priors = (Entmax15.apply(finite * (s / router.scale)) for s in scales or [router.scale])
            supports = [((prior > 0) & present).sum() for prior in priors]
            selected = present[:, : router.config.top_k].sum()
            sums[router.layer] += torch.stack([present[:, 0].sum(), selected, *supports])

        for router in self._routers:
            router.observer = observe
        try:
            yield
        finally:
            for router in self._routers:
                router.observer = None

    def measures_recall(self, step: int, last_step: int) -> bool:
        every = self._config.recall_every
        return bool(self._routers and every) and (step in (1, last_step) or step % every == 0)

    @contextmanager
    def watch_recall(self) -> Iterator[Tensor]:
        """Yield this rank's share of each layer's `recall_sums` [layers, 2], which forward passes add to."""
        decoder = self._model.decoder
        sums = torch.zeros(len(self._routers), 2, device=decoder.device)

        def observe(attended: Attended) -> None:
            sums[attended.layer] += dense_recall_sums(decoder.config.attention, attended)

        with decoder.observed_by(observe):
            yield sums

    def finish_step(self, sums: Tensor) -> dict[str, float]:
        """Move the scales towards a support of K, and return the step's metrics. All ranks call this."""
        if not self._routers:
            return {}
        dist.all_reduce(sums)
        blocks, supports = (sums[:, 1:] / sums[:, :1].clamp(min=1)).T.cpu().numpy()
        k, scales = self._routers[0].config.top_k, np.array([router.scale for router in self._routers])
        if self._config.controller:
            means = MOMENTUM * np.array(self.state.supports) + (1 - MOMENTUM) * supports
            moved = (scales * ((means / k) ** GAIN).clip(1 / MAX_CHANGE, MAX_CHANGE)).clip(*SCALES)
            self.state = SieveState(tuple(moved.tolist()), tuple(means.tolist()))
        means_of = {"sieve_blocks": blocks, "sieve_support": supports, "sieve_scale": scales}
        return {"sieve_top_k": k} | {name: float(x.mean()) for name, x in means_of.items()}

    def _zeros(self, more_columns: int) -> Tensor:
        device = self._model.decoder.device
        return torch.zeros(len(self._routers), 1 + more_columns, dtype=torch.long, device=device)
