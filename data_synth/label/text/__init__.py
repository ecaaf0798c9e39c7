"""`labeller=text`: a born-digital page's labels, from its own characters, fonts, drawings and tags."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from data_synth.label.links import link_columns
from data_synth.label.page import InputPage
from data_synth.label.results import Labels, turn_back
from data_synth.label.text import displays
from data_synth.label.text.drawings import is_turned, with_drawn_signs, with_graphics
from data_synth.label.text.paragraphs import Column, baseline_of, leadings_of
from data_synth.label.text.sheet import Sheet
from data_synth.label.text.spelling import prose_of
from data_synth.label.text.survey import Survey
from data_synth.label.text.tags import Tags
from ucr.check.by_ink import pictured_text
from ucr.check.forms import with_labels
from ucr.document import Block, Pages
from ucr.document.blocks import to_grid
from ucr.document.markdown.outline import nest_items
from ucr.errors import InputError
from ucr.evidence.gathering import from_ink
from ucr.evidence.layout import PAGE_NUMBER, margin_row
from ucr.evidence.layout.columns import columns_of
from ucr.evidence.layout.lines import Line, rows_of
from ucr.evidence.layout.paragraphs import LEADER
from ucr.evidence.pose import Pose

NAME = "the PDF's text layer"
MAX_LINES = 5000
_MOST_DEBRIS = 0.05  # of a page's characters outside formulas

_surveys: WeakKeyDictionary[Pages, Survey] = WeakKeyDictionary()


class NoTextError(InputError):
    """The text layer does not say what the page shows, so only OCR can label it."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; use labeller=auto, which reads such pages with PP-OCR")
        self.cause = cause


def label(page: InputPage) -> Labels:
    """Raises NoTextError unless the text layer is visible, right, and covers all of the page's text."""
    evidence = page.from_layer
    if not evidence:
        if from_ink(page.image, Pose(), None).is_blank:
            return Labels(())
        raise NoTextError("the page has no text layer, or only a hidden one")
    words = [word for line in evidence.lines for word in line.words if not word.is_maths]
    debris = sum(len(word.text) for word in words if not word.confidence and len(word.text) > 1)
    if not evidence.lines or debris > _MOST_DEBRIS * sum(len(word.text) for word in words):
        raise NoTextError("the page's text layer is garbled")
    if evidence.is_partial or pictured_text(evidence):
        raise NoTextError("part of the page's text is a picture, or is garbled in the text layer")
    if len(evidence.lines) > MAX_LINES:
        raise InputError(f"the page has {len(evidence.lines):,} lines, over the limit of {MAX_LINES:,}")
    if page.pages not in _surveys:
        _surveys[page.pages] = Survey.of(page.pages)
    sheet = Sheet(evidence, _surveys[page.pages])
    return turn_back(_labels(sheet, Tags.of(page.source, sheet)), evidence.pose.turn)


def _labels(sheet: Sheet, tags: Tags) -> Labels:
    inexact: set[Line] = set()  # the lines with a formula that could not be spelt

    def spelt(line: Line) -> Line:
        if line.label or is_turned(line):
            return line
        prose = prose_of(line.words, sheet.drawn)
        line = line if (text := prose.text) == line.text else replace(line, text=text)
        if not prose.is_exact:
            inexact.add(line)
        return line

    pieces = [spelt(line) for line in with_drawn_signs(_with_leaders(sheet.evidence.printed), sheet)]
    lines = with_graphics(tags.with_tables(tags.with_formulas(pieces), sheet), sheet)
    aside = [replace(line, label="aside_text") for line in lines if is_turned(line) and not line.label]
    lines = _with_fields([line for line in lines if line.label or not is_turned(line)])
    header, lines = _furniture(lines, sheet, top=True)
    footer, lines = _furniture(lines, sheet, top=False)
    columns = [
        [line if line in pieces else spelt(line) for line in displays.lines_of(column, sheet)]
        for column in _columns(lines, sheet)
    ]
    leadings = leadings_of(columns, sheet)
    body = [line for column in columns for line in Column(column, sheet, tags, leadings).blocks()]

    in_tables = {word for line in body if line.label == "table" for word in line.words}
    doubts = {
        "formulas as text": any(line.label == "equation" and not line.text for line in body)
        or any(line in inexact for column in columns for line in column)
        or any(line.words[0] in in_tables for line in inexact),
        "doubtful": any(map(_has_debris, body)),
    }
    blocks = [_block(line, sheet, tags) for line in [*header, *body, *aside, *footer]]
    blocks = nest_items(blocks, [1] * len(blocks))
    return Labels(link_columns(blocks), tuple(tag for tag, holds in doubts.items() if holds))


