"""Cutting a page that a model would shrink past legibility, and joining what it reads in the pieces."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ucr.document.blocks import FURNITURE, GRID, Block, to_grid, to_pixels
from ucr.document.markdown.inference import cut_table
from ucr.document.markdown.words import runs_on
from ucr.document.tables import join_rows, read_table, without_false_header, write_table
from ucr.evidence.ink import around
from ucr.evidence.page import Evidence

Piece = tuple[int, int, int, int]  # in pixels of the upright page
Size = tuple[int, int]

# The height of a line as the encoder sees it, in pixels. In one view of 1,024, print of 7 points has 10.
ILLEGIBLE, LEGIBLE = 9, 16
TALLEST = 3  # times its width. No model was trained on such pages.
MAX_PIECES = 64


def must_be_cut(size: Size, line_height: float, shown_scale: Callable[[Size], float]) -> bool:
    """Whether a page is too large for the model. `shown_scale` gives the model's scale for a size."""
    return _is_too_large(size, line_height, shown_scale, ILLEGIBLE)


def _is_too_large(size: Size, line_height: float, shown_scale: Callable[[Size], float], least: float) -> bool:
    scale = shown_scale(size)
    return scale < 0.8 and (line_height * scale < least or size[1] > TALLEST * size[0])


def cut_page(evidence: Evidence, shown_scale: Callable[[Size], float]) -> list[Piece]:
    """Cut a page into legible pieces in reading order, leaving out the blank ones."""
    whole = (0, 0, *evidence.image.size)
    if not must_be_cut(evidence.image.size, evidence.height, shown_scale):
        return [whole]
    pieces, pending = list[Piece](), [whole]
    while pending:
        piece = pending.pop(0)
        size = piece[2] - piece[0], piece[3] - piece[1]
        is_too_large = _is_too_large(size, evidence.height, shown_scale, LEGIBLE)
        may_cut = len(pieces) + len(pending) + 2 <= MAX_PIECES and is_too_large
        if halves := may_cut and _halves(piece, evidence):
            pending[:0] = halves
        elif evidence.ink[piece[1] : piece[3], piece[0] : piece[2]].any():
            pieces.append(piece)
    return pieces or [whole]


def _halves(piece: Piece, evidence: Evidence) -> list[Piece]:
    """Split a piece at a gutter, since columns are read one after the other, or else between lines."""
    left, top, right, bottom = piece
    width, height, place = right - left, bottom - top, (slice(top, bottom), slice(left, right))
    inked = evidence.ink[place].max(axis=0)
    if 2 * width > height and (x := _widest_gap(inked, evidence.height / 2)):
        is_between_columns = inked[:x].sum() > 10 * evidence.height < inked[x:].sum()
        if is_between_columns or width > 2 * height:
            return [(left, top, left + x, bottom), (left + x, top, right, bottom)]
    if height > 0.7 * width and (y := _widest_gap(evidence.marks[place].max(axis=1), 1)):
        return [(left, top, right, top + y), (left, top + y, right, bottom)]
    return []


def _widest_gap(inked: np.ndarray, least: float) -> int | None:
    """Return the middle of the widest white stretch that is not near an end."""
    margin = len(inked) // 4
    white = np.concatenate([[False], ~inked[margin : len(inked) - margin], [False]])
    gaps = np.flatnonzero(np.diff(white)).reshape(-1, 2) + margin  # [gaps, (start, end)]
    widths, off_centre = gaps[:, 1] - gaps[:, 0], np.abs(gaps.mean(axis=1) / len(inked) - 0.5)
    if not len(gaps) or widths.max() < least:
        return None
    return int(gaps[(widths * (1 - off_centre)).argmax()].mean())


def join_pieces(read: Sequence[tuple[Piece, Sequence[Block]]], size: Size) -> tuple[Block, ...]:
    """Join the blocks of all pieces, moving their boxes onto the page and linking what a cut parted."""
    joined: list[Block] = []
    for number, (piece, blocks) in enumerate(read):
        own = [_on_page(block, piece, size) for block in blocks]
        for index, block in enumerate(own):
            # The edge of a piece is no margin of the page.
            is_inner = number > 0 if block.label == "header" else number < len(read) - 1
            if block.label in FURNITURE and is_inner:
                own[index] = replace(block, label="text")
        if joined and own:
            if joined[-1].label == own[0].label == "text" and runs_on(joined[-1].text, own[0].text):
                own[0] = replace(own[0], merges=True)
            elif cut_table(joined[-1:], own[:1], upright=False):
                rows = join_rows([read_table(joined[-1].text), without_false_header(read_table(own[0].text))])
                boxes = [box for box in (joined[-1].box, own.pop(0).box) if box]
                box = to_grid(around(boxes), (GRID, GRID)) if boxes else None
                joined[-1] = replace(joined[-1], text=write_table(row.cells for row in rows), box=box)
        joined += own
    return tuple(joined)


def _on_page(block: Block, piece: Piece, size: Size) -> Block:
    if not block.box:
        return block
    left, top, right, bottom = to_pixels(block.box, (piece[2] - piece[0], piece[3] - piece[1]))
    corners = (left + piece[0], top + piece[1], right + piece[0], bottom + piece[1])
    return replace(block, box=to_grid(corners, size))
