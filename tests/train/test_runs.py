"""Whole runs of `+exp=smoke`."""

import socket
from fractions import Fraction

import pytest
import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from safetensors.torch import load_file

from support import NANO, python, read_metrics
from train import loop
from train.config import TrainConfig
from ucr.errors import InputError
from ucr.model.loading import load_model, new_model, save_model
from ucr.settings import CONFIGS, build

pytestmark = pytest.mark.slow

SMALL = [
    "+exp=smoke",
    "synthetic_pages=8",
    "trainer.rows_per_step=2",
    "trainer.max_steps=3",
    "wandb.mode=disabled",
]


def train(out, *overrides):
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        config = compose("train", [*SMALL, f"out={out}", *overrides])
    loop.train(build(TrainConfig, OmegaConf.to_container(config, resolve=True), "config"))
    return read_metrics(out)


def assert_same_run(a, b, tolerance):
    for key in ("step", "tokens", "loss", "grad_norm"):
        assert [row[key] for row in a] == pytest.approx([row[key] for row in b], abs=tolerance), key


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), "trainer.engine=torch")


@pytest.mark.parametrize("stage", [0, 1, 2])
def test_deepspeed_equals_plain_pytorch(tmp_path, unbroken, stage):
    assert_same_run(
        train(tmp_path, "trainer.engine=deepspeed", f"trainer.zero_stage={stage}"), unbroken, 1e-4
    )
    assert unbroken[-1]["loss"] < unbroken[0]["loss"]


def test_bf16_is_near_fp32(tmp_path, unbroken):
    (found,) = train(tmp_path, "trainer.precision=bf16", "trainer.max_steps=1")
    assert found["loss"] == pytest.approx(unbroken[0]["loss"], abs=0.02)


@pytest.mark.parametrize("engine", ["deepspeed", "torch"])
def test_two_ranks_equal_one(tmp_path, unbroken, engine):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    arguments = [*SMALL, f"trainer.engine={engine}", "out=run"]
    python(*launcher, "-m", "train", *arguments, cwd=tmp_path, GLOO_SOCKET_IFNAME="lo")
    assert_same_run(read_metrics(tmp_path / "run"), unbroken, 1e-4)


@pytest.mark.parametrize("setting", ["trainer.engine=deepspeed", "optimizer.name=muon"])
def test_resumed_equals_unbroken(tmp_path, monkeypatch, setting):
    settings, real_step, seen = (setting, "trainer.max_steps=5", "trainer.save_every=2"), loop._step, []
    wanted = train(tmp_path / "unbroken", *settings)

    def step(config, engine, stream, number):
        seen.append(number)
        if seen == [1, 2, 3, 4]:
            raise KeyboardInterrupt
        return real_step(config, engine, stream, number)

    monkeypatch.setattr(loop, "_step", step)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "resumed", *settings)
    assert_same_run(train(tmp_path / "resumed", *settings), wanted, 1e-6)
    assert seen == [1, 2, 3, 4, 3, 4, 5]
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


@pytest.mark.parametrize(("engine", "name"), [("deepspeed", "*optim_states.pt"), ("torch", "optimizers")])
def test_a_checkpoint_that_is_cut_short_or_holds_objects_is_refused(tmp_path, engine, name):
    settings = ("trainer.max_steps=1", f"trainer.engine={engine}")
    train(tmp_path, *settings)
    (path,) = tmp_path.rglob(name)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="missing or damaged"):
        train(tmp_path, *settings)
    torch.save(Fraction(1, 2), path)
    with pytest.raises(InputError, match="UnpicklingError"):
        train(tmp_path, *settings)
