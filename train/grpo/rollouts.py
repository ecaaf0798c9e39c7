"""Sample a group of rollouts, and turn them into training samples whose tokens have advantages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from random import Random

import numpy as np
from torch import Tensor

from train.batches import IGNORE, Sample
from train.config import GrpoConfig
from train.grpo.rewards import Place, Reward
from train.validation import page_cap
from ucr.document import Block
from ucr.engine.options import Decoding
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine
from ucr.model.base import Model

MIN_SPREAD = 1e-4  # added to a group's standard deviation
_FORK_NUMBER = re.compile("\ue000([0-9]{1,9})\ue000")  # stands in for a child while the headers are parsed


@dataclass(frozen=True)
class SampledBranch:
    tokens: list[int]  # without <CHILD> and EOS
    ended: bool  # whether it emitted EOS, rather than being cut off


@dataclass(frozen=True)
class Attempt:
    branches: list[SampledBranch]  # the layout branch, and then the children
    blocks: list[list[Block]]  # of each page
    branch_of: dict[Place, int]  # for each block that has a child

    @staticmethod
    def of(model: Model, branches: Sequence[SampledBranch], pages: int) -> "Attempt":
        """Parse sampled branches into the blocks of each page.

        A branch that sampled <CHILD> is cut off there, because in a training sample that token starts a
        child.
        """
        forks = model.config.decoder.forks
        assert forks
        kept = []
        for branch in branches:
            tokens = list(takewhile(lambda token: token != forks.child_token, branch.tokens))
            kept.append(SampledBranch(tokens, branch.ended and len(tokens) == len(branch.tokens)))
        kept = kept[: 1 + kept[0].tokens.count(forks.fork_token)]
        text, *rest = model.raw_output(kept[0].tokens).replace("\ue000", "").split("<FORK>")
        text += "".join(f"<CHILD>\ue000{number}\ue000{after}" for number, after in enumerate(rest, start=1))
        bodies = model.dialect.split(text.replace(model.page_marker or "<PAGE>", "<PAGE>"))
        bodies = [*bodies[: pages - 1], "".join(bodies[pages - 1 :]), *[""] * pages][:pages]
        blocks, branch_of = [list(model.dialect.parse_page(body)) for body in bodies], {}
        for page, written in enumerate(blocks):
            for index, block in enumerate(written):
                content = ""
                if (fork := _FORK_NUMBER.search(block.text)) and (number := int(fork[1])) < len(kept):
                    content, branch_of[page, index] = model.detokenize(kept[number].tokens), number
                written[index] = replace(block, text=content.strip())
        return Attempt(kept, blocks, branch_of)


@dataclass(frozen=True)
class Rollout(Sample):
    advantages: list[float] = field(default_factory=list)  # for each token of the target
    chosen: list[bool] = field(default_factory=list)  # False at <CHILD> and at the EOS of a cut-off branch

    @property
    def labels(self) -> list[int]:
        return [
            token if chosen else IGNORE for token, chosen in zip(super().labels, self.chosen, strict=True)
        ]

    @staticmethod
    def credited(model: Model, case: Sample, reading: Attempt, by_branch: Sequence[float]) -> "Rollout":
        target, chosen, advantages = [], [], list[float]()
        for number, (branch, advantage) in enumerate(zip(reading.branches, by_branch, strict=True)):
            opening = [case.child_token] if number and case.child_token is not None else []
            target += [*opening, *branch.tokens, model.config.eos_token]
            chosen += [False] * len(opening) + [True] * len(branch.tokens) + [branch.ended]
            advantages += [advantage] * (len(target) - len(advantages))
        sample = case.pages, case.blocks, case.prompt, target
        return Rollout(*sample, separator=case.separator, advantages=advantages, chosen=chosen)


def rollout_engine(model: Model) -> Engine:
    # Drafts are verified against samples, so they change the speed and not the distribution.
    return Engine(model, Decoding(draft="mtp" if model.decoder.mtp else "none"))


def sample_readings(
    engine: Engine, case: Sample, features: Tensor, count: int, temperature: float, seed: int
) -> list[Attempt]:
    """Sample `count` rollouts of a sample from its `features` [image tokens, C]. Temperature 0 is greedy."""
    model, seeds = engine.model, Random(seed)
    request = Request(
        prompt=case.prompt,
        pages=case.page_count,
        features=features,
        max_page_tokens=page_cap(model, case),
        temperature=temperature,
    )
    group = engine.generate(replace(request, seed=seeds.getrandbits(63)) for _ in range(count))
    return [
        Attempt.of(model, [SampledBranch(x.tokens, x.ended) for x in (g.trunk, *g.children)], case.page_count)
        for g in group
    ]


def advantages(
    readings: Sequence[Attempt], rewards: Sequence[Reward], config: GrpoConfig
) -> list[list[float]]:
    """Return the advantage of each branch of each rollout.

    A layout branch is compared with the group's other layout branches on each of its rewards. A child is
    compared with the children that transcribe the same true block. A child whose header matches no true block
    is not to blame, and gets 0.
    """
    found = [[0.0] * len(reading.branches) for reading in readings]
    weights = vars(config.weights)
    for name in ("layout", "count"):
        for branches, x in zip(found, _standardised([getattr(r, name) for r in rewards]), strict=True):
            branches[0] += weights[name] * x
    for contents in zip(*(reward.contents for reward in rewards), strict=True):
        rivals = [
            (branches, reading.branch_of[content.read_by], content.value)
            for branches, reading, content in zip(found, readings, contents, strict=True)
            if content.read_by in reading.branch_of
        ]
        for (branches, number, _), x in zip(rivals, _standardised([x[2] for x in rivals]), strict=True):
            branches[number] = weights[contents[0].name.partition("_")[0]] * x
    return found


def _standardised(values: Sequence[float]) -> list[float]:
    if len(set(values)) < 2:
        return [0.0] * len(values)
    return ((np.array(values) - np.mean(values)) / (np.std(values) + MIN_SPREAD)).tolist()
