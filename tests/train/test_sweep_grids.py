"""Grids, and the draws of W&B's agents. A stand-in takes the place of each trial's processes."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread, Timer

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import sweep_stand_in
import wandb_server
from train.sweeps.command import check_multirun
from train.sweeps.grid import Cell, values_of
from ucr.store.files import lock_folder

run, server = sweep_stand_in.run, wandb_server.server

GRID = ["+sweep=grid", "+exp=smoke", "out=out"]
SEARCH = [*GRID, "sweep.method=bayes", "optimizer.lr=tag(log,interval(1e-5,1e-2))", "decoding.batch=1,2"]


def draw(lr, batch=1):
    return ["--draw", json.dumps({"optimizer.lr": lr, "decoding.batch": batch})]


def settings(trial, step="train"):
    return json.loads(Path(f"out/{trial}/trial.json").read_text())["finished"][step]


def eventually(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.02)
    return False


@pytest.mark.slow
def test_lists_make_a_grid_in_which_evaluations_share_a_training(run):
    keys = ["decoding.draft=none,auto", "attention.window=32,64", "freeze=[encoder,head]", "seed=1"]
    code, calls, _ = run(*GRID, *keys)
    assert (code, calls[:3]) == (
        0,
        ["window_32-seed1/train", "window_32-draft_none-seed1", "window_32-draft_auto-seed1"],
    )
    assert len(calls) == 6
    trained = settings("window_64-seed1")
    assert [trained[key] for key in ("attention.window", "freeze", "seed")] == [64, ["encoder", "head"], 1]
    assert settings("window_64-seed1", "eval/window_64-draft_none-seed1")["decoding.draft"] == "none"
    report = Path("out/report/results.md").read_text()
    assert "| decoding.draft | attention.window | seeds |" in report and "| auto | 64 | 1 | 0.250 |" in report
    assert "| auto | 64 | none, 32 |" in report

    keys[1] = "attention.window=128,64"
    code, calls, errors = run(*GRID, *keys)
    assert (code, calls) == (2, []) and "holds the finished cell window_32" in errors
    keys[1] = "attention.window=128,64,32"
    assert {x.split("-")[0] for x in run(*GRID, *reversed(keys))[1]} == {"window_128"}
    assert "holds a grid over attention.window, decoding.draft" in run(*GRID, "attention.top_k=4,12")[2]


@pytest.mark.slow
def test_a_files_grid_is_crossed_with_its_variants_and_seeds(run):
    Path("mine/sweep").mkdir(parents=True)
    Path("mine/sweep/k.yaml").write_text(
        "train: [+exp=smoke]\nvariants: {a: {}, b: {eval: [page_by_page=true]}}\n"
        "grid: {attention.top_k: [4, 12], optimizer.lr: [1e-3, 1e-4]}\nfigures: [table_teds]"
    )
    arguments = ["+sweep=k", "out=out", "--config-dir", "mine", "optimizer.lr=0.5", "seed=0,1"]
    code, calls, _ = run(*arguments)
    assert (code, len(calls), settings("a-top_k_12-seed1")["optimizer.lr"]) == (0, 12, 0.5)
    baselines = json.loads(Path("out/sweep.json").read_text())["baselines"]
    assert (baselines["b-top_k_12"], baselines["a-top_k_12"]) == ("a-top_k_12", "a-top_k_4")
    written = yaml.safe_load(Path("out/wandb.yaml").read_text())
    assert written["metric"] == {"name": "table_teds", "goal": "maximize"}
    values = {key: x["values"] for key, x in written["parameters"].items()}
    assert values == {"variant": ["a", "b"], "attention.top_k": [4, 12], "seed": [0, 1]}

    Path("out/a-top_k_12-seed1").rename("deleted")
    drawn = json.dumps({"variant": "b", "attention.top_k": 12.0, "seed": 1})
    again = run(*written["command"][5:-1], drawn, "wandb.mode=disabled")
    assert again[:2] == (0, ["a-top_k_12-seed1/train", "b-top_k_12-seed1"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["attention.window=32,32"], "has a value twice"),
        (["attention.window=32,wide"], "window_wide: attention: window='wide'"),
        (["attention.window=range(1,1000000000)"], "over 1000 cells"),
        (["attention=glob(*)"], "list the values"),
        (["optimizer.lr=interval(0.1,1)"], "add sweep.method=random"),
        (["optimizer.lr=interval(1,0.1)", "sweep.method=random"], "must be below max"),
        (["attention.top_k=interval(2,12)", "sweep.method=random"], "top_k=5.18.*integer"),
        (["+sweep.grid.lr=1"], "needs a list of values"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(run, arguments, message):
    code, calls, said = run(*GRID, *arguments)
    assert (code, calls, Path("out").exists()) == (2, [], False)
    assert re.search(message, said), said


def test_a_key_that_a_variant_sets_is_no_factor(run):
    assert (
        "the variant srswa_no_drafts sets decoding.draft" in run("+sweep=smoke", "decoding.draft=mtp,auto")[2]
    )


def test_a_plain_multirun_is_refused_only_if_its_runs_would_share_a_folder(capsys):
    for keys in (
        ["+exp=nano_srswa", "attention=swa,rswa,srswa", "freeze=[encoder,head]"],
        ["optimizer.lr=1,2", "out=runs/${optimizer.lr}"],
        ["parallel.sp=1,2", "dry_run=true"],
    ):
        assert check_multirun(["-m", *keys]) == 0
    for keys in (["attention.window=32,64"], ["trainer.max_steps=1,2"], ["attention=swa,rswa", "out=one"]):
        assert check_multirun(["-m", *keys]) == 2
        assert "give the same keys to `ucr sweep`" in capsys.readouterr().err


@pytest.mark.slow
def test_a_search_checks_its_data_before_any_agent_starts(run):
    code, _, errors = run(*SEARCH, "data=nowhere")
    assert code == 2 and "nowhere" in errors


VALUES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_subnormal=False)  # a training in this process has them flushed to 0
    | st.text("ab1 ,'/=-é", max_size=40)
)


@given(VALUES | st.lists(VALUES, max_size=2), VALUES)
def test_any_value_reaches_hydra_as_it_is_and_names_a_folder_of_its_own(first, second):
    cells = [Cell("base", {"a.b": value}) for value in (first, second)]
    texts = [cell.overrides()[0].removeprefix("a.b=") for cell in cells]
    assert values_of(f"a.b={texts[0]},{texts[1]}") == [first, second]
    assert all(re.fullmatch(r"b_[\w.-]{1,24}", cell.name(), re.ASCII) for cell in cells)
    assert cells[0].name() != cells[1].name() or first == second


@pytest.mark.slow
def test_draws_of_a_search_become_trials_and_show_while_they_run_and_when_they_fail(run, server):
    assert run(*SEARCH, "sweep.runs=9")[:2] == (0, [])
    written = yaml.safe_load(Path("out/wandb.yaml").read_text())
    assert (written["method"], written["run_cap"], written["metric"]["goal"]) == ("bayes", 9, "minimize")
    rates = {"min": 1e-5, "max": 1e-2, "distribution": "log_uniform_values"}
    assert written["parameters"] == {"optimizer.lr": rates, "decoding.batch": {"values": [1, 2]}}

    def watch():  # the training waits until another one seems to have begun
        eventually(lambda: "/train" in Path("calls").read_text())
        running.extend(x["exitcode"] for x in server.runs.values())
        Path("calls").write_text("/train /train ")

    os.environ["WANDB_SWEEP_ID"], running = "search", []  # the fixture puts it back
    Path("calls").write_text("")
    (thread := Thread(target=watch)).start()
    assert run(*SEARCH, *draw(0.00123), orders={"lr_0.00123-seed0/train": "meet"})[0] == 0
    thread.join()
    assert run(*SEARCH, *draw(0.002), orders={"lr_0.002-seed0/train": "crash"})[0] == 1
    assert run(*SEARCH, *draw(-1))[:2] == (2, [])
    assert (running, [x["exitcode"] for x in server.runs.values()]) == ([None], [0, 1, 1])
    good = next(iter(server.runs))
    curve, scores = server.rows(good)
    assert (curve["step"], curve["train/loss"], scores[written["metric"]["name"]]) == (2, 1.5, 0.25)
    assert server.runs[good]["config"]["attention.rule"] == "srswa"

    # Without an agent, the same command finishes the draws and reports them.
    assert run(*SEARCH)[:2] == (0, ["lr_0.002-seed0/train", "batch_1-lr_0.002-seed0"])
    assert re.findall(r"\| ([\d.]+) \| 1 \| 1 \| 0.250", Path("out/report/results.md").read_text()) == [
        "0.00123",
        "0.002",
    ]


@pytest.mark.slow
def test_a_draw_waits_for_a_shared_training_and_is_not_mixed_with_other_settings(run):
    search = [*SEARCH, "wandb.mode=disabled", "seed=0,1"]
    assert len(run(*search, *draw(0.001))[1]) == 4
    lock = lock_folder(Path("out/lr_0.001-seed0"))  # as another agent would hold it
    lock.__enter__()
    Timer(1.5, lock.__exit__, [None] * 3).start()
    assert run(*search, *draw(0.001, 7))[:2] == (0, [f"batch_7-lr_0.001-seed{seed}" for seed in (0, 1)])
    code, calls, said = run(*search, "trainer.max_steps=9", *draw(0.003))
    assert (code, calls) == (2, []) and "trainer.max_steps (was 4, now 9)" in said
    assert "needs a JSON object with the keys optimizer.lr" in run(*search, "--draw", "[1")[2]


@pytest.mark.slow
@pytest.mark.parametrize("killed", ["agent", "sweep"])
def test_no_training_outlives_its_agent_or_its_sweep(tmp_path, killed):
    """W&B's agent dies of SIGTERM without passing it on, and sends SIGKILL when its sweep is cancelled."""
    (tmp_path / "orders").write_text('{"base-seed0/train": "hang"}')
    command = [
        sys.executable,
        sweep_stand_in.__file__,
        *GRID,
        "wandb.mode=disabled",
        "--draw",
        '{"variant": "base"}',
    ]
    if killed == "agent":
        command = ["sh", "-c", '"$@"; exit', "agent", *command]
    os.mkfifo(tmp_path / "alive")  # the stand-in holds it open, so it reads as ended once that has ended
    alive = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)

    def is_running():
        try:
            return os.read(alive, 1) != b""
        except BlockingIOError:
            return True

    environment = os.environ | {"WANDB_SWEEP_ID": "search"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True) as process:
        try:
            assert eventually(is_running)
            process.kill()
            assert eventually(lambda: not is_running())
        finally:
            os.close(alive)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
