"""Reading HTML and Markdown for the typesetter. Nothing here runs typst."""

import base64
import html

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from data_synth.render.html import read_html
from data_synth.render.items import Cell, placed, plain
from data_synth.render.sources import in_reading_order, looks_like_html, read_file, read_source
from data_synth.render.tidying import regular
from ucr import InputError


def labels(items):
    return [(x.label, x.with_escapes().written) for item in items for x in (item, *item.notes)]


def texts(source, is_html=True):
    return [text for _, text in labels(read_source(source, is_html))]


def test_a_page_loses_its_navigation_and_keeps_its_content():
    page = """<html><head><title>T</title><style>p {}</style></head><body><nav><a href="/">Home</a></nav>
    <div class="navheader"><table><tr><td>Prev</td><td>Next</td></tr></table></div><script>var x</script>
    <section id="search"><h2>Search<a class="headerlink" href="#search">¶</a></h2>
    loose <b>words</b>,
    on two lines<p hidden>no</p><p>中文
    换行 and&nbsp;a co&shy;op ﬁle</p></section>
    <div class="note"><table border="0"><tr><td rowspan="2"><img alt="[Note]" src="note.png"></td>
    <th>Note</th></tr><tr><td><p>Mind <q>this</q>.</p></td></tr></table></div>
    <dl><dt>term</dt><dd>its meaning</dd></dl><pre>\ta<br> b  </pre><footer>© Site</footer></body></html>"""
    assert labels(read_html(page)) == [
        ("title", "Search"),
        ("text", "loose words, on two lines"),
        ("text", "中文换行 and a coop file"),
        ("text", "Note"),
        ("text", "Mind “this”."),
        ("text", "term"),
        ("text", "its meaning"),
        ("code", "    a\n b"),
    ]


def test_lists_keep_their_markers_and_levels():
    page = '<ol start="3"><li>a<ol type="i"><li value="4">b<li>c</ol><li><p>d<p>more<ul><li>e</ul></ol>'
    assert [(x.written, x.level) for x in read_html(page)] == [
        ("3. a", 1), ("iv. b", 2), ("v. c", 2), ("4. d", 1), ("more", None), ("- e", 2)
    ]  # fmt: skip
    assert texts("3. a\n7. b\n\ntext\n\n1) c\n1) d\n- [x] e", False) == [
        "3. a", "7. b", "text", "1) c", "2) d", "- ☑ e"
    ]  # fmt: skip


def test_tables_keep_spans_and_layout_tables_dissolve():
    inner = "<table><tr><td>x</td><td>y</td></tr></table>"
    data = (
        "<table><caption>Table 1</caption><tr><th colspan=2>a &lt; b</th></tr>"
        f"<tr><td rowspan=2>c<br>d</td><td>{inner}</td></tr><tr><td>m<sup>2</sup></td></tr></table>"
    )
    assert labels(read_html(f"<table><tr><td><h1>Title</h1></td><td>{data}</td></tr></table>")) == [
        ("title", "Title"),
        ("image_caption", "Table 1"),
        (
            "table",
            '<table><tr><th colspan="2">a &lt; b</th></tr><tr><td rowspan="2">c<br>d</td><td>x y</td></tr>'
            "<tr><td>m$^{2}$</td></tr></table>",
        ),
    ]


CELLS = st.builds(
    Cell, st.sampled_from([(), plain("x")]), st.just(False), st.integers(1, 3), st.integers(1, 20)
)


@settings(max_examples=50)
@given(st.lists(st.lists(CELLS, max_size=3), max_size=22))
def test_any_table_becomes_a_rectangle_with_all_its_text(rows):
    rows = [[cell for cell in row if cell.rowspan < 3 or index < 3] for index, row in enumerate(rows)]
    table = regular(rows)
    slots = [
        (row + down, column + across)
        for row, column, cell in placed(table)
        for down in range(cell.rowspan)
        for across in range(cell.colspan)
    ]
    width = sum(cell.colspan for cell in table[0]) if table else 0
    assert sorted(slots) == [(row, column) for row in range(len(table)) for column in range(width)]
    assert sum(bool(c.text) for row in table for c in row) == sum(bool(c.text) for row in rows for c in row)
    assert all(any(cell.text for cell in row) for row in table)


