"""Find blocks that were transcribed in another place. Otherwise each would count as lost and invented."""

from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from eval.strict.align import ANCHOR, Alignment
from eval.strict.stream import Stream

GAIN = 0.25  # the share of a block by which its other place must fit better than its own
SHORTEST = 5  # characters; anything shorter would be found by chance
NEARBY = 5000  # characters to either side, in which a block without anchors is looked for
_EDGE, _SLACK = 100, 6  # so many characters at a block's end are fitted, by shifting it at most so far


class Move(NamedTuple):
    item: int
    reference: tuple[int, int]
    prediction: tuple[int, int]


def find_moves(reference: Stream, prediction: Stream, alignment: Alignment) -> list[Move]:
    """Return the moved blocks, in the reference's order."""
    strays = alignment.anchors[:, alignment.partners[alignment.anchors[0]] != alignment.anchors[1]]
    middles = strays[0] + ANCHOR // 2
    wrong_before = np.append(0, np.cumsum(~alignment.equal))
    in_place = np.maximum.accumulate(alignment.partners)
    moves, claimed = [], np.zeros(len(prediction), bool)
    for item, (start, end) in reference.extents().items():
        block, wrong = reference.text[start:end], wrong_before[end] - wrong_before[start]
        if len(block) < SHORTEST or wrong <= GAIN * len(block):
            continue
        own = strays[:, slice(*np.searchsorted(middles, (start, end)))]
        places = [_place(block, prediction.text, own[0] - start, own[1])] if own.size else []
        if len(block) < 4 * ANCHOR:
            places += _nearby(block, prediction.text, int(in_place[start]))
        for first, last in places:
            free = np.flatnonzero(~claimed[first:last])
            if not free.size or free[-1] - free[0] >= free.size:
                continue
            first, last = first + int(free[0]), first + int(free[-1]) + 1
            most = int(min(wrong - GAIN * len(block), len(block) / 2))
            is_spare = alignment.anchored[first:last].mean() < 0.5
            if (
                is_spare
                and Levenshtein.distance(block, prediction.text[first:last], score_cutoff=most) <= most
            ):
                claimed[first:last] = True
                moves.append(Move(item, (start, end), (first, last)))
                break
    return moves


def _place(block: str, text: str, offsets: np.ndarray, positions: np.ndarray) -> tuple[int, int]:
    """Locate a block in the text, from its anchors' offsets in the block and positions in the text."""
    starts = positions - offsets
    typical = np.sort(starts)[len(starts) // 2]
    agreeing = starts[abs(starts - typical) <= 2 * ANCHOR + len(block) // 5]
    first, last = int(agreeing[0]), int(agreeing[-1]) + len(block)
    head, tail = block[:_EDGE], block[-_EDGE:]
    shifts = sorted(range(-_SLACK, _SLACK + 1), key=abs)

    def misfit(edge: str, start: int, end: int) -> int:
        return Levenshtein.distance(edge, text[max(start, 0) : max(end, 0)])

    before = min(shifts, key=lambda shift: misfit(head, first + shift, first + len(head)))
    after = min(shifts, key=lambda shift: misfit(tail, last - len(tail), last + shift))
    return max(first + before, 0), max(last + after, 0)


def _nearby(block: str, text: str, position: int) -> list[tuple[int, int]]:
    """Return the first few places near a position where the text has exactly this block."""
    places, start = list[tuple[int, int]](), max(position - NEARBY, 0)
    while len(places) < 10 and (start := text.find(block, start, position + NEARBY)) >= 0:
        places.append((start, start + len(block)))
        start += len(block)
    return places
