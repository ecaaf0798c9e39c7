import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ucr.document import Block, Document, figure_crops, get_dialect
from ucr.document.dialects.hpd import Hpd, branches

HPD = get_dialect("hpd")
BOX = (10, 20, 30, 40)
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)

plain = st.builds(
    Block,
    st.sampled_from(["text", "title", "image", "list_item", "table", "page_number"]),
    st.text("ab Z9.,<>&$\\[]|#\n中", max_size=20).map(str.strip),
    st.none() | st.tuples(*[st.integers(0, 1000)] * 4),
    st.none() | st.integers(1, 7),
    merges=st.booleans(),
)
links = st.sampled_from([{}, {"continues": True}, {"appends": True}])
documents = st.lists(st.lists(st.builds(lambda b, k: replace(b, **k), plain, links), max_size=6), max_size=3)


def official(raw):
    return Document.from_raw(raw, "hpd").to_markdown("official")


@seeded
@given(documents, st.sampled_from([HPD, Hpd(before_box="")]))
def test_what_is_written_is_read_back(pages, writer):
    assert [list(page.blocks) for page in Document.from_raw(writer.write(pages), "hpd").pages] == pages


@seeded
@given(documents)
def test_splicing_the_branches_gives_the_serial_text(pages):
    layout, *children = branches(text := HPD.write(pages))
    assert children == [f"<CHILD>{block.text}" for page in pages for block in page if block.text]
    assert "".join(a + b for a, b in zip(layout.split("<FORK>"), [*children, ""], strict=True)) == text


@seeded
@given(st.lists(st.sampled_from([*HPD.tokens, *"[], \n-9", "text", "cross_", "<LEVEL", "<MERGE>", "WORD"])))
def test_any_output_is_read(pieces):
    document = Document.from_raw(raw := "".join(pieces), "hpd")
    assert sum(len(page.blocks) for page in document.pages) >= len(re.findall("(?<![ >])<BLOCK>", raw))
    document.to_markdown(), document.to_markdown("official")


def test_a_plain_page_is_written_as_the_released_model_writes_it():
    blocks = [Block("image", box=BOX), Block("equation", "$$ a < b $$", BOX)]
    expected = "<BLOCK>image [10, 20, 30, 40]<BLOCK>equation [10, 20, 30, 40]<CHILD>\\[\na < b\n\\]"
    assert HPD.write_page(blocks) == expected


def test_loose_spelling_and_the_vendors_labels_are_read():
    raw = (
        "lead\n<BLOCK> doc_title\n[ 10,20 , 30,40 ] <CHILD> A\n<BLOCK>table_caption[10,20,30,4000]B<|im_end|>"
    )
    assert Document.from_raw(raw, "hpd").pages[0].blocks == (
        Block("text", "lead"),
        Block("title", "A", BOX, level=1),
        Block("image_caption", "B", (10, 20, 30, 1000)),
    )


@pytest.mark.parametrize(
    ("label", "content", "expected"),
    [
        ("title", "No marks", "No marks"),
        ("chart", "1 2 3", ""),
        ("seal", "Seal", ""),
        ("text", "kept<FORK>cut", "kept"),
        ("text", "[Non-Text]", ""),
        ("text", "The image is too blurry to read.", ""),
        ("equation", "\\[\na \\tag{1}", "\\[\na \\tag{1}\n\\]"),
        ("table", "<table><tr><td>a", "<table><tr><td>a</table>"),
    ],
)
def test_official_markdown(label, content, expected):
    raw = f"<BLOCK>{label} [1, 2, 3, 4]<CHILD>{content}<BLOCK>image [1, 2, 3, 4]<BLOCK>text<CHILD>End"
    assert official(raw) == f"{expected}\n\nEnd".strip()
    assert not figure_crops(Document.from_raw(raw, "hpd"), "official")
