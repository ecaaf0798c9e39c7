import pytest
from hypothesis import given
from hypothesis import strategies as st

from ucr.document import Block, Document, Page
from ucr.document.markdown.reading import read_markdown

TABLE = "<table><tr><th>a</th><th>b</th></tr><tr><td>$x_1$ &lt; 2</td><td>c<br>d</td></tr></table>"
SPANS = '<table><tr><td colspan="2">a</td></tr><tr><td>b</td><td>c</td></tr></table>'


def text(content):
    return Block("text", content)


@pytest.mark.parametrize(
    ("markdown", "blocks"),
    [
        ("# One\nTwo *b*\n---", [Block("title", "One", level=1), Block("title", "Two b", level=2)]),
        ("a **b**\n[c](http://d) `e`  \nf &amp; ~~g~~", [text("a b c e\nf & g")]),
        ("中文\n换行", [text("中文换行")]),
        (r"$a_1 * b_2 * \{c\}$ and \( x \) and $ y $", [text(r"$a_1 * b_2 * \{c\}$ and $x$ and $y$")]),
        (r"$5 or \$6, see \[1\]", [text("$5 or $6, see [1]")]),
        (r"\$x\$", [text(r"\$x\$")]),
        ("so\n$$\na\n+ b\n=\n$$\nthen", [text("so"), Block("equation", "$$ a + b = $$"), text("then")]),
        ("\\[ a \\] (3)", [Block("equation", "$$ a $$"), text("(3)")]),
        ("```math\na\n```", [Block("equation", "$$ a $$")]),
        ("$$ never closed\n\n# T", [text("$$ never closed"), Block("title", "T", level=1)]),
        (
            "3) a\n   * b\n\n   more\n3) c",
            [
                Block("list_item", "3) a", level=1),
                Block("list_item", "- b", level=2),
                text("more"),
                Block("list_item", "4) c", level=1),
            ],
        ),
        ("```py\nif a:\n    $$\n```", [Block("code", "if a:\n    $$")]),
        ("| a | b |\n|--|--|\n| $x_1$ < 2 | c<br>d |", [Block("table", TABLE)]),
        (SPANS.replace("<tr>", "\n\n    <tr>") + "\nafter", [Block("table", SPANS), text("after")]),
        (f"<div><html><body>{SPANS}</body></html></div>", [Block("table", SPANS)]),
        ("a ![alt](x.png) b", [text("a"), Block("image"), text("b")]),
        (
            '<div><img src="x"><h2>T</h2>c<!-- no --></div>',
            [Block("image"), Block("title", "T", level=2), text("c")],
        ),
        ("> a List<T> km<sup>2</sup>\n\n***", [text("a List<T> km$^{2}$")]),
        ("\ufeff---\r\ntitle: x\r\n---\r\na\r\nb\r\n", [text("a b")]),
        (" \n", []),
    ],
)
def test_blocks(markdown, blocks):
    assert list(read_markdown(markdown)) == blocks


def test_reads_what_the_clean_style_writes():
    blocks = (
        Block("title", "A * b", level=2),
        text("1 < 2, a_b, `c` and $x^2$"),
        Block("list_item", "- a", level=1),
        Block("list_item", "1. b", level=2),
        Block("equation", r"$$ \frac{a}{b} $$"),
        Block("code", "```\nx"),
        Block("table", SPANS),
    )
    assert read_markdown(Document((Page(1, blocks),)).to_markdown()) == blocks


MARKS = [
    "$",
    "$$",
    "\\[",
    "\\]",
    "\\(",
    "\n",
    "\n\n",
    "- ",
    "> ",
    "# ",
    "|",
    "<table>",
    "</table>",
    "<td>",
    "*",
    " ",
]


@given(st.lists(st.sampled_from([*MARKS, "word"]), max_size=30))
def test_no_word_is_lost(pieces):
    blocks = read_markdown("".join(pieces))
    assert sum(block.text.count("word") for block in blocks) == pieces.count("word")
