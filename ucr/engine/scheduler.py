"""The engine: clients `add` requests, call `step`, and may `abort`. It batches continuously.

A step encodes one page, prefills one prompt, or decodes. Decoding schedules branches, feeds each its pending
token and a draft, and commits the accepted tokens.
"""

import logging
import time
from collections import deque
from collections.abc import Iterable
from random import Random
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ucr.attention.plan import Feed, Plan
from ucr.engine.branches import Branch
from ucr.engine.drafts import Guess, chains
from ucr.engine.encoding import PageEncoder
from ucr.engine.generation import Generation
from ucr.engine.graphs import Graphs
from ucr.engine.memory import MOST_CHILDREN, STEP_TOKENS, limits_of
from ucr.engine.options import Decoding
from ucr.engine.request import Request
from ucr.engine.sampling import Draw, add_noise
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.inference import can_capture, for_inference
from ucr.settings import build
from ucr_kernels.transfer import upload

log = logging.getLogger(__name__)


class _Scheduled(NamedTuple):
    generation: Generation
    branch: Branch


class Engine:
    """Decodes requests with a local model, in continuous batches.

    It packs each weight at its first use, so the model's weights must not change while the engine lives.
    """

    def __init__(self, model: Model, decoding: Decoding | None = None) -> None:
        self.decoding = decoding = build(Decoding, vars(decoding or Decoding()), "decoding")
        if decoding.draft == "mtp" and not model.decoder.mtp:
            raise InputError("this model has no P-MTP head to draft with; use the draft auto")
        self.model = for_inference(model, int8=decoding.int8)
        self.model.blank_tiles = {}
        self.decoder, self._encode = self.model.decoder, PageEncoder(self.model, decoding)
        self.limits = limits_of(decoding, self.decoder)
        self.graphs = Graphs(self.decoder.device, is_on=decoding.graphs and can_capture(self.decoder))
        self._drafts_with_mtp = decoding.draft in ("auto", "mtp") and self.decoder.mtp is not None
        self.waiting: deque[Generation] = deque()
        self.running: list[Generation] = []
        self._most_bytes = WeakKeyDictionary[Generation, int]()
        self._has_warned = False

    @property
    def is_idle(self) -> bool:
        return not (self.waiting or self.running)

    @property
    def has_room(self) -> bool:
        """Whether the batch could take one more prompt, memory permitting."""
        branches = sum(len(generation.branches) for generation in self.running)
        return len(self.running) < self.limits.batch and branches < self.limits.branches

    def add(self, request: Request) -> Generation:
        """Queue a request. Nothing is computed until `step`."""
        generation = Generation(self.model, self.decoding, request)
        self._most_bytes[generation] = generation.most_bytes()
        if request.carry:  # its rows take memory while it waits
            self.waiting.appendleft(generation)
        else:
            self.waiting.append(generation)
        return generation

    def abort(self, generation: Generation) -> None:
        """End a request and free its cache. Its finished pages stay."""
        for queue in (self.waiting, self.running):
            if generation in queue:
                queue.remove(generation)
                generation.abort()

    def upcoming(self) -> list[Generation]:
        """Return the generations that the next step will advance."""
        return [self.waiting[0]] if self.waiting and self.has_room and self._fits() else self.running

    @torch.inference_mode()
    def step(self) -> list[Generation]:
        """Do the next piece of work, and return the generations that it advanced."""
        started, advanced = time.perf_counter(), self.upcoming()
        if advanced is not self.running:
            self._admit(advanced[0])
        elif advanced:
            self._decode(advanced)
            self.running = [generation for generation in advanced if not generation.is_done]
        seconds = time.perf_counter() - started
        for generation in advanced:  # in shares, so that the times of a batch add up to the time it took
            generation.seconds += seconds / len(advanced)
        return advanced

    def generate(self, requests: Iterable[Request]) -> list[Generation]:
        """Add the requests, and step until all have ended."""
        generations = [self.add(request) for request in requests]
        while not all(generation.is_done for generation in generations):
            self.step()
        return generations

    def _admit(self, generation: Generation) -> None:
        """Encode a request's next page, or prefill it after the last. Bad input fails only this request."""
        try:
            if generation.unencoded:
                generation.encode_next(self._encode)
            else:
                generation.start()
                self.running.append(self.waiting.popleft())
        except InputError as error:
            generation.error = error
            self.abort(generation)

    def _fits(self) -> bool:
        """Whether the next prompt fits in memory. Each counts at its peak, so none is ever preempted."""
        (first, *others), budget = self.waiting, self.limits.memory
        need = sum(self._most_bytes[generation] for generation in (first, *self.running))
        need += sum(generation.carry.nbytes for generation in others if generation.carry)
        if need > budget and not self.running and self.decoding.memory_gb and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"one prompt may need {need / 1e9:.3g} GB of cache, more than the {budget / 1e9:.3g} GB "
                "allowed, so it runs alone; fewer pages a chunk need less"
            )
        return need <= budget or not self.running

    def _schedule(self, generations: list[Generation]) -> list[_Scheduled]:
        """Choose the branches to decode.

        If too many are live, children come before trunks, and those with more siblings first.
        """
        live = [_Scheduled(each, branch) for each in generations for branch in each.branches[:MOST_CHILDREN]]
        if len(live) <= self.limits.branches:
            return live
        by_priority = sorted(
            live, key=lambda x: (x.branch is x.generation.trunk, -len(x.branch.page.children))
        )
        chosen = {branch for _, branch in by_priority[: self.limits.branches]}
        return [x for x in live if x.branch in chosen]

    def _decode(self, generations: list[Generation]) -> None:
        scheduled = self._schedule(generations)
        guesses, drafts = self._draft(scheduled)
        feeds = [
            Feed(generation.cache, branch.tracker, [branch.pending, *draft])
            for (generation, branch), draft in zip(scheduled, drafts, strict=True)
        ]
        sizes = [len(feed.tokens) for feed in feeds]
        hidden = self._feed(feeds)  # [T, C]
        del feeds  # they hold the caches, which are freed as generations end
        logits = self.decoder.logits(hidden)  # [T, vocab]
        own_logits = logits.split_with_sizes(sizes)
        if any(generation.temperature for generation in generations):
            draws = [x for each, size in zip(scheduled, sizes, strict=True) for x in _draws(*each, size)]
            add_noise(logits, draws, self.decoder.backend)
        # The step's one wait for a GPU. On a CPU, NumPy's argmax is twenty times as fast.
        best = (logits.numpy() if logits.is_cpu else logits).argmax(-1).tolist()
        first = 0
        for (generation, branch), guess, draft, own in zip(
            scheduled, guesses, drafts, own_logits, strict=True
        ):
            if guess:
                generation.lookup.judge(guess, best[first])
                branch.place = guess.place
            held = generation.verify(branch, draft, own, best[first : first + 1 + len(draft)])
            if self._drafts_with_mtp:  # a view keeps the whole step's states alive
                branch.hidden = hidden[first + held] if branch.is_live else None
            first += 1 + len(draft)
        for generation in dict.fromkeys(generation for generation, _ in scheduled):
            generation.end_step()

    def _feed(self, feeds: list[Feed]) -> Tensor:
        decoder = self.decoder
        plan = Plan(decoder.config.attention, feeds, bucketed=self.graphs.is_on)
        data = upload(plan.packed.data, decoder.device)
        (hidden,) = self.graphs.call(plan.packed.shapes, lambda x: [decoder.follow(plan, x)], data)
        return hidden[: plan.tokens]

    def _draft(self, scheduled: list[_Scheduled]) -> tuple[list[Guess | None], list[list[int]]]:
        """Draft for each branch. A lookup draft is preferred, since it reaches further than P-MTP's."""
        kind = self.decoding.draft
        guesses = [
            None
            if kind in ("none", "mtp")
            else generation.lookup.guess(
                branch.number, branch.tokens, generation.texts(branch.page.index), branch.place
            )
            for generation, branch in scheduled
        ]
        drafts = [guess.tokens if guess else [] for guess in guesses]
        if self._drafts_with_mtp:
            states = {i: x.branch.hidden for i, x in enumerate(scheduled) if x.branch.hidden is not None}
            if rest := [index for index in states if not drafts[index]]:
                pending = [scheduled[index].branch.pending for index in rest]
                found = chains(self.decoder, [states[index] for index in rest], pending, self.graphs)
                for index, draft in zip(rest, found, strict=True):
                    drafts[index] = draft
        for index, (generation, branch) in enumerate(scheduled):
            if generation.drafter:
                drafts[index] = list(generation.drafter(branch))
        longest = max(STEP_TOKENS // len(scheduled) - 1, 0)
        return guesses, [
            generation.usable(branch, draft[:longest]) if draft else []
            for (generation, branch), draft in zip(scheduled, drafts, strict=True)
        ]


def _draws(generation: Generation, branch: Branch, count: int) -> list[Draw]:
    """Return the draws for a branch's next `count` tokens.

    A seed depends only on the request's seed and the token's place, so no batch or draft changes a sample.
    """
    places = range(len(branch.tokens), len(branch.tokens) + count)
    seeds = (Random(f"{generation.seed}/{branch.number}/{place}").getrandbits(63) for place in places)
    return [Draw(seed, generation.temperature) for seed in seeds]
