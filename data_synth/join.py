"""Joining single pages into samples, as Unlimited-OCR did. Page markers come later, with the target."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from random import Random
from typing import Literal, NamedTuple

from data_synth.rows import PageRow, row_blocks
from ucr.bounds import PartialShare, PositiveInt, Share
from ucr.document import Block
from ucr.errors import InputError

EDITION = "#edition="  # after a document's name: other pages or labels of the same content


@dataclass(frozen=True, kw_only=True)
class Joining:
    """How pages become samples."""

    seed: int = 0
    single_share: Share = 0.9  # of the samples; published for Unlimited-OCR, as are the next two
    min_pages: PositiveInt = 2  # in the other samples
    max_pages: PositiveInt = 50
    max_tokens: PositiveInt | None = None  # fill those samples up to so many tokens, in place of a page count
    consecutive_share: Share = 0.0  # of the documents, whose pages stay in order and keep their links
    eval_share: PartialShare = 0.0  # of the documents, which go to the split `eval`
    separator: Literal["<PAGE>", "<page>"] = "<PAGE>"  # as in the checkpoints, or as in the paper
    model: str | None = (
        None  # whose tokens are counted. Without one the report counts nano's, a token a byte.
    )

    def __post_init__(self) -> None:
        if self.min_pages > self.max_pages:
            raise InputError(f"min_pages={self.min_pages} is above max_pages={self.max_pages}; lower it")


class Entry(NamedTuple):
    """What joining knows of a page."""

    document: str
    number: int
    row: int
    tokens: int  # that it adds to a sample of several pages


def is_held_out(document: str, seed: int, eval_share: float) -> bool:
    """It depends on nothing but the document and the seed, so shards and later, larger sets agree."""
    return Random(f"split/{seed}/{document}").random() < eval_share


def join(entries: Sequence[Entry], joining: Joining, budget: int | None) -> list[list[int]]:
    """Deal out the pages, each once. A share of the documents stays in order, and the rest is shuffled."""
    rng = Random(joining.seed)
    documents: dict[str, list[Entry]] = {}
    loose = []
    for entry in entries:
        if Random(f"order/{joining.seed}/{entry.document}").random() < joining.consecutive_share:
            documents.setdefault(entry.document, []).append(entry)
        else:
            loose.append(entry)
    runs = [sorted(pages) for pages in documents.values()]
    rng.shuffle(runs)
    orders = [rng.sample(loose, len(loose)), [entry for run in runs for entry in run]]
    return [sample for order in orders for sample in _deal(order, joining, budget, rng)]


def _deal(order: Sequence[Entry], joining: Joining, budget: int | None, rng: Random) -> Iterator[list[int]]:
    """With a `budget` of tokens, a sample of several pages takes as many as fit."""
    start = 0
    while start < len(order):
        if rng.random() < joining.single_share:
            end = start + 1
        elif budget is None:
            end = start + rng.randint(joining.min_pages, joining.max_pages)
        else:
            end, room = start + 1, budget - order[start].tokens
            while end < min(len(order), start + joining.max_pages) and order[end].tokens <= room:
                end, room = end + 1, room - order[end].tokens
        yield [entry.row for entry in order[start:end]]
        start = end


def sample_blocks(rows: Iterable[PageRow], *, sees_next_page: bool = True) -> list[list[Block]]:
    """The blocks of a sample's pages. A link to a page that is not the neighbour in this sample is cut.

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
    """The rest of a list item is plain text."""
    return "text" if block.label == "list_item" else block.label
