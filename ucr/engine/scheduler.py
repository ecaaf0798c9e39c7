"""Continuous batching. A step schedules branches, feeds each a token and a draft, and commits what held."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ucr.attention.keys import Feed
from ucr.engine.branches import Branch
from ucr.engine.drafts import Guess, chains
from ucr.engine.generation import Generation
from ucr.engine.memory import default_budget
from ucr.engine.options import Decoding
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.settings import build

log = logging.getLogger(__name__)

Task = Iterator[Generation]  # each is finished before the next is asked for


class _Scheduled(NamedTuple):
    generation: Generation
    branch: Branch


class Engine:
    """With a `temperature` it samples, and otherwise decodes greedily."""

    def __init__(
        self,
        model: Model,
        decoding: Decoding,
        *,
        temperature: float = 0,
        generator: torch.Generator | None = None,
    ) -> None:
        self.decoder, self.decoding = model.decoder, build(Decoding, vars(decoding), "decoding")
        self.temperature, self.generator = temperature, generator
        if decoding.draft == "mtp" and not self.decoder.mtp:
            raise InputError("this model has no P-MTP head to draft with; use the draft auto")
        self.budget = decoding.memory_gb * 1e9 if decoding.memory_gb else default_budget(self.decoder.device)
        self._has_warned = False

    def decode(self, generations: Iterable[Generation]) -> None:
        self.run(iter([generation]) for generation in generations)

    def run(self, tasks: Iterable[Task]) -> None:
        """A task is begun only when there is room for it, and those that were begun go first."""
        with self.decoder.packed(int8=self.decoding.int8):
            self._run(tasks)

    def _run(self, tasks: Iterable[Task]) -> None:
        fresh, running = iter(tasks), dict[Generation, Task]()
        waiting: deque[tuple[Generation, Task]] = deque()
        clock = time.perf_counter()
        while True:
            while self._has_room(running):
                while not waiting and (task := next(fresh, None)):
                    _queue_next(task, waiting)
                if not waiting or not self._fits(waiting, running):
                    break
                generation, task = waiting.popleft()
                running[generation] = task
                generation.start()
            if not running:
                return
            before, clock = clock, time.perf_counter()
            for generation in running:  # in shares, so that the times of a batch add up to the time it took
                generation.seconds += (clock - before) / len(running)
            self._step(list(running))
            for done in [generation for generation in running if generation.is_done]:
                _queue_next(running.pop(done), waiting)

    def _has_room(self, running: dict[Generation, Task]) -> bool:
        branches = sum(len(generation.branches) for generation in running)
        return len(running) < self.decoding.batch and branches < self.decoding.branches

    def _fits(self, waiting: deque[tuple[Generation, Task]], running: dict[Generation, Task]) -> bool:
        """Each prompt counts at the most that it may need, so none is ever preempted."""
        first, *others = (generation for generation, _ in waiting)
        need = sum(generation.most_bytes() for generation in (first, *running))
        need += sum(generation.carry.nbytes for generation in others if generation.carry)
        if need > self.budget and not running and self.decoding.memory_gb and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"one prompt may need {need / 1e9:.3g} GB of cache, more than the {self.budget / 1e9:.3g} GB "
                "allowed, so it runs alone; fewer pages a chunk need less"
            )
        return need <= self.budget or not running

    def _schedule(self, generations: list[Generation]) -> list[_Scheduled]:
        """Children before trunks, and among them those with more siblings."""
        live = [_Scheduled(each, branch) for each in generations for branch in each.branches]
        by_priority = sorted(
            live, key=lambda x: (x.branch is x.generation.trunk, -len(x.branch.page.children))
        )
        chosen = {branch for _, branch in by_priority[: self.decoding.branches]}
        return [x for x in live if x.branch in chosen]

    def _step(self, generations: list[Generation]) -> None:
        scheduled = self._schedule(generations)
        guesses, drafts = self._draft(scheduled)
        feeds = [
            Feed(generation.cache, branch.tracker, [branch.pending, *draft])
            for (generation, branch), draft in zip(scheduled, drafts, strict=True)
        ]
        hidden = self.decoder.feed(feeds)
        del feeds  # they hold the caches, which are freed as generations end
        logits = self._perturbed(self.decoder.logits(hidden))
        # On a CPU, NumPy's argmax is twenty times as fast.
        best, at = (logits.numpy() if logits.is_cpu else logits).argmax(-1).tolist(), 0
        for (generation, branch), guess, draft in zip(scheduled, guesses, drafts, strict=True):
            rows = slice(at, at + 1 + len(draft))
            if guess:
                generation.lookup.judge(guess, best[at])
                branch.place = guess.place
            branch.hidden = hidden[at + generation.verify(branch, draft, logits[rows], best[rows])]
            at = rows.stop
        for generation in dict.fromkeys(generation for generation, _ in scheduled):
            generation.end_step()

    def _draft(self, scheduled: list[_Scheduled]) -> tuple[list[Guess | None], list[list[int]]]:
        """A lookup that has been hitting comes first, since it reaches further than P-MTP."""
        kind = self.decoding.draft
        guesses = [
            None
            if kind in ("none", "mtp")
            else generation.lookup.guess(branch.tokens, generation.texts(branch.page.index), branch.place)
            for generation, branch in scheduled
        ]
        drafts = [guess.tokens if guess else [] for guess in guesses]
        if kind in ("auto", "mtp") and self.decoder.mtp:
            states = {i: x.branch.hidden for i, x in enumerate(scheduled) if x.branch.hidden is not None}
            if rest := [index for index in states if not drafts[index]]:
                pending = [scheduled[index].branch.pending for index in rest]
                found = chains(self.decoder, torch.stack([states[index] for index in rest]), pending)
                for index, draft in zip(rest, found, strict=True):
                    drafts[index] = draft
        return guesses, [x.generation.usable(x.branch, d) for x, d in zip(scheduled, drafts, strict=True)]

    def _perturbed(self, logits: Tensor) -> Tensor:
        """With Gumbel noise the best token is a sample, so guards and drafts work as they do without."""
        if not self.temperature:
            return logits
        device = self.generator.device if self.generator else logits.device
        noise = torch.empty(logits.shape, device=device).exponential_(generator=self.generator)
        return logits / self.temperature - noise.log().to(logits.device)


def _queue_next(task: Task, waiting: deque[tuple[Generation, Task]]) -> None:
    """Put the task's next generation, if it has one, at the front."""
    if generation := next(task, None):
        waiting.appendleft((generation, task))
