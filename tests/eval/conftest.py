import json

import pytest

from eval.config import EvalConfig
from eval.run import evaluate
from ucr.runtime.tracking import WandbConfig


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def run(tmp_path):
    """Evaluate in this process. Gives the exit code and metrics.json."""

    def run(bench, **settings):
        defaults = {"device": "cpu", "wandb": WandbConfig(mode="disabled")}
        config = EvalConfig(bench=bench, **defaults | {"out": tmp_path / "out"} | settings)
        return evaluate(config), json.loads((config.out / "metrics.json").read_text())

    return run
