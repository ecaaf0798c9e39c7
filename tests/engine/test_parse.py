import subprocess
import sys
from dataclasses import replace

import pytest

import ucr
from data_synth.marathon import write_tiff
from dictation import changed, dictate
from eval.scoring import page_text
from support import NANO, nano_file, random_hpd, random_nano
from ucr.metrics import edit_distance
from ucr.nano import pages as nano


@pytest.mark.slow
def test_nano_reads_unseen_pages(tmp_path):
    truth = nano_file(tmp_path / "book.tiff", 9)[2:]
    document = ucr.parse(
        tmp_path / "book.tiff",
        model=NANO,
        pages=range(3, 10),
        decoding=ucr.Decoding(draft="none"),
        check=False,
    )
    assert [(page.number, page.status) for page in document.pages] == [(n, "ok") for n in range(3, 10)]
    assert edit_distance(*("\n".join(map(page_text, pages)) for pages in (document.pages, truth))) < 0.05
    assert document.stats["decode_steps"] == document.stats["tokens"] + 1


@pytest.mark.slow
def test_nano_leaves_a_blank_page_blank(tmp_path):
    first, _, last = nano_file(tmp_path / "book.tiff", 3)
    write_tiff([first, ucr.Page(2), last], tmp_path / "book.tiff")
    assert [bool(page.blocks) for page in ucr.parse(tmp_path / "book.tiff", NANO, check=False).pages] == [
        True,
        False,
        True,
    ]


def test_a_model_that_babbles_still_gives_every_page(tmp_path):
    nano_file(tmp_path / "book.tiff", 3)
    model = random_nano("srswa")
    model.config = replace(model.config, max_page_tokens=5)
    assert [page.status for page in ucr.parse(tmp_path / "book.tiff", model, check=False).pages] == [
        "truncated"
    ] * 3


def test_one_piece_that_is_too_long_is_refused(tmp_path):
    nano_file(tmp_path / "book.tiff", 2)
    model = changed(ucr.load_model(NANO), {"context": 500})
    with pytest.raises(ucr.InputError, match=r"2 pages take 550 tokens.*--pages"):
        ucr.parse(tmp_path / "book.tiff", model, decoding=ucr.Decoding(chunk_pages=0), check=False)


def test_rswa_reads_in_windows_that_fit_its_context(tmp_path, monkeypatch):
    nano_file(tmp_path / "book.tiff", 5)
    model = changed(random_nano("rswa"), {"context": 800}, max_page_tokens=50)
    dictate(monkeypatch, model, "<PAGE>1<PAGE>2", "<PAGE>3<PAGE>4", "<PAGE>5")
    pages = ucr.parse(tmp_path / "book.tiff", model, check=False).pages
    assert [(page.raw, page.status) for page in pages] == [(text, "ok") for text in "12345"]


LONG = ",".join(map(str, range(20)))


@pytest.mark.parametrize(
    ("script", "raws"),
    [
        ([f"<PAGE>1<PAGE>{LONG}", f"<PAGE>{LONG}"], ["1", LONG]),
        ([f"<PAGE>{LONG}", f"<PAGE>{LONG}", "<PAGE>2"], [LONG, "2"]),
        (["<PAGE>1<PAGE><FORK>", LONG, "<PAGE><FORK>", LONG], ["1", f"<CHILD>{LONG}"]),
    ],
    ids=["a later page", "the first page", "a child"],
)
def test_a_page_that_meets_the_end_of_the_context_gets_a_new_prompt(tmp_path, monkeypatch, script, raws):
    nano_file(tmp_path / "book.tiff", 2)
    dictate(monkeypatch, model := changed(random_hpd("rswa"), {"context": 570}), *script)
    pages = ucr.parse(tmp_path / "book.tiff", model, decoding=ucr.Decoding(chunk_pages=0), check=False).pages
    assert [(page.raw, page.status) for page in pages] == [(raw, "ok") for raw in raws]


def test_a_page_that_does_not_fit_the_context_alone_is_cut(tmp_path, monkeypatch):
    nano_file(tmp_path / "page.tiff", 1)
    dictate(monkeypatch, model := changed(random_nano("rswa"), {"context": 290}), f"<PAGE>{LONG}")
    (page,) = ucr.parse(tmp_path / "page.tiff", model, check=False).pages
    assert (page.raw, page.status, page.forced[0].rule) == (LONG[:13], "truncated", "context")


@pytest.mark.slow
def test_a_damaged_page_does_not_shift_the_others(tmp_path):
    truth = nano_file(tmp_path / ".book.tiff", 3)
    for page in truth:
        nano.render(page.blocks).save(tmp_path / f"{page.number}.png")
    (tmp_path / "2.png").write_bytes((tmp_path / "2.png").read_bytes()[:500])
    pages = ucr.parse(tmp_path, NANO).pages
    assert [page.status for page in pages] == ["ok", "unreadable", "ok"]
    assert edit_distance(page_text(pages[2]), page_text(truth[2])) < 0.2


@pytest.mark.parametrize(
    ("text", "pages"),
    [
        ("<PAGE>a\n<PAGE>b", [("a", "ok"), ("b", "ok")]),
        ("x<PAGE>a<PAGE>b<PAGE>c", [("xa", "ok"), ("bc", "ok")]),
        ("<PAGE><PAGE>b", [("", "ok"), ("b", "ok")]),
        ("<PAGE>a", [("a", "ok"), ("anew", "ok")]),
    ],
)
def test_pages_are_found_in_the_text_where_the_marker_is_no_token(tmp_path, monkeypatch, text, pages):
    nano_file(tmp_path / "book.tiff", 2)
    model = changed(random_nano("rswa"), {"page_token": None})
    dictate(monkeypatch, model, text, "anew")
    assert [
        (page.raw, page.status) for page in ucr.parse(tmp_path / "book.tiff", model, check=False).pages
    ] == pages


def test_the_command_line_starts_without_torch():
    program = "import sys, ucr.cli; ucr.Document; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
