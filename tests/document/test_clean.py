"""What the clean style infers and mends."""

import pytest

from ucr.document import Block, Document, Page, figure_crops
from ucr.document.markdown.mending import mend_latex

TOP, BODY, FOOT = (100, 30, 900, 50), (100, 100, 900, 900), (480, 950, 520, 970)
CUT = "This paragraph is long enough, and it stops in"


def document(*pages, dialect="doctags"):
    return Document(tuple(Page(n, tuple(blocks)) for n, blocks in enumerate(pages, 1)), dialect=dialect)


def paragraphs(*pages, dialect="doctags"):
    return document(*pages, dialect=dialect).to_markdown().strip().split("\n\n")


def table(*rows, box=BODY, head="th"):
    tags = [head] + ["td"] * (len(rows) - 1)
    cells = ("".join(f"<{t}>{x}</{t}>" for x in row.split()) for t, row in zip(tags, rows, strict=True))
    return Block("table", "\n".join(["<table>", *(f"<tr>{row}</tr>" for row in cells), "</table>"]), box)


@pytest.mark.parametrize("dialect", ["doctags", "unlimited-1", "hpd"])
@pytest.mark.parametrize(
    "rest",
    [table("Name Age", "Bo 7"), table("Bo 7"), table("Bo 7", head="td")],
    ids=["header", "false", "none"],
)
def test_a_cut_table_is_joined_under_one_header(dialect, rest):
    pages = [table("Name Age", "Al 5"), Block("footer", "1")], [Block("header", "2"), rest]
    assert paragraphs(*pages, dialect=dialect) == [table("Name Age", "Al 5", "Bo 7").text]
    assert document(*pages, dialect=dialect).to_markdown("official").count("<table>") == 2


@pytest.mark.parametrize(
    ("end", "start"),
    [
        ([table("A B", "1 2")], [table("A B C", "1 2 3")]),
        ([table("A B", "1 2")], [table("C D", "1 2")]),
        ([table("A 2020", "1 2")], [table("A 2021", "1 2")]),
        ([table("A B", "1 2", box=(100, 100, 900, 400))], [table("A B", "1 2")]),
        ([table("A B", "1 2")], [table("A B", "1 2", box=(100, 100, 500, 900))]),
        ([table("A B", "1 2")], [Block("image_caption", "Table 2"), table("A B", "1 2")]),
        ([table("A B", "1 2"), Block("text", "So.")], [table("A B", "1 2")]),
    ],
)
def test_other_tables_stay_apart(end, start):
    assert document(end, start).to_markdown().count("<table>") == 2


@pytest.mark.parametrize(
    ("label", "text", "box", "count", "kept"),
    [
        ("text", "Annual report", TOP, 3, 0),
        ("text", "{} A history of tables", TOP, 3, 0),
        ("text", "- {} -", FOOT, 3, 0),
        ("text", "Seite {} von 99", FOOT, 3, 0),
        ("title", "Results", TOP, 3, 1),
        ("title", "Results", (100, 30, 900, 90), 3, 3),
        ("text", "Annual report", TOP, 2, 2),
        ("text", "Question {}", TOP, 3, 3),
        ("title", "{} A history of tables", TOP, 3, 3),
        ("text", "A table's cell", (100, 80, 200, 100), 3, 3),
    ],
)
def test_running_lines_are_dropped_only_where_clearly_repeated(label, text, box, count, kept):
    pages = [[Block(label, text.format(n + 9), box), Block("text", "Body.", BODY)] for n in range(count)]
    written = paragraphs(*pages)
    assert (written.count("Body."), len(written)) == (count, count + kept)


def test_the_json_says_what_was_joined_and_dropped_and_keeps_the_models_own_blocks():
    head = Block("text", "Annual report", TOP)
    parsed = document(*([head, Block("text", text, BODY)] for text in (CUT, "the middle.", "End.")))
    assert parsed.to_markdown() == f"{CUT} the middle.\n\nEnd.\n"
    stored = parsed.to_dict()
    assert stored["joined"] == [
        [{"page": 1, "block": 1, "inferred": False}, {"page": 2, "block": 1, "inferred": True}]
    ]
    assert stored["dropped"] == [{"page": page, "block": 0} for page in (1, 2, 3)]
    assert Document.from_dict(stored) == parsed
    linked = document([Block("text", "a", continues=True)], [Block("text", "b", appends=True)], dialect="hpd")
    assert [block["inferred"] for block in linked.to_dict()["joined"][0]] == [False, False]


