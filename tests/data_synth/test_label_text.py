"""`labeller=text` and `labeller=auto`, on pages whose labels are known."""

import io
import re
from importlib import metadata
from random import Random

import pypdfium2 as pdfium
import pytest
import typst
from reportlab.lib.utils import ImageReader

import ucr
from benchmarks.labelling import facts, without_tags
from check.sheets import CELLS, FIRST, SECOND, Sheet, table, texts, timetable
from data_synth.label import labellers, paddle, text
from data_synth.label.checking import checked
from data_synth.label.page import InputPage
from data_synth.label.results import Labels
from data_synth.label.task import Settings, run
from data_synth.rows import read_dropped
from support import ROOT
from ucr.document import Block, Pages
from ucr.document.readers.base import Glyph
from ucr.document.readers.pdf_layer import _unmapped

PROSE = " ".join(FIRST + SECOND)


def labels_of(pages, index=0):
    page = InputPage(pages, index)
    return checked(text.label(page), page, "text")


def typeset(source, height=240):
    markup = f"#set page(width: 330pt, height: {height}pt, margin: 30pt)\n{source}"
    return typst.compile(markup.encode(), ignore_system_fonts=True)


def shown(labels):
    return [(block.label, block.text) for block in labels.blocks]


@pytest.mark.parametrize("ruled", [True, False])
@pytest.mark.parametrize("rotation", [0, 90])
def test_a_page_gets_its_blocks_and_boxes(ruled, rotation):
    sheet = timetable(ruled)
    sheet.pages()
    pdf, file = pdfium.PdfDocument(sheet.file.getvalue()), io.BytesIO()
    pdf[0].set_rotation(rotation)
    pdf.save(file)
    labels = labels_of(ucr.read_pages(file.getvalue()))
    assert shown(labels) == [(block.label, block.text) for block in sheet.blocks]
    assert labels.tags == ("rotated",) * bool(rotation)
    left, top, right, bottom = sheet.blocks[1].box
    wanted = (1000 - bottom, left, 1000 - top, right) if rotation else (left, top, right, bottom)
    assert labels.blocks[1].box == pytest.approx(wanted, abs=6)


@pytest.mark.parametrize("name", ["signs", "lists", "code_formula", "span_table", "form"])
def test_the_cases_read_as_expected(name):
    def plain(markdown):
        return re.sub(r"(?m)^#+|- (?=\()|\s", "", markdown)  # the page has no bullet before "(a)"

    labels = labels_of(ucr.read_pages(ROOT / f"tests/data/cases/{name}.pdf"))
    markdown = ucr.Document((ucr.Page(1, labels.blocks),), "unlimited-2").to_markdown()
    expected = (ROOT / f"tests/data/cases/{name}.expected.md").read_text(encoding="utf-8")
    assert plain(markdown) == plain(expected) and not labels.tags


@pytest.mark.slow
def test_hard_pages_have_their_numbers_columns_and_headings(shared_data):
    paper, _ = (shared_data / f"documents/{name}.pdf" for name in ("paper_en_36p", "manual_zh_251p"))
    (row,) = facts(paper.parent, ["text"])
    for kind in ("headings", "levels", "numbers", "columns", "names", "code", "items"):
        found, wanted = row[kind].split(" of ")
        assert found == wanted, kind
    assert row["pages tagged"] == 2  # those with formulas whose Greek letters have wrong codes


def test_levels_and_running_heads_are_those_of_the_whole_document():
    sheet = Sheet()
    headings = [("Rivers", 22), ("Ferries", 16), ("Tickets", 13), ("Bridges", 16)]
    for number, (heading, size) in enumerate(headings, start=1):
        sheet.write(30, 45, "A guide to the delta")
        sheet.write(30, 85, heading, "Helvetica-Bold", size)
        sheet.paragraph(110, FIRST)
        sheet.write(180, 310, str(number))
        if number < len(headings):
            sheet.pen.showPage()
    pages = sheet.pages()
    found = [labels_of(pages, index).blocks for index in reversed(range(4))][::-1]
    assert {tuple(x.label for x in blocks) for blocks in found} == {
        ("header", "title", "text", "page_number")
    }
    assert [blocks[1].level for blocks in found] == [1, 2, 3, 2]


