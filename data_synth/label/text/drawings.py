"""What a page draws beside its text: figures, the rules of tables, and bullets that are no characters."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from data_synth.label.text.sheet import Sheet
from data_synth.label.text.spelling import prose_of
from ucr.document.boxes import share_inside
from ucr.evidence.ink import Rectangle, around, clusters_of, grown, shapes_of, spread, window
from ucr.evidence.layout.columns import columns_of
from ucr.evidence.layout.lines import Line, rows_of
from ucr.evidence.layout.overlooked import bullet_of
from ucr.evidence.layout.paragraphs import CAPTION
from ucr.evidence.layout.tables import ruled_tables, table_of
from ucr.evidence.words import Word

_PHRASE = 35  # letters. A longer line is prose, even if it stands close to a figure.


def with_graphics(lines: Sequence[Line], sheet: Sheet) -> list[Line]:
    """Return the lines, with a figure or a table in place of those that belong to one."""
    evidence, height = sheet.evidence, sheet.evidence.height
    plots, others = [], []
    for box, shape in shapes_of(sheet.drawn, (height / 2, height / 2)):
        if min(shape.shape) < 1.2 * height:
            continue
        curves = shape & ~spread(evidence.rules[window(box)], (7, 7))
        is_spread = curves.any(axis=0).mean() > 0.2  # unlike an icon in a frame
        is_drawing = (
            is_spread and curves.sum() > max(0.1 * shape.sum(), height**2 / 2)
        ) or shape.mean() > 0.5
        own = [line for line in lines if share_inside(line.box, box) > 0.5 and sheet.is_set_as_text(line)]
        if is_drawing and len(own) < 4 and _is_figure(box, lines, is_drawing, sheet):
            plots.append(box)  # its grid and its axes must not pass for a table
        else:
            others.append((box, curves, is_drawing))
    # The cells of a table are no labels of a plot beside it.
    grids = [box for box, *_ in others if not any(share_inside(box, plot) > 0.5 for plot in plots)]
    wide = [box for box in grids if box[2] - box[0] > 12 * height] if plots else []
    cells = [line for line in lines if any(share_inside(line.box, box) > 0.5 for box in wide)]
    lines = _with_figures([line for line in lines if line not in cells], plots, sheet) + cells
    lines, boxes = _with_tables(lines, sheet), []
    for box, curves, is_drawing in others:
        if _is_figure(box, lines, is_drawing, sheet):
            boxes.append(box)
            continue
        # A picture may stand in a frame or under a rule, beside the text.
        for left, top, right, bottom in clusters_of(curves, (height / 2, height / 2)):
            part = (box[0] + left, box[1] + top, box[0] + right, box[1] + bottom)
            if min(right - left, bottom - top) > 1.2 * height and _is_figure(part, lines, True, sheet):
                boxes.append(part)
    return _with_figures(lines, boxes, sheet)


def _with_figures(lines: Sequence[Line], boxes: Sequence[Rectangle], sheet: Sheet) -> list[Line]:
    """Add a figure for each box, absorbing the text that is written in it or on its axes."""
    boxes = [around([box, *(line.box for line in _labels(box, lines, sheet))]) for box in boxes]
    boxes = _merged(boxes + [line.box for line in lines if line.label == "image"], sheet.evidence.height)
    rest = [line for line in lines if not any(share_inside(line.box, box) > 0.6 for box in boxes)]
    return rest + [Line("", *box, box, label="image") for box in boxes]


def _is_figure(box: Rectangle, lines: Sequence[Line], is_drawing: bool, sheet: Sheet) -> bool:
    """Return whether a drawn shape is a figure, and not a frame, a shaded background or a grid."""
    inside = [line for line in lines if share_inside(line.box, box) > 0.5]
    if any(
        line.label and max(share_inside(line.box, box), share_inside(box, line.box)) > 0.5 for line in lines
    ):
        return False
    covered = sum(share_inside(box, line.box) for line in inside)
    faces = [sheet.face(line) for line in inside]
    phrases = sum(x.letters > _PHRASE and x.height > 0.9 * sheet.evidence.height for x in inside)
    if is_drawing:
        has_prose = any(line.letters > _PHRASE and sheet.is_set_as_text(line) for line in inside)
        return covered < (0.05 if has_prose else 0.3) and phrases < 3
    is_own_type = any(face.typed > 0.9 or face.font == sheet.body.font for face in faces)
    is_large = min(box[2] - box[0], box[3] - box[1]) > 4 * sheet.evidence.height
    return is_large and covered < 0.1 and not (phrases or is_own_type)


def _labels(box: Rectangle, lines: Sequence[Line], sheet: Sheet) -> list[Line]:
    """Return the short lines around a figure that are not set like the page's own text."""
    height, taken = sheet.evidence.height, list[Line]()
    if min(box[2] - box[0], box[3] - box[1]) < 3 * height:  # an icon
        return []
    short = [x for x in lines if not x.label and (x.letters < _PHRASE or is_turned(x))]
    short = [x for x in short if not (CAPTION.match(x.text) or sheet.is_set_as_text(x))]
    for _ in range(3):
        left, top, right, bottom = around([box, *(line.box for line in taken)])
        reach = (left - 3 * height, top - 2 * height, right + 3 * height, bottom + 2 * height)
        taken = [line for line in short if share_inside(line.box, reach) > 0.6]
    return taken


def is_turned(line: Line) -> bool:
    return bool(line.words and line.words[0].glyphs and line.words[0].glyphs[0].angle)


def _merged(boxes: Sequence[Rectangle], height: float) -> list[Rectangle]:
    whole: list[Rectangle] = []
    for box in boxes:
        while near := [other for other in whole if share_inside(other, grown(box, height / 2))]:
            whole, box = [other for other in whole if other not in near], around([box, *near])
        whole.append(box)
    return whole


