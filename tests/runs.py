"""Training runs for tests. On several ranks it does several, since a launch costs more than a run."""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import warm
from support import read_metrics
from train import loop, ranks
from train.config import TrainConfig
from ucr.errors import InputError
from ucr.settings import CONFIGS, build

SMALL = [
    "+exp=smoke",
    "synthetic_pages=8",
    "trainer.rows_per_step=2",
    "trainer.max_steps=3",
    "sieve.distil_steps=2",
    "sieve.distil_samples=2",
    "wandb.mode=disabled",
]


def configure(*overrides):
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        config = compose("train", list(overrides))
    return build(TrainConfig, OmegaConf.to_container(config, resolve=True), "config")


def train(out, *overrides):
    loop.train(configure(*SMALL, f"out={out}", *overrides))
    return read_metrics(Path(out))


def interrupted(out, *overrides, at_step):
    real = loop.take_step

    def take_step(*arguments):
        if arguments[-1] == at_step:
            raise KeyboardInterrupt
        return real(*arguments)

    with patch.object(loop, "take_step", take_step), pytest.raises(KeyboardInterrupt):
        train(out, *overrides)


def assert_same_run(a, b, tolerance):
    for key in ("step", "tokens", "loss", "balance_loss", "grad_norm"):
        assert [row[key] for row in a] == pytest.approx([row[key] for row in b], abs=tolerance), key
    # Rounding may swap two blocks whose scores tie, and a run that was extended has logged a last step more.
    for x, y in zip(a, b, strict=True):
        if "sieve_recall" in x.keys() & y.keys():
            assert x["sieve_recall"] == pytest.approx(y["sieve_recall"], abs=10 * tolerance)


def on_ranks(count, folder, runs):
    """`runs` maps names to overrides. `stop=N` interrupts a run, and each rank's error goes to a file."""
    warm.ranks(count, "runs", json.dumps(runs), cwd=folder)


if __name__ == "__main__":
    for name, overrides in json.loads(sys.argv[1]).items():
        try:
            if overrides[-1].startswith("stop="):
                interrupted(name, *overrides[:-1], at_step=int(overrides[-1][5:]))
            else:
                train(name, *overrides)
        except InputError as error:
            Path(f"{name}.error{ranks.rank()}").write_text(str(error))