@pytest.mark.parametrize(
    ("source", "latex"),
    [
        ("Let $x_i^2 + alpha <= 3$, and stop here.", r"Let $x_{i}^{2}+\alpha \leq 3$, and stop here."),
        ("For all $x in RR$ (or $log y$) it holds.", r"For all $x\in \mathbb{R}$ (or $\log y$) it holds."),
        ("$ E = m c^2 $", "$$ E=mc^{2} $$"),
        ("The ratio $a/b$ is small enough.", None),
        ("The root $sqrt(x + 1)$ is small enough.", None),
        ("The power $e^(x^2)$ is small enough.", None),
        ("The mean $overline(x y)$ is small enough.", None),
        ("$ sum_(i=1)^n x_i $", None),
        ("$ mat(1, 2; 3, 4) $", None),
        ("$ 1/2 + 3/4 = 5/4 $", None),
        ("$ y = cases(0, x) $", None),
    ],
)
def test_a_formula_is_exact_or_its_page_is_tagged(source, latex):
    labels = labels_of(ucr.read_pages(typeset(f"{PROSE}\n\n{source}", height=170)))
    if latex:
        assert labels.blocks[-1].text.replace("^{2}_{i}", "_{i}^{2}") == latex and not labels.tags
    else:
        assert "disagrees" in labels.tags


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("H#sub[2]O was 10#super[5] litres.", "H$_{2}$O was 10$^{5}$ litres."),
        ("Secret: #highlight(fill: black)[Jonathan Smith] signed it.", "Secret: signed it."),
        ("It cost #strike[\\$40] at first.", "It cost \\$\u03364\u03360\u0336 at first."),
        ("It is 0.#overline[3] of the whole.", None),
    ],
)
def test_small_signs_are_kept_and_covered_words_are_not(source, wanted):
    labels = labels_of(ucr.read_pages(typeset(source, height=90)))
    assert (
        (" ".join(texts(labels.blocks)), labels.tags) == (wanted, ())
        if wanted
        else "disagrees" in labels.tags
    )


def test_the_structure_tree_gives_what_the_page_leaves_open():
    pdf = typeset(
        f"#show heading: set text(size: 11pt, weight: 400)\n=== Fares\n{PROSE}\n"
        "#table(columns: (70pt, 70pt), stroke: none,"
        "[Alder quay by the mill], [twelve boats a day], [Birch], [])\n"
        '#math.equation(block: true, alt: "\\\\frac{a}{b}", $a/b$)'
    )
    labels = labels_of(ucr.read_pages(pdf))
    cells = table([["Alder quay by the mill", "twelve boats a day"], ["Birch", ""]])
    wanted = [("title", "Fares"), ("text", PROSE), ("table", cells), ("equation", r"$$ \frac{a}{b} $$")]
    assert shown(labels) == wanted and labels.blocks[0].level == 3 and not labels.tags
    assert "disagrees" in labels_of(ucr.read_pages(without_tags(pdf))).tags


def test_a_sloppy_structure_tree_is_overruled():
    pdf = typeset(
        "#text(16pt, weight: 700)[Crossing the river]\n\n#show heading: set text(size: 11pt, weight: 400)\n"
        f'= {PROSE}\n#math.equation(block: true, alt: "a over b", $a/b$)'
    )
    labels = labels_of(ucr.read_pages(pdf))
    assert shown(labels) == [("title", "Crossing the river"), ("text", PROSE), ("equation", "")]


def picture_of(lines):
    sheet = Sheet()
    sheet.paragraph(40, lines)
    return sheet.pages()[0]


def unusable(kind):
    """A page whose text layer does not say all that it shows."""
    sheet = Sheet()
    if kind == "garbled":
        sheet.paragraph(40, FIRST + SECOND)
        source = sheet.pages().source(0)
        glyphs = [x._replace(text=chr(ord(x.text) + x.text.isalpha())) for x in source.layer().glyphs]
        return Pages([1], [source._replace(layer=lambda: source.layer()._replace(glyphs=glyphs))])
    sheet.pen.drawImage(ImageReader(picture_of(FIRST)), 0, 0, *sheet.size)
    if kind == "hidden":
        sheet.paragraph(40, FIRST, mode=3)
    elif kind == "stamped":
        sheet.write(30, 300, "Received 12 May")
    elif kind == "partial":
        sheet.paragraph(150, FIRST + SECOND)
    return sheet.pages()


@pytest.mark.parametrize("kind", ["absent", "hidden", "stamped", "partial", "garbled"])
def test_a_layer_that_is_not_the_whole_page_is_refused(kind):
    with pytest.raises(text.NoTextError, match="labeller=auto"):
        text.label(InputPage(unusable(kind), 0))


