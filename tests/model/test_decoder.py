from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import ucr
from support import GOLDENS, RULES
from ucr.attention.config import AttentionConfig
from ucr.model.config import DecoderConfig

FORK, CHILD, IMAGE, PAGE = 16, 17, 18, 19


def golden_errors(version, cached=False, **changes):
    decoder, case = (
        ucr.Decoder.from_pretrained(GOLDENS / version),
        load_file(GOLDENS / f"{version}_case.safetensors"),
    )
    decoder.config = replace(decoder.config, attention=replace(decoder.config.attention, **changes))
    wanted = case.pop("logits")
    return (decoder.score(**case, cached=cached) - wanted).abs().amax(-1)


def small_decoder(rule):
    positions = "page2d" if rule == "srswa" else "absolute"
    attention = AttentionConfig(
        rule=rule, positions=positions, window=10, block_size=4, top_k=2, router_dim=6
    )
    sizes = {"vocab_size": 20, "hidden_size": 16, "layers": 2, "heads": 4, "kv_heads": 2, "head_dim": 8}
    config = DecoderConfig(
        **sizes,
        mlp_size=16,
        context=999,
        image_token=IMAGE,
        page_token=PAGE,
        attention=replace(attention, scale=2.0),
    )
    return ucr.Decoder(config)


def text(length):
    return torch.randint(FORK, (length,)).tolist()


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_goldens(version, cached):
    errors = golden_errors(version, cached)
    assert errors.median() < 2e-4
    assert errors.quantile(0.99) < 2e-3


@pytest.mark.parametrize(
    ("version", "change"), [("v1", {"window": 129}), ("v2", {"window": 129}), ("v2", {"page_gate": False})]
)
def test_goldens_tell_a_wrong_rule_apart(version, change):
    assert (golden_errors(version, **change) > 2e-3).sum() > 100


@pytest.mark.parametrize("rule", RULES)
def test_training_and_decoding_agree(rule):
    ucr.check_rule(rule)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["rswa", "srswa"])
def test_cached_decoding_through_the_triton_kernels(rule, triton_device):
    decoder = small_decoder(rule).to(triton_device)
    ids = [0, PAGE, *[IMAGE] * 21, 1, PAGE, *text(14)]
    arguments = {"prompt_length": 24, "image_features": torch.randn(21, 16)}
    decoder.backend = "triton"
    cached = decoder.score(ids, **arguments, cached=True)
    decoder.backend = "reference"
    torch.testing.assert_close(cached, decoder.score(ids, **arguments), atol=1e-4, rtol=0)


@pytest.mark.parametrize("rule", RULES)
def test_a_prompt_in_pieces_equals_one_pass(monkeypatch, rule):
    monkeypatch.setattr("ucr.model.decoder.PIECE", 17)
    decoder, ids = small_decoder(rule), [0, PAGE, *[IMAGE] * 41, PAGE, *[IMAGE] * 30, 1, PAGE, *text(9)]
    arguments = {"prompt_length": 75, "image_features": torch.randn(71, 16)}
    cached = decoder.score(ids, **arguments, cached=True)
    torch.testing.assert_close(cached, decoder.score(ids, **arguments), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("rule", "frames"), [("rswa", 6 + 4), ("swa", 4)])
@torch.no_grad()
def test_the_cache_stops_growing(rule, frames):
    decoder, sizes = small_decoder(rule), []
    _, cache = decoder.prefill([0, PAGE] + [IMAGE] * 20, torch.randn(20, 16))
    for token in text(200):
        decoder.step(token, cache)
        sizes.append(cache.nbytes)
    assert cache.rows == 4 * frames  # those of the reference, and those that a window of 10 straddles
    assert len({*sizes}) == 1


@pytest.mark.parametrize(
    ("ids", "length", "features", "message"),
    [
        ([PAGE, IMAGE, IMAGE], 3, torch.zeros(1, 16), r"needs \(2, 16\)"),
        ([PAGE, IMAGE], 3, torch.zeros(1, 16), "prompt_length"),
        ([0, IMAGE], 2, torch.zeros(1, 16), "<PAGE>"),
    ],
)
def test_bad_arguments(ids, length, features, message):
    with pytest.raises(ucr.InputError, match=message):
        small_decoder("srswa").score(ids, prompt_length=length, image_features=features)
