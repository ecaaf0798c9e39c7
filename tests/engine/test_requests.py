"""What one request may choose for itself."""

from dataclasses import replace

import pytest
import torch
from PIL import Image

import ucr
from engine.prompts import PLAIN, chatty, decoded, output
from support import NANO
from ucr.engine.encoding import PageEncoder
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
