"""DocTags as Docling itself writes them, with elements inside one another."""

import pytest

from ucr.document import Block, Document, get_dialect

LOC = "<loc_5><loc_10><loc_15><loc_20>"
BOX = (10, 20, 30, 40)
located = pytest.mark.parametrize("loc", [LOC, ""], ids=["located", "bare"])


def markdown(body, loc=LOC):
    raw = f"<doctag>{body}\n</doctag>".replace("@", loc)
    return Document.from_raw(raw, "doctags").to_markdown().removesuffix("\n")


def items(tag, *texts):
    return f"<{tag}>" + "".join(f"<list_item>{text}</list_item>\n" for text in texts) + f"</{tag}>"


@located
def test_a_nested_list_is_no_item(loc):
    inner = items("ordered_list", "@b", items("unordered_list", "@c"), "@d")
    assert markdown(items("ordered_list", "@a", inner, "@e"), loc) == (
        "1. a\n    1. b\n        - c\n    2. d\n2. e"
    )


def test_a_page_break_in_a_list_is_no_item():
    assert markdown(items("unordered_list", "@a", "<page_break>", "@b")) == "- a\n- b"


@pytest.mark.parametrize(
    ("texts", "written"),
    [
        (["7. a", "b"], "7. a\n8. b"),
        (
            ["Ask", "A. Smith", "2.5 litres", "Stir", "Wait"],
            "1. Ask\n2. A. Smith\n3. 2.5 litres\n4. Stir\n5. Wait",
        ),
        (["A. One", "B. Two"], "- A. One\n- B. Two"),
        (
            ["1. One", "1.1. In", "1.1.1 Deep", "2) Two"],
            "1. One\n    - 1.1. In\n        - 1.1.1 Deep\n2) Two",
        ),
        (["1. One", "1a) In", "[4] Cited"], "1. One\n    - 1a) In\n    - [4] Cited"),
    ],
)
def test_only_items_without_a_marker_are_numbered(texts, written):
    assert markdown(items("ordered_list", *(f"@{text}" for text in texts))) == written


@located
def test_an_inline_group_is_one_paragraph(loc):
    runs = "<text>Call</text>\n<code><_unknown_>f()</code>\n<text>for</text>\n"
    runs += "<formula>a ^ 2</formula>\n<text>.</text>"
    inline, written = f"<inline>@{runs}\n</inline>", "Call f() for $a ^ 2$."
    assert markdown(inline, loc) == markdown(f"<text>@{inline}</text>", loc) == written
    assert markdown(items("ordered_list", inline, "@b"), loc) == f"1. {written}\n2. b"
    assert markdown(f"<title>{inline}</title>", loc) == f"# {written}"
    assert get_dialect("doctags").parse_page(f"<text>{inline}</text>".replace("@", LOC))[0].box == BOX


@located
def test_elements_in_cells_stay_in_their_table(loc):
    inner = "<otsl>@<fcel>e<fcel>f<nl></otsl>"
    cells = f"<fcel><text>@a</text>\n<text>@b</text><fcel>{items('unordered_list', '@c', '@d')}<nl>"
    assert markdown(f"<otsl>@{cells}<fcel>{inner}<fcel>a <nl> or <title> tag<nl></otsl>", loc).split(
        "\n"
    ) == [
        "<table>",
        "<tr><td>a b</td><td>c d</td></tr>",
        "<tr><td>e f</td><td>a &lt;nl&gt; or &lt;title&gt; tag</td></tr>",
        "</table>",
    ]


@located
def test_a_caption_may_stand_before_the_cells(loc):
    written = markdown("<otsl>@<caption>@Sums</caption><fcel>1<nl><footnote>@Note</footnote></otsl>", loc)
    assert sorted(written.split("\n\n")) == ["<table>\n<tr><td>1</td></tr>\n</table>", "> Note", "Sums"]


def test_a_table_without_an_end_tag_does_not_swallow_the_page():
    assert (
        markdown("<otsl>@<fcel>1<nl><text>@After</text><otsl>@<fcel>2<nl></otsl>").count("</table>\n\nAfter")
        == 1
    )


@located
@pytest.mark.parametrize("tag", ["text", "title", "list_item", "caption", "section_header_level_1"])
@pytest.mark.parametrize(
    "prose",
    ["Put <form> and <code>x</code> here", "A <title> or <text> tag", "<nl> ends a row, <fcel> a cell"],
)
def test_prose_may_name_our_tags(loc, tag, prose):
    (block,) = get_dialect("doctags").parse_page(f"<{tag}>{loc}{prose}</{tag}>")
    assert block.text.removeprefix("- ") == prose


def test_rare_elements_leave_no_tag_in_the_text():
    body = "<reference>@Ada 1843</reference><handwritten_text>@Seen<rec_3></handwritten_text>"
    assert get_dialect("doctags").parse_page(body.replace("@", LOC)) == (
        Block("ref_text", "Ada 1843", BOX),
        Block("text", "Seen", BOX),
    )
    assert markdown("<checkbox_unselected>@☒ Tour</checkbox_unselected>") == "☒ Tour"


def test_a_key_stands_with_the_values_that_it_links():
    cells = "<key_0>@Name:<link_3></key_0><key_1>@Paid<link_2></key_1><checkbox_2>@yes</checkbox_2>"
    cells += "<value_3>@Ada<link_0></value_3><value_4>@Alone</value_4>"
    region = f"<key_value_region>@{cells}</key_value_region>"
    assert markdown(region) == "Name: Ada\n\nPaid: yes\n\nAlone"


@pytest.mark.parametrize(
    ("language", "named"), [("C++", "c++"), ("unknown", ""), ("mermaid", ""), ("a`\n", "")]
)
def test_the_language_of_code_reaches_the_fence(language, named):
    assert markdown(f"<code>@<_{language}_>x</code>") == f"```{named}\nx\n```"


@pytest.mark.parametrize("loop", ["<unordered_list><list_item>", "<inline>", "<group>"])
def test_endless_nesting_loses_no_word(loop):
    assert markdown(loop * 3000 + "word").endswith("word")
