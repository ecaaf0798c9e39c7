"""Inferring structure that a model did not mark: running headers and footers, and blocks cut in two."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ucr.document.blocks import FIGURES, FURNITURE, Block, Box, Page
from ucr.document.boxes import turn_box
from ucr.document.dialects import get_dialect
from ucr.document.markdown.cut_rows import is_cut_row
from ucr.document.markdown.furniture import find_furniture, label_furniture
from ucr.document.markdown.grouping import Group, Place, group_blocks, places_of
from ucr.document.markdown.words import runs_on, stops_short
from ucr.document.markers import read_marker
from ucr.document.tables import count_columns, has_new_header, read_table

MARGINAL = FURNITURE | {"page_footnote", "aside_text"}
# What may stand between the two halves of a paragraph.
FLOATS = MARGINAL | FIGURES | {"table", "image_caption", "image_footnote"}
CONTINUED = re.compile(r"\bcont(?:inued|'d|\.)|\bfortsetzung|\bforts\.|续", re.I)

_LOW = 700  # a table that ends above this, in thousandths of the page, had room to go on
_ADDED_MARKERS = ("- ", "1. ")  # what a list's first item is given if it shows no marker


@dataclass(frozen=True)
class Structure:
    groups: list[Group]  # with upright boxes, and without the furniture
    inferred: set[Place]  # the blocks that go on from an earlier one, though the model did not say so
    dropped: list[Place]  # the furniture


def find_structure(pages: Sequence[Page], dialect: str) -> Structure:
    pages, has_links = label_furniture(upright(pages)), get_dialect(dialect).has_links
    links: list[tuple[Place, Place]] = []
    if has_links:
        pages = _pair_links(pages)
    else:
        pages, links = _join_cut_items(pages)
        links = list(dict.fromkeys([*links, *_cut_paragraphs(pages), *_cut_tables(pages)]))
    links = [(start, (page, at)) for start, (page, at) in links if not pages[page].blocks[at].appends]
    groups, places = group_blocks(pages, join_titles=has_links, links=links), places_of(pages)
    # A link says that the model took the block for a part of the text.
    dropped = find_furniture(pages) & {
        places[group.members[0]] for group in groups if len(group.members) == 1
    }
    body = [group for group in groups if places[group.members[0]] not in dropped]
    return Structure(body, {rest for _, rest in links}, sorted(dropped))


def upright(pages: Sequence[Page]) -> list[Page]:
    """Return the pages with their boxes rotated upright, which all inference from geometry needs."""

    def turned(page: Page) -> Page:
        blocks = (replace(block, box=block.box and turn_box(block.box, page.turn)) for block in page.blocks)
        return replace(page, blocks=tuple(blocks), turn=0)

    return [turned(page) if page.turn else page for page in pages]


def _follows(before: Page, page: Page) -> bool:
    return before.status in ("ok", "doubtful") and before.number == page.number - 1


def _pair_links(pages: Sequence[Page]) -> list[Page]:
    """Give each second half of a paragraph its own first half, where the model did not mark that one.

    A model must mark a first half before it has read it, and often fails to. The second half would then be
    moved to the last paragraph that it did mark, however many pages back.
    """
    blocks = [list(page.blocks) for page in pages]
    before_break = {rest: start for start, rest in paragraph_breaks(pages)}
    waiting: Place | None = None  # the last block of a paragraph that may still go on
    for page, at in places_of(pages):
        block = blocks[page][at]
        if block.label == "text" and block.appends:
            start = before_break.get((page, at))
            if start and not (waiting and waiting[0] >= page - 1):
                blocks[start[0]][start[1]] = replace(blocks[start[0]][start[1]], continues=True)
            elif not waiting:
                blocks[page][at] = replace(block, appends=False)
            waiting = page, at
        elif block.label in ("text", "list_item") and block.continues:
            waiting = page, at
        elif waiting and block.label not in FLOATS and not blocks[waiting[0]][waiting[1]].continues:
            waiting = None
    return [replace(page, blocks=tuple(paired)) for page, paired in zip(pages, blocks, strict=True)]


def _join_cut_items(pages: Sequence[Page]) -> tuple[list[Page], list[tuple[Place, Place]]]:
    """Where a model took the rest of a cut item for an item, take back the marker that it was given."""
    blocks, links = [list(page.blocks) for page in pages], []
    for start, (page, at) in paragraph_breaks(pages, "list_item"):
        first, rest = pages[start[0]].blocks[start[1]], blocks[page][at]
        following = next(
            (block for block in blocks[page][at + 1 : at + 2] if block.label == "list_item"), None
        )
        if not _is_rest_of_item(first, rest, following):
            continue
        links.append((start, (page, at)))
        blocks[page][at] = replace(rest, label="text", text=rest.text.partition(" ")[2], level=None)
        marker = read_marker(first.text)
        if rest.text.startswith("1. ") and marker and marker.is_markdown:
            _count_on(blocks[page], at, marker.value)
    return [replace(page, blocks=tuple(mended)) for page, mended in zip(pages, blocks, strict=True)], links


def _is_rest_of_item(start: Block, rest: Block, following: Block | None) -> bool:
    """Whether `rest` is the end of the list item `start`.

    Lower case and a missing full stop alone show nothing, since the items of many lists have both.
    """
    words = rest.text.partition(" ")[2]
    if not rest.text.startswith(_ADDED_MARKERS) or read_marker(words):
        return False
    is_broken = start.text.endswith(("-", "\xad")) and stops_short(start.text)
    if not (runs_on(start.text, words) or (is_broken and words[:1].islower())):
        return False
    if is_broken:
        return True
    if start.label != "list_item":
        return False
    siblings = [block.text.partition(" ")[2] for block in (start, following) if block]
    if following and siblings[1][:1].islower() and not read_marker(following.text):
        # Either it opens a list in lower case under `start`, or all of the list is in lower case.
        return siblings[0][:1].islower() and stops_short(start.text)
    if stops_short(start.text):
        return True
    stands_out = read_marker(start.text) or siblings[0][:1].isupper()
    return bool(stands_out and words.partition(" ")[0].islower() and (following or words[-1] in ".;!?"))


def _count_on(blocks: list[Block], rest: int, number: int) -> None:
    """Renumber the items that follow the false item 1 at `rest`, so that they follow item `number`."""
    for count, at in enumerate(range(rest + 1, len(blocks)), start=1):
        marker, _, words = blocks[at].text.partition(" ")
        if blocks[at].label != "list_item" or marker != f"{count + 1}.":
            return
        blocks[at] = replace(blocks[at], text=f"{number + count}. {words}")


def _cut_paragraphs(pages: Sequence[Page]) -> Iterator[tuple[Place, Place]]:
    for start, rest in paragraph_breaks(pages):
        if runs_on(pages[start[0]].blocks[start[1]].text, pages[rest[0]].blocks[rest[1]].text):
            yield start, rest


def paragraph_breaks(pages: Sequence[Page], label: str = "text") -> Iterator[tuple[Place, Place]]:
    """Yield each paragraph or list item that ends a page or column, with the `label` that begins the next."""
    last: Place | None = None  # the paragraph or list item that may go on
    for index, page in enumerate(pages):
        if last and not (last[0] == index - 1 and _follows(pages[index - 1], page)):
            last = None
        for position, block in enumerate(page.blocks):
            if last and block.label == label:
                start = pages[last[0]].blocks[last[1]]
                if last[0] != index or is_next_column(start.box, block.box):
                    yield last, (index, position)
            if block.label not in FLOATS:
                last = (index, position) if block.label in ("text", "list_item") else None


def _cut_tables(pages: Sequence[Page]) -> Iterator[tuple[Place, Place]]:
    for start, rest in table_breaks(pages):
        first, second = (read_table(pages[page].blocks[at].text) for page, at in (start, rest))
        if not has_new_header(first, second) or is_cut_row(first.rows, second.rows):
            yield start, rest


def table_breaks(pages: Sequence[Page]) -> Iterator[tuple[Place, Place]]:
    """Yield each table that ends a page, with a table of the same shape that begins the next."""
    for index, (before, page) in enumerate(pairwise(pages)):
        if _follows(before, page) and (halves := cut_table(before.blocks, page.blocks)):
            yield (index, halves[0]), (index + 1, halves[1])


def cut_table(
    first: Sequence[Block], second: Sequence[Block], upright: bool = True
) -> tuple[int, int] | None:
    """Return the positions of a table that ends one page and a like one that starts the next, if any."""
    ends, starts = ([i for i, b in enumerate(page) if b.label not in MARGINAL] for page in (first, second))
    if starts and (top := second[starts[0]]).label != "table" and CONTINUED.search(top.text[:120]):
        starts.pop(0)
    if not (ends and starts):
        return None
    start, rest = first[ends[-1]], second[starts[0]]
    if not (
        start.label == rest.label == "table" and count_columns(start.text) == count_columns(rest.text) > 0
    ):
        return None
    if upright and start.box and rest.box:
        widths = [box[2] - box[0] for box in (start.box, rest.box)]
        if start.box[3] < _LOW or min(widths) < 0.85 * max(widths):
            return None
    return ends[-1], starts[0]


def is_next_column(start: Box | None, rest: Box | None) -> bool:
    return bool(start and rest and rest[0] >= start[2] - 10 and rest[1] < start[3])
