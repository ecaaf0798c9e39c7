"""PDF pages that are drawn together with the blocks of a perfect reader."""

import io
from dataclasses import replace
from functools import partial

from reportlab.pdfbase.pdfmetrics import stringWidth
from reportlab.pdfgen.canvas import Canvas

import ucr
from ucr.check.page import check_page
from ucr.document.blocks import to_grid
from ucr.document.tables import Cell, write_table
from ucr.evidence.gathering import gather
from ucr.evidence.ocr import load_ocr

FIRST = [
    "The ferry leaves the north quay at 07:45 and needs 38 minutes",
    "for the crossing, unless the river is higher than 2.6 metres.",
    "Bicycles travel free of charge on all weekdays in summer.",
]
SECOND = [
    "Tickets are sold on board, and a return costs 14 tokens.",
    "Children under six years do not need one.",
]
CELLS = [["Quay", "Boats", "Depth"], ["Alder", "12", "3.5"], ["Birch", "12", "2.8"], ["Cedar", "7", "4.1"]]


class Sheet:
    """Lengths are points from the top left."""

    def __init__(self, size=(380, 330)):
        self.file, self.size, self.blocks = io.BytesIO(), size, []
        self.pen = Canvas(self.file, pagesize=size)

    def write(self, x, y, text, font="Helvetica", size=10, mode=0):
        """Returns the box."""
        line = self.pen.beginText(x, self.size[1] - y)
        line.setFont(font, size)
        line.setTextRenderMode(mode)
        line.textOut(text)
        self.pen.drawText(line)
        return x, y - 0.8 * size, x + stringWidth(text, font, size), y + 0.25 * size

    def rule(self, x0, y0, x1, y1):
        self.pen.line(x0, self.size[1] - y0, x1, self.size[1] - y1)

    def add(self, label, text, *boxes):
        self.blocks.append(
            ucr.Block(label, text, to_grid([edge for box in boxes for edge in box], self.size))
        )

    def paragraph(self, y, lines, x=30, label="text", **style):
        boxes = [self.write(x, y + 13 * row, line, **style) for row, line in enumerate(lines)]
        self.add(label, " ".join(lines), *boxes)

    def table(self, y, rows, ruled):
        for down, row in enumerate(rows):
            for across, text in enumerate(row):
                self.write(35 + 80 * across, y + 13 + 18 * down, text)
        right, bottom = 30 + 80 * len(rows[0]), y + 18 * len(rows)
        for at in range(y, bottom + 1, 18) if ruled else ():
            self.rule(30, at, right, at)
        for at in range(30, right + 1, 80) if ruled else ():
            self.rule(at, y, at, bottom)
        self.add("table", table(rows), (30, y, right, bottom))

    def pages(self):
        self.pen.showPage()
        self.pen.save()
        return ucr.read_pages(self.file.getvalue())

    def evidence(self, kind="text_layer"):
        pages = self.pages()
        layer = pages.layer(0) if kind in ("text_layer", "text_layer alone") else None
        ocr = None if kind in ("ink", "text_layer alone") else load_ocr(None, 1)
        return gather(pages[0], layer, ocr, partial(pages.turned, 0))


def table(rows):
    return write_table([Cell(text) for text in row] for row in rows)


def timetable(ruled=True):
    sheet = Sheet()
    sheet.paragraph(40, ["Crossing the river"], label="title", font="Helvetica-Bold", size=14)
    sheet.paragraph(70, FIRST)
    sheet.table(120, CELLS, ruled)
    sheet.paragraph(220, SECOND)
    return sheet


def edited(blocks, index, old, new):
    assert old in blocks[index].text
    return [
        *blocks[:index],
        replace(blocks[index], text=blocks[index].text.replace(old, new, 1)),
        *blocks[index + 1 :],
    ]


def texts(blocks):
    return [block.text for block in blocks]


def checked(blocks, evidence):
    """The texts after a check that must leave no doubt."""
    found = check_page(blocks, evidence)
    assert not found.doubts
    return texts(found.blocks)
