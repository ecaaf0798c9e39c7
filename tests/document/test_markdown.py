import json
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ucr.document import Block, Document, Page, figure_crops

LEFT, RIGHT = (100, 700, 480, 900), (520, 100, 900, 300)
CUT = "This paragraph is long enough, and it stops in"


def document(*pages, dialect="unlimited-2"):
    return Document(tuple(Page(n, tuple(blocks)) for n, blocks in enumerate(pages, 1)), dialect=dialect)


def clean(*pages, dialect="unlimited-2"):
    return document(*pages, dialect=dialect).to_markdown().removesuffix("\n")


def test_official_converter_cases(shared_data):
    folder = shared_data / "models/v2"
    cases = [(c["raw"], c["markdown"]) for c in json.loads((folder / "converter_cases.json").read_bytes())]
    for path in folder.glob("outputs/*.md"):
        cases.append((path.with_suffix(".raw.txt").read_text("utf-8"), path.read_text("utf-8")))
    assert len(cases) == 18
    for raw, markdown in cases:
        assert Document.from_raw(raw).to_markdown("official") == markdown


def test_official_v1_is_the_form_of_the_model_card():
    raw = (
        "<|det|>title [1, 2, 3, 4]<|/det|>Rivers \n<|det|>image [1, 5, 3, 9]<|/det|>\n"
        "<|det|>list [1, 2, 3, 4]<|/det|>\n<|det|>text [1, 2, 3, 4]<|/det|>one  \n\n  two \\coloneqq"
    )
    document = Document.from_raw(raw, "unlimited-1")
    assert document.to_markdown("official") == "Rivers\n\none\n  two \\coloneqq"
    twice = Document.from_raw(f"<PAGE>{raw}\n<PAGE>{raw}", "unlimited-1").to_markdown("official")
    assert twice == "\n\n".join(
        f"Rivers\n\n![](page{n}_1_5_3_9.jpg)\n\none\n  two \\coloneqq" for n in (1, 2)
    )


def test_deepseek_writes_markdown_inside_its_blocks():
    blocks = [
        ("title", "# Water"),
        ("sub_title", "### Rivers"),
        ("image", ""),
        ("image_caption", "<center>Figure 1</center>"),
        ("text", "one\n\ntwo \\quad (b)"),
        ("equation", "\\[ x = 1 \\quad (2.1) \\]"),
    ]
    raw = "".join(
        f"<|ref|>{label}<|/ref|><|det|>[[1, 2, 3, 4]]<|/det|>\n{text}\n\n" for label, text in blocks
    )
    document = Document.from_raw(raw, "unlimited-1")
    assert document.to_markdown().startswith("# Water\n\n### Rivers\n\n![](page1_1_2_3_4.jpg)\n\nFigure 1\n")
    wanted = "# Water\n\n### Rivers\n\nFigure 1\n\none\n\ntwo \\quad (b)\n\n\\[x = 1\\]"
    assert document.to_markdown("official") == wanted


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("book_page", "tree example:\n"),
        ("slide_equation", "{n + 1} + C $$\n"),
        ("slide_table", "<td>D</td></tr>\n</table>\n"),
    ],
)
def test_real_truncated_outputs(shared_data, name, ending):
    raw = (shared_data / f"models/v1/outputs/{name}.prefix.txt").read_text("utf-8")
    assert Document.from_raw(raw, "unlimited-1").to_markdown().endswith(ending)


def test_official_joins_tables_without_their_wrappers():
    head = "<thead><tr><th>A</th></tr></thead>"
    pages = [
        [Block("table", f'<table border="1">{head}<tr><td>1</td></tr></table>')],
        [Block("table", "no rows", appends=True)],
        [Block("table", f"<table>{head}<tr><td>2</td></tr></table>", appends=True)],
    ]
    assert document(*pages).to_markdown("official") == (
        '<table border="1"><tr><th>A</th></tr><tr><td>1</td></tr><tr><td>2</td></tr></table>\n\nno rows'
    )


def test_clean_writes_each_kind_of_block():
    blocks = [
        Block("header", "Page 7 of 9"),
        Block("title", "Two\nlines", level=9),
        Block("text", r"Both \( a_1 \) and $ b^* $ cost $5 or $6 [1]."),
        Block("list_item", "1. one", level=1),
        Block("list_item", "- deep", level=3),
        Block("text", "• dot"),
        Block("equation", "\\[\nx<y\n\\]"),
        Block("code", "```\n<b>"),
        Block("table", "<table><tr><td onclick='x'>km$^{2}$ if $a<b$</td></tr></table>"),
        Block("text", "[Non-Text]"),
        Block("page_footnote", "$^{1}$A\nnote"),
        Block("page_number", "7"),
    ]
    assert clean(blocks).split("\n\n") == [
        "###### Two lines",
        r"Both $a_1$ and $b^*$ cost \$5 or \$6 [1].",
        "1. one\n    - deep\n- dot",
        "$$ x< y $$",
        "````\n```\n<b>\n````",
        "<table>\n<tr><td>km<sup>2</sup> if $a&lt;b$</td></tr>\n</table>",
        "> <sup>1</sup>A\n> note",
    ]


