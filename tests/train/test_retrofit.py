"""Switching a trained model to SR-SWA: its positions, its distilled routers, and its adapter."""

import json
import shutil
from dataclasses import asdict, replace

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import ucr
from model.small_models import logits, small_deepseek, small_granite, small_v1
from runs import SMALL, assert_same_run, configure, interrupted, train
from support import NANO
from train import loop
from train.preparing import adapt_model, choose_weights, chosen_attention
from ucr.attention.config import NO_BIAS
from ucr.model.adapter_files import Base
from ucr.model.export import export_checkpoint
from ucr.model.loading import load_without_weights, save_model

FAST = ("trainer.engine=torch", "trainer.rows_per_step=1")
SMALL_BLOCKS = "attention.block_size=8"  # that fit the small models' window
PAGES = [Image.effect_noise((90, 120), 64).convert("RGB")] * 2


@pytest.mark.parametrize(
    ("build", "overrides", "positions"),
    [
        (small_v1, ["attention=srswa"], "page2d"),
        (small_deepseek, ["attention=srswa"], "per_page"),
        (small_deepseek, ["attention=keep", "attention.rule=srswa"], "absolute"),
        (small_deepseek, ["attention=srswa", "dialect=unlimited-2"], "page2d"),
        (small_deepseek, ["attention=srswa", "attention.positions=page2d"], "page2d"),
        (small_deepseek, ["attention=rswa"], "absolute"),
    ],
)
def test_a_rule_brings_the_positions_that_suit_the_model(build, overrides, positions):
    adapt_model(model := build(), configure(*SMALL, "out=x", SMALL_BLOCKS, *overrides))
    assert model.config.decoder.attention.positions == positions
    assert chosen_attention(model, configure(*SMALL, "out=x", "attention=rswa")).positions == (
        "per_page" if positions == "per_page" else "absolute"
    )


def test_an_added_token_trains_only_its_own_rows():
    model, config = small_v1(), configure(*SMALL, "out=x", SMALL_BLOCKS, "lora.rank=2", "dialect=unlimited-2")
    choose_weights(model, config, adapt_model(model, config))
    learning = {n: x.shape for n, x in model.named_parameters() if x.requires_grad and ".layers." not in n}
    assert learning == {"decoder.new_rows.embeddings": (3, 96), "decoder.new_rows.head": (3, 96)}


@pytest.mark.slow
def test_distilled_routers_keep_the_loss_that_random_ones_wreck(tmp_path):
    """nano reads under page2d positions, so it keeps them and loses only its routers."""
    model = ucr.load_model(NANO)
    model.switch_attention(replace(model.config.decoder.attention, rule="rswa"))
    save_model(model, tmp_path / "base")
    settings = f"model={tmp_path / 'base'}", "trainer.engine=torch", "trainer.max_steps=1", "split=pages"
    settings += ("attention.positions=page2d", "attention.top_k=6")
    settings += ("sieve.distil_steps=300", "sieve.distil_samples=16")
    (dense,) = train(tmp_path / "dense", *settings, "attention=rswa")
    (distilled,) = train(tmp_path / "distilled", *settings)
    (published,) = train(tmp_path / "published", *settings, "sieve.distil_steps=0", "sieve.bias_steps=0")
    assert distilled["loss"] < 2 * dense["loss"] < published["loss"]


@pytest.mark.slow
def test_routers_are_distilled_once_and_their_bias_grows(tmp_path, monkeypatch):
    save_model(small_v1(), tmp_path / "base")
    settings = *FAST, f"model={tmp_path / 'base'}", "freeze=[encoder,routers]", "trainer.save_every=1"
    settings += (SMALL_BLOCKS, "sieve.bias_steps=6", "attention.top_k=2")
    wanted = train(tmp_path / "unbroken", *settings)
    train(tmp_path / "none", *settings, "trainer.max_steps=0")
    sigmas = [ucr.load_model(tmp_path / run).config.decoder.attention.sigma for run in ("none", "unbroken")]
    assert sigmas == [NO_BIAS, 2]
    train(tmp_path / "second", *FAST, f"model={tmp_path / 'none'}", "sieve.bias_steps=12")
    assert ucr.load_model(tmp_path / "second").config.decoder.attention.sigma == 4
    interrupted(tmp_path / "broken", *settings, at_step=2)
    monkeypatch.setattr(loop, "distil_routers", lambda *_: pytest.fail("distilled again"))
    assert_same_run(train(tmp_path / "broken", *settings), wanted, 1e-6)


