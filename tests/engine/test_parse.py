import subprocess
import sys
from dataclasses import replace

import pytest

import ucr
from data_synth import nano
from data_synth.marathon import write_tiff
from eval.scoring import page_text
from support import NANO, nano_file, random_nano
from ucr.engine import parse as parse_module
from ucr.engine.generate import Generation
from ucr.engine.guard import PageGuard
from ucr.engine.loops import is_looping, retraced
from ucr.metrics import edit_distance


def with_decoder(model, **changes):
    model.decoder.config = replace(model.config.decoder, **changes)
    model.config = replace(model.config, decoder=model.decoder.config)
    return model


def test_nano_reads_unseen_pages(tmp_path):
    truth = nano_file(tmp_path / "book.tiff", 9)[2:]
    document = ucr.parse(tmp_path / "book.tiff", model=NANO, pages=range(3, 10))
    assert [(page.number, page.status) for page in document.pages] == [(n, "ok") for n in range(3, 10)]
    assert edit_distance(*("\n".join(map(page_text, pages)) for pages in (document.pages, truth))) < 0.05
    assert document.stats["decode_steps"] == document.stats["tokens"] + 1


def test_nano_leaves_a_blank_page_blank(tmp_path):
    first, _, last = nano_file(tmp_path / "book.tiff", 3)
    write_tiff([first, ucr.Page(2), last], tmp_path / "book.tiff")
    assert [bool(page.blocks) for page in ucr.parse(tmp_path / "book.tiff", NANO).pages] == [
        True,
        False,
        True,
    ]


def test_a_model_that_babbles_still_gives_every_page(tmp_path):
    nano_file(tmp_path / "book.tiff", 3)
    model = random_nano("srswa")
    model.config = replace(model.config, max_page_tokens=5)
    assert [page.status for page in ucr.parse(tmp_path / "book.tiff", model).pages] == ["truncated"] * 3


def test_the_context_limit(tmp_path):
    nano_file(tmp_path / "book.tiff", 2)
    model = with_decoder(ucr.load_model(NANO), context=600)
    assert [page.status for page in ucr.parse(tmp_path / "book.tiff", model).pages] == [
        "truncated",
        "missing",
    ]
    with pytest.raises(ucr.InputError, match="--pages"):
        ucr.parse(tmp_path / "book.tiff", with_decoder(model, context=500))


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
        ("<PAGE>a", [("a", "ok"), ("", "missing")]),
    ],
)
def test_pages_are_found_in_the_text_where_the_marker_is_no_token(tmp_path, monkeypatch, text, pages):
    nano_file(tmp_path / "book.tiff", 2)
    model = with_decoder(random_nano("rswa"), page_token=None)
    monkeypatch.setattr(parse_module, "generate", lambda *_: Generation(model.tokenize(text), True, 0))
    assert [(page.raw, page.status) for page in ucr.parse(tmp_path / "book.tiff", model).pages] == pages


def test_the_command_line_starts_without_torch():
    program = "import sys, ucr.cli; ucr.Document; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_loops_are_plain_text_that_repeats_at_length():
    assert is_looping([*range(50), *[1, 2, 3] * 90], markup=())
    assert not is_looping([*range(300), *[1, 2, 3] * 80], markup=())
    assert not is_looping([1, 2, 3] * 300, markup={3})
    assert is_looping([1, 2, 3] * 600, markup={3})


def test_blocks_that_go_over_the_same_ground_are_a_loop_and_equal_lines_are_not():
    lines = [ucr.Block("text", "yes / no", (50, top, 900, top + 20)) for top in range(0, 980, 20)]
    again = [ucr.Block("text", f"{n}.", (50 + n, 955, 900, 975)) for n in range(9)]
    assert (retraced(lines), retraced(lines + again)) == (0, 9)
    assert retraced([ucr.Block("image", "", (0, 0, 1000, 1000)), *lines]) == 0


@pytest.mark.parametrize(
    ("second", "status", "texts"),
    [
        ("<BLOCK>text[0, 600, 1000, 1000]<FORK>two", "ok", ["one", "two"]),
        ("<BLOCK>image[0, 0, 900, 400]<FORK>\n<BLOCK>image[0, 600, 900, 900]<FORK>", "ok", ["one", ""]),
        ("", "truncated", ["one", "lo" * 128]),
        ("lo" * 999, "truncated", ["one", "lo" * 128]),
    ],
    ids=["finishes", "takes the erased part for a picture", "sees nothing", "loops again"],
)
def test_after_a_loop_the_rest_of_the_page_is_read_again(tmp_path, monkeypatch, second, status, texts):
    nano_file(tmp_path / "page.tiff", 1)
    model, shown = with_decoder(random_nano("full"), page_token=None), []
    model.config = replace(model.config, multi_page_instruction=None)
    first = "<BLOCK>text[0, 0, 1000, 500]<FORK>one\n<BLOCK>text[0, 500, 1000, 600]<FORK>" + "lo" * 128
    script = iter([*model.tokenize(first), *model.tokenize(second), model.config.eos_token])
    monkeypatch.setattr(PageGuard, "choose", lambda *_: next(script))
    encode = model.encode
    monkeypatch.setattr(model, "encode", lambda images, pages: shown.extend(images) or encode(images, pages))

    document = ucr.parse(tmp_path / "page.tiff", model)
    (page,) = document.pages
    assert (page.status, [block.text for block in page.blocks], document.stats["rereads"]) == (
        status,
        texts,
        1,
    )
    halves = (0, 0, 256, 128), (0, 130, 256, 256)
    assert [[x.crop(half).convert("L").getextrema()[0] < 255 for half in halves] for x in shown] == [
        [True, True],
        [False, True],
    ]
