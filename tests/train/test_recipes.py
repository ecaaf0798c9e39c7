"""What a run does to a model: freezing, LoRA, the sieve's schedule, cached features, and their costs."""

import json
import re
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode

from runs import SMALL, assert_same_run, configure, train
from support import NANO, ROOT, nano_pages, nano_row, python, random_hpd, random_nano, read_metrics
from train import logits as logits_module
from train import loop
from train.batches import Totals
from train.config import SieveConfig
from train.dry_run import dry_run
from train.engines import make_engine
from train.lora import merge_lora
from train.loss import Learner
from train.preflight import check_layout
from train.preparing import COMPONENTS, Additions, choose_weights
from train.ranks import join_ranks
from train.sieve import Sieve
from ucr.attention import sieve as sieve_module
from ucr.errors import InputError
from ucr.model.adapting import switch_mtp
from ucr.model.config import MtpConfig
from ucr.model.loading import load_model, save_model

TINY = f"model={ROOT / 'tests/data/tiny'}"


def backward(model, row):
    objective = Learner(model)(row, Totals.of(row.samples))[0]
    objective.backward()
    return objective.detach()


@pytest.mark.slow
def test_the_components_divide_the_model():
    parts = {name: pattern for name, pattern in COMPONENTS.items() if name not in ("encoder", "decoder")}
    owners = [
        [part for part in parts if re.search(parts[part], name)]
        for name, _ in random_hpd("srswa", depth=1).named_parameters()
    ]
    assert all(len(found) == 1 for found in owners) and {found[0] for found in owners} == {*parts}


def test_what_is_not_frozen_gets_gradients():
    model = random_nano("rswa")
    choose_weights(model, configure(*SMALL, "out=x", "freeze=[vision,experts]"), Additions(frozenset(), ()))
    backward(model, nano_row(model, nano_pages(1)))
    for name, weight in model.named_parameters():
        assert (weight.grad is None) == ("tower" in name or ".experts." in name), name


@pytest.mark.slow
@pytest.mark.parametrize("experts", [False, True])
def test_merged_lora_is_a_plain_model_with_the_same_logits(experts):
    model = random_nano("srswa")
    before, row = (
        {name: x.detach().clone() for name, x in model.named_parameters()},
        nano_row(model, nano_pages(1)),
    )
    config = configure(*SMALL, "out=x", "lora.rank=4", f"lora.experts={experts}")
    choose_weights(model, config, Additions(frozenset({"routers"}), ()))
    assert all(
        ("lora_" in name or ".router." in name) == x.requires_grad for name, x in model.named_parameters()
    )
    backward(model, row)
    torch.optim.SGD(model.parameters(), lr=20).step()

    def logits():
        features = model.encode(row.images[0], 1)
        return model.decoder.score(row.ids, prompt_length=len(row.samples[0].prompt), image_features=features)

    wanted = logits()
    merge_lora(model)
    torch.testing.assert_close(logits(), wanted, atol=1e-4, rtol=0)
    after = dict(model.named_parameters())
    assert after.keys() == before.keys()
    changed = {name for name in after if not torch.equal(after[name], before[name])}
    assert {"decoder.layers.1.self_attn.q_proj.weight", "decoder.layers.0.mlp.up_proj.weight"} < changed
    assert sum(".experts." in name for name in changed) == 4 * experts


def test_activation_checkpointing_changes_no_gradient():
    model, found = random_nano("srswa"), []
    for model.decoder.checkpointing in (False, True):
        model.zero_grad()
        backward(model, nano_row(model, nano_pages(1)))
        found.append([weight.grad for weight in model.parameters()])
    torch.testing.assert_close(*found)


