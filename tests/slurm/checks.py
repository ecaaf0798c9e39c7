"""Checks on a real Slurm, which `make test-slurm` starts. The file's name keeps them out of `make test`."""

import json
import os
import subprocess
import sys
import time

from support import ROOT, python, read_metrics


def run(*command, **more):
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **more
    ).stdout


def wait_for(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_the_training_script_saves_on_sigterm_and_resumes(tmp_path):
    out, log = tmp_path / "run", tmp_path / "log"
    command = ["sbatch", "--parsable", "--gpus-per-node=2", f"--output={log}", ROOT / "scripts/train.sbatch"]
    command += ["+exp=smoke", "trainer.max_steps=12", "trainer.engine=torch", f"out={out}"]
    where = {"cwd": tmp_path, "env": os.environ | {"VENV": sys.prefix}}
    job = run(*command, **where).strip()
    wait_for(
        lambda: not run("squeue", "--noheader") or any(x.stat().st_size for x in out.glob("metrics.jsonl"))
    )
    assert run("squeue", "--noheader"), log.read_text()
    run("scancel", "--signal=TERM", job)  # as Slurm does before the time limit
    wait_for(lambda: not run("squeue", "--noheader"))
    assert list(out.glob("checkpoints/*")) and not (out / "model").exists(), log.read_text()
    assert "Traceback" not in log.read_text()

    run(command[0], "--wait", *command[1:], **where)
    assert [line["step"] for line in read_metrics(out) if "loss" in line] == list(range(1, 13))
    assert (out / "model/config.json").exists() and "2 ranks" in log.read_text()


def test_a_sweep_runs_each_trial_as_a_job(tmp_path):
    launcher = ["hydra/launcher=submitit_slurm", "hydra.launcher.gpus_per_node=1"]
    python("-m", "train", "-m", "+sweep=smoke", "wandb.mode=disabled", "out=out", *launcher, cwd=tmp_path)
    results = json.loads((tmp_path / "out/report/results.json").read_text())
    assert [x["variant"] for x in results["scores"]] == ["rswa", "srswa", "srswa_no_drafts"]
    assert run("scontrol", "show", "jobs", "--oneliner").count(f"WorkDir={tmp_path} ") == 2
