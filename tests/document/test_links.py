"""DocTags with links: the model marks a first half, and the document says where it goes on."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from ucr.document import Block, Document, get_dialect

LINKED, PLAIN = get_dialect("doctags-links"), get_dialect("doctags")
LOW, HIGH = (100, 800, 900, 880), (100, 140, 900, 200)
TABLE = "<table><tr><td>a</td><td>b</td></tr></table>"
CUT = Block("text", "It was named by", LOW, continues=True)
REST = Block("text", "Ada in 1843.", HIGH)


def document(*pages):
    return Document.from_raw(LINKED.write(pages), "doctags-links")


def test_links_round_trip():
    item = Block("list_item", "- An item that", LOW, level=1, continues=True)
    blocks = (Block("table", TABLE, HIGH, appends=True), CUT, REST, item)
    assert LINKED.parse_page(LINKED.write_page(blocks)) == blocks


@given(
    st.lists(
        st.sampled_from(
            [
                *LINKED.variants,
                *LINKED.variants.values(),
                "<text>",
                "</text>",
                "<list_item>",
                "</list_item>",
                "<code>",
                "<loc_1>",
                "<fcel>",
                "a",
            ]
        )
    )
)
def test_a_mark_changes_nothing_but_links(pieces):
    plain = PLAIN.parse_page("".join(LINKED.variants.get(piece, piece) for piece in pieces))
    assert (
        tuple(replace(x, continues=False, appends=False) for x in LINKED.parse_page("".join(pieces))) == plain
    )


def test_a_marked_paragraph_or_item_goes_on_past_the_furniture():
    footer, header = Block("footer", "7", (480, 940, 520, 960)), Block("header", "Page 8", (100, 40, 300, 60))
    joined = document([CUT, footer], [header, REST])
    assert joined.to_markdown() == "It was named by Ada in 1843.\n"
    assert [x["inferred"] for x in joined.to_dict()["joined"][0]] == [False, False]
    item = replace(CUT, label="list_item", text="- It was named by")
    assert document([item], [REST]).to_markdown() == "- It was named by Ada in 1843.\n"
    assert document([replace(CUT, continues=False)], [REST]).to_dict()["joined"] == []


def test_a_mark_that_no_break_or_paragraph_follows_is_dropped():
    title, below = Block("title", "Next", HIGH, level=2), replace(REST, box=(100, 890, 900, 930))
    for pages in ([[CUT, below], [REST]], [[CUT], [title, REST]], [[CUT], [], [REST]], [[CUT]]):
        found = document(*pages)
        assert not any(x.continues or x.appends for page in found.pages for x in page.blocks)


def test_a_marked_table_joins_only_one_that_ends_the_page_before():
    first, rest = Block("table", TABLE, LOW), Block("table", TABLE, HIGH, appends=True)
    assert document([first], [rest]).pages[1].blocks[0].appends
    assert document([first], [REST], [rest]).to_dict()["joined"] == []


def test_a_mark_joins_no_two_whole_sentences():
    for start, rest, joins in [("It ends (here).", "Ada came.", 0), ("As in fig.", "two, it rose.", 1)]:
        found = document([replace(CUT, text=start)], [replace(REST, text=rest)])
        assert len(found.to_dict()["joined"]) == joins
