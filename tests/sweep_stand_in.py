"""A sweep whose trainings and evaluations are a stand-in. As a script, it takes a sweep's arguments."""

import json
import sys
from pathlib import Path

import pytest

from train.sweeps import trials
from train.sweeps.command import sweep

# It does what the file `orders` says of its step, and notes in `calls` when it starts.
STAND_IN = """
import json, os, pathlib, sys, time
name, out = sys.argv[1], pathlib.Path(sys.argv[2])
order = json.load(open("orders")).get(name)
print(name, file=open("calls", "a"), flush=True)
if order == "crash":
    sys.exit("MemoryError")
alive = open("alive", "w")
while order == "hang" or (order == "meet" and open("calls").read().count("/train") < 2):
    time.sleep(0.02)
out.mkdir(parents=True, exist_ok=True)
(out / "metrics.jsonl").write_text('{"step": 2, "tokens": 9, "loss": 1.5, "seconds": 0.1}\\n')
stats = {"seconds": 1, "decode_steps": 100, "peak_kv_bytes": 10**6}
document = {"totals": {"text_edit": [0.25, 1]}, "stats": stats, "pages_in": 1}
scores = {"documents": [document] * 2, "bench": {"title": "bench"}, "run": {"device": "cpu"}}
scores["missing"] = {"documents": ["a"] * (order == "lose")}
(out / "metrics.json").write_text(json.dumps(scores))
sys.exit(order in ("cut", "lose"))
"""


def command(step, ranks):
    out = step.config.out
    name = f"{out.parent.name}/train" if step.command == "train" else out.name
    return [sys.executable, "-S", "-c", STAND_IN, name, str(out)]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives the exit code, the steps that were started, and what was said."""

    def run(*arguments, orders=None):
        Path("orders").write_text(json.dumps(orders or {}))
        Path("calls").write_text("")
        code = sweep(arguments)
        return code, Path("calls").read_text().split(), capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train"])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")  # so that it is put back
    monkeypatch.setattr(trials, "_command", command)
    monkeypatch.setattr("ucr.runtime.command.show_logs", lambda: None)  # it would outlast the test
    monkeypatch.setattr("train.sweeps.command.show_logs", lambda: None)
    monkeypatch.setattr("train.sweeps.report.plots.plot", lambda *_: None)
    return run


if __name__ == "__main__":
    trials._command = command
    sys.exit(sweep(sys.argv[1:]))
