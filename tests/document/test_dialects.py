import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ucr.document import Block, Document, Forced, Page, get_dialect
from ucr.document.dialects import otsl
from ucr.errors import InputError

DIALECTS = ["unlimited-1", "unlimited-2", "doctags", "hpd"]
BOX = (10, 20, 30, 40)
LOC = "<loc_5><loc_10><loc_15><loc_20>"
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)

texts = st.text("ab Z9.,<>&$\\[]|#\n中", max_size=20).map(str.strip)
boxes = st.none() | st.tuples(*[st.integers(0, 500).map(lambda edge: 2 * edge)] * 4)
labels = st.sampled_from(["text", "header", "footer", "page_footnote", "image_caption", "ref_text"])
plain = st.builds(Block, labels, texts, boxes) | st.builds(Block, st.just("image"), box=boxes)
titles = st.builds(Block, st.just("title"), texts, boxes, st.integers(1, 7))
tables = st.just(Block("table", '<table><tr><td colspan="2">a &lt; b</td></tr></table>', BOX))
equations = st.just(Block("equation", "$$ a < b $$", BOX))
links = st.sampled_from([{"continues": True}, {"appends": True}, {"merges": True}])
BLOCKS = {
    "hpd": plain | tables | titles,
    "unlimited-1": plain | tables,
    "unlimited-2": plain
    | tables
    | titles
    | equations
    | st.builds(lambda b, k: replace(b, **k), plain, links),
    "doctags": plain
    | tables
    | titles
    | equations
    | st.just(Block("code", "  <title>x</title>\ny", BOX))
    | st.just(Block("code", "x = 1", BOX, language="Python"))
    | st.builds(
        Block,
        st.just("list_item"),
        st.sampled_from(["- a", "1. b", "2. c", "7) d"]),
        boxes,
        st.integers(1, 3),
    ),
}


def parse(dialect, body):
    return list(get_dialect(dialect).parse_page(body))


@pytest.mark.parametrize("dialect", DIALECTS)
@seeded
@given(data=st.data())
def test_what_is_written_is_read_back(dialect, data):
    pages = data.draw(st.lists(st.lists(BLOCKS[dialect], max_size=6), max_size=3))
    document = Document.from_raw(get_dialect(dialect).write(pages), dialect)
    assert [list(page.blocks) for page in document.pages] == pages
    assert [page.raw for page in document.pages] == [get_dialect(dialect).write_page(p) for p in pages]
    assert Document.from_dict(json.loads(json.dumps(document.to_dict()))) == document


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_truncation_keeps_the_words_that_were_written(dialect):
    table = "<table><tr><td>WORD</td><td>WORD</td></tr></table>"
    kinds = [("title", "WORD"), ("text", "WORD\nWORD"), ("table", table), ("list_item", "- WORD")]
    raw = get_dialect(dialect).write([[Block(label, text, BOX) for label, text in kinds]] * 2)
    for end in range(len(raw) + 1):
        assert Document.from_raw(raw[:end], dialect).to_markdown().count("WORD") == raw[:end].count("WORD")


@pytest.mark.parametrize(("version", "count"), [(1, 1), (2, 5)])
def test_real_outputs_are_written_back_exactly(shared_data, version, count):
    outputs = shared_data / f"models/v{version}/outputs"
    raws = [path.read_text("utf-8") for path in outputs.glob("*.raw.txt")]
    assert len(raws) == count
    assert [Document.from_raw(raw, f"unlimited-{version}").to_raw() for raw in raws] == raws


def test_v2_page_markers_and_newlines():
    page = [Block("title", "A", BOX, level=2), Block("text", "b", continues=True, merges=True)]
    body = "<BLOCK>title<LEVEL2>[10, 20, 30, 40]<FORK>A\n<MERGE><BLOCK>cross_text<FORK>b"
    assert get_dialect("unlimited-2").write([page, [], page]) == f"<PAGE>{body}\n<PAGE><PAGE>{body}"


@pytest.mark.parametrize(
    "raw",
    [
        "```markdown\n<PAGE><BLOCK>title<LEVEL2>[10, 20, 30, 40]<FORK>A\n```",
        "< /page 1 >< block > TITLE [10，20，30，40，50] </level 2} < fork >A<｜end▁of▁sentence｜>",
        "<BLOCK>title<LEVEL2>[10,\xa020,\u300030, 40]<FORK>A",
        "<PAGE><|det|>title<LEVEL2[10,20,30,40]A",
    ],
)
def test_v2_is_tolerant(raw):
    assert [page.blocks for page in Document.from_raw(raw).pages] == [(Block("title", "A", BOX, level=2),)]


