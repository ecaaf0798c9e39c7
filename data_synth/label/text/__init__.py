"""`labeller=text`: a born-digital page's labels, from its own characters, fonts, drawings and tags.

`drawings` and `tags` take the figures and tables out of the page's lines, `regions` finds the furniture and
the columns, and in each column `displays` finds code and formulas, and `paragraphs` the rest.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

from data_synth.label.links import link_columns
from data_synth.label.page import InputPage, witness
from data_synth.label.results import Labels, turn_back
from data_synth.label.text import displays, regions
from data_synth.label.text.drawings import has_bar, is_turned, with_drawn_signs, with_graphics
from data_synth.label.text.paragraphs import Column, leadings_of
from data_synth.label.text.sheet import Sheet
from data_synth.label.text.spelling import prose_of
from data_synth.label.text.tags import Tags
from data_synth.label.text.typography import Typography
from ucr.check.by_ink import pictured_text
from ucr.document import Block, Pages
from ucr.document.blocks import to_grid
from ucr.document.markdown.outline import nest_items
from ucr.errors import InputError
from ucr.evidence.fonts import has_wrong_heights
from ucr.evidence.gathering import from_ink
from ucr.evidence.layout.lines import Line
from ucr.evidence.pose import Pose

NAME = "the PDF's text layer"
MAX_LINES = 5000
_MOST_DEBRIS = 0.05  # of a page's characters outside formulas

_typographies: WeakKeyDictionary[Pages, Typography] = WeakKeyDictionary()


class NoTextError(InputError):
    """Raised when the text layer does not say what the page shows, so that only OCR can label it."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; use labeller=auto, which reads such pages with PP-OCR")
        self.cause = cause


def label(page: InputPage) -> Labels:
    """Label a page from its text layer.

    Raise NoTextError unless the layer is visible and right, and covers all of the page's text.
    """
    evidence = page.from_layer
    if not evidence:
        if from_ink(page.image, Pose(), None).is_blank:
            return Labels(())
        raise NoTextError("the page has no text layer, or only a hidden one")
    words = [word for line in evidence.lines for word in line.words if not word.is_maths]
    debris = sum(len(word.text) for word in words if not word.confidence and len(word.text) > 1)
    is_garbled = debris > _MOST_DEBRIS * sum(len(word.text) for word in words) or not evidence.lines
    if is_garbled or (not witness() and has_wrong_heights(glyph for word in words for glyph in word.glyphs)):
        raise NoTextError("the page's text layer is garbled")
    if evidence.is_partial or pictured_text(evidence):
        raise NoTextError("part of the page's text is a picture, or is garbled in the text layer")
    if len(evidence.lines) > MAX_LINES:
        raise InputError(f"the page has {len(evidence.lines):,} lines, over the limit of {MAX_LINES:,}")
    if page.pages not in _typographies:
        _typographies[page.pages] = Typography.of(page.pages)
    sheet = Sheet(evidence, _typographies[page.pages])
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

    pieces = [spelt(line) for line in with_drawn_signs(regions.with_leaders(sheet.evidence.printed), sheet)]
    lines = with_graphics(tags.with_tables(tags.with_formulas(pieces), sheet), sheet)
    aside = [replace(line, label="aside_text") for line in lines if is_turned(line) and not line.label]
    lines = regions.with_fields([line for line in lines if line.label or not is_turned(line)])
    header, lines = regions.furniture(lines, sheet, top=True)
    footer, lines = regions.furniture(lines, sheet, top=False)
    columns = [
        [line if line in pieces else spelt(line) for line in displays.lines_of(column, sheet)]
        for column in regions.columns(lines, sheet)
    ]
    leadings = leadings_of(columns, sheet)
    body = [line for column in columns for line in Column(column, sheet, tags, leadings).blocks()]

    in_tables = {word for line in body if line.label == "table" for word in line.words}
    doubts = {
        "formulas as text": any(line.label == "equation" and not line.text for line in body)
        or has_bar(lines, sheet)
        or any(line in inexact for column in columns for line in column)
        or any(line.words[0] in in_tables for line in inexact),
        "doubtful": any(map(_has_debris, body)),
    }
    blocks = [_block(line, sheet, tags) for line in [*header, *body, *aside, *footer]]
    blocks = nest_items(blocks, [1] * len(blocks))
    return Labels(link_columns(blocks), tuple(tag for tag, holds in doubts.items() if holds))


def _has_debris(line: Line) -> bool:
    """Return whether a line has glyphs without characters. A list item's bullet needs none."""
    words = line.words[line.label == "list_item" :]
    return any(not (word.confidence or word.is_maths) for word in words)


def _block(line: Line, sheet: Sheet, tags: Tags) -> Block:
    level = 1 if line.label == "list_item" else None
    if line.label == "title":
        level = tags.level_of(line) or sheet.typography.level_of(line.text, sheet.face(line))
    return Block(line.label or "text", line.text, to_grid(line.box, sheet.evidence.image.size), level)
