"""Lines are drawn here and handed over with their true boxes, so the grouping is tested without a model."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from data_synth.label.links import link_columns, link_pages
from data_synth.label.results import LineResult
from data_synth.rows import Dropped, page_row, row_blocks
from ucr.document import Block
from ucr.document.markdown.words import join_lines
from ucr.errors import InputError

FONT = ImageFont.load_default(12)
WORDS = ["harbour", "lantern", "window", "meadow", "paper", "stone", "river", "cloud", "of", "under"]


class Sheet:
    def __init__(self):
        self.image = Image.new("RGB", (480, 560), "white")
        self.draw, self.lines, self.rng = ImageDraw.Draw(self.image), [], Random(0)

    def put(self, x, y, text, bold=0):
        self.draw.text((x, y), text, "black", FONT, stroke_width=bold)
        self.lines.append((text, x - 1, y, x + FONT.getlength(text) + 1, y + 15))
        return text

    def paragraph(self, x, y, width, count, end="."):
        lines, word = [], "then"
        for index in range(count):
            words = [word]
            while FONT.getlength(" ".join([*words, word := self.rng.choice(WORDS)])) < width - 4:
                words.append(word)
            lines.append(self.put(x, y + 16 * index, " ".join(words) + end * (index == count - 1)))
        return " ".join(lines)

    def result(self, score=0.99, move=lambda x, y: (x, y), **more):
        lines = self.rng.sample(self.lines, len(self.lines))
        polys = [[move(a, b), move(c, b), move(c, d), move(a, d)] for _, a, b, c, d in lines]
        return LineResult(
            rec_texts=[line[0] for line in lines], rec_polys=polys, rec_scores=[score] * len(lines), **more
        )

    def read(self):
        return [(block.label, block.text) for block in self.result().labels(self.image).blocks]


def article():
    """The paragraphs of both columns end at the same height, where a plain XY-cut would go across."""
    sheet = Sheet()
    texts = [
        sheet.put(30, 15, "Journal of Rivers"),
        sheet.put(150, 60, "2.1 Water under the Bridges", bold=1),
    ]
    for x in (30, 250):
        texts += [sheet.paragraph(x, 100, 200, 5), sheet.paragraph(x, 196, 200, 5, end="." * (x > 30))]
    texts += [sheet.paragraph(30, 310, 420, 3), sheet.put(235, 520, "7")]
    return sheet, texts


def test_columns_titles_and_furniture():
    sheet, texts = article()
    blocks = sheet.result().labels(sheet.image).blocks
    assert [block.text for block in blocks] == texts
    assert [block.label for block in blocks] == ["header", "title", *["text"] * 5, "page_number"]
    assert blocks[1].level == 3
    assert [index for index, block in enumerate(blocks) if block.merges] == [4]
    assert blocks[-1].box == pytest.approx((488, 929, 506, 955), abs=2)


def test_a_line_that_runs_across_the_gutter_is_cut():
    sheet, texts = article()
    for y in (116, 132, 212):
        left, right = (line for line in sheet.lines if line[2] == y)
        sheet.lines = [line for line in sheet.lines if line[2] != y]
        sheet.lines.append((f"{left[0]} {right[0]}", *left[1:3], *right[3:]))
    assert [text for _, text in sheet.read()] == texts


def test_a_skewed_scan_keeps_its_order():
    sheet, texts = article()
    cos, sin = np.cos(np.radians(2)), np.sin(np.radians(2))
    image = sheet.image.rotate(2, Image.Resampling.BICUBIC, center=(0, 0), fillcolor="white")
    result = sheet.result(move=lambda x, y: (x * cos + y * sin, y * cos - x * sin))
    assert [block.text for block in result.labels(image).blocks] == texts


@pytest.mark.parametrize("how", ["in the lines", "by the preprocessor"])
def test_a_turned_page_has_its_boxes_on_the_stored_image(how):
    sheet, texts = article()
    upright = sheet.result().labels(sheet.image).blocks
    if how == "in the lines":
        result = sheet.result(move=lambda x, y: (560 - y, x))
    else:
        result = sheet.result(doc_preprocessor_res={"angle": 90})
    blocks, tags, *_ = result.labels(sheet.image.rotate(-90, expand=True))
    assert [block.text for block in blocks] == texts and tags == ("rotated",)
    assert [b.box for b in blocks] == [(1000 - d, a, 1000 - b, c) for a, b, c, d in (u.box for u in upright)]


def test_an_unwarped_page_keeps_its_text_and_loses_its_boxes():
    sheet, texts = article()
    result = sheet.result(doc_preprocessor_res={"model_settings": {"use_doc_unwarping": True}})
    blocks, tags, *_ = result.labels(sheet.image)
    assert [(block.text, block.box) for block in blocks] == [(text, None) for text in texts]
    assert tags == ("no boxes",)


def test_an_illegible_page_is_refused_and_a_speck_is_not():
    sheet, _ = article()
    with pytest.raises(InputError, match=r"confidence 0\.65"):
        sheet.result(score=0.65).labels(sheet.image)
    speck = Sheet()
    speck.put(200, 200, "1")
    assert speck.result(score=0.6).labels(speck.image).blocks == ()


def test_a_dirty_blank_scan_has_no_figure():
    pixels = np.where(np.random.default_rng(0).random((800, 600)) < 0.002, 30, 235).astype(np.uint8)
    pixels[:10] = pixels[:, :12] = 20
    assert Sheet().result().labels(Image.fromarray(pixels).convert("RGB")).blocks == ()


@pytest.mark.parametrize("ruled", [False, True])
def test_tables_are_read_by_rows(ruled):
    sheet, rows = (
        Sheet(),
        [["Name", "Size", "Town"], ["a<b", "12", "Bern"], ["Eve", "", "Linz"], ["Max", "7", "Ulm"]],
    )
    before = sheet.paragraph(30, 80, 420, 3)
    for down, row in enumerate(rows):
        for across, text in enumerate(row):
            if text:
                sheet.put(66 + 110 * across, 154 + 22 * down, text)
            if ruled:
                x, y = 60 + 110 * across, 150 + 22 * down
                sheet.draw.rectangle((x, y, x + 110, y + 22), outline="black")
    html = "".join("<tr>" + "".join(f"<td>{text}</td>" for text in row) + "</tr>" for row in rows)
    assert sheet.read() == [("text", before), ("table", f"<table>{html}</table>".replace("a<b", "a&lt;b"))]


def test_a_figure_takes_its_axis_labels_and_leaves_its_caption():
    sheet = Sheet()
    before = sheet.paragraph(30, 80, 420, 3)
    sheet.draw.line([(100 + 10 * i, sheet.rng.randint(170, 290)) for i in range(26)], "black", 2)
    sheet.put(220, 296, "time")
    caption = sheet.put(150, 325, "Figure 2: The level of the river")
    items = [sheet.put(40, 370 + 16 * i, text) for i, text in enumerate(["- one stone", "- two stones"])]
    expected = [
        ("text", before),
        ("image", ""),
        ("image_caption", caption),
        *(("list_item", i) for i in items),
    ]
    assert sheet.read() == expected


@pytest.mark.parametrize(
    ("lines", "joined"),
    [
        (["an esti-", "mate of"], "an estimate of"),
        (["a well-", "known one"], "a well-known one"),
        (["state-of-", "the-art"], "state-of-the-art"),
        (["non-", "Gaussian", "pages 3-", "5"], "non-Gaussian pages 3-5"),
        (["a -", "b"], "a - b"),
        (["中文", "换行"], "中文换行"),
    ],
)
def test_hyphens(lines, joined):
    assert join_lines(lines, compounds="it is well-known") == joined


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(st.tuples(*[st.integers(0, 110)] * 2, st.integers(0, 90), st.integers(0, 20)), max_size=20))
def test_every_line_ends_up_in_one_block(boxes):
    polys = [[(x, y), (x + w, y), (x + w, y + h), (x, y + h)] for x, y, w, h in boxes]
    texts = [f"word{index}z" for index in range(len(boxes))]
    result = LineResult(rec_texts=texts, rec_polys=polys, rec_scores=[1] * len(boxes))
    blocks = result.labels(Image.new("RGB", (200, 130), "white")).blocks
    assert all(sum(block.text.count(text) for block in blocks) == 1 for text in texts)


CUT = "This paragraph is long enough, and it stops in the"
TWO, THREE = (f"<table><tr>{'<td>a</td>' * count}</tr></table>" for count in (2, 3))
NUMBER, LOW, HIGH = Block("page_number", "1"), (100, 500, 900, 900), (100, 100, 900, 400)


@pytest.mark.parametrize(
    ("first", "second", "linked"),
    [
        (
            [Block("text", CUT), NUMBER],
            [Block("header", "x"), Block("image"), Block("text", "middle.")],
            (0, 2),
        ),
        ([Block("text", CUT * 3)], [Block("text", "Alps.")], (0, 0)),
        ([Block("text", "这一段文字" * 8)], [Block("text", "还没有结束。")], (0, 0)),
        ([Block("text", CUT + ".")], [Block("text", "another")], None),
        ([Block("text", CUT)], [Block("title", "Next"), Block("text", "middle.")], None),
        ([Block("table", TWO, LOW), NUMBER], [Block("table", TWO, HIGH)], (0, 0)),
        ([Block("table", TWO)], [Block("image_caption", "Table 1 (continued)"), Block("table", TWO)], (0, 1)),
        ([Block("table", TWO)], [Block("image_caption", "Table 2"), Block("table", TWO)], None),
        ([Block("table", TWO, LOW)], [Block("table", THREE, HIGH)], None),
        ([Block("table", TWO, HIGH)], [Block("table", TWO, HIGH)], None),
    ],
)
def test_links_between_pages(first, second, linked):
    pages = [row_blocks(row) for row in link_pages([row_of(first, 1), row_of(second, 2)])]
    found = [i for i, b in enumerate(pages[0]) if b.continues] + [
        i for i, b in enumerate(pages[1]) if b.appends
    ]
    assert tuple(found) == (linked or ())


def row_of(blocks, number, document="a"):
    return page_row(Image.new("RGB", (1, 1)), blocks, "a", "test", document=document, number=number)


def test_only_neighbours_are_linked():
    page, lost = [Block("text", CUT.lower())], Dropped("a", "damaged")
    items = [row_of(page, 1), lost, row_of(page, 3), row_of(page, 4, "b"), row_of(page, 6, "b")]
    assert [item if item is lost else row_blocks(item) for item in link_pages(items)] == [
        item if item is lost else tuple(page) for item in items
    ]


def test_halves_with_a_figure_between_them_are_chained():
    halves = [
        Block("text", CUT, (50, 500, 480, 900)),
        Block("image"),
        Block("text", "end.", (520, 400, 950, 500)),
    ]
    first, _, second = link_columns(halves)
    assert first.continues and second.appends and not second.merges
