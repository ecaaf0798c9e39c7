"""Planning and running sweeps. But for one test, a stand-in takes the place of each trial's processes."""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path
from threading import Thread

import pytest
from hydra import compose, initialize_config_dir

import sweep_stand_in
from runs import configure
from support import NANO, python, read_metrics
from train.config import flatten
from train.sweeps.plan import SweepConfig, plan_trials
from ucr.runtime.command import checked
from ucr.settings import CONFIGS
from ucr.store.files import lock_folder
from wandb_server import serving

ABLATIONS = {
    "rules": 15,
    "sieve": 21,
    "horizon": 3,
    "repeats": 6,
    "forks": 6,
    "drafts": 6,
}  # and their trainings
SMOKE = ["-m", "+sweep=smoke", "out=out"]
STEPS = [
    "rswa-seed0/train",
    "rswa-seed0-1p",
    "srswa-seed0/train",
    "srswa-seed0-1p",
    "srswa_no_drafts-seed0-1p",
]
run = sweep_stand_in.run


def plan(name, *overrides, own=()):
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        config = compose("sweeping", [f"+sweep={name}", f"sweep.name={name}", *own])
        return plan_trials(checked(SweepConfig, config, "train"), overrides)


def test_no_sweep_goes_untested():
    assert {path.stem for path in (CONFIGS / "sweep").glob("*.yaml")} == {
        "smoke",
        "granite",
        "granite_sieve",
        "forks_anew",
        "rl",
        *ABLATIONS,
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ABLATIONS)
def test_an_ablation_changes_only_its_mechanism_at_either_size(name):
    nano = plan(name)
    large = plan(name, "+scale=3b", "model=big", "data=pages", own=["sweep.seeds=[0]", "sweep.pages=[4]"])
    assert len(nano) == ABLATIONS[name]
    assert [x.name for x in large] == [x.name for x in nano if x.name.endswith("seed0")]
    stage = {"horizon": "srswa", "forks": "base", "drafts": "base"}.get(name, "rswa")
    base = f"outputs/nano/{stage}/model"
    for found, model, ranks in [(nano, base, 1), (large, "big", 8)]:
        assert {(x.training.config.model, x.ranks) for x in found} == {(model, ranks)}
        first = flatten(found[0].training.config)
        varied = {k for x in found for k, value in flatten(x.training.config).items() if value != first[k]}
        assert {key.partition(".")[0] for key in varied} <= {
            "attention",
            "forks",
            "mtp",
            "seed",
            "name",
            "out",
        }
    assert {x.training.config.objective for x in nano} == {"next_token"}
    for small, big in zip(nano, large, strict=False):
        assert small.training.config.attention == big.training.config.attention
        assert big.training.config.trainer.row_tokens == 32768
        assert (big.training.config.dialect == "hpd") == (name == "forks")


@pytest.mark.parametrize("stage", ["ablation_base", "best_srswa", "best_settle"])
def test_nano_learns_several_pages_without_an_aid(stage):
    config = configure(f"+exp={stage}", "out=out")
    assert (config.split, config.objective) == ("train", "next_token")


def test_new_decoders_differ_only_in_forking():
    serial, forked = (flatten(x.training.config) for x in plan("forks_anew", own=["sweep.seeds=[0]"]))
    assert {key for key, value in serial.items() if forked[key] != value} == {"forks", "name", "out"}


def test_granite_compares_one_model_before_and_after_its_window_is_tuned():
    configs = [trial.training.config for trial in plan("granite")]
    assert [(x.attention["rule"], x.trainer.max_steps > 0) for x in configs] == [
        ("full", False),
        ("rswa", False),
        ("rswa", True),
    ]
    assert {(x.model, "encoder" in x.freeze) for x in configs} == {("ibm-granite/granite-docling-258M", True)}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("rl", [{"trainer.max_steps"}]),
        (
            "granite_sieve",
            [
                {"attention.top_k"},
                {"attention.top_k"},
                {"attention.window"},
                {"attention.page_gate"},
                {"model", "sieve.distil_steps"},
            ],
        ),
    ],
)
def test_each_variant_changes_only_what_it_names(name, changes):
    first, *others = (flatten(x.training.config) for x in plan(name, own=["sweep.seeds=[0]"]))
    changed = [{key for key, value in other.items() if first.get(key) != value} for other in others]
    assert [keys - {"name", "out"} for keys in changed] == changes


