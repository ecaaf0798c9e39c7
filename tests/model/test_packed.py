"""Inference on packed weights equals the modules' own, and works without a compiler."""

import logging
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, inject_adapter_in_model

import ucr
from engine.prompts import chatty, decoded, features, output, page_prompt
from support import NANO, RULES, nano_file, random_nano
from ucr.metrics import edit_distance
from ucr.model.inference import for_inference
from ucr_kernels import native
from ucr_kernels.native import build

PROMPT = [0, *page_prompt((40, 45)), 9]
IDS = [*PROMPT, 3, *range(10, 50), 3, *range(60, 90)]


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    build._library_or_none.cache_clear()
    yield
    build._library_or_none.cache_clear()


def logits(decoder):
    return decoder.score(IDS, prompt_length=len(PROMPT), image_features=features(85), cached=True)


def trained_logits(decoder):
    """With gradients, and so with none of the compiled kernels."""
    ids, layout = torch.tensor(IDS), decoder.lay_out(PROMPT, IDS[len(PROMPT) :])
    return decoder.logits(decoder(decoder.embed(ids, ids == 2, features(85)), layout)).detach()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("adapted", [False, True])
def test_the_decoder(rule, adapted):
    decoder = random_nano(rule).decoder
    if adapted:
        config = LoraConfig(target_modules=["v_proj", "up_proj"], init_lora_weights=False)
        inject_adapter_in_model(config, decoder)
    expected = trained_logits(decoder)
    packed = for_inference(decoder)
    torch.testing.assert_close(logits(packed), expected, atol=1e-4, rtol=0)
    assert "matrix" in vars(packed.lm_head) and type(decoder.lm_head) is torch.nn.Linear


def test_biases_are_packed_too():
    config = replace(random_nano("srswa").config.decoder, biases=("qkv", "o", "mlp"))
    decoder = ucr.Decoder(config)
    assert sum(name.endswith(".bias") for name, _ in decoder.named_parameters()) == 4 * config.layers + 3
    torch.testing.assert_close(logits(for_inference(decoder)), trained_logits(decoder), atol=1e-4, rtol=0)


def test_a_new_twin_has_the_weights_as_they_are_now():
    decoder = random_nano("full").decoder
    for _ in range(2):
        torch.testing.assert_close(logits(for_inference(decoder)), trained_logits(decoder), atol=1e-4, rtol=0)
        decoder.lm_head.weight.data.neg_()


def test_the_reference_backend_runs_no_compiled_kernel(monkeypatch):
    decoder = random_nano("srswa").decoder
    decoder.backend, expected = "reference", trained_logits(decoder)
    monkeypatch.setattr("ucr_kernels.native.operators._launch", None)
    monkeypatch.setattr(native, "Matrix", None)
    torch.testing.assert_close(logits(for_inference(decoder)), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_copy_of_a_cache_is_its_own():
    decoder = random_nano("srswa").decoder
    (_, cache), (_, untouched) = (decoder.prefill(PROMPT, features(85)) for _ in range(2))
    copy = deepcopy(cache)
    for each, token in ((cache, 10), (untouched, 10), (copy, 20)):
        decoder.step(token, each)
    assert torch.equal(decoder.step(11, cache), decoder.step(11, untouched))


def test_the_encoder(tmp_path, monkeypatch):
    model, calls, attention = ucr.load_model(NANO), [], native.attention
    nano_file(tmp_path / "pages.tiff", 2)
    images = list(ucr.read_pages(tmp_path / "pages.tiff"))
    expected = model.encode(images, 2).detach()
    monkeypatch.setattr(native, "attention", lambda *x: calls.append(1) or attention(*x))
    with torch.no_grad():
        torch.testing.assert_close(for_inference(model).encode(images, 2), expected, atol=1e-4, rtol=1e-4)
    assert len(calls) == 2  # CLIP's layers. SAM's has a bias, and stays with PyTorch.


@pytest.mark.slow
def test_int8_reads_nearly_the_same(tmp_path):
    nano_file(tmp_path / "page.tiff", 1)
    model = ucr.load_model(NANO)
    exact, rounded = (
        ucr.parse(tmp_path / "page.tiff", model, decoding=ucr.Decoding(int8=x)) for x in (False, True)
    )
    assert edit_distance(exact.to_markdown(), rounded.to_markdown()) < 0.02
    found = logits(for_inference(model.decoder, int8=True))
    assert not torch.allclose(found, logits(model.decoder), atol=1e-3)


def test_only_int8_marks_stored_results_as_its_own():
    assert "int8" not in ucr.Decoding().deciding()
    assert ucr.Decoding(int8=True).deciding()["int8"]


@pytest.mark.slow
def test_without_a_compiler_the_output_is_the_same_and_a_warning_says_so(request, monkeypatch):
    model, warnings = chatty("srswa", forks=True), []
    expected = output(decoded(model, (30, 40)))
    request.getfixturevalue("no_compiler")
    monkeypatch.setattr(
        logging.getLogger(build.__name__), "warning", lambda text, *x: warnings.append(text % x)
    )
    assert output(decoded(model, (30, 40))) == expected
    assert len(warnings) == 1
    assert "no-such-compiler" in warnings[0]
    with pytest.raises(ucr.InputError, match="int8 needs"):
        decoded(model, (30,), ucr.Decoding(int8=True))


@pytest.mark.slow
def test_a_cache_folder_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(build, "FLAGS", (*build.FLAGS, "-O0"))
    assert build.compiled_for("native").panel_width() == build.library().panel_width()
