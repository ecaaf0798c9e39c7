from support import read_metrics
from train import logs
from train.config import TrainConfig


class Disconnected:
    """A run of W&B whose service process has been ended, as Slurm's SIGTERM does."""

    def log(self, *_, **__):
        raise ConnectionResetError("Connection lost")

    finish = log


def test_training_goes_on_when_wandb_has_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "start_wandb", lambda *_: Disconnected())
    monkeypatch.setattr(logs, "_plot", lambda *_: None)
    with logs.open_logs(TrainConfig(out=tmp_path), 0) as written:
        for step in (1, 2):
            written.step({"step": step, "loss": 1.0, "accuracy": 0.5, "tokens_per_second": 1.0})
    assert [line["step"] for line in read_metrics(tmp_path)] == [1, 2]
