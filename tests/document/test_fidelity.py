"""The clean style shows what the page shows: its words, its signs and its numbers."""

import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ucr.document import Block, Document, Page
from ucr.document.blocks import STRUCK, Doubt
from ucr.document.boxes import turn_box

CASES = Path(__file__).parents[1] / "data/cases"
CUT = "This paragraph is long enough, and it stops in"
LOW = (100, 600, 900, 900)


def document(*pages, dialect="doctags"):
    return Document(tuple(Page(n, tuple(blocks)) for n, blocks in enumerate(pages, 1)), dialect=dialect)


def clean(*pages, dialect="doctags"):
    return document(*pages, dialect=dialect).to_markdown().removesuffix("\n")


def item(text, left=100):
    return Block("list_item", text, (left, 500, 900, 520), 1)


def struck(text):
    return "".join(character + STRUCK for character in text)


class Shown(HTMLParser):
    """The words that a viewer shows, with the numbers that it gives to list items, and those it strikes."""

    def __init__(self, markdown):
        super().__init__()
        self.text, self.struck, self.counts, self.striking = "", "", [], False
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))

    def handle_starttag(self, tag, attrs):
        self.striking |= tag == "s"
        if tag in ("ol", "ul"):
            self.counts.append(int(dict(attrs).get("start", 1)) if tag == "ol" else None)
        elif tag == "li" and self.counts[-1] is not None:
            self.text += f" {self.counts[-1]}. "
            self.counts[-1] += 1

    def handle_endtag(self, tag):
        self.striking &= tag != "s"
        if tag in ("ol", "ul"):
            self.counts.pop()

    def handle_data(self, data):
        self.text += data
        self.struck += data * self.striking


@pytest.mark.parametrize("path", sorted(CASES.glob("*.doctags.txt")), ids=lambda path: path.name)
def test_cases(path):
    expected = path.with_name(path.name.replace("doctags.txt", "expected.md")).read_text("utf-8")
    assert Document.from_raw(path.read_text("utf-8"), "doctags").to_markdown() == expected


SIGNS = "- + * # > | = --- _a_ **b** `c` ~~d~~ ~ [e](f) <g> &amp; C:\\h \\ US$"
WORDS = st.sampled_from(["pond", "Kiln", "中", "7", "1.", "12.", "007.", "4.1", "(b)", *SIGNS.split()])
LINES = st.lists(WORDS, min_size=1, max_size=5).map(" ".join)
TEXTS = st.lists(LINES, min_size=1, max_size=2).map("\n".join)
MARKERS = st.sampled_from(["-", "- (a)", "- ii.", "- 2.1", "0.", "1.", "2.", "3.", "9.", "10.", "100."])
BOXES = st.sampled_from([100, 110, 140, 180, 600]).map(lambda left: (left, 400, 900, 420))
BLOCKS = st.one_of(
    st.builds(
        Block, st.sampled_from(["text", "title", "page_footnote", "image_caption", "code"]), TEXTS, BOXES
    ),
    st.builds(Block, st.just("footer"), TEXTS.map("Once {}".format), BOXES),
    *[
        st.builds(
            Block, st.just("list_item"), st.builds("{} {}".format, MARKERS, TEXTS), BOXES, st.integers(1, 3)
        )
    ]
    * 2,
    st.builds(item, st.builds("{} {}".format, MARKERS, LINES), st.sampled_from([100, 140, 180])),
)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(BLOCKS, max_size=8))
def test_no_word_is_lost_or_changed(blocks):
    running = Block("header", "Pond survey")
    texts = [x.text.removeprefix("- ") if x.label == "list_item" else x.text for x in blocks]
    assert Shown(clean([running, *blocks], [running])).text.split() == " ".join(texts).split()


@pytest.mark.parametrize("dialect", ["doctags", "unlimited-2"])
@pytest.mark.parametrize(
    "text",
    [
        "From 5 $ to 7 $ or 5 $ - 7 $ a day",
        "It is $ 5 - $ 6, or 12$ and 5$ each",
        "Give the sum ($) and the tax ($) in AU$/NZ$",
        "Set PATH=$HOME/my_bin:$PATH and ${A}/${B}, then $a=$b",
        "Type $ cd my_dir and then $ ls",
        "Rated $$ - $$$ or $$$$",
        "The signs '$' and '$'",
        "价格 5 $ 和 7 $ 元",
    ],
)
def test_dollar_signs_stay_signs(dialect, text):
    assert clean([Block("text", text)], dialect=dialect) == text.replace("$", r"\$")


