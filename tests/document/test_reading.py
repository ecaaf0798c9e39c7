from html import unescape

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ucr.document import Block, Document, Page
from ucr.document.markdown.reading import read_markdown
from ucr.document.tables import TAG, read_table

TABLE = "<table><tr><th>a</th><th>b</th></tr><tr><td>$x_1$ &lt; 2</td><td>c<br>d</td></tr></table>"
SPANS = '<table><tr><td colspan="2">a</td></tr><tr><td>b</td><td>c</td></tr></table>'
EQUATION = Block("equation", "$$ x $$")


def text(content):
    return Block("text", content)


def item(content, level=1):
    return Block("list_item", content, level=level)


@pytest.mark.parametrize(
    ("markdown", "blocks"),
    [
        ("# One\nTwo *b*\n---", [Block("title", "One", level=1), Block("title", "Two b", level=2)]),
        ("a **b**\n[c](http://d) `e`  \nf &amp; ~~g~~", [text("a b c e\nf & g\u0336")]),
        ("中文\n换行", [text("中文换行")]),
        (r"$a_1 * b_2 * \{c\}$ and \( x \) and $ y $", [text(r"$a_1 * b_2 * \{c\}$ and $x$ and $y$")]),
        (r"$5 or \$6, see \[1\]", [text("$5 or $6, see [1]")]),
        (r"so \[ x^2 \] holds", [text("so $$x^2$$ holds")]),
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
                Block("list_item", "3) c", level=1),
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
        ("\ufeff---\r\nDate: 3 May\r\n---\r\na\r\nb\r\n", [text("Date: 3 May"), text("a b")]),
        ("---\nprimary_language: en\nis_table: False\n---\na", [text("a")]),
        ("3. a\n7. b\n12. c", [item("3. a"), item("7. b"), item("12. c")]),
        ("1990. Founded\n2005. Sold\n\n2006.", [item("1990. Founded"), item("2005. Sold"), text("2006.")]),
        ("2005. 12. 3. Seoul", [item("2005. 12. 3. Seoul")]),
        ("007. # Bond\n8. $$x$$", [Block("title", "007. Bond", level=1), text("8."), EQUATION]),
        ("* a\n* b", [item("- a"), item("- b")]),
        ('<ol start="4"><li>a<ul><li>b</ul><li>c</ol>', [item("4. a"), item("- b", 2), item("5. c")]),
        ('<ol type="I" start=4><li>a<ol type=a><li>b</ol></ol>', [item("IV. a"), item("a. b", 2)]),
        (
            "so\n\\begin{align*}\na \\\\\n\\{b\\}\n\\end{align*}",
            [text("so"), Block("equation", r"$$ \begin{align*} a \\ \{b\} \end{align*} $$")],
        ),
        (r"C:\\a\\\*.txt and D:\my\_files", [text(r"C:\a\*.txt and D:\my_files")]),
        ("<pre><code>if a &lt; b:\n\n    c</code></pre>", [Block("code", "if a < b:\n\n    c")]),
        (
            "So.[^1]\n[^1]: *Ibid.*\n[^b]: p. 2",
            [
                text("So.$^{1}$"),
                Block("page_footnote", "$^{1}$ Ibid."),
                Block("page_footnote", "$^{b}$ p. 2"),
            ],
        ),
        ("<PAGE>\n# T", [text("<PAGE>"), Block("title", "T", level=1)]),
        ("<center>a\n\nb</center>", [text("a"), text("b")]),
        (" \n", []),
    ],
)
def test_blocks(markdown, blocks):
    assert list(read_markdown(markdown)) == blocks


# What a transcriber types without escapes, and a strict reader would take for markup.
LITERAL = [
    *[
        "if a<b and c>d holds",
        "x<a>y",
        "Vec<u> or <i>",
        "the <p> tag",
        "<std::vector>",
        "<eos>",
        "<?php x ?>",
    ],
    *["2*3*4 cm", "x**2+y**2", "(a+b)*(c+d)*(e)", "w*h*d", "*.*", "/*note*/", "x^*y^*", "{a}_{i}{b}_{j}"],
    *["__init__", "__FILE__", "snake_case_name", "(___)(___)", "``this'' and ``that''"],
    *["f[i](x)", "[12](a)", "[^a-z]", "[1][2]", "Ada <ada@x.org>", "AT&T", "?a=1&copy=2", "C:\\Users\\ada"],
    *[r"C:\ada\.ssh\*.pub", r"\\server\share\(old)"],
]
# Markup, and what it shows.
MARKUP = {
    **{f"{mark}two words{mark}": "two words" for mark in ("*", "_", "**", "__", "***")},
    **{"*one*": "one", "_one_": "one", "**one**": "one", "__Note__": "Note", "(*a*/*b*)": "(a/b)"},
    **{"*n*th": "nth", "**H**yper**T**ext": "HyperText", "这是**重点**内容": "这是重点内容", "**+**": "+"},
    **{"[a *b*](http://c.d)": "a b", "[a](b)": "a", "[1](#n)": "1", "<http://a.b/%20>": "http://a.b/%20"},
    **{"<b>a</b>": "a", '<a href="x">a</a>': "a", "a<!-- b -->c": "ac", "`a*b <i>`": "a*b <i>"},
    **{
        "\\*a\\*": "*a*",
        "\\_\\_a\\_\\_": "__a__",
        "&lt;b&gt;": "<b>",
        "\\(see the note\\)": "(see the note)",
    },
    **{"$a*b*c<d>e$": "$a*b*c<d>e$", "10<sup>−3</sup>": "10$^{−3}$", "~~no~~": "n\u0336o\u0336"},
}