def _with_leaders(lines: Sequence[Line]) -> list[Line]:
    """The dots that lead to a page number line up from row to row, so they were cut as if into columns."""
    groups: list[list[Line]] = []
    for last, line in zip([None, *lines], lines, strict=False):
        is_level = last and abs(last.middle - line.middle) < line.height / 4 and line.left > last.left
        if last and is_level and (_is_dots(line.text) or (len(line.text) < 8 and _ends_in_dots(groups[-1]))):
            groups[-1].append(line)
        else:
            groups.append([line])
    return [x for group in groups for x in ([Line.of(group)] if LEADER.search(_text(group)) and group[1:] else group)]


def _is_dots(text: str) -> bool:
    return text.startswith((". .", "· ·")) or not text.strip(".·… ")


def _ends_in_dots(lines: Sequence[Line]) -> bool:
    return _text(lines).endswith((". .", "...", "· ·", "……"))


def _text(lines: Sequence[Line]) -> str:
    return " ".join(line.text for line in lines)


def _columns(lines: Sequence[Line], sheet: Sheet) -> list[list[Line]]:
    """A wide space in a line of prose is no gutter, if the file goes straight on across it."""
    groups: list[list[Line]] = []
    for last, line in zip([None, *lines], lines, strict=False):
        is_level = (
            last and not (last.label or line.label) and abs(last.middle - line.middle) < line.height / 4
        )
        if last and is_level and 0 < line.left - last.right < line.height:
            groups[-1].append(line)
        else:
            groups.append([line])
    wholes = [group[0] if len(group) == 1 else Line.of(group) for group in groups]
    # The entries of an index fill their column as prose does.
    wholes = [replace(x, text="x" * len(x.text)) if LEADER.search(x.text) else x for x in wholes]
    pieces = dict(zip(wholes, groups, strict=True))
    return [
        [x for line in column for x in pieces[line]]
        for column in columns_of(list(pieces), sheet.evidence.height)
    ]


def _has_debris(line: Line) -> bool:
    """A bullet from a font of symbols has no character of its own, and needs none."""
    words = line.words[line.label == "list_item" :]
    return any(not (word.confidence or word.is_maths) for word in words)


def _with_fields(lines: Sequence[Line]) -> list[Line]:
    """Each field of a form makes a block with its label."""
    groups = with_labels([line for line in lines if not line.label])
    taken = {line for group in groups for line in group}
    return [line for line in lines if line not in taken] + [Line.of(group, label="text") for group in groups]


def _furniture(lines: Sequence[Line], sheet: Sheet, *, top: bool) -> tuple[list[Line], list[Line]]:
    """The running head or foot, labelled, and the other lines. The document's other pages know best."""
    rows, evidence = rows_of(lines), sheet.evidence
    if not rows or (row := rows[0 if top else -1])[0].label:
        return [], list(lines)
    is_running = sheet.survey.is_furniture(baseline_of(row[0]))
    is_heading = sheet.face(row[0]).size > 1.25 * sheet.body.size and not PAGE_NUMBER.fullmatch(row[0].text)
    is_note = row[0].words[0].script or sheet.face(row[0]).typed > 0.9
    if is_running and len(row) <= 3 and not is_heading:
        names = (
            "page_number" if PAGE_NUMBER.fullmatch(x.text) else "header" if top else "footer" for x in row
        )
        found = [replace(line, label=name) for line, name in zip(row, names, strict=True)]
    elif is_running is None and not (is_heading or is_note):
        found = margin_row(rows, evidence.body, evidence.image.height, top)
    else:
        found = []
    if len(found) > 1 and found[0].label == found[1].label and found[1].left - found[0].right < 2 * evidence.height:
        found[:2] = [Line.of(found[:2], label=found[0].label)]
    return found, [line for line in lines if not (found and line in row)]


def _block(line: Line, sheet: Sheet, tags: Tags) -> Block:
    level = 1 if line.label == "list_item" else None
    if line.label == "title":
        level = tags.level_of(line) or sheet.survey.level_of(line.text, sheet.face(line))
    return Block(line.label or "text", line.text, to_grid(line.box, sheet.evidence.image.size), level)