def tuned(tmp_path, *overrides):
    settings = *FAST, f"model={tmp_path / 'base'}", "lora.rank=2", "optimizer.lr=0.02", "trainer.max_steps=2"
    train(tmp_path / "run", *settings, SMALL_BLOCKS, *overrides)
    return tmp_path / "run/adapter"


def assert_same_model(a, b):
    assert a.config == b.config and a.prompt([(90, 120)]) == b.prompt([(90, 120)])
    torch.testing.assert_close(a.state_dict(), b.state_dict(), atol=1e-6, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["lora.experts=true", "dialect=unlimited-2", "mtp.depth=1"],
        ["freeze=[vision,routers]", "lora.new_tokens=all"],
    ],
)
def test_an_adapter_on_its_base_is_the_trained_model(tmp_path, overrides):
    save_model(small_v1(), tmp_path / "base")
    adapter, whole = tuned(tmp_path, *overrides), ucr.load_model(tmp_path / "run")
    assert_same_model(ucr.load_model(adapter), whole)
    assert load_without_weights(adapter).config == whole.config
    assert ucr.Decoder.from_pretrained(adapter).config == whole.config.decoder
    export_checkpoint(adapter, tmp_path / "export")
    exported = ucr.load_model(tmp_path / "export")
    torch.testing.assert_close(logits(exported, PAGES, [9]), logits(whole, PAGES, [9]), atol=1e-3, rtol=0)

    train(tmp_path / "again", *FAST, f"model={adapter}", "lora.rank=2", "trainer.max_steps=1")
    assert_same_model(ucr.load_model(tmp_path / "again/adapter"), ucr.load_model(tmp_path / "again"))


@pytest.mark.slow
def test_peft_loads_the_low_rank_part(tmp_path):
    import peft
    import transformers

    small_granite(tmp_path / "base")
    adapter = tuned(tmp_path, "dialect=doctags-links")
    ours = ucr.load_model(adapter)
    assert_same_model(ours, ucr.load_model(tmp_path / "run"))
    base = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "base")
    before = base.model.text_model.layers[1].mlp.up_proj.weight.clone()
    theirs = peft.PeftModel.from_pretrained(base, adapter).merge_and_unload().model.text_model.layers
    weights = {name: x for name, x in ours.decoder.layers.state_dict().items() if ".router." not in name}
    torch.testing.assert_close(theirs.state_dict(), weights)
    assert not torch.equal(theirs[1].mlp.up_proj.weight, before)


@pytest.mark.slow
def test_an_adapter_is_refused_if_it_is_damaged_or_its_base_is_another(tmp_path):
    save_model(small_v1(), tmp_path / "base")
    adapter = tuned(tmp_path)

    def refused(message):
        with pytest.raises(ucr.InputError, match=message):
            ucr.load_model(adapter)

    tensors = load_file(path := adapter / "ucr_adapter.safetensors")
    tensors = {name: x.clone() for name, x in tensors.items()}
    save_file(tensors | {"stray": torch.zeros(1)}, path)
    refused("unexpected tensor stray")
    save_file({name: x for name, x in tensors.items() if "head_cls" not in name}, path)
    refused("head_cls is missing")
    path.write_bytes(b"cut")
    refused("missing or damaged")
    manifest = json.loads((adapter / "ucr_adapter.json").read_text())
    manifest["config"]["decoder"]["layers"] += 1
    (adapter / "ucr_adapter.json").write_text(json.dumps(manifest))
    refused("does not fit its base")
    (adapter / "ucr_adapter.json").write_text(json.dumps(manifest | {"tokens": [""]}))
    refused("tokens are not new")
    (adapter / "ucr_adapter.json").write_text(json.dumps(manifest | {"base": asdict(Base.of(str(adapter)))}))
    refused("its own base")
    (adapter / "ucr_adapter.json").write_text(json.dumps(manifest))
    save_model(small_v1(), tmp_path / "base")
    refused("has other weights")
    shutil.rmtree(tmp_path / "base")
    refused(r"base\.model is needed")
