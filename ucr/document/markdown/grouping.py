"""Which blocks are one paragraph, title or table. Both styles of Markdown write these groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from ucr.document.blocks import Block, Box, Page

Place = tuple[int, int]  # the index of a page, and of a block on it

_PLACEHOLDERS = ("[non-text]", "[unreadable]", "[image]", "[figure]")
_MERGEABLE = {"text", "title"}


@dataclass(frozen=True)
class Group:
    page: int  # index of the page of its first block
    first: Block  # gives the group its kind and its place
    texts: list[str]
    members: list[int] = field(default_factory=list)  # its blocks' indices among all the document's


def places_of(pages: Sequence[Page]) -> list[Place]:
    return [(index, position) for index, page in enumerate(pages) for position in range(len(page.blocks))]


def group_blocks(
    pages: Sequence[Page], *, join_titles: bool, links: Iterable[tuple[Place, Place]] = ()
) -> list[Group]:
    """Group blocks by their own links and by `links`.

    With `join_titles`, adjacent titles of one level become one.
    """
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

    indices = {place: index for index, place in enumerate(places_of(pages))}
    for start, rest in links:
        link(indices[start], indices[rest])

    open_ends: dict[str, int] = {}
    for index, (page, block) in enumerate(placed):
        if block.appends and block.label in open_ends:
            link(open_ends[block.label], index)
        elif block.label in ("text", "list_item") and block.continues:
            open_ends["text"] = index  # the rest of a list item has no marker
        elif (block.label == "table" and not block.appends) or (block.label == "code" and block.continues):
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


def image_link(folder: str, name: str) -> str:
    prefix = quote(folder.rstrip("/") + "/", errors="surrogateescape") if folder else ""
    return f"![]({prefix}{name})"


def crop_name(page_number: int, box: Box) -> str:
    return f"page{page_number}_{'_'.join(map(str, box))}.jpg"
