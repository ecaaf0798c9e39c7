import io
import json
from dataclasses import replace
from itertools import islice
from random import Random

import datasets
import numpy as np
import pyarrow as pa
import pypdfium2 as pdfium
import pytest
from PIL import Image
from pyarrow import parquet

import ucr
from data_synth.render import Printing, Volume, chapters, fonts, markup, maths_names, render_seeded, task
from data_synth.render.encoding import encode
from data_synth.render.items import Item, Span, Unsettable
from data_synth.render.maths import to_typst
from data_synth.render.sources import read_source
from data_synth.rows import read_dropped
from ink import assert_boxes_hold_all_ink
from ucr import Document, InputError, Page
from ucr.document.blocks import FURNITURE, to_pixels
from ucr.document.tables import read_table

WORDS = "typesetting documentation considerable well-known /usr/share/doc --verbose a of the internationally"
HANZI = "我们 使用 命令 管理 软件包 ， 系统 apt-get 的"


def volume_of(source, seed=0, columns=1, **design):
    volume = Volume(
        str(seed), read_source(source, is_html=False), Printing(columns=(columns,), papers=("a5",))
    )
    volume.design = replace(volume.design, **design)
    return volume


def body(sheets):
    return [block for sheet in sheets for block in sheet.blocks if block.label not in FURNITURE]


def markdown_of(sheets):
    pages = (Page(number, sheet.blocks) for number, sheet in enumerate(sheets, start=1))
    return Document(tuple(pages)).to_markdown()


@pytest.mark.slow
@pytest.mark.parametrize(("words", "columns"), [(WORDS, 2), (HANZI, 1)], ids=["english", "chinese"])
def test_cut_blocks_join_to_the_markdown_that_they_came_from(words, columns):
    rng = Random(0)

    def sentence(length):
        return " ".join([words.split()[0], *rng.choices(words.split(), k=length)])

    rows = "".join(f"<tr><td>r{n}</td><td>{sentence(2)}</td></tr>\n" for n in range(45))
    code = "\n".join(f"{' ' * (n % 3)}line  {n} 中" + "\n" * (n % 7 == 2) for n in range(60))
    parts = ["# Title", sentence(450), "## Part", f"3. {sentence(700)}\n    - b", f"```\n{code}\n```"]
    source = "\n\n".join([*parts, f"<table>\n<tr><th>x</th><th>y</th></tr>\n{rows}</table>"]) + "\n"
    volume = volume_of(
        source, columns=columns, hyphenate=columns == 2, repeat_header=True, head=None, folio=None
    )
    sheets = list(volume)
    assert markdown_of(sheets) == source
    assert not volume.refused and not any(sheet.problem for sheet in sheets)
    blocks = body(sheets)
    assert {block.label for block in blocks if block.continues} == {"text", "list_item", "code", "table"}
    assert any(block.merges for block in blocks) == (columns == 2)
    assert all(x.text.startswith("<table><tr><th>x</th>") for x in blocks if x.label == "table")
    assert len(pdfium.PdfDocument(volume.pdf())) == len(sheets)


@pytest.mark.slow
def test_a_word_and_a_row_that_a_break_cuts():
    text = " ".join(["the", *["incomprehensibilities"] * 250])
    sheets = list(volume_of(text, columns=2, hyphenate=True, justify=True, head=None, folio=None))
    assert any(block.text.endswith("-") for block in body(sheets)) and markdown_of(sheets) == text + "\n"

    cell = " ".join(f"word{n}" for n in range(600))
    sheets = list(volume_of(f"| a | b |\n|-|-|\n| first | {cell} |", repeat_header=False))
    first, second, *_ = (read_table(block.text).rows[-1].cells for block in body(sheets))
    assert (first[0].html, second[0].html) == ("first", "") and cell in markdown_of(sheets)


@pytest.mark.slow
def test_boxes_hold_all_ink_on_plain_turned_repeated_and_scanned_pages():
    printing, tags = (
        Printing(rotated_share=0.3, repeated_share=0.5, blank_share=0.3, chinese_share=0.5),
        set(),
    )
    for seed in range(4):
        sheets = list(render_seeded(str(seed), 3, printing))
        assert len(sheets) == 3 and not any(sheet.problem for sheet in sheets)
        assert not any(block.continues for block in body(sheets[-1:])[-1:])
        for sheet in sheets:
            assert_boxes_hold_all_ink(sheet)
            tags.update(sheet.tags)
    assert tags == {"rotated", "repeated", "blank"}

    (sheet,) = render_seeded("scan", 1, Printing(scanned_share=1, rotated_share=1))
    image, jpeg = sheet.render()
    ink = np.array(image.reduce(3)) < 150  # averaged, so that dust is not ink
    assert jpeg.startswith(b"\xff\xd8") and ink.mean() > 0.003
    for block in sheet.blocks:
        left, top, right, bottom = (x / 3 for x in to_pixels(block.box, image.size))
        ink[int(top) : int(bottom) + 1, int(left) : int(right) + 1] = False
    assert not ink.any()