@pytest.mark.parametrize("dialect", ["doctags", "unlimited-2"])
@pytest.mark.parametrize(
    "latex",
    [
        "x",
        "x_1",
        "ABC",
        "2",
        "a + b",
        "f(x, y)",
        "[0, 1]",
        "sin x",
        "speed = way / time",
        r"\text{if and when}",
    ],
)
def test_inline_maths_stays_maths(dialect, latex):
    for written in (f"${latex}$", f"$ {latex} $"):
        assert (
            clean([Block("text", f"For $5, {written} is it")], dialect=dialect)
            == rf"For \$5, ${latex}$ is it"
        )


def test_maths_beside_words_and_literal_dollars():
    text = r"the $n$th of 3 $\mu$m, $^{1}$2020, \$x\$ and \( x \)"
    start = r"the $n$th of 3 $\mu$m, <sup>1</sup>2020, \$x\$ and "
    assert clean([Block("text", text)], dialect="hpd") == start + "$x$"
    assert clean([Block("text", text)]) == start + r"\\( x \\)"
    assert "<td>$5</td>" in clean([Block("table", r"<table><tr><td>\$5</td></tr></table>")])


def test_in_a_dialect_without_list_items_a_lone_sign_is_no_bullet():
    texts = ["* Tax included.", "- 12 degrees", "Take:\n  * a\n  * b", "So", "- c", "Ends in\n1999. Then"]
    assert clean([Block("text", text) for text in texts[1:]], dialect="hpd").split("\n\n") == [
        r"\- 12 degrees",
        "Take:",
        "- a\n- b",
        "So",
        "- c",
        "Ends in\n1999\\. Then",
    ]
    assert clean([Block("text", texts[0])], dialect="hpd") == r"\* Tax included."


@pytest.mark.parametrize(
    "outline",
    [
        "3. a@134|    - (a) b@178|    - (b) c@178|4. d@134|    1. e@178|    2. f@178|5. g@134",
        "9. a@120|10. b@100|11. c@100",
        "99. a@140|100. b@120|     - c@160",
        "- (vii) a@110|- (viii) b@100|- (ix) c@125",
        "1. a@100|    1. b@140|2. c@100|    1. d@140|    2. e@140|    3. f@140|3. g@100",
        "2. a@94|    - a) b@96|    - b) c@116|3. d@94",
        "- A. a@100|    1. b@100|        - (a) c@100|            - (i) d@100|        - (b) e@100|- B. f@100",
        "- (h) a@100|- (i) b@100|    - (i) c@140|    - (ii) d@140|- (j) e@100",
        "- a@100|    1. b@140|        - c@180|- d@100",
        "1. a@100|    - (a) b@140|    - (b) c@600|2. d@560",
    ],
)
@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_items_nest_by_indent_and_marker(outline, turn):
    lines = [line.split("@") for line in outline.split("|")]
    blocks = [item(text.strip(), int(left)) for text, left in lines]
    page = Page(1, tuple(replace(block, box=turn_box(block.box, -turn)) for block in blocks), turn=turn)
    assert Document((page,), dialect="doctags").to_markdown().splitlines() == [text for text, _ in lines]


def test_the_margin_of_a_facing_page_is_no_indent():
    assert clean([item("- A.", 100)], [item("- B.", 150), item("- C.", 190)]) == "- A.\n- B.\n    - C."
    assert clean([item("- A."), item("- B.", 140)], [item("- C.", 140)]) == "- A.\n    - B.\n    - C."


@pytest.mark.parametrize(
    ("start", "following", "written"),
    [
        (f"2. {CUT}", ["- the middle", "3. Next"], f"2. {CUT} the middle\n3. Next"),
        (f"4. {CUT}", ["1. the middle", "2. Next", "3. Last"], f"4. {CUT} the middle\n5. Next\n6. Last"),
        (f"- {CUT} its", ["- middle."], f"- {CUT} its middle."),
        (f"- {CUT} Navier-", ["- Stokes flow"], f"- {CUT} Navier-Stokes flow"),
        ("- Set the tem-", ["- perature"], "- Set the temperature"),
        (f"- {CUT}", ["- apples", "- pears"], None),
        (f"- {CUT} time.", ["- then more."], None),
        ("- install the packages for the service", ["- configure the service."], None),
        (f"- (a) {CUT} time, and", ["- (b) the next."], None),
    ],
)
def test_an_item_that_a_page_break_cut_is_joined(start, following, written):
    assert clean([item(start)], map(item, following)) == (written or "\n".join([start, *following]))