@pytest.mark.parametrize(
    ("start", "rest", "joined"),
    [
        ("required to", "prefill", "required to prefill"),
        ("an exam-", "ple", "an example"),
        ("an exam\xad", "ple", "an example"),
        ("well-known and well-", "known", "well-known and well-known"),
        ("state-of-", "the art", "state-of-the art"),
        ("state-", "of-the-art", "state-of-the-art"),
        ("Navier-", "Stokes", "Navier-Stokes"),
        ("mit unterschiedli-", "chem Rand", "mit unterschiedlichem Rand"),
        ("die „Über-", "deckung“", "die „Überdeckung“"),
        ("die Zariski-Topo-", "logie", "die Zariski-Topologie"),
        ("die Ein-", "und Ausgabe", "die Ein- und Ausgabe"),
        ("in n-", "hexane", "in n-hexane"),
        ("an X-", "ray", "an X-ray"),
        ("a 3-", "fold", "a 3-fold"),
        ("a two-", "fold", "a two-fold"),
        ("a mani-", "fold", "a manifold"),
        ("a self-", "contained", "a self-contained"),
        ("a self-", "ish", "a selfish"),
        ("a well-", "known", "a well-known"),
        ("an un-", "known", "an unknown"),
        ("a cross-", "section", "a cross-section"),
        ("a cross-", "ing", "a crossing"),
        ("rule-", "based", "rule-based"),
        ("follow-", "up", "follow-up"),
        ("anti-", "icing", "anti-icing"),
        ("real-", "time", "real-time"),
        ("some-", "time", "sometime"),
        ("six-", "teen", "sixteen"),
        ("twofold or two-", "fold", "twofold or twofold"),
        ("the tem-", "perature", "the temperature"),
        ("a dash -", "so", "a dash - so"),
        ("人工智", "能", "人工智能"),
        ("한국어", "문서", "한국어 문서"),
    ],
)
def test_clean_joins_with_the_right_space_and_hyphen(start, rest, joined):
    first = [Block("text", start, continues=True), Block("footer", "1")]
    assert clean(first, [Block("text", rest, appends=True)]) == joined


@pytest.mark.parametrize(
    ("pages", "paragraphs"),
    [
        ("a+ | +b c | +d", ["a b", "c d"]),  # the mark of c is missing
        ("a+ | b | c | +d", ["a", "b", "c d"]),  # and that of a is false
        ("a | +b | +c", ["a b c"]),
        ("a+ b | +c", ["a c", "b"]),  # b stands below the cut, as a note does
        ("a+ | | +b", ["a b"]),
        ("a+ | +b c +d", ["a b", "c", "d"]),  # no break comes before d
    ],
)
def test_clean_never_moves_a_second_half_to_an_earlier_paragraph(pages, paragraphs):
    def block(word):
        return Block("text", word.strip("+"), continues=word.endswith("+"), appends=word.startswith("+"))

    assert clean(*(map(block, page.split()) for page in pages.split("|"))).split("\n\n") == paragraphs


def test_clean_joins_tables_and_drops_the_repeated_header():
    first, second = (f"<table><tr><td>N</td></tr><tr><td>{n}</td></tr></table>" for n in (1, 2))
    markdown = clean([Block("table", first)], [Block("table", second, appends=True)])
    assert markdown == "<table>\n<tr><td>N</td></tr>\n<tr><td>1</td></tr>\n<tr><td>2</td></tr>\n</table>"


@pytest.mark.parametrize(
    ("pages", "joined"),
    [
        ([[Block("text", CUT, LEFT), Block("text", "the middle", RIGHT)]], True),
        ([[Block("text", CUT), Block("page_footnote", "1 Note")], [Block("text", "the middle")]], True),
        ([[Block("text", CUT, LEFT), Block("text", "the middle", LEFT)]], False),
        ([[Block("text", CUT)], [Block("equation", "x"), Block("text", "the middle")]], False),
        ([[Block("text", CUT)], [], [Block("text", "the middle")]], False),
        ([[Block("text", CUT)], [Block("text", "The middle")]], False),
        ([[Block("text", CUT)], [Block("text", "Europe's middle")]], True),
        ([[Block("text", CUT + " der")], [Block("text", "Menge middle")]], True),
        ([[Block("text", CUT + " Hausdorff-")], [Block("text", "Raum middle")]], True),
        ([[Block("text", CUT + " Europe")], [Block("text", "Asia's middle")]], False),
        ([[Block("text", "人工智能" * 10)], [Block("text", "技术 middle")]], True),
        ([[Block("text", "人工智能" * 10 + "。")], [Block("text", "技术 middle")]], False),
        ([[Block("list_item", f"- {CUT}")], [Block("text", "the middle")]], True),
        ([[Block("text", CUT)], [Block("text", "b) the middle")]], False),
        ([[Block("text", CUT + ".")], [Block("text", "the middle")]], False),
    ],
)
def test_cut_paragraphs_are_joined_on_clear_evidence(pages, joined):
    paragraph = clean(*pages, dialect="doctags").split("\n")[0]
    assert paragraph.endswith("middle") == joined
    assert not clean(*pages, dialect="unlimited-2").split("\n")[0].endswith("middle")


