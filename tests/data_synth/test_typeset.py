from hashlib import sha256
from itertools import islice, pairwise
from random import Random

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from data_synth.typeset import Printing, Volume, seeded_volume
from data_synth.typeset.content import nano_content
from ink import assert_boxes_hold_all_ink
from ucr import Block, Document, Page
from ucr.document.blocks import FURNITURE
from ucr.document.markdown.grouping import group_blocks
from ucr.document.markdown.reading import read_markdown
from ucr.document.tables import join_rows, read_table
from ucr.metrics import edit_distance
from ucr.nano import pages as nano

NANO = Printing(style="nano")


def pages_of(volume):
    return [Page(number, sheet.blocks) for number, sheet in enumerate(volume, start=1)]


def content(label, texts):
    """What must survive typesetting, however it was cut."""
    if label == "table":
        rows = join_rows([read_table(text) for text in texts])
        return [[(cell.html, cell.colspan, cell.rowspan) for cell in row.cells] for row in rows]
    return "".join("".join(texts).split())


def assert_rejoins(blocks, printing, name):
    volume = Volume(name, blocks, printing)
    raw = Document(tuple(pages_of(volume))).to_raw()  # through the dialect, as a model would learn it
    groups = group_blocks(Document.from_raw(raw).pages, join_titles=False)
    assert not volume.refused
    assert [
        (g.first.level, content(g.first.label, g.texts)) for g in groups if g.first.label not in FURNITURE
    ] == [(b.level if b.label == "title" else None, content(b.label, [b.text])) for b in blocks]


@given(st.integers(0, 10**6))
@settings(max_examples=30)
def test_cut_nano_blocks_rejoin_to_their_source(seed):
    assert_rejoins(list(islice(nano_content(Random(seed)), 30)), NANO, str(seed))


def test_blocks_longer_than_a_page():
    size, printing = 300, NANO
    rows = "".join(f"<tr><td>{n}</td><td>a</td><td>b</td></tr>" for n in range(size // 4))
    table = f"<table><tr><th>x</th><th>y</th><th>z</th></tr>{rows}</table>"
    text = " ".join(f"word{n}" for n in range(size))
    assert_rejoins(
        [Block("title", "Long", level=1), Block("text", text), Block("table", table)], printing, "x"
    )


def test_all_ink_lies_in_tight_boxes_that_do_not_overlap():
    for sheet in seeded_volume("0", 60, Printing(style="nano", rotated_share=0.3, repeated_share=0.3)):
        assert_boxes_hold_all_ink(sheet)


def test_a_seed_gives_the_pages_that_the_committed_model_was_trained_on():
    digest, printing = (
        sha256(),
        Printing(style="nano", blank_share=0.05, rotated_share=0.1, repeated_share=0.2),
    )
    for sheet in seeded_volume("typeset/nano/0/0", 60, printing):
        blocks = [(b.label, b.text, b.box, b.level, b.continues, b.appends) for b in sheet.blocks]
        digest.update(repr((blocks, sheet.tags)).encode() + sheet.render()[0].tobytes())
    assert digest.hexdigest()[:16] == "1a786fd9893d7c38"  # as the first release gave


def test_the_nano_mix():
    printing = Printing(style="nano", blank_share=0.03, rotated_share=0.02)
    sheets = list(seeded_volume("mix", 400, printing))
    pages = [sheet.blocks for sheet in sheets]
    cuts = [(bool(a and a[-1].continues), bool(b and b[0].appends)) for a, b in pairwise([*pages, ()])]
    assert all(continues == appends for continues, appends in cuts)
    assert sum(continues for continues, _ in cuts) >= len(cuts) / 5
    blocks = [block for page in pages for block in page]
    assert {b.label for b in blocks if b.appends} == {"text", "table"}
    assert {(b.label, b.level) for b in blocks} >= {("image", None), ("title", 1), ("title", 2), ("title", 3)}
    tables = [read_table(block.text).rows for block in blocks if block.label == "table"]
    assert min(min(len(rows), *(len(row.cells) for row in rows)) for rows in tables) == 3
    assert {tag for sheet in sheets for tag in sheet.tags} == {"blank", "repeated", "rotated"}
    texts = [" ".join(block.text for block in page) for page in pages]
    copies = [edit_distance(texts[i - 1], texts[i]) for i, s in enumerate(sheets) if "repeated" in s.tags]
    assert 0 < max(copies) < 0.2


def test_the_reading_aids_find_each_glyph_where_it_is_drawn():
    for sheet in seeded_volume("aids", 40, Printing(style="nano", repeated_share=0.3)):
        cells = np.array(sheet.render()[0]).reshape(nano.ROWS, 16, nano.COLUMNS, 8).transpose(0, 2, 1, 3)
        for block in sheet.blocks:
            assert bool(nano.runs(block)) == (block.label != "image")
            for start, text, where in nano.runs(block):
                assert block.text[start:].startswith(text)
                for character, cell in zip(text, where, strict=False):
                    drawn = cells[divmod(cell, nano.COLUMNS)][1:-1]  # without a table's rules
                    assert any((drawn == glyphs[ord(character), 1:-1]).all() for glyphs in nano.atlas())


def test_what_the_grid_cannot_show_is_named_or_typewritten():
    volume = Volume("own", read_markdown("Fine.\n\n$$ a $$\n\nIf $x_1$.\n\n中\n"), NANO)
    assert [block.text for block in pages_of(volume)[0].blocks] == ["Fine."]
    assert [reason[19:] for _, reason in volume.refused] == ["no formulas"] * 2 + ["only ASCII, and not '中'"]
    (page,) = pages_of(Volume("own", [Block("code", "  it’s\n\n\n\nb")], NANO))
    assert (page.blocks[0].text, page.blocks[0].box[3]) == ("  it's\n\nb", 1000 * 4 // nano.ROWS)


LABELS = st.sampled_from(["text", "title", "list_item", "code", "table", "equation", "image_caption"])
PARTS = ["a", "word ", "\n", "  ", "x" * 70, "$", "中", "<tr>", "<td>", "<th rowspan=3>", "<td colspan=9>"]
TEXTS = st.lists(st.sampled_from(PARTS), max_size=60).map("".join)


@given(st.lists(st.builds(Block, LABELS, TEXTS, level=st.integers(1, 9)), max_size=8))
@example([Block("title", "x " * 400, level=1), Block("list_item", "y " * 400), Block("code", "z\n" * 40)])
def test_any_block_is_drawn_on_the_page_or_refused(blocks):
    volume = Volume("any", blocks, NANO)
    pieces = [block for page in pages_of(volume) for block in page.blocks]
    assert all(0 < b.box[0] < b.box[2] < 1000 and 0 < b.box[1] < b.box[3] < 1000 for b in pieces)
    refused = [id(block) for block, _ in volume.refused]
    kept = [b.text for b in blocks if id(b) not in refused and b.label != "table"]
    assert content("text", [b.text for b in pieces if b.label != "table"]) == content("text", kept)
