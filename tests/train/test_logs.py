from types import SimpleNamespace

from support import read_metrics
from train import logs


class Disconnected:
    """A run of W&B whose service process has been ended, as Slurm's SIGTERM does."""

    def log(self, *_, **__):
        raise ConnectionResetError("Connection lost")

    finish = log


def test_training_goes_on_when_wandb_has_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "start_wandb", lambda *_: Disconnected())
    monkeypatch.setattr(logs, "_plot", lambda *_: None)
    monkeypatch.setattr(logs, "to_jsonable_python", vars)
    config = SimpleNamespace(out=tmp_path, name="run", wandb=None, trainer=SimpleNamespace(max_steps=2))
    with logs.open_logs(config, 0) as written:
        for step in (1, 2):
            written.step({"step": step, "loss": 1.0, "accuracy": 0.5, "tokens_per_second": 1.0})
    assert [line["step"] for line in read_metrics(tmp_path)] == [1, 2]