@pytest.mark.parametrize(
    "formula",
    [
        '<span class="katex"><span class="katex-mathml"><math><semantics><mi>?</mi><annotation '
        'encoding="application/x-tex">x^{2}</annotation></semantics></math></span><span>x2</span></span>',
        '<span class="mwe-math-element"><span class="mwe-math-mathml-inline" style="display: none">'
        '<math alttext="{\\displaystyle x^{2}}"></math></span><img src="https://example.org/x"></span>',
        '<span class="MathJax_Preview">x2</span><script type="math/tex">x^{2}</script>',
        '<span class="math notranslate">\\(x^{2}\\)</span>',
        '<img class="math" src="x.png" alt="x^{2}">',
        "<math><msup><mi>x</mi><mn>2</mn></msup></math>",
        '\\(x^{2}\\)<script src="mathjax.js"></script>',
    ],
)
def test_formulas_in_html(formula):
    assert texts(f"<p>If {formula} holds</p>") == ["If $x^{2}$ holds"]


@pytest.mark.parametrize(
    "source",
    [
        '<p>Word<a href="#fn1" class="footnote-ref" id="r1"><sup>1</sup></a>.</p><section class="footnotes">'
        '<ol><li id="fn1"><p>The note.<a href="#r1" class="footnote-back">↩</a></p></li></ol></section>',
        '<p>Word<a href="#ftn.a" class="footnote" id="a"><sup>[1]</sup></a>.</p><div id="ftn.a" '
        'class="footnote"><p><a href="#a"><sup>[1] </sup></a>The note.</p></div>',
        '<p>Word<a class="footnote-reference" href="#id3" id="id1">1</a>.</p><dl class="footnote">'
        '<dt class="label" id="id3"><a href="#id1">1</a></dt><dd><p>The note.</p></dd></dl>',
        "Word[^a].\n\n[^a]: The note.",
    ],
)
def test_footnotes(source):
    items = read_source(source, looks_like_html(source))
    assert labels(items) == [("text", "Word$^{1}$."), ("page_footnote", "$^{1}$ The note.")]


def test_mathml_without_an_annotation_is_spelt_in_latex():
    formula = "<mo>∑</mo><mfrac><mi>θ</mi><mn>2</mn></mfrac><mo>−</mo><mover><mi>v</mi><mo>→</mo></mover>"
    assert texts(f'<math display="block">{formula}</math>') == [r"$$ \sum \frac{\theta}{2} - \vec{v} $$"]


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("---\nWarning: no.\n\n# T\n\nText: a: b\n\n---\n\nEnd", ["Warning: no.", "T", "Text: a: b", "End"]),
        ("[fnmatch](#fnmatch)\n\n<p id=fnmatch>It</p>", ["fnmatch", "It"]),
        ("$$\n50% + x % why\n\\phantom{a} = y\n$$", [r"$$ 50\% + x = y $$"]),
        ('<div align="center">\nif a<b then List<T> <b>x</b>\n</div>', ["if a<b then List<T> x"]),
        ("1. ```\n   ls\n   ```\n2. ## Head\n3. - a", ["1.", "ls", "2. Head", "3.", "- a"]),
        ("a[^x] b[^1]\n\n[^x]: c\n[^1]: d", ["a$^{1}$ b$^{2}$", "$^{1}$ c", "$^{2}$ d"]),
        ("\\begin{equation}\na \\, b\n\\end{equation}", [r"$$ a \, b $$"]),
        ("<p>a</p></body></html><p>Press <button>OK</button></p>", ["a", "Press OK"]),
        (
            '<body><div class="banner"><h1>T</h1></div><p class="related">Related work</p>',
            ["T", "Related work"],
        ),
        ("<body><pre><div>a</div><div>b</div></pre>", ["a\nb"]),
        ("<p>10<sup>n + 1</sup> 2<sup>2<sup>3</sup></sup></p>", ["10$^{n + 1}$ 2$^{2^{3}}$"]),
        (
            "<body><table>x<div><tr><td>1<td>2</tr></div><tr><td>3<td>4</table>",
            ["x", "<table><tr><td>1</td><td>2</td></tr><tr><td>3</td><td>4</td></tr></table>"],
        ),
    ],
)
def test_no_content_is_lost_or_changed(source, wanted):
    assert texts(source, looks_like_html(source)) == wanted


