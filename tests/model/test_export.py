import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from accelerate import init_empty_weights
from PIL import Image
from safetensors.torch import load_file
from typer.testing import CliRunner

import ucr
from benchmarks.full_size import manifest_shapes
from model.small_models import RSWA, SRSWA, logits, read_config_json, small_granite, small_v1
from support import NANO, nano_pages, random_nano
from ucr.cli import app
from ucr.model import export as export_module
from ucr.model.adapting import adapt, switch_mtp
from ucr.model.config import MtpConfig, ViewConfig
from ucr.model.config_files import config_of, read_config
from ucr.model.export import export_model
from ucr.model.loading import save_model
from ucr.model.unlimited.model import Unlimited
from ucr.model.weights import stored_shape
from ucr.nano import pages as nano
from ucr.nano.tokenizer import nano_tokenizer

PAGES = [nano.render(page.blocks).convert("RGB") for page in nano_pages(2)]
ANSWER = [3, *range(200, 240)]  # longer than the window


def switched(model, **attention):
    model.switch_attention(replace(model.config.decoder.attention, **attention))
    return model


def reshaped(**decoder):
    model = small_v1()
    config = replace(model.config, decoder=replace(model.config.decoder, **decoder))
    return Unlimited(config, model.tokenizer, None).eval()


def leaves(fields, prefix=""):
    for key, value in fields.items():
        yield from leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


@torch.no_grad()
def pixel_values(pages):
    return torch.from_numpy(np.stack(pages)).permute(0, 3, 1, 2) / 127.5 - 1


def logits_of_transformers(kind, folder, prompt, **pixels):
    theirs, info = kind.from_pretrained(folder, output_loading_info=True, trust_remote_code=False)
    info["unexpected_keys"] = [name for name in info["unexpected_keys"] if ".mtp." not in name]
    assert not any(info.values()), info
    output = theirs(input_ids=torch.tensor([prompt]), **pixels, use_cache=True)
    found = [output.logits[0]]
    for token in ANSWER:  # its window applies only through its cache
        output = theirs(input_ids=torch.tensor([[token]]), cache=output.cache, use_cache=True)
        found.append(output.logits[0])
    return torch.cat(found)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_full_size_models_get_the_released_tensors_and_fields(shared_data, version):
    folder = shared_data / "models" / version
    with init_empty_weights():
        model = Unlimited(read_config(folder), nano_tokenizer(), None)
    release = model.released_form()
    shapes = {name: stored_shape(parts) for name, parts in release.tensors.items()}
    assert shapes == manifest_shapes(folder / "tensor_manifest.json")
    assert config_of(release.fields, folder) == model.config

    ours, theirs = dict(leaves(release.fields)), dict(leaves(read_config_json(folder)))
    different = {key for key in ours.keys() & theirs.keys() if ours[key] != theirs[key]}
    if version == "v2":
        assert all(key.endswith("rope_theta") for key in different)  # the base for prompts without pages
    else:
        assert different == {"model_type"}
        idle = ("auto_map", "_name_or_path", "torch_dtype", "transformers_version", "mlp_ratio")
        assert all(any(word in key for word in idle) for key in theirs.keys() - ours.keys())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "first"),
    [
        # Only the logits that decoding uses. At an image token, a trained model magnifies float32's rounding.
        (
            lambda: switched(ucr.load_model(NANO, device="cpu"), rule="rswa", positions="absolute"),
            -len(ANSWER) - 1,
        ),
        (lambda: switched(reshaped(heads=2, kv_heads=1, head_dim=20), rule="full"), 0),
        (lambda: reshaped(head_dim=32, moe=None, tied_embeddings=True), 0),
    ],
    ids=["trained nano", "full attention and few heads", "dense and tied"],
)
def test_stock_transformers_gives_the_same_logits(build, first, tmp_path):
    model = build()
    assert not any("logits" in warning for warning in export_model(model, tmp_path))
    prompt, wanted = model.prompt([page.size for page in PAGES]), logits(model, PAGES, ANSWER)
    kind = transformers.UnlimitedOcrForConditionalGeneration
    found = logits_of_transformers(kind, tmp_path, prompt, pixel_values=pixel_values(PAGES))
    torch.testing.assert_close(found[first:], wanted[first:], atol=2e-4, rtol=1e-5)
    again = ucr.load_model(tmp_path, device="cpu")
    torch.testing.assert_close(logits(again, PAGES, ANSWER), wanted, atol=2e-4, rtol=1e-5)

    tokenizer, text = transformers.AutoTokenizer.from_pretrained(tmp_path), "<PAGE>text[0, 31] é ."
    assert tokenizer.encode(text, add_special_tokens=False) == model.tokenize(text)
    assert tokenizer.eos_token_id == model.config.eos_token


