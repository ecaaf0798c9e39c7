"""What a model did not say, but its pages clearly show: running headers, and blocks that were cut in two."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ucr.document.blocks import FIGURES, FURNITURE, GRID, Block, Box, Page
from ucr.document.dialects import get_dialect
from ucr.document.markdown.grouping import Group, Place, group_blocks
from ucr.document.markdown.words import runs_on
from ucr.document.tables import count_columns, has_new_header, read_table

MARGINAL = FURNITURE | {"page_footnote", "aside_text"}
# What may stand between the two halves of a paragraph.
FLOATS = MARGINAL | FIGURES | {"table", "image_caption", "image_footnote"}
CONTINUED = re.compile(r"\bcont(?:inued|'d|\.)|\bfortsetzung|\bforts\.|续", re.I)

_MARGIN = 120  # thousandths of the page, at its top and bottom
_LOW = 700  # a table that ends above this had room to go on
_MIN_REPEATS = 3
_MAX_HEADER_LENGTH = 120
_PAGE_NUMBER = re.compile(r"[^\w#]*+(?:page|p\.|seite|s\.|第)? ?#\W*+(?:(?:of|von)? ?\d++|页)?\W*+")


@dataclass(frozen=True)
class Structure:
    groups: list[Group]  # with running headers and footers labelled as such
    inferred: set[Place]  # the blocks that go on from an earlier one, though the model did not say so


def find_structure(pages: Sequence[Page], dialect: str) -> Structure:
    pages, has_links = label_furniture(pages), get_dialect(dialect).has_links
    links = [] if has_links else [*_cut_paragraphs(pages), *_cut_tables(pages)]
    links = [(start, (page, at)) for start, (page, at) in links if not pages[page].blocks[at].appends]
    groups = group_blocks(pages, join_titles=has_links, links=links)
    return Structure(groups, {rest for _, rest in links})


def label_furniture(pages: Sequence[Page]) -> list[Page]:
    """Relabel a line that stands apart in the margin, at one height, on every page or every other one."""
    found: defaultdict[str, list[tuple[int, int, Place]]] = defaultdict(list)
    for index, page in enumerate(pages):
        for position, height in _outermost(page.blocks):
            for key in _wordings(page.blocks[position], page.number):
                found[key].append((page.number, height, (index, position)))
    blocks = [list(page.blocks) for page in pages]
    for seen in found.values():
        runs = [seen[:1]]
        for before, after in pairwise(seen):
            if not (0 < after[0] - before[0] <= 2 and abs(after[1] - before[1]) <= 15):
                runs.append([])
            runs[-1].append(after)
        for run in (run for run in runs if len(run) >= _MIN_REPEATS):
            for repeat, (_, height, (index, position)) in enumerate(run):
                block = blocks[index][position]
                if block.label == "text" or (block.label == "title" and repeat):  # slides may share a title
                    blocks[index][position] = replace(
                        block, label="header" if height < GRID / 2 else "footer"
                    )
    return [replace(page, blocks=tuple(labelled)) for page, labelled in zip(pages, blocks, strict=True)]


def _outermost(blocks: Sequence[Block]) -> Iterator[tuple[int, int]]:
    """The position and top of each block in a page's first and last line, if that is apart from the rest."""
    down = [(b.box[1], b.box[3], position, b.box[1]) for position, b in enumerate(blocks) if b.box]
    up = [(GRID - bottom, GRID - top, position, top) for top, bottom, position, _ in down]
    for spans in map(sorted, (down, up)):
        line = [span for span in spans if span[0] < spans[0][1]]
        end = max((span[1] for span in line), default=GRID)
        if end <= _MARGIN and len(line) <= 3 and all(span[0] >= end + 8 for span in spans[len(line) :]):
            yield from (span[2:] for span in line)


def _wordings(block: Block, number: int) -> Iterator[str]:
    """Its text, and its text with a number written as a distance from the page's."""
    text = " ".join(block.text.casefold().split())
    if not 0 < len(text) <= _MAX_HEADER_LENGTH or block.continues or block.appends or block.merges:
        return
    yield text
    for digits in re.finditer(r"\d++", text):
        blanked = f"{text[: digits.start()]}#{text[digits.end() :]}"
        # "Question 2" may follow "Question 1" too, so words must be many, and the number at one end.
        beside_words = "#" in (blanked[0], blanked[-1]) and text.count(" ") >= 3
        if block.label != "title" and (beside_words or _PAGE_NUMBER.fullmatch(blanked)):
            yield f"{blanked}\n{int(digits[0]) - number}"


def _follows(before: Page, page: Page) -> bool:
    return before.status == "ok" and before.number == page.number - 1


def _cut_paragraphs(pages: Sequence[Page]) -> Iterator[tuple[Place, Place]]:
    for start, rest in paragraph_breaks(pages):
        if runs_on(pages[start[0]].blocks[start[1]].text, pages[rest[0]].blocks[rest[1]].text):
            yield start, rest


def paragraph_breaks(pages: Sequence[Page]) -> Iterator[tuple[Place, Place]]:
    """Each paragraph or list item that ends a page or a column, with the paragraph that begins the next."""
    last: Place | None = None  # the paragraph or list item that may go on
    for index, page in enumerate(pages):
        if last and not (last[0] == index - 1 and _follows(pages[index - 1], page)):
            last = None
        for position, block in enumerate(page.blocks):
            if last and block.label == "text":
                start = pages[last[0]].blocks[last[1]]
                if last[0] != index or is_next_column(start.box, block.box):
                    yield last, (index, position)
            if block.label not in FLOATS:
                last = (index, position) if block.label in ("text", "list_item") else None


def _cut_tables(pages: Sequence[Page]) -> Iterator[tuple[Place, Place]]:
    for start, rest in table_breaks(pages):
        if not has_new_header(*(read_table(pages[page].blocks[at].text) for page, at in (start, rest))):
            yield start, rest


def table_breaks(pages: Sequence[Page]) -> Iterator[tuple[Place, Place]]:
    """Each table that ends a page, with one of the same shape that begins the next."""
    for index, (before, page) in enumerate(pairwise(pages)):
        if _follows(before, page) and (halves := cut_table(before.blocks, page.blocks)):
            yield (index, halves[0]), (index + 1, halves[1])


def cut_table(
    first: Sequence[Block], second: Sequence[Block], upright: bool = True
) -> tuple[int, int] | None:
    """The positions of a table that ends one page and of one of the same shape that starts the next."""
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