def test_a_garbled_layer_is_refused_where_no_ocr_can_be_had(monkeypatch):
    monkeypatch.setattr("data_synth.label.page.load_ocr", lambda *_: None)
    assert not labels_of(timetable().pages()).tags
    with pytest.raises(text.NoTextError, match="garbled"):
        text.label(InputPage(unusable("garbled"), 0))


def test_a_piece_of_a_real_scan_is_no_figure(shared_data):
    scan, sheet = ucr.read_pages(shared_data / "documents/scan_four_rotations.pdf")[0], Sheet()
    sheet.pen.drawImage(
        ImageReader(scan.crop((60, 330, 800, 600)).rotate(1, fillcolor="white")), 0, 10, 370, 135
    )
    sheet.paragraph(40, FIRST + SECOND)
    with pytest.raises(text.NoTextError, match="is a picture"):
        labels_of(sheet.pages())


def test_a_font_that_passed_on_one_page_does_not_vouch_for_its_namesake():
    sheet = Sheet()
    sheet.paragraph(40, FIRST + SECOND)
    pages = Pages([1, 2], [sheet.pages().source(0), unusable("garbled").source(0)])
    assert texts(labels_of(pages).blocks)
    with pytest.raises(text.NoTextError):
        labels_of(pages, 1)


@pytest.mark.parametrize("seed", range(3))
def test_no_word_is_lost_wherever_it_stands(seed):
    rng, sheet, written = Random(seed), Sheet(), []
    for y in range(30, 310, 14):
        x = rng.choice([30, 30, 50, 150])
        while x < 300 and rng.random() < 0.85:
            written.append(rng.choice(["quay", "Alder", "12", "3.5", "boats", "(a)", "Table"]))
            font = rng.choice(["Helvetica", "Helvetica", "Helvetica-Bold", "Courier"])
            x = sheet.write(x, y, written[-1], font)[2] + rng.choice([6, 6, 25])
    labelled = re.sub(r"<[^>]*>|^- ", " ", "\n".join(texts(labels_of(sheet.pages()).blocks)), flags=re.M)
    assert sorted(labelled.split()) == sorted(written)


@pytest.fixture
def mixed(tmp_path):
    """A born-digital page, a scan and a blank page."""
    sheet = timetable()
    sheet.pen.showPage()
    sheet.pen.drawImage(ImageReader(picture_of(FIRST)), 0, 0, *sheet.size)
    sheet.pen.showPage()
    sheet.pages()
    (tmp_path / "mixed.pdf").write_bytes(sheet.file.getvalue())
    labellers.load_labeller.cache_clear()
    yield {"inputs": tmp_path / "mixed.pdf", "out": tmp_path / "out", "workers": 0, "seed": 0}
    labellers.load_labeller.cache_clear()


def test_auto_chooses_by_page(mixed, monkeypatch):
    read = Labels((Block("text", " ".join(FIRST), (75, 90, 830, 215)),))
    monkeypatch.setattr(paddle, "load", lambda *_: lambda image: read)
    assert run(Settings(**mixed)) == 0
    pages = list(ucr.read_dataset(mixed["out"]))
    assert ["PP-OCR" in page.labeller for page in pages] == [False, True, False]
    assert [list(page.tags) for page in pages] == [[], [], ["blank"]]
    assert texts(pages[0].blocks)[2] == table(CELLS)


@pytest.mark.parametrize(("labeller", "fix"), [("text", "labeller=auto"), ("auto", "needs PaddleOCR")])
def test_without_paddleocr_only_the_scan_is_named(mixed, monkeypatch, labeller, fix):
    def version(name, real=metadata.version):
        return real(name.replace("paddleocr", "no-such-package"))

    monkeypatch.setattr(metadata, "version", version)
    monkeypatch.setattr(labellers, "find_spec", lambda name: None)
    assert run(Settings(**mixed, labeller=labeller)) == 1
    (scan,) = read_dropped(mixed["out"] / "dropped.jsonl")
    assert scan.source.endswith("page=2") and fix in scan.detail
    assert [page.number for page in ucr.read_dataset(mixed["out"])] == [1, 3]


def test_the_ligatures_of_a_bitmap_font_are_known_by_code_and_shape():
    def read(code, top, font="#0"):
        return _unmapped(Glyph(code, (0, 100 - top, 10, 100), (0, 100), 20, 0, font, False))

    assert read("\x1c", top=14) == "ﬁ"
    assert read("\x1c", top=9) == read("\x1c", top=14, font="Other") == "\ufffd"  # a τ has this code too
