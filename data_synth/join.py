"""Joining single pages into samples, as Unlimited-OCR did. Page markers come later, with the target."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from random import Random
from typing import Literal

import numpy as np

from data_synth.rows import PageRow, row_blocks
from ucr.bounds import PartialShare, PositiveInt, Share
from ucr.dataset.stored import SampleList, starts_of
from ucr.dataset.table import PageTable, codes_of
from ucr.document import Block
from ucr.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Joining:
    """How pages become samples."""

    # The random seed, which decides the splits, the samples and any generated pages.
    seed: int = 0
    # The fraction of samples that have a single page. The default is Unlimited-OCR's.
    single_share: Share = 0.9
    # The minimum number of pages in a multi-page sample. The default is Unlimited-OCR's.
    min_pages: PositiveInt = 2
    # The maximum number of pages in a multi-page sample. The default is Unlimited-OCR's.
    max_pages: PositiveInt = 50
    # If this is set, each multi-page sample takes as many pages as fit in this many tokens, up to
    # `max_pages`.
    max_tokens: PositiveInt | None = None
    # The fraction of documents whose pages stay in order, and so keep the links between blocks that continue
    # across pages. The other documents are shuffled page by page.
    consecutive_share: Share = 0.0
    # The fraction of documents that are held out in the `eval` split.
    eval_share: PartialShare = 0.0
    # Whether samples may include pages that are tagged `disagrees`, because their label contradicts their
    # image.
    keep_disagreeing: bool = False
    # The text that separates the pages of a target. The released checkpoints use `<PAGE>`, and the paper
    # writes `<page>`.
    separator: Literal["<PAGE>", "<page>"] = "<PAGE>"
    # The model whose tokenizer and image tokens decide a sample's length. Its weights are not loaded. With
    # null, tokens are counted as for nano, which has one for each byte.
    model: str | None = None

    def __post_init__(self) -> None:
        if self.min_pages > self.max_pages:
            raise InputError(f"min_pages={self.min_pages} is above max_pages={self.max_pages}; lower it")


def join(pages: PageTable, wanted: np.ndarray, joining: Joining, budget: int | None) -> SampleList:
    """Deal out each wanted page once. A share of the documents stays in order, and the rest is shuffled."""
    rng, rows = Random(joining.seed), np.flatnonzero(wanted)
    document, names = codes_of(pages.index["document"].take(rows))
    stays = np.fromiter((_stays_in_order(name.as_py(), joining) for name in names), bool)  # [documents]
    turns = np.flatnonzero(stays)
    rng.shuffle(turns)  # type: ignore[arg-type]
    turn = np.zeros(len(names), np.int64)
    turn[turns] = np.arange(len(turns))
    by_document = np.lexsort((pages.column("number")[rows], turn[document]))
    in_order, loose = rows[by_document[stays[document[by_document]]]], rows[~stays[document]]
    orders = [loose[rng.sample(range(len(loose)), len(loose))], in_order]

    tokens = pages.index["tokens"].fill_null(0).to_numpy()
    sizes = [size for order in orders for size in deal(tokens[order], joining, budget, rng)]
    return SampleList(np.concatenate(orders), starts_of(sizes))


def _stays_in_order(document: str, joining: Joining) -> bool:
    if joining.consecutive_share in (
        0,
        1,
    ):  # seeding a generator for each of a million documents takes a while
        return bool(joining.consecutive_share)
    return Random(f"order/{joining.seed}/{document}").random() < joining.consecutive_share


def deal(tokens: np.ndarray, joining: Joining, budget: int | None, rng: Random) -> Iterator[int]:
    """Cut a run of pages, which have so many `tokens`, into samples, and yield the page count of each.

    With a `budget` of tokens, a sample of several pages takes as many as fit.
    """
    start, totals = 0, starts_of(tokens)
    while start < len(tokens):
        if rng.random() < joining.single_share:
            size = 1
        elif budget is None:
            size = min(rng.randint(joining.min_pages, joining.max_pages), len(tokens) - start)
        else:
            fitting = int(np.searchsorted(totals, totals[start] + budget, side="right")) - 1 - start
            size = max(1, min(fitting, joining.max_pages))
        yield size
        start += size


def sample_blocks(rows: Iterable[PageRow], *, sees_next_page: bool = True) -> list[list[Block]]:
    """Return the blocks of a sample's pages, cutting links to pages that are not neighbours in it.

    A model that never sees the next page cannot know that it is absent, so for it a block still `continues`.
    """
    rows = list(rows)
    pages = [list(row_blocks(row)) for row in rows]
    joined = [
        before["document"] == after["document"] and before["number"] + 1 == after["number"]
        for before, after in pairwise(rows)
    ]
    goes_on = [*joined, False] if sees_next_page else [True] * len(pages)
    for blocks, has_previous, has_next in zip(pages, [False, *joined], goes_on, strict=True):
        for index, block in enumerate(blocks):
            # A chain may also run inside the page, from one column to the next.
            kin = [
                (place, other) for place, other in enumerate(blocks) if link_kind(other) == link_kind(block)
            ]
            if block.appends and not (has_previous or any(i < index and b.continues for i, b in kin)):
                block = replace(block, appends=False)
            if block.continues and not (has_next or any(i > index and b.appends for i, b in kin)):
                block = replace(block, continues=False)
            blocks[index] = block
    return pages


def link_kind(block: Block) -> str:
    """Return the kind of block that this one links to. The rest of a cut list item is plain text."""
    return "text" if block.label == "list_item" else block.label
