"""Which blocks are one paragraph, title or table. Both styles of Markdown write these groups."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ucr.document.blocks import FIGURES, FURNITURE, Block, Box, Page

_PLACEHOLDERS = ("[non-text]", "[unreadable]", "[image]", "[figure]")
_MERGEABLE = {"text", "title"}
# What may stand between the two halves of a paragraph.
FLOATS = FIGURES | FURNITURE | {"table", "image_caption", "image_footnote", "page_footnote", "aside_text"}
LETTERED_ITEM = re.compile(r"(?:[a-z]|[ivx]{2,4})[.)] ")
_MIN_CUT_LENGTH = 30  # anything shorter is as likely a label, a date or a byline


@dataclass(frozen=True)
class Group:
    page: int  # index of the page of its first block
    first: Block  # gives the group its kind and its place
    texts: list[str]
    members: list[int] = field(default_factory=list)  # its blocks' indices among all the document's


def group_blocks(pages: Sequence[Page], *, join_titles: bool) -> list[Group]:
    """Follow the links of Unlimited-OCR-2. With `join_titles`, neighbours of one level are one title."""
    placed = [(index, block) for index, page in enumerate(pages) for block in page.blocks]
    parents = list(range(len(placed)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    def link(earlier: int, later: int) -> None:
        first, second = sorted((root(earlier), root(later)))
        parents[second] = first

    open_ends: dict[str, int] = {}
    for index, (page, block) in enumerate(placed):
        if block.appends and block.label in open_ends:
            link(open_ends[block.label], index)
        elif (block.label == "text" and block.continues) or (block.label == "table" and not block.appends):
            open_ends[block.label] = index
        if index and placed[index - 1][0] == page:
            before = placed[index - 1][1]
            titles = before.label == block.label == "title" and before.level == block.level is not None
            if (join_titles and titles) or (block.merges and {before.label, block.label} <= _MERGEABLE):
                link(index - 1, index)

    groups: dict[int, Group] = {}
    for index, (page, block) in enumerate(placed):
        group = groups.setdefault(root(index), Group(page, block, []))
        group.members.append(index)
        if block.text and block.text.lower() not in _PLACEHOLDERS:
            group.texts.append(block.text)
    return list(groups.values())


def link_cut_paragraphs(pages: Sequence[Page]) -> list[Page]:
    """Add the links that a model without them would have written, where the evidence is clear."""
    blocks = [list(page.blocks) for page in pages]
    last: tuple[int, int] | None = None  # page and position of the paragraph that may go on
    for index, page in enumerate(pages):
        before = pages[index - 1]
        if last and (last[0] != index - 1 or before.status != "ok" or before.number != page.number - 1):
            last = None
        for position, block in enumerate(page.blocks):
            if last and block.label == "text":
                start = blocks[last[0]][last[1]]
                at_break = last[0] != index or is_next_column(start.box, block.box)
                if at_break and runs_on(start.text, block.text):
                    blocks[last[0]][last[1]] = replace(start, continues=True)
                    blocks[index][position] = replace(block, appends=True)
            if block.label not in FLOATS:
                last = (index, position) if block.label == "text" else None
    return [replace(page, blocks=tuple(linked)) for page, linked in zip(pages, blocks, strict=True)]


def is_next_column(start: Box | None, rest: Box | None) -> bool:
    return bool(start and rest and rest[0] >= start[2] - 10 and rest[1] < start[3])


def runs_on(start: str, rest: str) -> bool:
    """Whether `start` stops inside a sentence, and `rest` begins inside one."""
    if len(start) < _MIN_CUT_LENGTH or LETTERED_ITEM.match(rest):
        return False
    return start[-1] in "，、" or ((start[-1].isalnum() or start[-1] in ",-\xad") and rest[:1].islower())


def crop_name(page_number: int, box: Box) -> str:
    return f"page{page_number}_{'_'.join(map(str, box))}.jpg"
