"""The parts of a long document, which are read side by side."""

from dataclasses import replace
from itertools import chain

import pytest
from PIL import Image

import ucr
from dictation import changed, preferring, steer
from engine.prompts import PAGE, chatty
from engine.test_jobs import convert, stop_after
from model.small_models import SEPARATE, small_deepseek
from support import NANO, nano_pages, random_nano
from ucr.convert.chunks import Planner
from ucr.convert.parse import Reader
from ucr.document import Pages
from ucr.engine.scheduler import Engine
from ucr.model.adapting import adapt
from ucr.nano import pages as nano

IMAGES = [nano.render(page.blocks) for page in nano_pages(7)]
IN_PARTS = ucr.Decoding(chunk_pages=1, part_pages=3, draft="none")


def separated():
    adapt(model := small_deepseek(), SEPARATE)
    for layer in model.decoder.layers:  # so that the page before changes tokens
        layer.self_attn.o_proj.weight.data *= 15
    return model


@pytest.fixture(params=["page2d", "per_page"])
def model(request, monkeypatch):
    """Random, and made to end each page after 12 tokens, since one that is cut off hands nothing on."""
    model = changed(chatty("srswa") if request.param == "page2d" else separated(), max_page_tokens=70)
    end = model.config.eos_token if model.separates_pages else PAGE
    steer(monkeypatch, lambda branch, logits: preferring(end, logits) if branch.guard.length > 12 else logits)
    return model


@pytest.mark.parametrize(
    ("pages", "options", "lengths"),
    [
        (20, {}, [20]),
        (21, {}, [10, 10, 1]),
        (640, {}, [10] * 64),
        (1000, {}, [20] * 50),
        (50, {"chunk_pages": 20}, [20, 20, 10]),
        (50, {"chunk_pages": 0}, [50]),
        (50, {"part_pages": 0}, [50]),
        (7, {"chunk_pages": 2, "part_pages": 3}, [4, 3]),
    ],
)
def test_parts_are_whole_chunks_and_hold_each_page_once(pages, options, lengths):
    parts = Planner(random_nano("srswa"), ucr.Decoding(**options), pages).parts
    assert ([len(part) for part in parts], [*chain(*parts)]) == (lengths, [*range(pages)])


def test_a_model_without_horizon_chunks_has_one_part():
    assert Planner(random_nano("rswa"), IN_PARTS, 99).parts == [range(99)]


@pytest.mark.slow
def test_parts_share_steps_and_what_they_write_does_not_depend_on_the_batch(model, monkeypatch):
    sizes, step = [], Engine.step
    monkeypatch.setattr(Engine, "step", lambda engine: sizes.append(len(x := step(engine))) or x)
    encoded, encode = [], model.encode
    monkeypatch.setattr(model, "encode", lambda images, n: encoded.extend(images) or encode(images, n))
    together = Reader(model, decoding=IN_PARTS).read(Pages.of(IMAGES))
    assert (max(sizes), len(encoded)) == (3, len(IMAGES))
    one_by_one, _ = Reader(model, decoding=replace(IN_PARTS, batch=2)).read_all(
        [Pages.of(IMAGES), Pages.of(IMAGES[:2])]
    )
    assert (together.pages, together.stats["tokens"]) == (one_by_one.pages, one_by_one.stats["tokens"])
    assert [page.number for page in together.pages] == [*range(1, 8)]


@pytest.mark.slow
def test_a_part_reads_on_from_the_page_before_it(model):
    """The second part is pages 4 to 6, so it is the chain that begins at page 3."""
    parts = Reader(model, decoding=IN_PARTS).read(Pages.of(IMAGES)).pages
    from_3, from_4 = (
        Reader(model, decoding=replace(IN_PARTS, part_pages=0)).read(Pages.of(IMAGES[start:])).pages
        for start in (2, 3)
    )
    assert [page.raw for page in parts[3:6]] == [page.raw for page in from_3[1:4]]
    assert parts[3].raw != from_4[0].raw


@pytest.mark.slow
@pytest.mark.parametrize("stop", [2, 5])
def test_resumed_parts_equal_unbroken_ones(model, tmp_path, monkeypatch, stop):
    unbroken, added = convert(model, tmp_path / "unbroken", decoding=IN_PARTS), stop_after(monkeypatch, stop)
    with pytest.raises(KeyboardInterrupt):
        convert(model, tmp_path / "out", decoding=IN_PARTS)
    assert convert(model, tmp_path / "out", decoding=IN_PARTS) == unbroken
    assert len(added) <= 8 and not (tmp_path / "out/book.partial").exists()


@pytest.mark.slow
def test_a_journal_of_one_chain_goes_on_in_parts(model, tmp_path, monkeypatch):
    """As an earlier release left it, whose default was one part."""
    decoding, added = replace(IN_PARTS, part_pages=None), stop_after(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        convert(model, tmp_path, decoding=decoding)
    monkeypatch.setattr("ucr.convert.chunks.SHORT_DOCUMENT", 3)
    monkeypatch.setattr("ucr.convert.chunks.PART_PAGES", 3)
    pages, *_ = convert(model, tmp_path, decoding=decoding)
    assert sorted(added[5:]) == [5, 6, 7]  # the stop came before page 5 had handed on its rows
    assert pages[:6] == convert(model, tmp_path / "chain", decoding=replace(decoding, part_pages=0))[0][:6]


@pytest.mark.slow
def test_the_lead_in_passes_over_a_blank_page_and_a_damaged_one(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("ucr.convert.checking.load_ocr", lambda *_: None)
    for number, image in enumerate([IMAGES[0], Image.new("L", nano.SIZE, "white"), IMAGES[1], IMAGES[2]]):
        image.save(tmp_path / f"{number}.png")
    (tmp_path / "2.png").write_bytes(b"lost")
    pages = ucr.parse(tmp_path, NANO, decoding=replace(IN_PARTS, rereads=0)).pages
    assert [(bool(x.raw), x.status == "unreadable") for x in pages] == [(1, 0), (0, 0), (0, 1), (1, 0)]
    assert pages[3].forced[0].rule == "chunk" and caplog.text.count("2.png") == 1
