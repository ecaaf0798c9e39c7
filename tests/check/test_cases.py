"""The pages of tests/data/cases give their expected Markdown."""

import re

import pytest

import ucr
from support import ROOT
from ucr.check.page import check_page
from ucr.document import get_dialect
from ucr.evidence.gathering import gather
from ucr.model.sources import DEFAULT_MODEL

CASES = ROOT / "tests/data/cases"


def claimed(markdown):
    """Without the heading levels and the spacing of LaTeX."""
    markdown = re.sub(r"^#+", "#", markdown, flags=re.M)
    return re.sub(r"^\$\$.*", lambda latex: re.sub(r"\\,| ", "", latex[0]), markdown, flags=re.M)


def assert_expected(name, document):
    assert claimed(document.to_markdown()) == claimed((CASES / f"{name}.expected.md").read_text())


@pytest.mark.parametrize("name", sorted(path.name.split(".")[0] for path in CASES.glob("*.granite.txt")))
def test_what_granite_wrote_is_repaired_by_the_text_layer(name):
    pages = ucr.read_pages(CASES / f"{name}.pdf")
    blocks = get_dialect("doctags").parse_page((CASES / f"{name}.granite.txt").read_text())
    found = check_page(blocks, gather(pages[0], pages.layer(0), None))
    assert not found.doubts
    assert_expected(name, ucr.Document((ucr.Page(1, tuple(found.blocks)),), dialect="doctags"))


@pytest.mark.slow
def test_granite_reads_a_blank_a_turned_and_a_transparent_page():
    paths = [CASES / name for name in ("blank_sheet.pdf", "upside_down.png", "white_on_transparent.png")]
    documents = ucr.parse_many(paths, DEFAULT_MODEL)
    for path, document in zip(paths, documents, strict=True):
        assert_expected(path.stem, document)
    (blank,), (turned,), _ = (document.pages for document in documents)
    assert (blank.status, documents[0].stats["decode_steps"]) == ("ok", 0)
    assert (turned.status, turned.turn, turned.blocks[0].box[1] > 800) == ("ok", 180, True)