def test_text_stays_text_and_what_cannot_be_drawn_is_named():
    code = '#import "@preview/x:1.0.0" \\" ) #panic() // -- ... \'a\' <l> @r fi'
    source = (
        f'`{code}`\n\nIf $\\unknown$ and $\\text{{"#panic(\\#}}$.[^1]\n\nשלום\n\n\U00013000\n\n[^1]: Note.'
    )
    volume = volume_of(source.replace('"#panic(', '"panic(') + "\n\n$$ " + "x+" * 200 + "x $$")
    (sheet,) = volume
    assert not sheet.problem and [(block.label, block.text) for block in body([sheet])] == [
        ("text", code),
        ("text", 'If and $\\text{"panic(\\#}$.$^{1}$'),
        ("page_footnote", "$^{1}$ Note."),
    ]
    reasons = ["\\unknown is not known", "right to left", "fonts=", "does not fit"]
    assert all(wanted in why for (_, why), wanted in zip(volume.refused, reasons, strict=True))


def test_an_emoji_goes_without_its_block():
    volume = volume_of("# Project 🚀 notes\n\n2<sup>2<sup>3</sup></sup>")
    assert [block.text for block in body(volume)] == ["Project notes", "2$^{2^{3}}$"]
    assert "🚀" in volume.refused[0][0]


@pytest.mark.parametrize(
    ("drawn", "instead"),
    [
        ("sixty", "fifty"),
        ("sixty ", ""),
        ("seven", "eleven"),
        ('"3."', '"4."'),
        ("$y", "$z"),
        ("Head", "Heed"),
    ],
)
def test_a_page_whose_glyphs_differ_from_its_labels_has_a_problem(monkeypatch, drawn, instead):
    def altered(*arguments, write=markup.document):
        main = write(*arguments)["main.typ"].decode()
        assert drawn in main
        return {"main.typ": main.replace(drawn, instead).encode()}

    volume = volume_of("# Head\n\nAt sixty miles, $y$.\n\n3. item\n\n| a | b |\n|-|-|\n| seven | d |")
    assert [sheet.problem for sheet in volume] == [""]
    monkeypatch.setattr(markup, "document", altered)
    assert all("the PDF" in sheet.problem for sheet in volume)


def test_a_missing_glyph_is_found_in_the_pdf_too(monkeypatch):
    monkeypatch.setattr(fonts, "check_characters", lambda *_: None)
    assert "the PDF has" in next(iter(volume_of("a \U00013000 b"))).problem


def test_a_font_of_the_users_comes_first(tmp_path):
    (font := tmp_path / "own.ttf").write_bytes((fonts._MATPLOTLIB / "cmtt10.ttf").read_bytes())
    volume = Volume("x", read_source("Some words", False), Printing(fonts=(font,)))
    assert [block.text for block in body(volume)] == ["Some words"] and b"cmtt10" in volume.pdf().lower()
    (font := tmp_path / "bad.ttf").write_text("no font")
    with pytest.raises(InputError, match="cannot be read as a font"):
        Printing(fonts=(font,)).check()


@pytest.mark.slow
def test_every_command_draws_its_letters():
    names = maths_names
    formulas = [" ".join(f"\\{name}" for name in list(names.SIGNS)[at::40]) for at in range(40)]
    formulas += [f"{name}{{ab}}{{c}}" for name in (*names.FORMS, *names.TEXTS)]
    formulas += [f"a {name} b" for name in (*names.OPERATORS, *names.SPACES, *names.SWITCHES)]
    formulas += [rf"\begin{{{name}}} a,b & c;d \\ e \end{{{name}}}" for name in (*names.MATRICES, "cases")]
    formulas += [r"\left[\begin{array}{l|r} 1 & 2 \\ \hline 3 & 4 \end{array}\right. x''^2 \tag{1}"]
    volume = Volume("x", [Item("equation", (Span(x, "maths"),)) for x in formulas], Printing(columns=(1,)))
    sheets = list(volume)
    assert not volume.refused and not any(sheet.problem for sheet in sheets)
    assert [block.text for block in body(sheets)] == [f"$$ {latex} $$" for latex in formulas]


def test_an_environment_is_drawn_in_rows():
    rows = r"\begin{aligned} a &= b \\ &= c \\ &= d \end{aligned}"
    line, aligned = (block.box for block in body(volume_of(f"$$ a = b $$\n\n$$ {rows} $$")))
    assert aligned[3] - aligned[1] > 3 * (line[3] - line[1])
    assert aligned[2] - aligned[0] == pytest.approx(line[2] - line[0], abs=8)


