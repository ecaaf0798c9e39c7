"""What the recogniser overlooks and the ink shows: the spaces between numbers, exponents and bullets."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from statistics import median

import numpy as np
from scipy import ndimage

from ucr.evidence.ink import Rectangle, around, box_of, clusters_of, window, without
from ucr.evidence.layout.gutters import Reread
from ucr.evidence.layout.lines import Line
from ucr.evidence.layout.paragraphs import BULLETS, MARKER

_ENDS_IN_DIGITS = re.compile(r"([^\"'‘’“”]*?[\w)\]])([-−]?\d{1,3})([.,;:)]?)")


def cut_between_numbers(
    texts: Sequence[str], quads: np.ndarray, grey: np.ndarray, reread: Reread | None
) -> tuple[list[str], np.ndarray]:
    """Cut rows of numbers at their spaces, which the recogniser often drops. `quads` is [lines, 4, 2]."""
    cut_texts, cut_quads = [], []
    for text, quad in zip(texts, quads, strict=True):
        is_numbers = len(text) > 8 and sum(map(str.isdigit, text)) > 0.3 * len(text)
        pieces = _numbers(text, quad, grey, reread) if is_numbers else []
        cut_texts += [piece for piece, _ in pieces] or [text]
        cut_quads += [corners for _, corners in pieces] or [quad]
    return cut_texts, np.array(cut_quads).reshape(-1, 4, 2)


def _numbers(
    text: str, quad: np.ndarray, grey: np.ndarray, reread: Reread | None
) -> list[tuple[str, np.ndarray]]:
    glyphs = _glyphs(box_of(quad), grey)
    if len(glyphs) < 4:
        return []
    width = median(right - left for left, _, right, _ in glyphs)
    cuts = [index for index, (a, b) in enumerate(pairwise(glyphs), start=1) if b[0] - a[2] > 1.1 * width]
    spans, characters = list(pairwise([0, *cuts, len(glyphs)])), text.replace(" ", "")
    parts = [_stretch(quad, glyphs[start][0] - 3, glyphs[end - 1][2] + 3) for start, end in spans]
    if len(glyphs) == len(characters):
        spaces = set(accumulate(map(len, text.split())))
        spaced = [" " * (index in spaces) + character for index, character in enumerate(characters)]
        pieces = ["".join(spaced[start:end]).strip() for start, end in spans]
    elif reread and cuts:
        pieces = [reread(part).strip() for part in parts]
    else:
        return []
    has_neighbours = any(re.search(r"\d$", a) and re.match(r"[-−]?\d", b) for a, b in pairwise(pieces))
    return list(zip(pieces, parts, strict=True)) if has_neighbours and all(pieces) else []


def _stretch(quad: np.ndarray, left: float, right: float) -> np.ndarray:
    """Return the corners [4, 2] of the part of a line between two x, clockwise from the top left."""
    first, last = (side[side[:, 1].argsort()] for side in quad[quad[:, 0].argsort()].reshape(2, 2, 2))
    length = max(last[:, 0].mean() - first[:, 0].mean(), 1)
    start, end = (first + (last - first) * (x - first[:, 0].mean()) / length for x in (left, right))
    return np.array([start[0], end[0], end[1], start[1]])


def with_exponents(line: Line, grey: np.ndarray) -> Line:
    """Rewrite digits that end a word, and are drawn small and high, as in `$^{5}$`."""
    words = line.text.split(" ")
    if not any(map(_ENDS_IN_DIGITS.fullmatch, words)) or len(glyphs := _glyphs(line.box, grey)) <= len(words):
        return line
    # The widest gaps are the spaces.
    by_gap = sorted(range(1, len(glyphs)), key=lambda index: glyphs[index - 1][2] - glyphs[index][0])
    ends = [*sorted(by_gap[: len(words) - 1]), len(glyphs)]
    for index, (word, (start, end)) in enumerate(zip(words, pairwise([0, *ends]), strict=True)):
        if match := _ENDS_IN_DIGITS.fullmatch(word):
            first = last = end - len(match[3])
            near = glyphs[max(start - 6, 0) : end + 6]
            baseline, tallest = median(x[3] for x in near), max(x[3] - x[1] for x in near)
            while first > start + 1 and baseline - glyphs[first - 1][3] > 0.25 * tallest:
                first -= 1
            if count := _count(glyphs[first:last], tallest):
                stem = word.removesuffix(match[3])
                if count <= len(match[2]) and stem[-count:].lstrip("-−").isdigit():
                    words[index] = f"{stem[:-count]}$^{{{stem[-count:]}}}${match[3]}"
    return replace(line, text=" ".join(words))


def _count(raised: Sequence[Rectangle], tallest: float) -> int:
    """Count the characters in these marks, if they are as tall as small digits. Two digits may touch."""
    height = max((box[3] - box[1] for box in raised), default=0)
    if not 0.4 * tallest < height < 0.9 * tallest:
        return 0
    return sum(
        1 if box[3] - box[1] < height / 2 else max(round((box[2] - box[0]) / height / 0.72), 1)
        for box in raised
    )


def _glyphs(box: Rectangle, grey: np.ndarray) -> list[Rectangle]:
    """Return the marks of a line from the left, without the tips of the lines above and below it."""
    rows, columns = window(box)
    pixels = grey[rows, columns].astype(np.int16)
    if not pixels.size:
        return []
    ink = np.abs(pixels - np.median(pixels))
    glyphs: list[Rectangle] = []
    marks = ndimage.find_objects(ndimage.label(ink > 0.45 * ink.max(), np.ones((3, 3)))[0])
    for ys, xs in sorted(marks, key=lambda mark: mark[1].start):
        is_tip = (ys.start == 0 or ys.stop == len(ink)) and ys.stop - ys.start < len(ink) / 5
        if not is_tip:
            mark = (
                columns.start + xs.start,
                rows.start + ys.start,
                columns.start + xs.stop,
                rows.start + ys.stop,
            )
            is_stacked = glyphs and (mark[0] + mark[2]) / 2 < glyphs[-1][2]  # as the dot of an i is
            glyphs.append(around([glyphs.pop(), mark]) if is_stacked else mark)
    return glyphs


def with_bullets(lines: Sequence[Line], marks: np.ndarray) -> list[Line]:
    """Add the bullets that the recogniser missed. `marks` is the page's ink without its rules."""
    dots, found = clusters_of(without(marks, (line.box for line in lines))), []
    for line in lines:
        if not MARKER.match(line.text + " ") and (dot := bullet_of(line, dots)):
            left = line.left - line.box[0] + dot[0]
            line = replace(line, text=f"• {line.text}", left=left, box=around([dot, line.box]))
        found.append(line)
    is_list = sum(line.text[0] in BULLETS for line in found) > 1  # one dot alone may be dust
    return found if is_list else list(lines)


def bullet_of(line: Line, marks: Sequence[Rectangle]) -> Rectangle | None:
    """Return the small round or square mark that stands before a line, if there is one."""
    left, top, _, bottom = line.box
    for mark in marks:
        width, height = mark[2] - mark[0], mark[3] - mark[1]
        is_dot = 0.2 * line.height < height < 0.6 * line.height and abs(width - height) < 3
        is_level = abs(mark[1] + mark[3] - top - bottom) < line.height / 2
        if is_dot and is_level and 1 < left - mark[2] < 1.6 * line.height:
            return mark
    return None