@pytest.mark.slow
def test_no_tensor_grows_faster_than_the_row(monkeypatch):
    monkeypatch.setattr(logits_module, "LOGIT_CHUNK", 64)
    monkeypatch.setattr(sieve_module, "CPU_SCORES", 2048)
    model, shapes = load_model(ROOT / "tests/data/tiny").train(), set()
    model.switch_attention(replace(model.config.decoder.attention, rule="srswa", positions="page2d", top_k=4))
    row = nano_row(model, nano_pages(20))

    class Shapes(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            out = operation(*args, **(kwargs or {}))
            shapes.update([out.shape] if isinstance(out, torch.Tensor) else [])
            return out

    with Shapes():
        backward(model, row)
    # Rows of T x vocabulary, T x blocks and T x T would be 344, 380 and 6,000 wide.
    assert len(row.ids) > 6000 and max(shape.numel() for shape in shapes if len(shape) == 2) < 60 * len(
        row.ids
    )


@pytest.mark.slow
def test_a_run_of_no_steps_only_adapts_the_model_and_can_go_on(tmp_path):
    base, out = random_nano("full"), tmp_path / "run"
    switch_mtp(base, MtpConfig(mlp_size=32, depth=1, gate=0.7))
    save_model(base, tmp_path / "base")
    settings = [f"model={tmp_path / 'base'}", "attention=rswa", "trainer.engine=torch"]
    settings += ["trainer.rows_per_step=1"]

    assert train(out, *settings, "trainer.max_steps=0") == [] and not (out / "loss.png").exists()
    written = load_model(out)
    assert written.config.decoder.attention.rule == "rswa" and written.config.decoder.mtp.gate == 0.7
    torch.testing.assert_close(written.state_dict(), base.state_dict(), atol=0, rtol=0)

    with pytest.raises(InputError, match="differs in seed"):
        train(out, *settings, "trainer.max_steps=0", "seed=1")
    assert [row["step"] for row in train(out, *settings, "trainer.max_steps=1")] == [1]
    assert (out / "loss.png").exists()


def test_k_is_annealed_as_released():
    model = random_nano("srswa", top_k=12)
    sieve, found = Sieve(model, SieveConfig(anneal_from=64)), []
    for step in (0, 500, 1000, 5000):
        sieve.prepare(step)
        found.append(model.decoder.layers[2].self_attn.router.config.top_k)
    assert found == [64, 28, 12, 12] and model.config.decoder.attention.top_k == 12


@pytest.mark.slow
def test_the_controller_finds_scales_that_keep_k_blocks_and_saves_them(tmp_path):
    steps = train(
        tmp_path,
        "sieve.controller=true",
        "attention.top_k=4",
        "trainer.engine=torch",
        "trainer.rows_per_step=1",
    )
    assert steps[0]["sieve_support"] == pytest.approx(4, abs=0.3)
    for before, after in pairwise(steps):
        assert (
            1 / 1.05 <= after["sieve_scale"] / before["sieve_scale"] <= 1.05
            and after["sieve_scale"] != before["sieve_scale"]
        )
    attention = load_model(tmp_path).config.decoder.attention
    assert len(set(attention.scale)) == 3 and all(1e-4 <= floor <= 1.001e-2 for floor in attention.floor)


@pytest.mark.slow
def test_cached_features_give_the_same_run_and_belong_to_their_encoder(tmp_path, monkeypatch):
    settings, cache = (TINY, "trainer.engine=torch"), f"trainer.feature_cache={tmp_path / 'cache'}"
    wanted = train(tmp_path / "plain", *settings)
    assert_same_run(train(tmp_path / "cold", *settings, cache), wanted, 1e-6)
    next(tmp_path.glob("cache/*/*/*")).write_bytes(b"cut")
    assert_same_run(train(tmp_path / "mended", *settings, cache), wanted, 1e-6)
    with monkeypatch.context() as patch:
        patch.delattr("ucr.model.unlimited.encoder.DeepEncoder.forward")
        assert_same_run(train(tmp_path / "warm", *settings, cache), wanted, 1e-6)
    train(tmp_path / "tuned", *settings, "freeze=[vision]", "trainer.max_steps=1")
    train(tmp_path / "other", *settings, cache, f"model={tmp_path / 'tuned'}", "trainer.max_steps=1")
    assert len(list(tmp_path.glob("cache/*"))) == 2


@pytest.mark.slow
def test_generation_shows_a_model_that_was_trained_to_death(tmp_path):
    settings = [
        "eval.every=5",
        "eval.samples=1",
        "eval.max_pages=1",
        "optimizer.lr=1",
        "wandb.mode=offline",
    ]
    train(tmp_path, f"model={NANO}", "trainer.engine=torch", "trainer.rows_per_step=1", *settings)
    first, last = map(json.loads, (tmp_path / "eval.jsonl").read_text().splitlines())
    assert (first["step"], first["loop_rate"], first["early_stop_rate"]) == (0, 0, 0)
    assert first["edit_distance"] < 0.2 and last["edit_distance"] > 0.7
    assert last["loop_rate"] + last["early_stop_rate"] > 0
    history = next(tmp_path.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    for key in (
        "tokens_per_second",
        "mfu",
        "peak_memory_gb",
        "expert_load",
        "sieve_support",
        "eval/predictions",
    ):
        assert key.encode() in history


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rswa_32k", "srswa_64k", "srswa_128k", "lora"])
def test_every_recipe_runs_in_miniature_and_exports(tmp_path, name):
    short = ["trainer.row_tokens=2400", "trainer.max_steps=1", "eval.every=0", "wandb.mode=disabled"]
    loop.train(configure(f"+exp={name}", "+scale=nano", f"out={tmp_path}", *short))
    assert read_metrics(tmp_path)[0]["row_fill"] > 0.7
    assert not any("lora" in key for key in load_file(tmp_path / "export/model.safetensors"))
    assert (
        load_model(tmp_path / "export").config.decoder.attention
        == load_model(tmp_path).config.decoder.attention
    )


@pytest.mark.slow
def test_the_stages_of_hpd_run_in_miniature_one_after_another(tmp_path):
    short = ["trainer.row_tokens=1200", "trainer.max_steps=1", "eval.every=0", "wandb.mode=disabled"]
    model = "nano"
    for name, key in (
        ("hpd_serial", "mtp_accuracy_6"),
        ("hpd_fork", "mtp_loss"),
        ("hpd_rl", "reward_layout"),
    ):
        out = tmp_path / name
        loop.train(configure(f"+exp={name}", "+scale=nano", f"model={model}", f"out={out}", *short))
        decoder = load_model(model := out / "model").config.decoder
        assert key in read_metrics(out)[0] and decoder.mtp and bool(decoder.forks) == (name != "hpd_serial")


@pytest.mark.slow
def test_a_dry_run_needs_no_weights(capsys, tmp_path):
    dry_run(configure("+exp=srswa_128k", f"out={tmp_path / 'run'}", "dry_run=true", "cluster.gpus=64"))
    printed = capsys.readouterr().out
    assert re.search(r"parameters +3,339,4\d\d,\d{3}", printed) and "SP 2, EP 8; rows at once 32" in printed
    assert "estimate" in printed and not any(tmp_path.iterdir())
    dry_run(configure("+exp=hpd_rl", "model=hpd", f"out={tmp_path / 'run'}", "dry_run=true"))
    assert re.search(r"forked, P-MTP of depth 6\s+parameters +1,071,912,960", capsys.readouterr().out)


@pytest.mark.slow
def test_a_cluster_recipe_says_all_that_it_lacks(tmp_path):
    (line,) = python(
        "-m", "train", "+exp=srswa_128k", cwd=tmp_path, code=2, CUDA_VISIBLE_DEVICES="", HF_HOME=str(tmp_path)
    ).stderr.splitlines()
    assert all(word in line for word in ("a GPU", "data=DIR", "the weights", "+scale=nano", "dry_run=true"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("parallel.ep=2 trainer.zero_stage=0", "zero_stage=1 or 2"),
        ("parallel.ep=2 optimizer.name=muon", "adamw"),
        ("parallel.ep=2 lora.rank=4", "LoRA does not run"),
        ("trainer.feature_cache=x freeze=[vision]", "frozen encoder"),
        ("parallel.sp=4", "multiple of 4 ranks, not 6"),
        ("parallel.sp=2", "make it a multiple of 3"),
    ],
)
def test_unsupported_combinations_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        check_layout(configure(*SMALL, "out=x", *overrides.split()), ranks=6)


@pytest.mark.slow
def test_deepspeed_is_told_what_it_would_otherwise_assume():
    join_ranks()
    config = configure(*SMALL, "out=x", "optimizer.clip=0.25")
    deepspeed = make_engine(Learner(random_nano("rswa")), config).deepspeed
    assert deepspeed.gradient_clipping() == 0.25 and deepspeed.zero_reduce_bucket_size() == 2**24