def test_endless_numbers_are_clamped():
    raw = f"<BLOCK>title<LEVEL{'9' * 5000}>[-1, 2, 3, {'9' * 5000}]A"
    assert parse("unlimited-2", raw) == [Block("title", "A", (0, 2, 3, 1000), level=99)]


def test_v1_reads_the_forms_of_deepseek_ocr():
    raw = (
        "<|ref|>title<|/ref|><|det|>[[10, 20, 15, 25], [12, 30, 30, 40]]<|/det|>\nA\n"
        "<|ref|>Some words<|/ref|><|det|>[[10, 20, 30, 40]]<|/det|>"
    )
    assert parse("unlimited-1", raw) == [Block("title", "A", BOX), Block("text", "Some words", BOX)]


def test_doctags_elements():
    raw = (
        f"<doctag><section_header_level_1>{LOC}Head</section_header_level_1>\n"
        f"<ordered_list><list_item>{LOC}one</list_item>\n<list_item>{LOC}2) two</list_item>\n</ordered_list>"
        f"<unordered_list><list_item>{LOC}· dot</list_item></unordered_list>stray"
        f"<code>{LOC}<_C++_>vector<int> v;</code><checkbox_selected>{LOC}Yes</checkbox_selected>"
        f"<picture>{LOC}<logo><caption>{LOC}Below</caption></picture>"
        f"<otsl>{LOC}<ched>a<b<nl><caption><loc_5><loc_1><loc_15><loc_9>Above</caption></otsl></doctag>"
    )
    assert parse("doctags", raw) == [
        Block("title", "Head", BOX, level=2),
        Block("list_item", "1. one", BOX, level=1),
        Block("list_item", "2) two", BOX, level=1),
        Block("list_item", "- dot", BOX, level=1),
        Block("text", "stray"),
        Block("code", "vector<int> v;", BOX, language="C++"),
        Block("text", "☑ Yes", BOX),
        Block("image", "", BOX),
        Block("image_caption", "Below", BOX),
        Block("image_caption", "Above", (10, 2, 30, 18)),
        Block("table", "<table><tr><th>a&lt;b</th></tr></table>", BOX),
    ]


def test_otsl_spans():
    tokens = "<ched>A<lcel><ched>B<nl><ucel><xcel><ecel><nl><rhed>C<fcel>D<ucel><nl>"
    html = (
        '<table><tr><th colspan="2" rowspan="2">A</th><th>B</th></tr><tr><td rowspan="2"></td></tr>'
        "<tr><th>C</th><td>D</td></tr></table>"
    )
    assert (otsl.to_html(tokens), otsl.from_html(html)) == (html, tokens)
    assert otsl.to_html("<lcel><ucel>x") == "<table><tr><td></td><td>x</td></tr></table>"


def test_conversion_uses_the_labels_and_delimiters_of_the_target():
    document = Document.from_raw("<list_item>a</list_item><formula>x</formula>", "doctags")
    assert document.to_raw("unlimited-2") == "<PAGE><BLOCK>text<FORK>- a\n<BLOCK>equation<FORK>$$ x $$"
    assert (
        document.to_raw("unlimited-1") == "<PAGE><|det|>text<|/det|>- a\n<|det|>equation<|/det|>\\[\nx\n\\]"
    )


def test_json_keeps_forced_tokens_and_the_job_and_opens_without_them():
    document = Document((Page(1, forced=(Forced(3, "<PAGE>", None, "pages"),)),), job="abc")
    stored = json.loads(json.dumps(document.to_dict()))
    assert Document.from_dict(stored) == document
    del stored["job"], stored["joined"], stored["dropped"], stored["pages"][0]["forced"]
    assert Document.from_dict(stored) == Document((Page(1),))


def test_json_keeps_numbers_statuses_and_stats():
    document = Document((Page(7, (Block("text", "a", BOX),), "a", "truncated"),), {"tokens": 3}, "doctags")
    assert Document.from_dict(document.to_dict()) == document


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: get_dialect("html"), "unlimited-1, unlimited-2, doctags"),
        (lambda: Document(()).to_markdown("plain"), "clean, official"),
        (lambda: Document.from_dict({"format_version": 2}), "upgrade ucr"),
        (lambda: Document.from_dict({"format_version": 1}), "no key 'pages'"),
        (lambda: Block.from_dict({"label": "text", "box": [1, 2]}), "four numbers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