def test_nothing_is_joined_over_a_gap_and_failed_pages_leave_a_note():
    start, rest = (Block("text", CUT),), (Block("text", "the middle"),)
    assert Document((Page(1, start), Page(3, rest)), dialect="doctags").to_markdown() == (
        f"{CUT}\n\nthe middle\n"
    )
    pages = (Page(4, start, status="truncated"), Page(5, rest), Page(6, status="unreadable"))
    assert Document(pages, dialect="doctags").to_markdown().strip().split("\n\n") == [
        CUT,
        "> **Page 4 is incomplete: the model looped or reached its token limit.**",
        "the middle",
        "> **Page 6 is missing: it could not be rendered.**",
    ]


def test_the_crops_are_the_figures_that_are_linked():
    blocks = (Block("image", box=(5, 5, 5, 9)), Block("image", box=(1, 2, 3, 4)), Block("image"))
    parsed = Document((Page(9, blocks),), dialect="unlimited-1")
    assert figure_crops(parsed) == [("page9_1_2_3_4.jpg", 9, (1, 2, 3, 4))]
    assert parsed.to_markdown(figures="my (1)") == "![](my%20%281%29/page9_1_2_3_4.jpg)\n"
    assert (figure_crops(parsed, "official"), parsed.to_markdown("official")) == ([], "")
    parsed = Document((Page(9, blocks[1:]), Page(10)), dialect="unlimited-1")
    assert figure_crops(parsed, "official") == [("page9_1_2_3_4.jpg", 9, (1, 2, 3, 4))]
    assert parsed.to_markdown("official") == "![](page9_1_2_3_4.jpg)"


class Rendered(HTMLParser):
    """What a CommonMark viewer that allows HTML makes of some Markdown."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


MARKUP = [
    *["<img src=x>", "<script>", "<a href=x>", "<b onclick=x>", "<!--", "<x:y>", "<", "1@a.b>", "&lt;"],
    *["![a](x)", "[a](x)", "[a]", "[a]: x", "]", "(x)", "`", "```", "~~~", "\\", "*", "_", "#", "|", "---"],
    *[
        "$",
        "$$",
        "$^{a}$",
        "\\(",
        "\\)",
        "\\[",
        "\\]",
        "\n",
        "\n\n",
        "\r",
        " ",
        "    ",
        "- ",
        "> ",
        "1. ",
        "a",
    ],
    *["<table>", "</table>", "<tr>", "<td>", "</td>", "<td onclick=x colspan=2>"],
]
MARKERS = [
    *[
        "<PAGE>",
        "<BLOCK>text",
        "<BLOCK>append_table",
        "<BLOCK>title<LEVEL0",
        "<FORK>",
        "<MERGE>",
        "[1,2,3,4]",
    ],
    *["<|det|>", "<|/det|>", "<|ref|>", "<|/ref|>", "<doctag>", "<page_break>", "<otsl>", "</otsl>", "<nl>"],
    *["<fcel>", "<lcel>", "<ucel>", "<xcel>", "<code>", "<caption>", "<picture>", "<formula>", "<title>"],
    *["<list_item>", "<ordered_list>", "</ordered_list>", "<loc_7>", "<loc_", "<CHILD>", "\\left"],
]
seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def jumbles(pieces, size):
    return st.lists(st.sampled_from(pieces), max_size=size).map("".join)


LABELS = st.sampled_from(
    ["text", "page_footnote", "title", "table", "equation", "code", "list_item", "algorithm", "image"]
)


@seeded
@given(st.lists(st.builds(Block, LABELS, jumbles(MARKUP, 12), merges=st.booleans()), max_size=4))
def test_model_text_never_becomes_html_a_link_or_an_image(blocks):
    rendered = Rendered(clean(blocks))
    assert not rendered.tags & {"a", "img", "script"}
    assert rendered.attributes <= {"colspan", "start"}


@seeded
@given(jumbles([piece for piece in MARKUP if not re.search(r"\$|\\.|^- |^1\. ", piece)], 8))
def test_escaped_prose_reads_as_it_was_written(text):
    text = text.replace("\\(", "(").replace("\\[", "[")
    assert Rendered(clean([Block("text", f"x{text}")])).text.split() == f"x{text}".split()


@pytest.mark.parametrize("dialect", ["unlimited-1", "unlimited-2", "doctags", "hpd"])
@seeded
@given(jumbles([*MARKUP, *MARKERS, *[" 中 "] * 10], 30))
def test_garbage_is_converted_and_no_word_is_lost(dialect, raw):
    parsed = Document.from_raw(raw, dialect)
    assert sum(block.text.count("中") for page in parsed.pages for block in page.blocks) == raw.count("中")
    kept = parsed.to_markdown("official").count("中")
    assert (
        kept <= raw.count("中") if dialect == "hpd" else kept == raw.count("中")
    )  # it cuts at stray markers
    assert not Rendered(parsed.to_markdown()).tags & {"a", "script"}
