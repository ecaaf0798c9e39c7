"""How well the drafters guess. That verifying changes nothing is tested with the scheduler."""

from dataclasses import replace
from random import Random

import pytest
import torch

import ucr
from dictation import changed
from engine.prompts import chatty
from model.small_models import small_v1
from support import NANO, nano_pages, random_nano
from ucr.convert.parse import Reader
from ucr.document import Pages
from ucr.engine.drafts import Lookup, chains
from ucr.engine.graphs import Graphs
from ucr.nano import pages as nano


def replay(model, lookup, output, page_text, branch=0):
    """The steps that writing `output` takes, and how many of them are fed a draft."""
    tokens, written, place, steps, drafted = model.tokenize(output), 1, 0, 0, 0
    while written < len(tokens):
        draft = []
        if guess := lookup.guess(branch, tokens[:written], page_text, place):
            lookup.judge(guess, tokens[written])
            draft, place = guess.tokens, guess.place
        held = next((n for n, x in enumerate(draft) if [x] != tokens[written + n :][:1]), len(draft))
        written, steps, drafted = written + held + 1, steps + 1, drafted + bool(draft)
    return steps, drafted


def test_a_wrong_text_layer_is_given_up_and_a_right_one_taken_up_again():
    model, rng = random_nano("full"), Random(0)
    right, wrong = ("".join(rng.choices("abcdefghijkl", k=3000)) for _ in range(2))
    lookup = Lookup(model)
    steps, drafted = replay(model, lookup, right, wrong)
    assert drafted < 0.02 * steps
    assert replay(model, lookup, right, right, branch=1)[0] < 3000 / 25


def test_the_output_so_far_is_a_draft():
    model = random_nano("full")
    table = "".join(f"<tr><td>{n}</td><td>Layoff, permanent</td><td>Los Angeles</td></tr>" for n in range(20))
    assert replay(model, Lookup(model), table, "")[0] < len(table) / 4


@torch.no_grad()
def test_a_chain_ends_where_its_probability_falls_to_the_gate():
    model = chatty("full", depth=3)
    decoder, hidden = model.decoder, torch.randn(2, 96)
    state, token, confidence, chain = hidden[:1], torch.tensor([20]), [1.0], []
    for _ in range(6):
        state = decoder.mtp(state, decoder.embed_tokens(token))
        probability, token = decoder.logits(state).softmax(-1).max(-1)
        confidence.append(confidence[-1] * float(probability))
        chain.append(int(token))
    for gate, length in [(0, 6), (confidence[2] * 0.99, 2), (confidence[2] * 1.01, 1), (1, 0)]:
        changed(model, {"mtp": replace(decoder.config.mtp, gate=gate)})
        assert (
            chains(decoder, list(hidden), [20, 21], Graphs(decoder.device, is_on=False))[0] == chain[:length]
        )


@pytest.mark.slow
@pytest.mark.parametrize("draft", ["auto", "ocr"])
def test_nano_writes_the_same_in_fewer_steps(draft):
    (page,), model = nano_pages(1), ucr.load_model(NANO)
    text = " ".join(block.text for block in page.blocks).replace("e", "c", 3)
    images = Pages.of([nano.render(page.blocks)], [text] if draft == "auto" else None)
    plain, drafted = (Reader(model, decoding=ucr.Decoding(draft=x)).read(images) for x in ("none", draft))
    assert drafted.pages == plain.pages
    assert drafted.stats["decode_steps"] < plain.stats["decode_steps"] / 3


def test_drafts_follow_characters_that_take_several_tokens():
    model, text = small_v1(), "".join(Random(0).choices("山川日月水火木金土人口田", k=300))
    assert len(model.tokenize(text)) == 900
    assert replay(model, Lookup(model), text, text)[0] < 900 / 10
