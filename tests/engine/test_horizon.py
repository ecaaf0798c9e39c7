"""Chunks against a dense, teacher-forced computation of the layout that the paper describes."""

from dataclasses import replace
from random import Random

import pytest
import torch

import ucr
from dictation import changed, preferring, steer
from engine.prompts import EOS, IMAGE, PAGE, PLAIN, chatty, decoded, features, page_prompt
from eval.scoring import page_text
from support import NANO, NANO_HPD, nano_file
from ucr.attention.layout import Layout
from ucr.convert.parse import Reader
from ucr.document import Pages
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine
from ucr.metrics import edit_distance
from ucr.nano import pages as nano

WINDOW, BLOCK = 10, 4
SIZES = {1: 21, 2: 30, 3: 19, 4: 26, 5: 22, 6: 17}


@torch.no_grad()
def dense(decoder, rows, prompt_length):
    """Rows are (embedding or the inputs of all layers, page, offset, is an image). Returns the logits, and
    rows that stand for the same keys: a layer's input and position decide those.
    """
    spans = {}
    for index, (_, page, _, is_image) in enumerate(rows):
        if is_image:
            spans[page] = (spans.get(page, (index,))[0], index + 1)
    rest = 0, 0, 0, prompt_length, prompt_length
    places = [
        (i, 0, prompt_length, g, u, *spans.get(g, (0, 0)), *rest) for i, (_, g, u, _) in enumerate(rows)
    ]
    inputs = []

    def substitute(layer, arguments):
        x = arguments[0].clone()
        for index, (state, *_) in enumerate(rows):
            if state.ndim == 2:
                x[index] = state[len(inputs)]
        inputs.append(x)
        return x, arguments[1]

    hooks = [layer.register_forward_pre_hook(substitute) for layer in decoder.layers]
    decoder.backend = "reference"
    logits = decoder.logits(decoder(torch.stack([x.view(-1, 96)[0] for x, *_ in rows]), Layout.of(places)))
    decoder.backend = "auto"
    for hook in hooks:
        hook.remove()
    return logits, [(state, *row[1:]) for state, row in zip(torch.stack(inputs, 1), rows, strict=True)]


@pytest.mark.parametrize("chunk", [1, 2, 3, 5])
def test_chunks_equal_a_dense_computation(monkeypatch, chunk):
    model, seen = chatty("srswa"), []
    steer(monkeypatch, lambda _, logits: seen.append(logits) or logits)
    embed, images = model.decoder.embed_tokens.weight.detach(), {g: features(n, g) for g, n in SIZES.items()}
    carry, head, tail = None, [], []
    for first in range(1, 7, chunk):
        own = range(first, min(first + chunk, 7))
        new = range(first + (first > 1), min(own.stop + 1, 7))
        prompt, x = page_prompt(SIZES[g] for g in new), torch.cat([embed[:0], *(images[g] for g in new)])
        prompt = carry.prompt(prompt) if carry else [0, *prompt, 9]
        seen.clear()
        done = Engine(model, PLAIN).generate(
            [Request(prompt=prompt, features=x, pages=len(own), carry=carry)]
        )[0]

        rows = head or [(embed[0], 0, 0, False)]
        for g in new:
            rows += [(embed[PAGE], g, 0, False), *((x, g, u, True) for u, x in enumerate(images[g], 1))]
        rows += tail if carry else [(embed[9], 0, 1, False)]
        length, page, offset = len(rows), first - 1, 2
        for token in done.trunk.tokens:
            page += token == PAGE
            offset = SIZES[page] + 1 if token == PAGE else offset
            rows.append((embed[token], page, offset, False))
            offset += 1
        logits, rows = dense(model.decoder, rows, length)
        torch.testing.assert_close(torch.stack(seen), logits[length - (not carry) :], atol=2e-4, rtol=0)

        carry = done.carry
        assert (carry is None) == (own.stop == 7)
        if carry:
            in_prompt = [index for index, row in enumerate(rows[:length]) if row[1] == own[-1] and row[3]]
            end = in_prompt[-1] + 1
            look_ahead = SIZES[own.stop] + 1
            head = [rows[in_prompt[0] - 1], *rows[end - WINDOW - end % BLOCK : end + look_ahead]]
            tail = [row for row in rows[length:] if row[1] == own[-1]][1:][-WINDOW:]
    assert len(done.pages) == len(own)


@pytest.fixture(autouse=True)
def clean_endings(monkeypatch):
    """A chunk that is cut off hands nothing on, so the random model is made to end its pages in time."""

    def in_time(branch, logits):
        guard = branch.guard
        is_due = guard.cap == 70 and guard.length > 25
        return preferring(PAGE if guard.page_token else EOS, logits) if is_due else logits

    steer(monkeypatch, in_time)


def test_no_reuse_from_a_page_that_is_too_short_or_was_cut_off():
    model = chatty("srswa")
    assert decoded(model, (30, 30), pages=1).carry
    assert not decoded(model, (9, 30), pages=1).carry
    assert not decoded(model, (30, 30), replace(PLAIN, reuse=False), pages=1).carry
    cut = decoded(changed(model, max_page_tokens=1), (30, 30), pages=1)
    assert (cut.pages[0].status, cut.carry) == ("truncated", None)


def test_an_image_token_in_the_text_tail_is_no_image():
    model = chatty("srswa")
    carry = replace(decoded(model, (30, 30), pages=1).carry, tail_tokens=[9, IMAGE, 9])
    assert max(model.decoder.tracker(carry.prompt([]), carry.page).images.values())[1] == len(
        carry.head_tokens
    )


@pytest.mark.slow
def test_forks_and_drafts_go_through_chunks():
    rng, model = Random(0), ucr.load_model(NANO_HPD)
    images = Pages.of([nano.render(nano.compose(rng)) for _ in range(3)])
    plain, drafted = (
        Reader(model, decoding=ucr.Decoding(chunk_pages=1, draft=x)).read(images) for x in ("none", "mtp")
    )
    assert drafted.pages == plain.pages
    assert [("<CHILD>" in x.raw, x.forced[0].rule) for x in plain.pages[1:]] == [(True, "chunk")] * 2
    assert drafted.stats["decode_steps"] < 0.8 * plain.stats["decode_steps"]


@pytest.mark.slow
def test_nano_reads_in_chunks_in_constant_memory_and_encodes_each_page_once(tmp_path, monkeypatch):
    truth, model, encoded = nano_file(tmp_path / "book.tiff", 13), ucr.load_model(NANO), []
    encode = model.encode
    monkeypatch.setattr(model, "encode", lambda images, n: encoded.extend(images) or encode(images, n))
    decoding = ucr.Decoding(chunk_pages=3)
    document = ucr.parse(tmp_path / "book.tiff", model, decoding=decoding, check=False)
    assert ({page.status for page in document.pages}, len(encoded)) == ({"ok"}, 13)
    assert edit_distance(*("\n".join(map(page_text, pages)) for pages in (document.pages, truth))) < 0.05
    assert [x.number for x in document.pages if x.forced and x.forced[0].rule == "chunk"] == [4, 7, 10, 13]
    short = ucr.parse(tmp_path / "book.tiff", model, pages=range(1, 8), decoding=decoding, check=False)
    assert document.stats["peak_kv_bytes"] < 1.05 * short.stats["peak_kv_bytes"]
