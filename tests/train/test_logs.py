from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

import wandb_server
from support import read_metrics
from train import logs
from train.config import TrainerConfig
from ucr.runtime.tracking import Tracker, WandbConfig, start_wandb

server = wandb_server.server


@dataclass
class Config:
    out: Path
    wandb: WandbConfig
    name: str = "run"
    trainer: TrainerConfig = TrainerConfig(max_steps=4)  # noqa: RUF009


def launch(config, steps):
    with logs.open_logs(config, steps[0] - 1) as written:
        for step in steps:
            written.step({"step": step, "loss": 1.0, "accuracy": 0.5, "tokens_per_second": 1.0})


@pytest.fixture(autouse=True)
def _no_plot(monkeypatch):
    monkeypatch.setattr(logs, "_plot", lambda *_: None)


def test_training_goes_on_when_wandb_has_stopped(tmp_path, monkeypatch):
    """Slurm's SIGTERM ends its service process."""

    def lost(*_, **__):
        raise ConnectionResetError("Connection lost")

    run = SimpleNamespace(define_metric=lambda *_, **__: None, log=lost, finish=lost)
    monkeypatch.setattr(logs, "start_wandb", lambda *_: Tracker(tmp_path, run))
    launch(Config(tmp_path, WandbConfig()), [1, 2])
    assert [line["step"] for line in read_metrics(tmp_path)] == [1, 2]


@pytest.mark.slow
def test_a_resumed_training_goes_on_in_its_run_and_logs_the_replayed_steps(server, tmp_path):
    config = Config(tmp_path, WandbConfig(mode="online"))
    launch(config, [1, 2, 3])
    launch(config, [3, 4])  # from the checkpoint of step 2
    (run,) = server.runs
    assert [(row["_step"], row["step"]) for row in server.rows(run)] == list(enumerate([1, 2, 3, 3, 4]))
    with logs.open_logs(config, 0) as anew:
        anew.stop(143)
    assert [x["exitcode"] for x in server.runs.values()] == [0, 143]


@pytest.mark.slow
def test_wandbs_variables_count_unless_a_key_is_set(server, tmp_path, monkeypatch):
    assert WandbConfig().resolved() == WandbConfig(mode="offline", project="ucr")
    for name, value in {"MODE": "disabled", "PROJECT": "p", "ENTITY": "e", "RUN_GROUP": "g"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    assert not start_wandb(WandbConfig(), tmp_path, "none", {}, "train")
    for keys in ({}, {"project": "P", "entity": "E", "group": "G"}):
        start_wandb(WandbConfig(mode="online", **keys), tmp_path, "run", {}, "train").finish(0)
    places = [x["project"] + x["entity"] + x["groupName"] for x in server.runs.values()]
    assert places == ["peg", "PEG"]
