"""Link the parts of an item, and check what the glyphs alone do not settle about a pagination."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

from data_synth.render import markup
from data_synth.render.design import Design
from data_synth.render.reading import Pagination, Piece
from ucr.document import Block
from ucr.document.markdown.cut_rows import join_fragments
from ucr.document.markdown.words import join_lines
from ucr.document.tables import read_table, write_table

Position = tuple[int, int]  # a page of the chapter, and an index among its pieces

_OVERHANG = 0.55  # ems by which ink may stand out of its column, as accents and compressed punctuation do
_TOUCH = 2.0  # points by which the boxes of neighbours may overlap


def chains(pagination: Pagination) -> dict[int, list[Position]]:
    """Return where the parts of each entry stand, without its footnotes."""
    found = defaultdict(list)
    for page, pieces in enumerate(pagination.pages):
        for index, piece in enumerate(pieces):
            if piece.entry is not None and piece.item.label != "page_footnote":
                found[piece.entry].append((page, index))
    return found


def linked_blocks(pagination: Pagination) -> list[list[Block]]:
    """Return the blocks of each page, still without boxes."""
    blocks = [
        [Block(x.item.label, x.item.written, level=x.item.level, language=x.item.language) for x in pieces]
        for pieces in pagination.pages
    ]
    for chain in chains(pagination).values():
        for (page, index), (next_page, next_index) in pairwise(chain):
            start, rest = blocks[page][index], blocks[next_page][next_index]
            if page == next_page and start.label == "text":
                blocks[page][next_index] = replace(rest, merges=True)
            else:
                blocks[page][index] = replace(start, continues=True)
                blocks[next_page][next_index] = replace(rest, appends=True)
    return blocks


def join_texts(label: str, texts: Sequence[str], compounds: Container[str]) -> str:
    """Join the parts of a block as the Markdown writer does."""
    if label == "table":
        return write_table(row.cells for row in join_fragments(list(map(read_table, texts)), compounds))
    return "\n".join(texts) if label == "code" else join_lines(texts, compounds)


def bad_cuts(pagination: Pagination, chapter: markup.Chapter, compounds: Container[str]) -> Iterator[int]:
    """Yield the entries whose labels, once joined, are not their source."""
    for entry, chain in chains(pagination).items():
        item = chapter.entries[entry].item
        texts = [pagination.pages[page][index].item.written for page, index in chain]
        if len(texts) == 1:
            joined = set(texts)
        else:
            # A reader of the labels may know the whole document's spellings, or none. And if the break cuts
            # the only place where two words have a hyphen, it knows just the words.
            known = (compounds, (), _WithoutHyphens(compounds))
            joined = {join_texts(item.label, texts, spellings) for spellings in known}
        if joined != {item.written}:
            yield entry


@dataclass(frozen=True)
class _WithoutHyphens:
    compounds: Container[str]

    def __contains__(self, word: object) -> bool:
        return "-" not in str(word) and word in self.compounds


def overflows(pagination: Pagination, chapter: markup.Chapter, design: Design) -> Iterator[int]:
    """Yield the entries that run out of their column or cell, or into another."""
    yield from pagination.overflows
    for pieces in pagination.pages:
        body = [(piece.entry, piece) for piece in pieces if piece.entry is not None]
        outside = [entry for entry, piece in body if not _is_inside(piece, chapter, design)]
        yield from outside
        if not outside:  # those would overlap neighbours that are not at fault
            yield from (entry for (entry, a), (_, b) in combinations(body, 2) if _overlap(a, b))


def _is_inside(piece: Piece, chapter: markup.Chapter, design: Design) -> bool:
    across = piece.entry is not None and markup.is_banner(chapter.entries, piece.entry)
    left, top, slack = design.column_left(piece.column), design.margins[1], _OVERHANG * design.size
    right, bottom = left + (design.text_width if across else design.column_width), top + design.column_height
    box = piece.box
    return (
        box[0] > left - slack and box[1] > top - slack and box[2] < right + slack and box[3] < bottom + slack
    )


def _overlap(a: Piece, b: Piece) -> bool:
    return all(min(a.box[i + 2], b.box[i + 2]) - max(a.box[i], b.box[i]) > _TOUCH for i in (0, 1))