@pytest.mark.slow
def test_the_command_exports_a_run_that_then_parses_the_same(tmp_path):
    shutil.copytree(NANO, tmp_path / "run/model")
    (tmp_path / "run/model/config.json").write_text(
        json.dumps(read_config_json(NANO) | {"max_page_tokens": 50})
    )
    arguments = ["export", str(tmp_path / "run"), "-o", str(tmp_path / "out")]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    PAGES[0].save(tmp_path / "page.png")
    before, after = (ucr.parse(tmp_path / "page.png", tmp_path / name) for name in ("run", "out"))
    assert before.pages[0].blocks
    assert (after.pages, after.dialect) == (before.pages, before.dialect)

    with pytest.raises(Exception, match="sliding_window"):  # rather than run it under R-SWA
        transformers.UnlimitedOcrForConditionalGeneration.from_pretrained(tmp_path / "out")

    assert read_config_json(tmp_path / "out")["torch_dtype"] == "float32"
    CliRunner().invoke(app, [*arguments, "--dtype", "bfloat16"], catch_exceptions=False)
    CliRunner().invoke(app, ["export", str(tmp_path / "out"), "-o", str(tmp_path / "kept")])
    assert read_config_json(tmp_path / "kept")["torch_dtype"] == "bfloat16"
    weights = load_file(tmp_path / "kept/model.safetensors")
    assert {weight.dtype for weight in weights.values()} == {torch.bfloat16, torch.int64}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "attention", "same_elsewhere"),
    [
        ("srswa", {"scale": (1.0, 2.0, 3.0)}, True),
        ("srswa", {"top_k": 20}, True),
        ("srswa", {"page_gate": False}, True),
        ("srswa", {"window": 20, "positions": "absolute"}, False),
        ("rswa", {"positions": "page2d"}, False),
        ("swa", {}, False),
    ],
)
def test_any_rule_comes_back(rule, attention, same_elsewhere, tmp_path):
    model, stream = random_nano(rule, **attention), torch.get_rng_state()
    assert any("logits" in warning for warning in export_model(model, tmp_path)) != same_elsewhere
    assert torch.equal(torch.get_rng_state(), stream)
    again = ucr.load_model(tmp_path, device="cpu")
    assert replace(again.config, decoder=model.config.decoder) == model.config
    assert again.config.decoder.attention == model.config.decoder.attention
    torch.testing.assert_close(*(logits(x, PAGES[:1], ANSWER) for x in (again, model)), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_granite(tmp_path):
    model, folder = small_granite(tmp_path / "base"), tmp_path / "out"
    assert export_model(model, folder) == []
    page, prompt = Image.effect_noise((64, 32), 64).convert("RGB"), model.prompt([(64, 32)])
    pixels = transformers.AutoProcessor.from_pretrained(folder).image_processor([page], return_tensors="pt")
    found = logits_of_transformers(transformers.AutoModelForImageTextToText, folder, prompt, **pixels)
    torch.testing.assert_close(found, logits(model, [page], ANSWER), atol=2e-4, rtol=0)

    adapt(model, SRSWA, context=2048)
    (warning,) = export_model(model, folder)
    assert "only ucr" in warning
    again = ucr.load_model(folder, device="cpu")
    assert again.config == model.config
    assert torch.equal(logits(again, [page], ANSWER), logits(model, [page], ANSWER))

    export_model(small_v1(), folder)
    assert not (folder / "chat_template.jinja").exists()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["unlimited", "idefics3"])
