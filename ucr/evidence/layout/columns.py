"""Reading order: the page is cut at the gutters between columns of prose, and at nothing else.

A plain XY-cut would also cut between the columns of a table, and across a page wherever the paragraphs
of two columns happen to end at the same height.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from math import inf

from ucr.evidence.layout.lines import Line, strips_of

_PROSE_LETTERS = 20


def columns_of(lines: Sequence[Line], height: float) -> Iterator[list[Line]]:
    """Yield the runs of lines that are read from top to bottom, in order. `height` is a usual line's."""
    pending = [list(lines)]
    while pending:
        if parts := _cut(part := pending.pop(), height):
            pending += filter(None, reversed(parts))
        elif part:
            yield part


def _cut(lines: list[Line], height: float) -> list[list[Line]] | None:
    """Split lines into those above the tallest gutter, left of it, right of it and below it."""
    bands, slack = _bands(lines, height), height / 4
    gutters = {
        round((max(line.right for line in left) + right[0].left) / 2 / slack) * slack
        for neighbours in pairwise([[], *bands])
        for left, right in pairwise(strips_of(neighbours[0] + neighbours[1], slack))
    }
    runs = []
    for x in sorted(gutters):
        # The box of a line may reach over a narrow gutter, as far as the text on its other side.
        clear = [not any(line.left + height < x < line.right - height for line in band) for band in bands]
        for is_clear, indices in groupby(range(len(bands)), clear.__getitem__):
            if is_clear:
                start, end = _trim(bands, list(indices), x, height)
                runs.append((_bottom(bands[end - 1]) - _top(bands[start]), x, start, end))
    tried = set()
    for _, x, start, end in sorted(runs, key=lambda run: (-run[0], run[1])):
        above, beside, below = (
            [line for band in part for line in band]
            for part in (bands[:start], bands[start:end], bands[end:])
        )
        left, right = [a for a in beside if a.centre < x], [a for a in beside if a.centre >= x]
        if left and right and (start, end, len(left)) not in tried and _are_columns(left, right, height):
            return [above, left, right, below]
        tried.add((start, end, len(left)))
    return None


def _bands(lines: list[Line], height: float) -> list[list[Line]]:
    """Return, from the top, the groups that white space parts across the whole width."""
    bands: list[list[Line]] = []
    edge = -inf
    for top, bottom, line in sorted((_core(line, height) for line in lines), key=lambda core: core[0]):
        if top > edge:
            bands.append([])
        bands[-1].append(line)
        edge = max(edge, bottom)
    return bands


def _core(line: Line, height: float) -> tuple[float, float, Line]:
    margin = 0.3 * min(line.height, 2 * height)
    return line.top + margin, line.bottom - margin, line


def _trim(bands: list[list[Line]], run: list[int], x: float, height: float) -> tuple[int, int]:
    """Leave out a date at the top right, and a heading at the bottom left that belongs to what follows."""
    start, end = run[0], run[-1] + 1

    def apart(index: int) -> bool:
        return _top(bands[index]) - _bottom(bands[index - 1]) > 0.6 * height

    if end - start > 2 and apart(start + 1) and all(a.centre > x and not a.label for a in bands[start]):
        start += 1
    if end - start > 2 and end < len(bands) and apart(end - 1) and all(a.centre < x for a in bands[end - 1]):
        end -= _top(bands[end]) - _bottom(bands[end - 1]) < _top(bands[end - 1]) - _bottom(bands[end - 2])
    return start, end


def _are_columns(left: list[Line], right: list[Line], height: float) -> bool:
    if min(_bottom(left), _bottom(right)) < max(_top(left), _top(right)) + height / 2:
        return False  # one is above the other
    near = strips_of(left, height / 4)[-1], strips_of(right, height / 4)[0]
    for strip, other in ((near[0], right), (near[1], left)):
        if any(line.label for line in strip) and _width(other) > 4 * height:
            return True
        if _is_prose(strip) and _width(other) > 4 * height:
            # The cells beside a table's column of remarks are narrow, and level with its lines.
            level = sum(any(abs(a.middle - b.middle) < height / 5 for b in strip) for a in other)
            cells = len(strips_of(other, height / 4)) > 2 or _width(other) < 0.5 * _width(strip)
            if any(map(_is_prose, strips_of(other, height / 4))) or not (cells and level > 0.8 * len(other)):
                return True
    return False


def _is_prose(strip: list[Line]) -> bool:
    """Whether most of a strip is lines of several words that fill its width."""
    width = _width(strip)
    full = [line for line in strip if line.width > 0.75 * width and line.letters >= _PROSE_LETTERS]
    wordy = [line for line in full if sum(map(str.isalpha, line.text)) > 0.6 * len(line.text)]
    return len(wordy) >= 2 and sum(line.width for line in wordy) > 0.5 * sum(line.width for line in strip)


def _top(lines: list[Line]) -> float:
    return min(line.top for line in lines)


def _bottom(lines: list[Line]) -> float:
    return max(line.bottom for line in lines)


def _width(lines: list[Line]) -> float:
    return max(line.right for line in lines) - min(line.left for line in lines)