def test_markdown():
    source = "---\ntitle: x\n---\n# *A*\n\nList<T> at $5, `$a$` and $b$\n\n"
    source += "$$\n\\begin{align}a\\label{x}\\end{align}\n$$\n"
    assert texts(source + "\n```py\n\n a\n\n b\n```", False) == [
        "A",
        r"List<T> at \$5, \$a\$ and $b$",
        r"$$ \begin{aligned}a \end{aligned} $$",
        " a\n\n b",
    ]


@given(st.text("ab <>&#*\\\"'中\n", max_size=30))
def test_escaped_text_keeps_every_character(text):
    assert "".join("".join(texts(f"<p>{html.escape(text)}</p>")).split()) == "".join(text.split())


def test_images_come_only_from_the_inputs_tree(tmp_path):
    (book := tmp_path / "book").mkdir()
    for path in (book / "a b.png", tmp_path / "secret.png"):
        Image.new("RGB", (200, 100), "red").save(path)
    Image.new("RGB", (16, 16)).save(book / "icon.png")
    (book / "link.png").symlink_to(tmp_path / "secret.png")
    data = (book / "a b.png").read_bytes()
    inside = ["a%20b.png", "/a b.png?x", f"data:image/png;base64,{base64.b64encode(data).decode()}"]
    outside = [
        "../secret.png",
        "link.png",
        tmp_path / "secret.png",
        f"file://{tmp_path}/secret.png",
        "x" * 999,
    ]
    page = "".join(f'<img src="{address}">' for address in [*inside, "icon.png", *outside])
    assert [x.picture for x in read_html(page, book)] == [book / "a b.png"] * 2 + [data] + [None] * 5


@pytest.mark.parametrize(
    ("head", "encoding", "text"),
    [
        ('<meta charset="gbk">', "gbk", "中文的段落"),
        ('<meta charset="iso-8859-1">', "cp1252", "“café”"),
        ("", "utf-16", "中文 é"),
        ("", "utf-8", "中文 é"),
    ],
)
def test_encodings_of_html(tmp_path, head, encoding, text):
    (path := tmp_path / "a.HTM").write_bytes(f"<html><head>{head}</head><p>{text}</p>".encode(encoding))
    assert labels(read_file(path)) == [("text", text)]


def test_nesting_past_the_parsers_limit_is_refused_and_not_lost():
    with pytest.raises(InputError, match="nested"):
        read_source("<div>" * 3000 + "text", True)


def test_the_pages_of_a_work_follow_their_links(tmp_path):
    for name, following in {"a": "", "b": "a", "c": "", "index": "b"}.items():
        (tmp_path / f"{name}.html").write_text(f'<link href="{following}.html" rel="next">')
    assert [path.stem for path in in_reading_order(sorted(tmp_path.iterdir()))] == ["index", "b", "a", "c"]


@pytest.mark.parametrize("name", ["empty.html", "empty.md"])
def test_an_empty_file_is_not_blamed_on_its_encoding(tmp_path, name):
    (tmp_path / name).touch()
    assert read_file(tmp_path / name) == []
