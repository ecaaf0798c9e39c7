"""Rewards for a forked rollout: a layout and a count reward for its layout branch, and one for each child."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np
from rapidfuzz.distance import Levenshtein
from scipy.optimize import linear_sum_assignment

from data_synth.curate.disagreement import disagreement
from eval.cache import cache_folder
from ucr.document import Block
from ucr.document.boxes import iou
from ucr.document.maths import bare
from ucr.errors import InputError
from ucr.metrics import edit_distance
from ucr.metrics.cdm import CDM, NoTex

log = logging.getLogger(__name__)

MIN_OVERLAP = 0.25  # the least IoU at which a header matches a true block
WRONG_LABEL = 0.5  # the share of its overlap that a header with the wrong label earns

Blocks = Sequence[Sequence[Block]]  # the blocks of each page
Place = tuple[int, int]  # a page, and a block on it


@dataclass(frozen=True)
class Content:
    """The reward for one true block that has content."""

    name: str  # text, table, formula_cdm or formula_edit
    value: float
    read_by: Place | None  # None where the layout branch missed it


@dataclass(frozen=True)
class Reward:
    """The rewards of one rollout, each from 0 to 1."""

    layout: float
    count: float
    contents: list[Content]  # in the order of the true blocks

    @property
    def mean(self) -> float:
        """The mean of the layout reward, the count reward and the mean content reward."""
        return fmean([self.layout, self.count, fmean([x.value for x in self.contents] or [self.count])])


def summarise(rewards: Iterable[Reward]) -> dict[str, float]:
    """Return the mean rewards to log, leaving out any kind of content that no page has."""
    values: dict[str, list[float]] = {}
    for reward in rewards:
        parts = [("layout", reward.layout), ("count", reward.count)]
        values.setdefault("reward", []).append(reward.mean)
        for name, value in parts + [(x.name, x.value) for x in reward.contents]:
            values.setdefault(f"reward_{name}", []).append(value)
    return {name: fmean(found) for name, found in values.items()}


class Rewards:
    def __init__(self, use_cdm: bool = True) -> None:
        self._use_cdm = use_cdm

    def __call__(self, readings: Sequence[Blocks], truth: Blocks) -> list[Reward]:
        """Score several rollouts of the same pages, typesetting all their formulas in one run of TeX."""
        wanted = {(p, i): b for p, page in enumerate(truth) for i, b in enumerate(page) if b.text}
        matches = [[match(*page) for page in zip(x, truth, strict=True)] for x in readings]
        # For each rollout and true block: the place of the matching block, and that block's text.
        found = [
            {(p, i): ((p, j), x[p][j].text) for p, page in enumerate(pairs) for j, i, _ in page}
            for x, pairs in zip(readings, matches, strict=True)
        ]
        texts = {(block, x[place][1]) for x in found for place, block in wanted.items() if place in x}
        scores, rewards = self._score(texts), []
        for reading, pairs, read in zip(readings, matches, found, strict=True):
            contents = [
                Content(self._name(block), scores[block, read[place][1]], read[place][0])
                if place in read
                else Content(self._name(block), 0.0, None)
                for place, block in wanted.items()
            ]
            layout = fmean(map(layout_reward, reading, truth, pairs))
            rewards.append(Reward(layout, fmean(map(count_reward, reading, truth)), contents))
        return rewards

    @cached_property
    def _cdm(self) -> CDM | None:
        try:
            return CDM(cache=cache_folder("cdm")) if self._use_cdm else None
        except NoTex as error:
            log.warning("formulas are rewarded by edit distance, as formula_edit, and not by CDM: %s", error)
            return None

    def _name(self, block: Block) -> str:
        if block.label == "equation":
            return "formula_cdm" if self._cdm else "formula_edit"
        return "table" if block.label == "table" else "text"

    def _score(self, pairs: set[tuple[Block, str]]) -> dict[tuple[Block, str], float]:
        """Score each text against its true block, from 0 to 1.

        The true label chooses the metric, so a wrong label costs the layout branch and not the child.
        """
        scores, formulas = {}, []
        for block, text in pairs:
            if (name := self._name(block)) == "formula_cdm":
                formulas.append((block, text))
            elif name == "text":
                scores[block, text] = 1 - edit_distance(text, block.text)
            else:  # TEDS, or the edit distance of LaTeX without white space
                scores[block, text] = 1 - disagreement([replace(block, text=text)], [block])
        if formulas and self._cdm:
            try:
                values = self._cdm([(bare(block.text), bare(text)) for block, text in formulas])
            except NoTex as error:  # the Chinese fonts are checked only once a formula needs them
                raise InputError(f"{error}; or set grpo.cdm=false") from None
            scores |= zip(formulas, values, strict=True)
        return scores


def match(read: Sequence[Block], true: Sequence[Block]) -> list[tuple[int, int, float]]:
    """Match blocks for the greatest total overlap.

    Return (read index, true index, overlap), in read order.
    """
    overlaps = np.array([[_overlap(a, b) for b in true] for a in read]).reshape(len(read), len(true))
    pairs = zip(*linear_sum_assignment(overlaps, maximize=True), strict=True)
    return [(int(j), int(i), float(overlaps[j, i])) for j, i in pairs if overlaps[j, i] >= MIN_OVERLAP]


def layout_reward(read: Sequence[Block], true: Sequence[Block], pairs: list[tuple[int, int, float]]) -> float:
    """Return the mean overlap times the similarity of the order. A missing or surplus block counts as 0."""
    earned = sum(x * (1 if _kind(read[j]) == _kind(true[i]) else WRONG_LABEL) for j, i, x in pairs)
    order = [i for _, i, _ in pairs]
    most = max(len(read), len(true))
    return earned / most * Levenshtein.normalized_similarity(order, sorted(order)) if most else 1.0


def count_reward(read: Sequence[Block], true: Sequence[Block]) -> float:
    """Return 1 if both have equally many blocks of each kind, falling to 0 if they share no kind."""
    shared = (Counter(map(_kind, read)) & Counter(map(_kind, true))).total()
    return shared / max(len(read), len(true)) if read or true else 1.0


def _kind(block: Block) -> tuple[str, bool]:
    """Return the block's label and whether it has text, since the layout branch decides both."""
    return block.label, bool(block.text)


def _overlap(read: Block, true: Block) -> float:
    """Return the boxes' intersection over union, or the texts' similarity if the true block has no box."""
    if not (true.box and read.box):
        return 0.0 if true.box else 1 - edit_distance(read.text, true.text)
    return iou(read.box, true.box) or float(read.box == true.box)