@torch.no_grad()
def test_forks_and_the_draft_block_come_back(family, tmp_path):
    model = small_v1() if family == "unlimited" else small_granite(tmp_path / "base")
    adapt(model, model.config.decoder.attention, dialect="hpd")
    model.switch_forks(True)
    switch_mtp(model, MtpConfig(mlp_size=24, depth=3, gate=0.1))
    for weight in model.decoder.mtp.parameters():
        weight.add_(0.2 * torch.randn_like(weight))
    save_model(model, tmp_path / "saved")
    warnings = " ".join(export_model(model, tmp_path / "out"))
    assert "do not fork" in warnings and "do not draft" in warnings

    def drafted(decoder):
        """The embeddings are small enough for eps to count."""
        states = decoder.embed_tokens(torch.tensor(ANSWER)) * 1e-3
        return decoder.logits(decoder.mtp(states, states.flip(0)))

    for folder in (tmp_path / "saved", tmp_path / "out"):
        for decoder in (ucr.load_model(folder, device="cpu").decoder, ucr.Decoder.from_pretrained(folder)):
            assert (decoder.config.forks, decoder.config.mtp) == (
                model.decoder.config.forks,
                model.decoder.config.mtp,
            )
            torch.testing.assert_close(drafted(decoder), drafted(model.decoder), atol=1e-4, rtol=0)
    assert ucr.load_model(tmp_path / "out", forks=False).config.decoder.forks is None

    if family == "unlimited":
        kind, pixels = (
            transformers.UnlimitedOcrForConditionalGeneration,
            {"pixel_values": pixel_values(PAGES)},
        )
        pages = PAGES
    else:
        kind, pages = transformers.AutoModelForImageTextToText, PAGES[:1]
        pixels = model.released_processor.image_processor(pages, return_tensors="pt")
    found = logits_of_transformers(kind, tmp_path / "out", model.prompt([x.size for x in pages]), **pixels)
    torch.testing.assert_close(found, logits(model, pages, ANSWER), atol=2e-4, rtol=1e-5)


def test_norms_of_q_and_k_survive_the_padding(tmp_path):
    model = reshaped(qk_norm=True, norm_eps=0.1)
    assert any("qk_norm" in warning for warning in export_model(model, tmp_path))
    again = ucr.load_model(tmp_path, device="cpu")
    assert again.config.decoder.hidden_size > model.config.decoder.hidden_size
    torch.testing.assert_close(*(logits(x, PAGES[:1], ANSWER) for x in (again, model)), atol=1e-5, rtol=0)


def test_only_what_the_released_fields_cannot_say_is_kept_apart(tmp_path):
    model = reshaped(head_dim=32)
    model.reconfigure(replace(model.config, views=ViewConfig(max_tiles=32), max_page_tokens=20000))
    assert export_model(model, tmp_path) == []
    assert read_config_json(tmp_path)["ucr"] == {"format_version": 1, "config": {}}

    model.switch_separator("<page>")
    model.reconfigure(replace(model.config, views=ViewConfig(max_tiles=4)))
    images, prompting = export_model(model, tmp_path)
    assert images.endswith("max_tiles=4")
    assert prompting.endswith("page_separator='<page>'")
    assert read_config(tmp_path) == model.config

    fields = read_config_json(tmp_path)
    edited = fields | {"sliding_window_size": 7, "rswa_window": 7}
    assert config_of(edited, tmp_path).decoder.attention == replace(RSWA, window=7)
    for extra, message in [
        ({"format_version": 2}, "upgrade ucr"),
        ([], "ucr: "),
        ({"config": {"x": 1}}, "'x'"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(fields | {"ucr": extra}))
        with pytest.raises(ucr.InputError, match=message):
            read_config(tmp_path)


def test_only_an_earlier_export_is_replaced_and_never_in_part(tmp_path, monkeypatch):
    model, folder = reshaped(head_dim=32), tmp_path / "out"
    export_model(model, folder)
    (folder / "NOTES.txt").write_text("mine")
    export_model(model, folder, torch.bfloat16)
    contents = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert contents["NOTES.txt"] == b"mine"

    for other in (tmp_path, folder / "NOTES.txt"):
        with pytest.raises(ucr.InputError, match="not an earlier export"):
            export_model(model, other)
    monkeypatch.setattr(export_module, "save_weights", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        export_model(model, folder)
    assert list(tmp_path.iterdir()) == [folder]
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == contents

    save_model(model, folder)  # which keeps the export's other files
    with pytest.raises(ucr.InputError, match="not an earlier export"):
        export_model(model, folder)
