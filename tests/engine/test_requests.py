"""What one request may choose for itself."""

from dataclasses import replace

import pytest
import torch
from PIL import Image

import ucr
from engine.prompts import PLAIN, chatty, decoded, output
from support import NANO
from ucr.engine.encoding import PageEncoder
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine
from ucr.model.modes import in_mode

PAGE = Image.effect_noise((300, 450), 60).convert("RGB")


@torch.no_grad()
def test_a_mode_for_one_page_equals_a_model_loaded_in_it(tmp_path):
    model = ucr.load_model(NANO, device="cpu")
    encode = PageEncoder(model, ucr.Decoding(feature_cache=tmp_path))
    for mode in ("tiny", "small", "base", "large", "gundam"):
        loaded = ucr.load_model(NANO, device="cpu", image_mode=mode)
        assert in_mode(model, mode).prompt([PAGE.size]) == loaded.prompt([PAGE.size])
        assert torch.equal(features := encode(PAGE, 1, mode), loaded.encode([PAGE], 1))
        assert len(features) == loaded.image_tokens(PAGE.size, 1)
    assert model.config.views.mode == "base"
    with pytest.raises(ucr.InputError, match="unknown image mode 'huge'"):
        in_mode(model, "huge")


def test_a_request_has_its_own_no_repeat_rule():
    model, rule = chatty("srswa"), {"no_repeat": 2, "no_repeat_window": 40}
    guarded, plain = (output(decoded(model, [20, 20], x)) for x in (replace(PLAIN, **rule), PLAIN))
    assert guarded != plain
    assert output(decoded(model, [20, 20], **rule)) == guarded
    assert output(decoded(model, [20, 20], replace(PLAIN, **rule), no_repeat=0)) == plain


def test_requests_in_two_modes_share_a_batch():
    model, modes = ucr.load_model(NANO, device="cpu"), ("tiny", "gundam")

    def request(mode, **fields):
        prompt = in_mode(model, mode).prompt([PAGE.size])
        return Request(prompt=prompt, images=[lambda: PAGE], max_page_tokens=8, **fields)

    together = Engine(model, PLAIN).generate(request(mode, image_mode=mode) for mode in modes)
    alone = [Engine(in_mode(model, mode), PLAIN).generate([request(mode)])[0] for mode in modes]
    assert all(x.pages for x in together) and list(map(output, together)) == list(map(output, alone))


def test_the_first_version_stretches_a_page_in_the_small_modes():
    model, page = ucr.load_model(NANO, device="cpu"), Image.new("RGB", (100, 200), "white")

    def corner(mode):
        return in_mode(model, mode).views_of(page, 1).views[0].pixels[0, 0, 0].item()

    assert corner("small") == 127
    model.reconfigure(replace(model.config, dialect="unlimited-1"))
    assert [corner(mode) for mode in ("tiny", "small", "base", "large")] == [255, 255, 127, 127]


def test_the_no_repeat_rule_spares_the_tokens_that_are_named():
    model, rule = chatty("srswa"), replace(PLAIN, no_repeat=1)
    spared = replace(rule, no_repeat_except=tuple(model.tokenizer.get_vocab()))
    plain, guarded, free = (output(decoded(model, [20, 20], x)) for x in (PLAIN, rule, spared))
    assert guarded != plain == free