def test_each_key_reaches_the_command_that_knows_it():
    own = ["sweep.pages=[1,8]", "sweep.fewest_pages=6"]
    rswa, srswa = plan(
        "smoke", "trainer.max_steps=7", "bench.seed=3", "wandb.project=p", "model=2024", own=own
    )
    assert (rswa.training.config.trainer.max_steps, rswa.training.config.model) == (7, "2024")
    assert {(x.config.wandb.project, x.config.wandb.group) for x in srswa.steps} == {("p", "smoke")}
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        for step in srswa.steps[:2]:  # the process is given what was checked
            values = compose(step.command, list(step.arguments))
            assert checked(type(step.config), values, step.command) == step.config
    configs = [step.config for step in srswa.evaluations.values()]
    assert {(x.model, x.bench.seed) for x in configs} == {(str(srswa.training.config.out / "model"), 3)}
    assert [(x.decoding.draft, x.bench.max_pages, x.bench.documents) for x in configs] == [
        (draft, *length) for draft in ("auto", "none") for length in [(1, 6), (8, 2)]
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["+sweep=rule"], "no config sweep/rule; choose one of .*granite_sieve, grid, horizon"),
        (["+sweep=repeats", "sweep.pages=[4]"], "no such folder.*come from `make nano`"),
        (["+sweep=smoke", "data=nowhere"], "nowhere: no data set here"),
        (["+sweep=smoke", "sweep.seed=1"], "unknown config key 'sweep.seed'"),
        (["+sweep=smoke", "trainer.steps=1"], "variant rswa: unknown config key 'trainer.steps'"),
        (["+sweep=smoke", "decoding.chunks=1"], "'decoding.chunks'; `python -m eval --help`"),
        (["+sweep=smoke", "attention.window=wide"], "attention: window='wide'"),
        (["+sweep=smoke", "attention=full"], "its variants differ in it"),
        (["+sweep=smoke", "seed=one"], "seed: .*valid integer"),
        (["+sweep=smoke", "sweep.documents=1,2"], "give one value"),
        (["+sweep=smoke", "decoding.draft=none"], "srswa and srswa_no_drafts are the same"),
        (["+sweep=smoke", "bench=omnidocbench"], r"add 'sweep.pages=\[\]'"),
        (["+sweep=smoke", "parallel.sp=2"], "parallel.sp=2 needs a multiple of 2 ranks"),
        (["+sweep=smoke", "sweep.figures=[speed]"], "no metric speed; choose from text_edit"),
        (["+sweep=smoke", "sweep.compare=[plain_edit]"], "add it to sweep.figures"),
        (["+sweep=smoke", "sweep.margin={kv_mb:1}"], "add it to sweep.compare"),
        (["+sweep=smoke", "+sweep.variants.rswa.baseline=full"], "no baseline full; choose from rswa"),
        (["+sweep=smoke", "sweep.trial=full"], "choose one of rswa-seed0, srswa-seed0"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(run, arguments, message):
    code, calls, said = run("-m", *arguments)
    assert (code, calls, Path("outputs").exists()) == (2, [], False)
    assert re.search(message, said), said


@pytest.mark.slow
def test_a_failed_trial_is_named_and_only_what_is_left_runs_again(run):
    orders = {"rswa-seed0/train": "crash", "srswa-seed0-1p": "lose", "srswa_no_drafts-seed0-1p": "cut"}
    code, calls, said = run(*SMOKE, orders=orders)
    assert (code, calls) == (1, [STEPS[0], *STEPS[2:]])
    assert "error: trial rswa-seed0 failed: train exited with 1: MemoryError" in said
    assert "error: trial srswa-seed0 failed: eval/srswa-seed0-1p exited with 1" in said
    assert json.loads(Path("out/report/results.json").read_text())["missing"] == [STEPS[1], STEPS[3]]

    # The scores of the last launch are still there, and must not pass for this one's.
    assert run(*SMOKE, orders={STEPS[3]: "crash"})[:2] == (1, [*STEPS[:2], STEPS[3]])
    assert run(*SMOKE)[:2] == (0, [STEPS[3]])
    assert run(*SMOKE, "trainer.save_every=1", "wandb.mode=disabled")[:2] == (0, [])

    code, calls, said = run(*SMOKE, "trainer.max_steps=3")
    assert (code, calls) == (2, []) and "trainer.max_steps (was 2, now 3)" in said
    assert "holds the sweep smoke" in run("+sweep=forks", "out=out")[2]
    Path("out/srswa-seed0/train").rename("deleted")
    assert run(*SMOKE)[:2] == (0, STEPS[2:])


@pytest.mark.slow
def test_a_sweep_that_only_evaluates_has_no_table_of_trainings(run):
    compared = ["sweep.compare=[text_edit,kv_mb]", "sweep.margin=0.01"]
    compared.append("+sweep.variants.srswa_no_drafts.baseline=srswa")
    assert run(*SMOKE, "trainer.max_steps=0", *compared)[:2] == (0, STEPS)
    report = Path("out/report/results.md").read_text()
    assert "0.250" in report and "## Training" not in report
    assert re.findall(r"in (\w+), with a margin of (.+)", report) == [("text_edit", "0.01"), ("kv_mb", "0")]
    assert report.count("| srswa_no_drafts | srswa | 1 | +0.000 | too few documents |") == 2


@pytest.mark.slow
def test_sigterm_ends_the_running_step_and_starts_no_other(run):
    def terminate():
        for _ in range(3000):
            if Path("calls").exists() and STEPS[1] in Path("calls").read_text():
                return os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.02)

    (thread := Thread(target=terminate)).start()
    assert run(*SMOKE, orders={STEPS[1]: "hang"})[:2] == (143, STEPS[:2])
    thread.join()
    with lock_folder(Path("out/srswa-seed0")):  # as if another launch had this trial
        assert run(*SMOKE)[:2] == (1, [STEPS[1]])