def test_a_table_that_the_model_did_not_read_is_shown_and_noted():
    parsed = Document.from_raw("<otsl><loc_1><loc_2><loc_3><loc_4></otsl>", "doctags")
    assert (
        parsed.to_markdown()
        == "![](page1_2_4_6_8.jpg)\n\n> **The model did not read this table on page 1.**\n"
    )
    assert figure_crops(parsed) == [("page1_2_4_6_8.jpg", 1, (2, 4, 6, 8))]
    assert not figure_crops(parsed, "official")


def test_titles_of_one_level_are_nested_by_their_numbers():
    texts = ["Preface", "1 Sets", "1.1 Maps", "Definition 1", "1.2 Orders", "References"]
    written = paragraphs([Block("title", text, level=2) for text in texts])
    assert [line.count("#") for line in written] == [2, 2, 3, 4, 3, 2]
    written = paragraphs([Block("title", text, level=2 + n % 2) for n, text in enumerate(texts)])
    assert [line.count("#") for line in written] == [2, 3] * 3


def test_indented_bullets_are_nested():
    items = [
        ("1) a", 200),
        ("- b", 250),
        ("- c", 252),
        ("- (ii) d", 200),
        ("- (i) e", 225),
        ("- column", 600),
    ]
    blocks = [Block("list_item", text, (left, 0, 900, 9), 1) for text, left in items]
    assert paragraphs(blocks) == ["1) a\n    - b\n    - c\n- (ii) d\n- (i) e\n- column"]


@pytest.mark.parametrize(
    ("latex", "mended"),
    [
        (r"& a \\ & b", r"\begin{aligned} & a \\ & b \end{aligned}"),
        (r"a \\ b", r"\begin{gathered} a \\ b \end{gathered}"),
        (r"\left \{ a \\ \text {b", r"\begin{gathered} \{ a \\ \text {b } \end{gathered}"),
        (r"a \rightarrow b \right .", r"a \rightarrow b"),
        (r"a \colon = b", "a := b"),
        (r"\left( \begin{matrix} a & b \\ c \end{matrix} \right) \& \sum_{\substack{i \\ j}}", None),
        (r"a \\ b \tag{1}", r"\begin{gathered} a \\ b \end{gathered} \tag{1}"),
        (r"a & \text {b \tag{A.1}", r"\begin{aligned} a & \text {b } \end{aligned} \tag{A.1}"),
        (r"a \tag{1} \\ b \tag{2}", r"\begin{gather*} a \tag{1} \\ b \tag{2} \end{gather*}"),
        (r"x = 0. 25 + 1 0 . 5 y \tag{7}", r"x = 0.25 + 10.5 y \tag{7}"),
        (r"1 , . . . , 2 3 \text {in 1. 2 cases} .", None),
    ],
)
def test_formulas_can_be_typeset(latex, mended):
    assert mend_latex(latex).split() == (mended or latex).split()


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("U$_{i}$$_{∈}$$_{I}$ in R$^{n}$ and $x_{1}$", "U<sub>i∈I</sub> in R<sup>n</sup> and $x_{1}$"),
        ("red \x1b[31m", "red \ufffd[31m"),
        ("R ¨ AUME \u0338 = \uf638 , also a, . . . , b .", "RÄUME ≠ ∅, also a, . . . , b."),
        ("R ¨ aume f ¨ ur eine ¨ Ubung. ¨ Ahnlich", "Räume für eine Übung. Ähnlich"),
        ("ist ¨ uber X ¨ aquivalent, ¨ ahnlich und ¨ ode", "ist über X äquivalent, ähnlich und öde"),
        ("Werte ¨ andern, L ¨ ander ver ¨ andern", "Werte ändern, Länder verändern"),
        ("gegen ¨ uber der nat ¨ urlichen X ¨ Uberdeckung", "gegenüber der natürlichen X Überdeckung"),
        ("Zur ¨ uckf ¨ uhrung zur ¨ uck zur ¨ ublichen", "Zurückführung zurück zur üblichen"),
        ("a rate of 0 . 25 or $0. 5 x$ . 3 runs", "a rate of 0.25 or $0.5 x$. 3 runs"),
    ],
)
def test_granites_prose(text, written):
    assert paragraphs([Block("text", text)]) == [written]


@pytest.mark.parametrize("name", ["COLSPAN", "col\N{LATIN SMALL LETTER LONG S}pan"])
def test_a_span_is_read_in_any_case(name):
    (written,) = paragraphs([Block("table", f'<table><tr><td {name}="2">a</td></tr></table>')])
    assert '<td colspan="2">a</td>' in written
