"""Where a gutter is narrow, the detector runs a line across it. Such lines are cut in two here."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
from PIL import ImageFont

from ucr.document.markdown.words import is_spaced
from ucr.evidence.ink import Rectangle, long_runs, window

Reread = Callable[[np.ndarray], str]  # the text within four corners

_MIN_LINES = 4  # that a gutter parts; fewer wide spaces may line up by chance
_SPACE = 1.7  # letters' widths, up to which a gap may be one space


def cut_at_gutters(
    texts: Sequence[str], quads: np.ndarray, ink: np.ndarray, reread: Reread | None
) -> tuple[list[str], np.ndarray]:
    """Cut the lines that run across a gutter.

    `quads` is [lines, 4, 2] and `ink` [height, width]. Without `reread`, the text is cut by estimate.
    """
    # [lines, side, end, xy]: the left and the right side, each from the top
    sides = np.take_along_axis(quads, quads[..., :1].argsort(axis=1), axis=1).reshape(-1, 2, 2, 2)
    sides = np.take_along_axis(sides, sides[..., 1:].argsort(axis=2), axis=2)
    heights, middles = np.ptp(sides[..., 1], axis=2).mean(axis=1), quads[..., 1].mean(axis=1)
    height = float(np.median(heights))
    channels = long_runs(~ink, (round(5 * height), round(height / 2)))
    boxes = [(*quad.min(axis=0), *quad.max(axis=0)) for quad in quads]
    gaps = [list(_gaps(box, own, channels)) for box, own in zip(boxes, heights, strict=True)]
    starts = np.array(
        [
            (x, y)
            for box, y, own in zip(boxes, middles, gaps, strict=True)
            for x in (box[0], *(b for _, b in own))
        ]
    )

    def is_gutter(x: float, y: float) -> bool:
        return (np.abs(starts - (x, y)) < (height / 2, 8 * height)).all(axis=1).sum() >= _MIN_LINES

    cut_texts, cut_quads = [], []
    for text, (left, right), box, y, own in zip(texts, sides, boxes, middles, gaps, strict=True):
        # In typewriter type, single spaces line up too.
        space = _SPACE * (box[2] - box[0]) / max(sum(2 - is_spaced(x) for x in text), 1)
        cuts = [(start, end) for start, end in own if end - start > space and is_gutter(end, y)]
        if not cuts:
            cut_texts.append(text)
            cut_quads.append(np.concatenate([left, right]))
            continue
        ends = [box[0], *(x for a, b in cuts for x in (a + height / 8, b - height / 8)), box[2]]
        at = [left + (right - left) * (x - box[0]) / (box[2] - box[0]) for x in ends]
        parts = [np.array([a[0], b[0], b[1], a[1]]) for a, b in zip(at[::2], at[1::2], strict=True)]
        inked = ink[window(box)].any(axis=0).cumsum()
        shares = [inked[min(round(a - max(box[0], 0)), len(inked) - 1)] / max(inked[-1], 1) for a, _ in cuts]
        for piece, part in zip(map(reread, parts) if reread else _divide(text, shares), parts, strict=True):
            if piece.strip():
                cut_texts.append(piece)
                cut_quads.append(part)
    return cut_texts, np.array(cut_quads).reshape(-1, 4, 2)


def _gaps(box: Rectangle, height: float, channels: np.ndarray) -> Iterator[tuple[float, float]]:
    """Yield where tall white channels cross a line, away from its ends, at which a list has its markers."""
    if not (crossing := channels[window(box)]).size:
        return
    white = np.concatenate([[False], crossing[len(crossing) // 2], [False]])
    for start, end in np.flatnonzero(np.diff(white)).reshape(-1, 2) + max(box[0], 0):
        if end - start >= 0.6 * height and start > box[0] + 2 * height and end < box[2] - 2 * height:
            yield start, end


def _divide(text: str, shares: Sequence[float]) -> list[str]:
    """Cut where these shares of the ink have passed, or better at a space or a hyphen close by."""
    passed = np.array([0, *accumulate(map(_ink_width, text))])
    penalty = np.full(len(passed), 3 * _ink_width("n"))
    penalty[[match.end() for match in re.finditer(r"[ -]", text)]] = 0
    cuts = sorted(int((np.abs(passed - share * passed[-1]) + penalty).argmin()) for share in shares)
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


@cache
def _ink_width(character: str) -> float:
    if character.isspace():
        return 0
    return ImageFont.load_default(100).getlength(character) if is_spaced(character) else 100
