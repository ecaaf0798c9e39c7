"""`bench=folder`: finding references and predictions, choosing the rules, and the report."""

import json
import re
import unicodedata
from dataclasses import replace

import pytest
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

from eval.benches.folder import FolderConfig
from ucr import Block, Document, InputError, Page
from ucr.store.files import write_text

FIRST = "The committee met on 14 March, and agreed to nothing at all."
SECOND = "Rain fell over the northern provinces for most of that week."
NFD = unicodedata.normalize("NFD", "résumé")


def write(folder, files):
    for name, text in files.items():
        write_text(folder / name, text)
    return folder


@pytest.fixture
def score(run, tmp_path):
    def score(references, predictions, **keys):
        bench = FolderConfig(ground_truth=write(tmp_path / "own", references), cdm=False, **keys)
        return run(bench, predictions=write(tmp_path / "predictions", predictions))[1]

    return score


def test_the_strict_rules_are_the_default_and_the_official_ones_a_key_away(score, capsys):
    files = {"a.md": "Take 2.5 mg at -20 degrees"}, {"a.md": "Take 25 mg at 20 degrees"}
    strict = score(*files)
    assert (strict["scorer"], strict["summary"]["number_error_rate"]) == ("strict", 1)
    assert strict["summary"]["overall"] == pytest.approx(100 * (1 - strict["summary"]["text_edit"]))
    assert "strict rules" in capsys.readouterr().out
    official = score(*files, rules="official")
    assert (official["scorer"], official["summary"]["text_edit"]) == ("marathon", 0)
    assert official["summary"].keys() <= strict["summary"].keys()


def test_a_missing_prediction_scores_as_an_empty_one(score):
    references = {"a.md": FIRST, "b.md": SECOND}
    missing, empty = score(references, {"a.md": FIRST}), score(references, {"b.md": ""})
    assert (missing["summary"]["overall"], missing["summary"]["text_edit"]) == (50, 0.5)
    assert missing["summary"] == empty["summary"] | {"missing_predictions": 1}


@pytest.mark.parametrize(
    ("reference", "prediction"),
    [
        ("résumé.md", f"{NFD}.md"),
        (f"{NFD}.md", "résumé/résumé.md"),
        ("B.MD", "B.md"),
        ("v1.2.markdown", "v1.2.MD"),
        ("a.md", "a/auto/a.md"),
        ("a.md", "a/hybrid_auto/a.md"),
        ("a.md", "a.pdf/full.md"),
        ("a.md", "a.TXT"),
    ],
)
def test_predictions_are_found_as_other_parsers_leave_them(score, reference, prediction):
    assert score({reference: FIRST}, {prediction: FIRST})["summary"]["overall"] == 100


def test_no_file_is_taken_on_a_guess(score):
    found = score({"a.md": FIRST, "A.md": SECOND}, {"A.md": SECOND, "other/a.md": FIRST})
    assert found["missing"]["documents"] == ["a"]
    with pytest.raises(InputError, match=r"auto/a\.md and .*vlm/a\.md both predict one document"):
        score({}, {"a/auto/a.md": FIRST, "a/vlm/a.md": FIRST})
    with pytest.raises(InputError, match="references of one name"):
        score({"a.MD": FIRST}, {})


def test_ucrs_own_markdown_style_costs_nothing(score):
    bodies = ["Compute 2*3*4 first.", SECOND, FIRST]
    header = Block("header", "Annual report", (100, 10, 300, 30))
    document = Document(tuple(Page(n, (header, Block("text", text))) for n, text in enumerate(bodies, 1)))
    files = {"a.md": document.to_markdown("official"), "a.json": json.dumps(document.to_dict())}
    reference = {"a.md": "\n\n".join(bodies).replace("*", r"\*")}
    (found,) = score(reference, files)["documents"]
    assert (found["style"], found["overall"]) == ("clean", 100)
    (found,) = score({"a.md": files["a.md"]}, files)["documents"]
    assert (found["style"], found["overall"]) == ("official", 100)
    (edited,) = score(reference, {"a.md": "Edited"})["documents"]
    assert "style" not in edited and edited["overall"] < 10


def test_invented_text_does_not_make_its_page_lost(score):
    found = score({"a.md": f"{FIRST}\f{SECOND}\f\n"}, {"a.md": f"{FIRST}\n\n{SECOND}\n\n{'0123 ' * 500}"})
    (document,) = found["documents"]
    assert (document["lost_pages"], document["page_edits"]) == ([], [0, pytest.approx(0.97, abs=0.02)])


def test_the_worst_pages_are_those_of_the_plot_and_then_those_with_bad_tables(score, tmp_path):
    def page(number, text="", cell="right"):
        rows = "".join(f"| {number}{row} | {cell} |\n" for row in range(30))
        return f"Page {number} {text}\n\n| a | b |\n|-|-|\n{rows}"

    pages = [page(n, cell="WRONG") for n in range(7)] + [page(7, "and more"), page(8, "and much more")]
    score({"a.md": "\f".join(map(page, range(9)))}, {"a.md": "\n".join(pages)})
    shown = re.findall(r"<h3>a, page (\d+) <small>(text|table)", (tmp_path / "out/report.html").read_text())
    assert shown[:2] == [("9", "text"), ("8", "text")] and [kind for _, kind in shown[2:]] == ["table"] * 3


def pdf(path, *pages):
    """Each page is its lines, or None for a scan."""
    canvas = Canvas(str(path))
    for lines in pages:
        if lines is None:
            canvas.drawInlineImage(Image.new("L", (300, 300)), 100, 300)
        for index, line in enumerate(lines or ()):
            canvas.drawString(72, 700 - 14 * index, line)
        canvas.showPage()
    canvas.save()


def test_pdfs_without_references_are_scored_against_their_text_layer(run, tmp_path, capsys):
    own = tmp_path / "own"
    own.mkdir()
    pdf(
        own / "a.PDF",
        [SECOND, "An exam-", "ple of x2 at -2.5 mg in all", FIRST],
        None,
        ["The very end of it."],
        [],
    )
    pdf(own / "scan.pdf", None)
    read = f"# {FIRST}\n\n{SECOND}\n\nAn example of $x^2$\n\n| at | -2.5 mg in all |\n|-|-|\n\n"
    read += "What the scanned page says, which nothing can confirm.\n\nThe very end of it."

    def summary(text):
        return run(FolderConfig(ground_truth=own), predictions=write(tmp_path / "p", {"a.md": text}))[1]

    found = summary(read)
    assert (found["scorer"], found["summary"]["overall"]) == ("text_layer", 100)
    assert (found["bench"]["documents_without_text"], found["bench"]["pages_without_text"]) == (
        ["scan.pdf"],
        {"a": [2]},
    )
    assert "text layer stands in" in capsys.readouterr().out
    assert summary(read.replace("-2.5", "2.5"))["summary"]["number_error_rate"] == pytest.approx(1 / 3)
    assert summary(read.replace("# ", "A sentence that the model invented. "))["summary"]["overall"] < 90

    bench = FolderConfig(ground_truth=write(own, {"README.md": "My PDFs"}), reference="text_layer")
    assert run(bench, predictions=tmp_path / "p")[1]["scorer"] == "text_layer"
    with pytest.raises(InputError, match="official needs a reference"):
        run(replace(bench, rules="official"), predictions=tmp_path / "p")
    (own / "a.PDF").unlink()
    with pytest.raises(InputError, match="no PDF with a text layer"):
        run(bench, predictions=tmp_path / "p")
