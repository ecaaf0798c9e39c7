"""`scripts/gpu.py`, with small programs in place of its stages."""

import json
import tarfile

import psutil
import pytest

import gpu
from gpu_stages import Stage, judge

PROGRAM = """
import json, os, subprocess, sys, time
order, result = sys.argv[1:]
print(order, file=open("calls", "a"), flush=True)
if order == "import":
    from carried import FIGURE
json.dump([{"figure": FIGURE if order == "import" else 1}], file := open(result, "w"))
file.close()
if order == "hang":
    print(subprocess.Popen(["sleep", "60"]).pid, file=open("worker", "w"), flush=True)
    time.sleep(60)
sys.exit("the kernel broke" if order == "fail" and not os.path.exists("mended") else 0)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the exit code, the stages that were started, and the report's stages."""
    (tmp_path / "stage.py").write_text(PROGRAM)
    monkeypatch.setattr(gpu, "ROOT", tmp_path)

    def run(names, *arguments, minutes=0):
        monkeypatch.setattr(gpu, "STAGES", [Stage(x, minutes, f"-S stage.py {x} {{result}}") for x in names])
        (tmp_path / "calls").write_text("")
        code = gpu.main(["--rehearse", *arguments])
        report = json.loads((tmp_path / "outputs/gpu/rehearsal.json").read_text())
        return code, (tmp_path / "calls").read_text().split(), report["stages"]

    return run


def test_a_failure_is_reported_and_runs_again_after_the_new_stages(run, tmp_path):
    code, calls, stages = run(["a", "fail", "b"])
    assert (code, calls) == (1, ["a", "fail", "b"])
    assert [x["status"] for x in stages.values()] == ["passed", "failed", "passed"]
    assert stages["fail"]["result"] == [{"figure": 1}] and "the kernel broke" in stages["fail"]["log"]
    (tmp_path / "mended").touch()
    assert run(["a", "fail", "b", "c"])[:2] == (0, ["c", "fail"])
    assert run(["a", "fail", "b", "c"])[:2] == (0, [])
    assert run(["a", "fail", "b", "c"], "b")[:2] == (0, ["b"])


def test_a_stage_that_would_not_fit_the_time_waits_for_the_next_run(run):
    assert run(["a", "b"], "--minutes=9", minutes=10)[:2] == (1, ["a"])
    assert run(["a", "b"], "--minutes=9", minutes=10)[:2] == (0, ["b"])


@pytest.mark.slow
def test_a_stage_that_hangs_is_ended_with_its_workers(run, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "STAGE_SECONDS", 2)
    code, _, stages = run(["hang", "a"])
    assert (code, stages["hang"]["status"], stages["a"]["status"]) == (1, "timed out", "passed")
    assert stages["hang"]["result"] == [{"figure": 1}]
    worker = int((tmp_path / "worker").read_text())
    assert not psutil.pid_exists(worker) or psutil.Process(worker).status() == psutil.STATUS_ZOMBIE


def test_a_part_stays_when_its_archive_has_gone_and_a_new_one_replaces_it(run, tmp_path):
    (tmp_path / "bundle").mkdir()
    archive = tmp_path / "bundle/parsing.tar.xz"
    assert run(["import"])[0] == 1
    for figure in (7, 88):
        (tmp_path / "source").write_text(f"FIGURE = {figure}")
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(tmp_path / "source", "carried.py")
        run(["a"])
        archive.unlink()
        assert run(["import"], "import")[2]["import"]["result"] == [{"figure": figure}]
    assert run(["import"], "import", "--no-bundle")[0] == 1


@pytest.mark.parametrize(
    ("file", "arguments", "message"),
    [
        ("notes", ["decoding"], "there is no stage decoding"),
        ("notes", ["--minutes=0"], "must be positive"),
        ("notes", ["--json=notes"], "not the report of a rehearsal"),
        ("parsing.tar.xz", ["--bundle=."], "is damaged"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(
    run, tmp_path, monkeypatch, capsys, file, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file).write_text('{"mine": 1}')
    with pytest.raises(SystemExit, match="2"):
        run(["a"], *arguments)
    assert message in capsys.readouterr().err
    assert (tmp_path / file).read_text() == '{"mine": 1}'


def test_failed_tests_are_named(tmp_path):
    cases = (
        '<testcase classname="m" name="a"/><testcase classname="m" name="b"><failure>why</failure></testcase>'
    )
    path = tmp_path / "result.xml"
    path.write_text(f'<testsuites><testsuite tests="2" skipped="0">{cases}</testsuite></testsuites>')
    assert gpu.read_result(path) == {"tests": 2, "skipped": 0, "failed": {"m.b": "why"}}


def test_each_target_takes_its_own_row():
    decoded = [
        {"rule": rule, "batch": 1, "graphs": graphs, "tokens_per_second": speed}
        for rule, graphs, speed in [("rswa", True, 900), ("srswa", False, 100), ("srswa", True, 700)]
    ]
    results = {
        "decode": decoded,
        "lora": [{"peak_gib": 14.0, "first_grad_norm": 2.0}],
        "a800_lora": [{"first_grad_norm": 3.0}],
        "deepspeed": None,
    }
    verdicts = [*judge({name: {"result": rows} for name, rows in results.items()})]
    measured = [(x["measured"], x["met"]) for x in verdicts if x["measured"] is not None]
    assert measured == [(700, False), (14.0, True), (0.5, False)]
    assert sum(x["met"] is None for x in verdicts) == len(verdicts) - 3