def _with_tables(lines: Sequence[Line], sheet: Sheet) -> list[Line]:
    """Return the lines, with a table in place of those in a grid or in columns between horizontal rules."""
    rules, height = sheet.evidence.rules, sheet.evidence.height
    if not rules.any():
        return list(lines)
    found = [line for line in lines if line.label]
    rest = ruled_tables([line for line in lines if not line.label], rules, height)
    for stack in _stacks(rules, height):
        bands = [(a[0] - 2, a[3], a[2] + 2, b[1]) for a, b in pairwise(stack)]
        held = [[line for line in rest + found if share_inside(line.box, band) > 0.5] for band in bands]
        for may_be_rows, run in groupby(
            zip(bands, held, strict=True), lambda x: _may_be_rows(x[0], x[1], height)
        ):
            own = [(band, inside) for band, inside in run if inside]
            cells = [line for _, inside in own for line in inside]
            is_listing = len(own) == 1 and all(sheet.face(line).typed > 0.9 for line in cells)
            if not may_be_rows or is_listing or sum(len(row) > 1 for row in rows_of(cells)) < 2:
                continue
            if html := table_of(
                [x.part(prose_of(x.words, sheet.drawn).words) for x in cells], rules, height, 2
            )[0]:
                box = around(band for band, _ in own)
                rest = [x for x in rest if x not in cells]
                rest.append(Line.of([*cells, Line("", *box, box)], html, "table"))
    return rest + found


def _stacks(rules: np.ndarray, height: float) -> Iterator[list[Rectangle]]:
    """Yield the groups of horizontal rules that have the same ends, each from the top down."""
    level: list[Rectangle] = []
    for y in np.flatnonzero(np.count_nonzero(rules, axis=1) > 5 * height):
        runs = np.flatnonzero(np.diff(rules[y], prepend=False, append=False)).reshape(-1, 2).tolist()
        level += [(left, int(y), right, int(y) + 1) for left, right in runs if right - left > 5 * height]
    while level:
        first = level[0]
        same = [x for x in level if max(abs(x[0] - first[0]), abs(x[2] - first[2])) < height / 2]
        level = [x for x in level if x not in same]
        yield same


def _may_be_rows(band: Rectangle, lines: Sequence[Line], height: float) -> bool:
    """Return whether the lines between two rules may be rows of a table rather than body text."""
    if not lines:
        return band[3] - band[1] < 2 * height
    if any(line.label or CAPTION.match(line.text) or share_inside(line.box, band) < 0.7 for line in lines):
        return False
    rows = rows_of(lines)
    if rows[0][0].top - band[1] > 1.5 * height or band[3] - rows[-1][0].bottom > 1.5 * height:
        return False
    if len(rows) == 1:
        return len(lines) > 1 or lines[0].width < 0.6 * (band[2] - band[0])
    wide = sum(line.width > 0.85 * (band[2] - band[0]) for line in lines)
    is_page = len(rows) > 25 and len(list(columns_of(lines, height))) > 1
    return any(len(row) > 1 for row in rows) and not wide and not is_page


def with_drawn_signs(lines: Iterable[Line], sheet: Sheet) -> Iterator[Line]:
    """Add the drawn signs: browsers draw bullets as shapes, and TeX draws an underscore as a rule."""
    dots = clusters_of(sheet.evidence.unread)
    for line in lines:
        words = _with_underscores(line, sheet.dashes)
        if dot := bullet_of(line, dots):
            words.insert(0, Word("•", (dot[0], line.top, dot[2], line.bottom), "text_layer"))
        elif _is_unnamed_bullet(words[0]):
            words[0] = Word("•", words[0].box, "text_layer")
        yield line if tuple(words) == line.words else line.part(words)


def _with_underscores(line: Line, dashes: Sequence[Rectangle]) -> list[Word]:
    words, height = list(line.words), line.height
    for left, top, right, bottom in dashes:
        if not 0.1 * height < (top + bottom) / 2 - line.middle < 0.5 * height:
            continue
        for at, (last, word) in enumerate(pairwise(words), start=1):
            if last.box[2] - 4 < left < right < word.box[0] + 4:
                text, box = (
                    "_" * max(round((right - left - 4) / (0.32 * height)), 1),
                    (left, line.top, right, line.bottom),
                )
                words[at] = replace(word, is_after_space=word.box[0] - right > height / 5)
                words.insert(
                    at, Word(text, box, "text_layer", is_after_space=left - last.box[2] > height / 5)
                )
                break
    return words


def _is_unnamed_bullet(word: Word) -> bool:
    """Return whether the word is a small round glyph whose font gives it no character."""
    if word.confidence or len(word.glyphs) != 1 or word.glyphs[0].angle:
        return False
    (left, top, right, bottom), size = word.glyphs[0].box, word.glyphs[0].size
    return 0.2 * size < right - left < 0.55 * size and abs(right - left - bottom + top) < size / 20


def has_bar(lines: Sequence[Line], sheet: Sheet) -> bool:
    """Return whether a fraction bar or an overline is drawn, whatever the fonts around it."""
    for left, top, right, bottom in sheet.dashes:
        within = [x for x in lines if not x.label and left - 4 < x.left and x.right < right + 4]
        above = any(abs(top - line.bottom) < line.height / 2 for line in within)
        if above and any(abs(line.top - bottom) < line.height / 2 for line in within):
            return True
        y, spanning = (
            (top + bottom) / 2,
            [x for x in lines if not x.label and x.left - 4 < left < right < x.right + 4],
        )
        is_underline = any(line.middle < y < line.bottom for line in spanning)
        if not is_underline and any(abs(y - line.top) < line.height / 4 for line in spanning):
            return True
    return False
