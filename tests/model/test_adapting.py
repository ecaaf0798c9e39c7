from dataclasses import replace

import pytest
import torch
from accelerate import init_empty_weights
from PIL import Image

import ucr
from dictation import changed, dictate
from model.small_models import RSWA, SRSWA, byte_tokenizer, logits, small_deepseek, small_granite, small_v1
from ucr.model.adapting import adapt, switch_mtp
from ucr.model.config import MtpConfig
from ucr.model.config_files import read_config
from ucr.model.loading import new_model, save_model
from ucr.model.unlimited.model import Unlimited

BLOCKS = (ucr.Block("text", "Some words", (0, 0, 500, 500)),)
PAGE = Image.effect_noise((90, 120), 64).convert("RGB")


@pytest.fixture(params=["v1", "deepseek", pytest.param("granite", marks=pytest.mark.slow)])
def model(request, tmp_path):
    builders = {
        "v1": small_v1,
        "deepseek": small_deepseek,
        "granite": lambda: small_granite(tmp_path / "base"),
    }
    return builders[request.param]()


def test_a_model_without_a_page_token_runs_under_srswa(model, tmp_path, monkeypatch):
    before, raw = model.prompt([PAGE.size]), model.dialect.write_page(BLOCKS)
    assert adapt(model, SRSWA) == ["<PAGE>"]
    marker, prompt, target = (
        model.config.decoder.page_token,
        model.prompt([PAGE.size]),
        model.target([BLOCKS]),
    )
    assert prompt == [before[0], marker, *before[1:]]
    assert target == [marker, *model.tokenize(raw), model.config.eos_token]

    save_model(model, tmp_path / "saved")
    again = ucr.load_model(tmp_path / "saved", device="cpu")
    assert (again.config, again.target([BLOCKS])) == (model.config, target)
    assert again.preprocessing() == model.preprocessing()
    assert torch.equal(logits(again, [PAGE], target), logits(model, [PAGE], target))

    PAGE.save(tmp_path / "page.png")
    assert [page.status for page in ucr.parse(tmp_path / "page.png", again, check=False).pages] == [
        "truncated"
    ]
    dictate(monkeypatch, changed(again, max_page_tokens=99), again.detokenize(target[:-1]))
    assert ucr.parse(tmp_path / "page.png", again, check=False).pages == (ucr.Page(1, BLOCKS, raw),)


@pytest.mark.parametrize(("rows", "grown"), [(262, 262), (259, 320)])
def test_new_tokens_are_the_means_of_their_pieces(rows, grown):
    model, tokens = small_v1(rows), ["<PAGE>", "<BLOCK>", "<FORK>"]
    model.switch_separator("<page>")
    pieces = [model.tokenize(text) for text in ("<page>", "<BLOCK>", "<FORK>")]
    old = [module.weight.detach().clone() for module in (model.decoder.embed_tokens, model.decoder.lm_head)]
    assert adapt(model, RSWA, dialect="unlimited-2") == tokens
    assert model.tokenize("".join(tokens)) == [259, 260, 261]
    assert model.target([BLOCKS])[:2] == [259, 260]
    for before, module in zip(old, (model.decoder.embed_tokens, model.decoder.lm_head), strict=True):
        assert len(module.weight) == model.config.decoder.vocab_size == grown
        assert torch.equal(module.weight[:259], before[:259])
        assert torch.equal(module.weight[259:262], torch.stack([before[ids].mean(0) for ids in pieces]))


def test_any_family_learns_forks_and_drafts(model, tmp_path):
    assert adapt(model, SRSWA, dialect="hpd") == ["<PAGE>", "<BLOCK>", "<FORK>", "<CHILD>"]
    model.switch_forks(True)
    switch_mtp(model, MtpConfig(mlp_size=8))
    target = model.target([BLOCKS])
    assert model.detokenize(target).endswith("500, 500]<FORK><eos><CHILD>Some words<eos>")
    save_model(model, tmp_path / "saved")
    again = ucr.load_model(tmp_path / "saved", device="cpu")
    assert (again.config, again.target([BLOCKS])) == (model.config, target)
    assert torch.equal(again.decoder.mtp.fc.weight, model.decoder.mtp.fc.weight)
    with pytest.raises(ucr.InputError, match="must stay 8"):
        switch_mtp(model, MtpConfig(mlp_size=16))


def test_a_model_that_leaves_hpd_stops_forking():
    adapt(model := small_v1(), RSWA, dialect="hpd")
    model.switch_forks(True)
    adapt(model, RSWA, dialect="unlimited-2")
    assert model.config.decoder.forks is None and model.target([BLOCKS]).count(model.config.eos_token) == 1


def test_deepseek_takes_several_pages_with_v1s_prompt():
    model, v1 = small_deepseek(), small_v1()
    assert adapt(model, RSWA, dialect="unlimited-1") == []
    assert model.config == v1.config


def test_a_model_that_has_all_it_needs_is_only_switched():
    results = []
    for switch in (Unlimited.switch_attention, lambda *x: adapt(*x, dialect="unlimited-2", context=100)):
        torch.manual_seed(0)
        model = new_model("nano")
        assert not switch(model, SRSWA)
        results.append((model.config, model.state_dict() | {"stream": torch.get_rng_state()}))
    assert results[0][0] == results[1][0]
    torch.testing.assert_close(results[0][1], results[1][1], atol=0, rtol=0)


@pytest.mark.parametrize(("dialect", "message"), [("doctags", "no prompt"), ("html", "unknown dialect")])
def test_dialects_that_a_model_cannot_take(dialect, message):
    with pytest.raises(ucr.InputError, match=message):
        adapt(small_v1(), RSWA, dialect=dialect)


@pytest.mark.slow
def test_v1_becomes_v2_on_the_meta_device(shared_data):
    v1, v2 = (read_config(shared_data / "models" / version) for version in ("v1", "v2"))
    with init_empty_weights():
        model = new_model("unlimited")
    assert model.config == v1
    model.tokenizer = byte_tokenizer([], size=128827)
    adapt(model, v2.decoder.attention, dialect="unlimited-2", context=131072)
    assert model.config == v2
    assert model.tokenize("<PAGE><BLOCK><FORK>") == [128827, 128828, 128829]
    assert all(weight.is_meta for weight in model.parameters())


def test_the_full_size_preset_is_never_allocated():
    with pytest.raises(ucr.InputError, match="dry runs"):
        new_model("unlimited")


@torch.no_grad()
def test_image_tokens_are_the_rows_of_the_features(model, tmp_path):
    key = model.preprocessing()
    if model.config.views:
        model.reconfigure(replace(model.config, views=replace(model.config.views, mode="auto", max_tiles=2)))
    else:
        model.released_processor.image_processor.size.longest_edge = 96
        save_model(model, tmp_path / "larger")
        model = ucr.load_model(tmp_path / "larger")
    assert model.preprocessing() != key
    page = Image.new("RGB", (200, 400))
    for pages in (1, 2):
        assert model.image_tokens(page.size, pages) == len(model.encode([page], pages))