@pytest.mark.slow
def test_a_sweep_of_ones_own_runs_side_by_side(run):
    Path("mine/sweep").mkdir(parents=True)
    Path("mine/exp").mkdir()
    Path("mine/exp/small.yaml").write_text(f"# @package _global_\nmodel: {NANO}\nsynthetic_pages: 2")
    Path("mine/sweep/lr.yaml").write_text(
        "train: [+exp=small]\nvariants: {low: {}, high: {train: [optimizer.lr=1e-2]}}"
    )
    orders = {"low-seed0/train": "meet", "high-seed0/train": "meet"}  # neither ends until both have begun
    code, calls, _ = run("--config-dir", "mine", "+sweep=lr", "sweep.side_by_side=2", orders=orders)
    assert (code, set(calls[:2]), set(calls[2:])) == (0, set(orders), {"low-seed0", "high-seed0"})
    assert Path("outputs/sweeps/lr/report/results.md").exists()


@pytest.mark.slow
def test_smoke_with_one_trial_from_wandbs_agent_and_one_from_submitit(run, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    pytest.importorskip("wandb")
    run(*SMOKE, "dry_run=true")
    with serving() as server:
        server.sweep, server.draws = Path("out/wandb.yaml").read_text(), [("drawn", {"variant": "rswa"})]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # the agent runs `python`
        agent = ["-m", "wandb", "agent", "--count=1", "team/ucr/search"]
        python(*agent, cwd=tmp_path, PATH=path, **server.variables(tmp_path))
    assert [(x["jobType"], x["groupName"], x.get("sweep"), x["exitcode"]) for x in server.runs.values()] == [
        ("trial", "smoke-out", "search", 0),
        ("train", "smoke-out", None, 0),
        ("eval", "smoke-out", None, 0),
    ]
    *curve, scores = server.rows("drawn")
    assert [x["train/loss"] for x in curve] == [x["loss"] for x in read_metrics(Path("out/rswa-seed0/train"))]

    done = python("-m", "train", *SMOKE, "wandb.mode=disabled", "hydra/launcher=submitit_local", cwd=tmp_path)
    assert "1 of 2 trials to run" in done.stderr and "srswa_no_drafts" in done.stdout
    assert len(list(tmp_path.glob("out/.hydra/.submitit/*/*_result.pkl"))) == 1
    results = json.loads((tmp_path / "out/report/results.json").read_text())
    assert [(x["trial"], x["steps"]) for x in results["trainings"]] == [("rswa-seed0", 2), ("srswa-seed0", 2)]
    assert [x["variant"] for x in results["scores"]] == ["rswa", "srswa", "srswa_no_drafts"]
    for name in ("rswa", "srswa"):
        model = json.loads((tmp_path / f"out/{name}-seed0/train/model/config.json").read_text())
        assert model["decoder"]["attention"]["rule"] == name
    summary = json.loads(next(tmp_path.glob("out/rswa-seed0/eval/*/metrics.json")).read_text())["summary"]
    assert scores["text_edit"] == pytest.approx(summary["text_edit"], abs=1e-5)
    peaks = [peak for peak, _ in results["scores"][0]["totals"]["kv_mb"]]
    assert max(peaks) == pytest.approx(summary["peak_kv_bytes"] / 1e6)
