"""The quickstart for a few steps, and the commands as installed outside the checkout."""

import json
import shutil
import subprocess
import sys
from hashlib import sha256

import pytest

from support import NANO, ROOT, nano_file, python, read_metrics

pytestmark = pytest.mark.slow


def test_the_quickstart_for_a_few_steps(tmp_path):
    variables = {
        "PYTHON": sys.executable,
        "OUT": tmp_path,
        "DATA_ARGS": "pages=30",
        "TRAIN_ARGS": "trainer.max_steps=3",
        "EVAL_ARGS": "bench.documents=1 bench.min_pages=2 bench.max_pages=2",
    }
    command = ["make", "--assume-old=install", "quickstart", *(f"{k}={v}" for k, v in variables.items())]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "DeepSpeed ZeRO-1" in done.stderr
    assert "attention srswa" in done.stderr
    assert "text_edit" in done.stdout
    assert "Next" in done.stdout

    steps = read_metrics(tmp_path)
    assert [row["step"] for row in steps] == [1, 2, 3]
    assert all(row["pages"] > row["samples"] > 1 and row["tokens"] > row["longest_sample"] for row in steps)
    (history,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"longest_sample" in history.read_bytes()
    summary = json.loads((tmp_path / "eval/metrics.json").read_text())["summary"]
    assert summary["pages_out"] == summary["pages_in"] == 2


def installed_files(site):
    """Without the installer's notes on where they came from."""
    notes = ("RECORD", "direct_url.json", "uv_cache.json", "uv_build.json")
    files = (path for path in site.rglob("*") if path.is_file() and path.name not in notes)
    return {str(path.relative_to(site)): sha256(path.read_bytes()).hexdigest() for path in files}


def test_the_commands_work_when_installed(tmp_path):
    source, site, from_git = tmp_path / "source", tmp_path / "site", tmp_path / "from_git"
    ignored = shutil.ignore_patterns(".*", "bundle", "outputs", "out", "tests", "__pycache__")
    shutil.copytree(ROOT, source, ignore=ignored)
    for command in ("init", "add .", "-c user.name=ucr -c user.email=ucr@example.org commit -m ucr"):
        subprocess.run(["git", *command.split()], cwd=source, check=True, capture_output=True)
    python("-m", "hatchling", "build", "--target=wheel", cwd=source)
    (wheel,) = source.glob("dist/*.whl")
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache", f"--python={sys.executable}"]
    for target, package in ((site, wheel), (from_git, f"git+{source.as_uri()}")):
        python("-m", "uv", "pip", "install", *options, f"--target={target}", package, cwd=tmp_path)
    assert installed_files(from_git) == installed_files(site)  # so what follows holds for both

    def installed(*arguments):
        return python(*arguments, cwd=tmp_path, PYTHONPATH=str(site))

    packages = "ucr, ucr_kernels, data_synth, train, eval"
    where = installed("-c", f"import {packages}; [print(x.__file__) for x in ({packages})]").stdout.split()
    assert all(path.startswith(str(site)) for path in where)
    assert not (site / "configs").exists()
    assert len(list(site.glob("ucr/adapters/granite-srswa/*"))) == 5
    # A user's own scripts of these names must not stand in for ours.
    for name in ("data_synth", "eval"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(9)")
    installed(site / "bin/ucr", "data", "+recipe=smoke", "out=data")
    installed(
        "-m", "train", "+exp=smoke", f"model={NANO}", "data=data", "trainer.max_steps=1", "optimizer.lr=1e-6"
    )
    log = installed(
        "-m", "ucr", "eval", "bench=marathon", "bench.documents=1", "bench.min_pages=1", "bench.max_pages=1"
    )
    assert "outputs/smoke-srswa/model" in log.stderr
    nano_file(tmp_path / "page.tiff", 1)
    installed(site / "bin/ucr", "parse", "page.tiff", "--model", "outputs/smoke-srswa/model", "-o", "out")
    assert len((tmp_path / "out/page.md").read_text()) > 100
