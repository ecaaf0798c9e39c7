"""Whole runs of `+exp=smoke`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file

from runs import SMALL, assert_same_run, interrupted, train
from support import NANO, ROOT, read_metrics
from train.checkpoints import claim
from train.loss import Learner
from train.validation import Validation
from ucr.errors import InputError
from ucr.model.loading import load_model, new_model, save_model

pytestmark = pytest.mark.slow

SCORES = {"edit_distance": 1, "loop_rate": 0, "early_stop_rate": 0, "predictions": []}
TINY = (f"model={ROOT / 'tests/data/tiny'}", "synthetic_pages=5")  # 8 channels wide


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), "trainer.engine=torch")


@pytest.mark.parametrize("stage", [0, 1, 2])
def test_deepspeed_equals_plain_pytorch(tmp_path, unbroken, stage):
    assert_same_run(
        train(tmp_path, "trainer.engine=deepspeed", f"trainer.zero_stage={stage}"), unbroken, 1e-4
    )
    assert unbroken[-1]["loss"] < unbroken[0]["loss"]


@pytest.mark.parametrize("engine", ["deepspeed", "torch"])
def test_bf16_is_near_fp32(tmp_path, unbroken, engine):
    (found,) = train(tmp_path, "trainer.precision=bf16", f"trainer.engine={engine}", "trainer.max_steps=1")
    assert found["loss"] == pytest.approx(unbroken[0]["loss"], abs=0.02)
    assert found["grad_norm"] == pytest.approx(unbroken[0]["grad_norm"], rel=0.05)


@pytest.mark.parametrize(
    "setting",
    [
        "trainer.engine=deepspeed",
        "optimizer.name=muon",
        "trainer.precision=bf16 trainer.zero_stage=0",
        "trainer.precision=bf16 trainer.fp32_gradients=true",
        "lora.rank=2 lora.experts=true trainer.engine=torch trainer.precision=bf16",
        "sieve.controller=true sieve.anneal_from=9 sieve.anneal_steps=3 attention.top_k=3",
    ],
)
def test_resumed_equals_unbroken(tmp_path, setting):
    settings = (*setting.split(), *TINY, "trainer.max_steps=4", "trainer.save_every=2")
    wanted = train(tmp_path / "unbroken", *settings)
    assert sum(row["samples"] for row in wanted[:2]) > 4  # the data's samples, so an epoch has ended
    interrupted(tmp_path / "resumed", *settings, at_step=4)
    seconds = [row["seconds"] for row in read_metrics(tmp_path / "resumed")]
    found = train(tmp_path / "resumed", *settings)
    assert_same_run(found, wanted, 1e-6)
    assert [row["seconds"] for row in found[:2]] == seconds[:2]  # they were not taken again
    torch.testing.assert_close(
        *(load_file(tmp_path / x / "model/model.safetensors") for x in ("resumed", "unbroken"))
    )
    with pytest.raises(InputError, match=r"optimizer\.lr \(was 0.001, now 0.5\)"):
        train(tmp_path / "resumed", *settings, "optimizer.lr=0.5")


@pytest.mark.parametrize("rule", ["rswa", "srswa"])
def test_continuing_changes_the_decoder_and_not_the_frozen_encoder(tmp_path, rule):
    train(tmp_path, f"model={NANO}", f"attention={rule}", "trainer.max_steps=1")
    before, after = load_file(NANO / "model.safetensors"), load_file(tmp_path / "model/model.safetensors")
    changed = {name for name in after if not torch.equal(after[name], before[name])}
    assert changed == {
        name for name in after if name.startswith(("model.layers", "model.norm", "model.embed", "lm_"))
    }
    assert any("dash_router" in name for name in after) == (rule == "srswa")


def test_long_samples_are_counted_and_never_cut(tmp_path):
    last = train(tmp_path / "some", "trainer.row_tokens=700", "synthetic_pages=24")[-1]
    assert last["skipped_samples"] > 0
    assert last["pages"] == last["samples"]
    with pytest.raises(InputError, match="every sample is longer than 100 tokens"):
        train(tmp_path / "all", "trainer.row_tokens=100")


def test_a_run_that_diverges_stops_without_a_model(tmp_path):
    with pytest.raises(InputError, match="not finite"):
        train(tmp_path, "optimizer.lr=1e30", "trainer.engine=torch", "attention=rswa")
    assert not (tmp_path / "model").exists()


def test_a_second_launch_is_refused_and_a_failed_evaluation_costs_no_step(tmp_path, monkeypatch):
    with claim(tmp_path), pytest.raises(InputError, match="another launch is working"):
        train(tmp_path, *TINY)
    settings, results = (
        (*TINY, "trainer.engine=torch", "eval.every=9", "eval.samples=1"),
        [SCORES, None, SCORES],
    )
    monkeypatch.setattr(Validation, "run", lambda *_: {**results.pop(0)})
    with pytest.raises(TypeError):
        train(tmp_path, *settings)
    steps = read_metrics(tmp_path)
    assert train(tmp_path, *settings) == steps
    assert [json.loads(line)["step"] for line in (tmp_path / "eval.jsonl").read_text().splitlines()] == [0, 3]


def test_files_that_are_no_run_are_left_alone(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(InputError, match=r"metrics\.jsonl is not from a run"):
        train(tmp_path, "trainer.engine=torch")
    assert (tmp_path / "metrics.jsonl").read_text() == "mine"


def test_a_run_does_not_resume_on_another_base_model(tmp_path):
    settings = (f"model={tmp_path / 'base'}", "trainer.max_steps=1", "trainer.engine=torch")
    save_model(new_model("nano"), tmp_path / "base")
    train(tmp_path / "run", *settings)
    save_model(load_model(NANO), tmp_path / "base")
    with pytest.raises(InputError, match="differs in initial weights"):
        train(tmp_path / "run", *settings)


def test_checkpoints_are_pruned_and_an_earlier_one_stands_in_for_a_damaged_one(tmp_path):
    settings = (*TINY, "trainer.save_every=1", "trainer.keep_checkpoints=2", "trainer.engine=torch")
    wanted = train(tmp_path, *settings)
    assert sorted(path.name for path in tmp_path.glob("checkpoints/step-*")) == ["step-2", "step-3"]
    path = next(tmp_path.glob("checkpoints/step-3/*.safetensors"))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="missing or damaged"):
        train(tmp_path, *settings)
    shutil.copy(tmp_path / "checkpoints/step-2/run.json", tmp_path)
    assert_same_run(train(tmp_path, *settings), wanted, 1e-6)


def test_after_sigkill_in_a_save_and_after_sigterm_the_same_command_goes_on(tmp_path):
    settings = (*TINY, "trainer.engine=torch", "trainer.max_steps=12", "trainer.save_every=3")
    wanted, out = train(tmp_path / "unbroken", *settings), tmp_path / "run"

    def stop(send, how, when):
        command = [sys.executable, "-m", "train", *SMALL, *settings, "trainer.workers=2", f"out={out}"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True) as rank:
            while not when() and rank.poll() is None:
                time.sleep(0.001)
            send(rank.pid, how)
            rank.communicate(timeout=120)  # the pipe closes only once the workers have ended too
        return rank.returncode, json.loads((out / "run.json").read_text())["progress"]["step"]

    code, saved = stop(os.kill, signal.SIGKILL, (out / "checkpoints/step-6").exists)
    assert code == -signal.SIGKILL and saved in (3, 6)
    # Launchers signal the workers as well.
    code, saved = stop(os.killpg, signal.SIGTERM, lambda: '"step": 7' in (out / "metrics.jsonl").read_text())
    assert code == 128 + signal.SIGTERM and saved == len(read_metrics(out)) < 12
    assert_same_run(train(out, *settings), wanted, 1e-6)


@pytest.mark.parametrize("engine", ["torch", "deepspeed"])
def test_a_gradient_that_is_not_finite_changes_no_weight(tmp_path, monkeypatch, engine):
    forward, seen = Learner.forward, {}

    def spoilt(self, row, totals):
        seen.update({weight: weight.detach().clone() for weight in self.parameters()})
        objective, metrics = forward(self, row, totals)
        return objective + (self.model.decoder.norm.weight[0] * 0).sqrt(), metrics

    monkeypatch.setattr(Learner, "forward", spoilt)
    with pytest.raises(InputError, match="gradient is not finite at step 1"):
        train(tmp_path, *TINY, f"trainer.engine={engine}")
    assert all(torch.equal(weight, before) for weight, before in seen.items())
