"""Checks on a real Slurm, which `make test-slurm` starts. The file's name keeps them out of `make test`."""

import json
import os
import subprocess
import sys
import time

import pytest
from reportlab.pdfgen.canvas import Canvas

import ucr
from data_synth.jobs import Job, run_job
from data_synth.jobs.settings import Slurm
from job_work import crashed, started, work, write_units
from support import NANO, ROOT, python, read_metrics
from ucr.dataset.format import read_manifest
from ucr.errors import InputError


@pytest.fixture(autouse=True)
def environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)  # tasks import job_work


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
    assert jobs_in(tmp_path) == 2


def jobs_in(folder):
    return run("scontrol", "show", "jobs", "--oneliner").count(f"WorkDir={folder} ")


def parts(out):
    return sorted(path.name for path in out.glob("pages/*"))


def test_dead_tasks_are_submitted_again_and_finished_ones_are_not(tmp_path):
    units = write_units(inputs := tmp_path / "in", "a", "kill-task-once", "kill", "refuse-once")
    job = Job(out=tmp_path / "out", task_pages=1, executor="slurm", slurm=Slurm(at_once=1))
    with pytest.raises(InputError, match="cannot be loaded"):
        run_job(job, units[:1] + units[3:] * 3, work)
    wait_for(lambda: not run("squeue", "--noheader"))
    assert started(inputs).count("refuse-once") < 3  # the others were cancelled

    assert run_job(job, units[:3], work, crashed=crashed) == 1
    assert [page.document for page in ucr.read_dataset(job.out)] == ["a", "a", *["kill-task-once"] * 2]
    assert started(inputs).count("kill-task-once") == 2


def test_a_refused_job_is_bad_input(tmp_path):
    job = Job(out=tmp_path / "out", executor="slurm", slurm=Slurm(partition="nowhere"))
    with pytest.raises(InputError, match="sbatch refused"):
        run_job(job, write_units(tmp_path / "in", "a"), work)


def test_labelling_outlives_its_launch_stores_no_password_and_gives_the_local_bytes(tmp_path):
    (papers := tmp_path / "my papers").mkdir()
    for name in "abc":
        pdf = Canvas(str(papers / f"{name}.pdf"), encrypt="s3cret")
        for page in (1, 2):
            pdf.drawString(72, 700, f"This is page {page} of the paper that is called {name}.")
            pdf.showPage()
        pdf.save()
    label = ["-m", "data_synth", "+recipe=label", "labeller=text", f"inputs={papers}", "password=s3cret"]
    label += ["task_pages=2"]
    on_slurm = [*label, "out=my set", "executor=slurm", "slurm.partition=test", "slurm.time=10:00"]
    on_slurm += ["slurm.gpus=1", "+slurm.options.comment='two words'"]

    run("scontrol", "update", "PartitionName=test", "State=DOWN")  # jobs are accepted, and wait
    with subprocess.Popen([sys.executable, *on_slurm], cwd=tmp_path) as launch:
        wait_for(lambda: any(tmp_path.glob("*/ucr/jobs/*/slurm/job_ids")) or launch.poll() is not None)
        launch.kill()
    assert "scancel" in python(*on_slurm, cwd=tmp_path, code=2).stderr
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    run("scontrol", "update", "PartitionName=test", "State=UP")
    wait_for(lambda: not run("squeue", "--noheader"))

    assert "checking: 2 of 2 tasks are finished already" in python(*on_slurm, cwd=tmp_path).stderr
    assert jobs_in(tmp_path) == 2 + 3
    python(*label, "out=local", "workers=0", cwd=tmp_path)
    assert parts(tmp_path / "my set") == parts(tmp_path / "local") and len(parts(tmp_path / "local")) == 3


def test_curation_reads_on_slurm_and_gives_the_local_set(tmp_path):
    python("-m", "data_synth", "+recipe=smoke", "pages=4", "out=pages", cwd=tmp_path)
    curate = ["-m", "data_synth", "+recipe=curate", "inputs=pages", f"checkpoint={NANO}"]
    python(*curate, "out=slurm", "executor=slurm", "task_pages=2", cwd=tmp_path)
    python(*curate, "out=local", "workers=0", cwd=tmp_path)
    assert jobs_in(tmp_path) == 2
    assert read_manifest(tmp_path / "slurm") == read_manifest(tmp_path / "local")