def table(*rows, tag="td"):
    cells = ("".join(f"<{tag}>{cell}</{tag}>" for cell in row.split("|")) for row in rows)
    return Block("table", "\n".join(["<table>", *(f"<tr>{row}</tr>" for row in cells), "</table>"]), LOW)


@pytest.mark.parametrize(
    ("last", "rest", "joined"),
    [
        ("Spade|Bent by the", ["Tool|Note", "|March storm"], "Spade|Bent by the March storm"),
        ("Spade|Its handle was", ["|replaced"], "Spade|Its handle was replaced"),
        ("Garden wheel-|Left in the", ["barrow|shed"], "Garden wheelbarrow|Left in the shed"),
        ("Spade|Its handle broke.", ["|Its blade too."], None),
        ("Spade|The price is in", ["|12"], None),
        ("Spade|Its handle was", ["Rake|bent"], None),
        ("Spade|has a long handle", ["|has a blade", "|has a grip"], None),
    ],
)
def test_a_row_that_a_page_break_cut_is_joined(last, rest, joined):
    expected = table("Tool|Note", *([joined] if joined else [last, *rest]))
    assert clean([table("Tool|Note", last)], [table(*rest)]) == expected.text


def test_the_rest_of_a_row_is_no_header():
    assert clean([table("Spade|Bent by the")], [table("|storm", tag="th")]).count("<tr>") == 1


@pytest.mark.parametrize(
    ("margins", "kept"),
    [
        (["31"], []),
        (["- xiv -", "Page 3 of 9", "7 / 95", "第 4 页 共 9 页", "A-3"], []),
        (["Ponds", "Ada Reed", "Ponds", "Ada Reed"], []),
        (["12 Ponds", "Ponds | 13"], []),
        (["Preface iv", "v Preface"], []),
        (["Ponds 2031, page 1 of 2", "Ponds 2031, page 2 of 2"], []),
        (["The fee is 85 tokens", "The fee is 90 tokens"], [0, 1]),
        (["Draft", "Draft", "Pay by 14 March", "2031", "mix", "$12"], [2, 3, 4, 5]),
    ],
)
def test_only_page_numbers_and_what_recurs_are_furniture(margins, kept):
    parsed = document(*([Block("footer", text)] for text in margins))
    assert Shown(parsed.to_markdown()).text.splitlines() == [margins[index] for index in kept]
    assert [x["page"] - 1 for x in parsed.to_dict()["dropped"]] == sorted(
        set(range(len(margins))) - set(kept)
    )


def test_a_header_that_repeats_a_title_is_furniture():
    assert clean([Block("header", "1.2. R ¨ AUME"), Block("title", "1.2 Räume", level=2)]) == "### 1.2 Räume"


def test_a_footer_that_is_kept_does_not_part_a_paragraph():
    pages = (
        [Block("text", CUT), Block("footer", "Pay now.")],
        [Block("header", "Fees"), Block("text", "two.")],
    )
    assert clean(*pages) == f"{CUT} two.\n\nPay now.\n\nFees"


@pytest.mark.parametrize("style", ["clean", "official"])
def test_struck_text(style):
    blocks = [
        Block("text", f"paid {struck('350')} 420 and {struck('may not ')}may"),
        table(f"&lt;{STRUCK}{struck('5')} 6"),
    ]
    written = document(blocks).to_markdown(style)
    assert written.startswith("paid ~~350~~ 420 and ~~may not~~ may") and "<td><s>&lt;5</s> 6</td>" in written


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.tuples(st.sampled_from("aé1(.,~*_<\\$ 中"), st.booleans()), max_size=8))
def test_exactly_the_struck_characters_are_shown_struck(characters):
    text = "".join(("\\$" if c == "$" else c) + STRUCK * is_struck for c, is_struck in characters)
    shown = Shown(clean([Block("text", f"x {text}")], dialect="hpd"))
    assert shown.struck.replace(" ", "") == "".join(
        c for c, is_struck in characters if is_struck and c != " "
    )
    assert re.sub(r"\s", "", shown.text) == "x" + "".join(c for c, _ in characters if c != " ")


def test_a_doubtful_page_leaves_a_note_and_is_still_joined():
    doubts = tuple(Doubt(LOW, reason) for reason in ("a *word* is missing", "<ink>", "a *word* is missing"))
    first = Page(1, (Block("text", "☑ Guided tour"), Block("text", CUT)), status="doubtful", doubts=doubts)
    assert Document((first, Page(2, (Block("text", "two."),))), dialect="doctags").to_markdown() == (
        f"☑ Guided tour\n\n{CUT} two.\n\n> **Page 1 is in doubt: a \\*word\\* is missing; &lt;ink>.**\n"
    )