@pytest.mark.parametrize(
    "line",
    [
        *LITERAL,
        *["* Prices include tax.", "+ 5 V", "-", "> 5 mg", ">= 3", ">>> import x", "~~~ The End ~~~"],
        *[
            "[1]: Smith",
            "[2]: https://a.org",
            "12 $ and the bucket 5 $",
            "<!-- never closed",
            "*args and a*b",
        ],
    ],
)
def test_text_that_looks_like_markup_is_kept(line):
    assert read_markdown(line) == (text(line),)


def test_a_definition_that_a_link_uses_is_not_shown():
    assert read_markdown("[a][1] and [b]\n\n[1]: x\n[b]: http://y") == (text("a and b"),)


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("| 1 | 2 | 3 | |", ["1", "2", "3"]),
        ("| 1 |", ["1", ""]),
        ("| $|a|$ | `b|c` |", ["$|a|$", "b|c"]),
        ("| $ P(a | b) $ | 2 |", ["$P(a | b)$", "2"]),
        (r"| $\|a\|$ | $\|a\|_2$ |", ["$|a|$", r"$\|a\|_2$"]),
        ("|$5|6$|", ["$5", "6$"]),
    ],
)
def test_no_cell_is_lost(row, cells):
    (table,) = read_markdown(f"| a | b |\n|--|--|\n{row}")
    assert [cell.html for cell in read_table(table.text).rows[1].cells] == cells


def test_html_cells_hold_only_what_is_shown():
    cell = '<b>it&#x27;s</b> a<b and c>d <img src="imgs/1.jpg" alt="Image"" /> m<sup>2</sup>'
    (table,) = read_markdown(f"<table><tr><td style='x'>{cell}</td></tr></table>")
    assert table.text == "<table><tr><td>it's a&lt;b and c&gt;d m$^{2}$</td></tr></table>"


@pytest.mark.parametrize("mark", [">", "- ", "1. ", "[^1]: ", "*", "[", "<b>", "<sup>"])
def test_deep_nesting_loses_no_word(mark):
    assert "word" in read_markdown(mark * 300 + "word" + "*" * 300)[-1].text


phrases = st.lists(
    st.sampled_from([*zip(LITERAL, LITERAL, strict=True), *MARKUP.items()]), min_size=1, max_size=4
)
# The Markdown around a phrase, and what is shown before it.
PLACES = {"{}": "", "## {}": "", "> {}": "", "- {}": "- ", "41. {}": "41. ", "[^7]: {}": "$^{7}$ "}
PLACES |= {"| a |\n|-|\n| {} |": "a", "| a |\n|-|\n| b | {} |": "ab"}


def shown(blocks):
    """Their text, and that of the cells of tables."""
    return [unescape(TAG.sub("", block.text)) if block.label == "table" else block.text for block in blocks]


def strict_reading(markdown):
    tokens = MarkdownIt().parseInline(markdown)[0].children
    return "".join(token.content for token in tokens if token.type in ("text", "code_inline"))


def test_real_markup_shows_what_commonmark_shows():
    ours = ("$", "<sup>", "~~", "%20")
    for markdown, expected in MARKUP.items():
        assert shown(read_markdown(f"x {markdown}")) == [f"x {expected}"]
        assert any(mark in markdown for mark in ours) or strict_reading(markdown) == expected


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(list(PLACES)), phrases), min_size=1, max_size=3))
def test_no_visible_character_is_lost_or_changed(lines):
    sources, expected = [], []
    for place, pairs in lines:
        written, visible = ("x " + " or ".join(side) for side in zip(*pairs, strict=True))
        assume(written.count("``") <= 2 or "`a" not in written)  # which of them pair is anybody's guess
        sources.append(place.replace("{}", written))
        expected.append(PLACES[place] + visible)
    blocks = read_markdown("\n\n".join(sources))
    assert shown(blocks) == expected
    written_again = Document((Page(1, blocks),)).to_markdown()
    # Only spaces may differ: the writer may join two blocks, and puts one after a formula's "<".
    assert "".join(shown(read_markdown(written_again))).replace(" ", "") == "".join(expected).replace(" ", "")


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