@pytest.mark.parametrize(
    "latex",
    [
        "{a",
        "a}",
        "a^b^c",
        r"\frac{a}",
        r"\left( a",
        r"\color{red} a",
        r"\xrightarrow[b]{a}",
        "#x",
        r"\,",
        "{" * 99 + "}" * 99,
    ],
)
def test_a_faulty_formula_is_refused(latex):
    with pytest.raises(Unsettable):
        to_typst(latex)


def test_an_entry_that_typst_refuses_leaves_the_rest(monkeypatch):
    monkeypatch.setattr(markup, "to_typst", lambda latex: "nonsense")
    volume = volume_of("before\n\n$$ a $$\n\nafter")
    assert [block.text for block in body(volume)] == ["before", "after"]
    assert "typst refuses" in volume.refused[0][1]


def test_a_long_work_is_set_a_chapter_at_a_time(monkeypatch):
    compiled = []
    monkeypatch.setattr(chapters, "_ANYWHERE", 2)
    monkeypatch.setattr(markup, "document", lambda *x, write=markup.document: compiled.append(x) or write(*x))
    assert len(list(islice(volume_of("A paragraph.\n\n" * 2000), 2))) == 2
    assert len(compiled) == 1 and len(compiled[0][0][0].entries) < 100


def test_a_grey_page_is_stored_without_loss():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 21), dtype=np.uint8))
    stored = Image.open(io.BytesIO(encode(image)))
    assert (stored.mode, stored.size, stored.tobytes()) == ("L", image.size, image.tobytes())


def rendered(out, **keys):
    code = task.run(task.Settings(out=out, workers=0, scanned_share=0, papers=("a5",), **keys))
    dropped = [(drop.source, drop.reason) for drop in read_dropped(out / "dropped.jsonl")]
    return code, list(ucr.read_dataset(out)), dropped


def texts_of(pages):
    return [[block.text for block in page.blocks if block.label not in FURNITURE] for page in pages]


@pytest.mark.slow
def test_a_folder_becomes_a_data_set(tmp_path, monkeypatch):
    (folder := tmp_path / "in" / "pages").mkdir(parents=True)
    Image.new("RGB", (300, 100), "red").save(folder.parent / "red.png")
    (folder / "a.html").write_text('<h1>One</h1><img src="../red.png">')
    (folder / "b.md").write_text("Two")
    (folder / "c.md").write_bytes(b"\xe9t\xe9")
    code, pages, dropped = rendered(tmp_path / "files", inputs=folder.parent)
    assert (code, texts_of(pages), dropped) == (
        1,
        [["One", ""], ["Two"]],
        [("in/pages/c.md", "unreadable file")],
    )
    (figure,) = (block for block in pages[0].blocks if block.label == "image")
    red, green, _ = np.array(pages[0].image.crop(to_pixels(figure.box, pages[0].image.size))).mean((0, 1))
    assert red > 240 and green < 40
    assert texts_of(rendered(tmp_path / "work", inputs=folder, document="folder")[1]) == [["One", "", "Two"]]

    def altered(*arguments, write=markup.document):
        project = write(*arguments)
        return project | {"main.typ": project["main.typ"].replace(b"Two", b"Too")}

    monkeypatch.setattr(markup, "document", altered)
    code, pages, dropped = rendered(tmp_path / "wrong", inputs=[folder / "a.html", folder / "b.md"])
    assert (code, len(pages), dropped) == (1, 1, [("b.md#page=1", "labels differ from the page")])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["parquet", "jsonl", "hub"])
def test_a_column_becomes_a_data_set(tmp_path, monkeypatch, kind):
    values, path = ["# One", None, "<p>Two</p>", "Three", "Four"], tmp_path / f"rows.{kind}"
    monkeypatch.setattr(task.columns, "BATCH", 2)
    keys = {"inputs": path}
    if kind == "parquet":
        parquet.write_table(pa.table({"body": values}), path, row_group_size=3)
    elif kind == "jsonl":
        path.write_text("\r\n".join(json.dumps({"body": value}) for value in values), encoding="utf-8-sig")
    else:
        datasets.Dataset.from_dict({"body": values}).save_to_disk(path)
        monkeypatch.setattr(datasets, "load_dataset", lambda *_, split: datasets.load_from_disk(path))
        keys = {"dataset": "someone/rows"}
    code, pages, dropped = rendered(tmp_path / "out", column="body", max_rows=4, **keys)
    assert (code, texts_of(pages)) == (0, [["One"], ["Two"], ["Three"]])
    assert [(source[-6:], reason) for source, reason in dropped] == [("#row=2", "empty record")]
    with pytest.raises(InputError, match="column= to one of body"):
        rendered(tmp_path / "other", **keys)
