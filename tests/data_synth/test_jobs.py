import os
from dataclasses import replace

import fsspec
import pytest

import ucr
from data_synth.jobs import Job, launch, run_job
from data_synth.jobs.board import private_folder
from data_synth.locations import at_url
from data_synth.rows import read_dropped
from job_work import crashed, started, work, write_units
from ucr.errors import InputError
from ucr.settings import build


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Each unit is a task."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Job(out=tmp_path / "out", workers=0, task_pages=1)


@pytest.fixture
def bucket():
    (bucket := at_url("memory://bucket")).mkdir()
    yield bucket
    fsspec.filesystem("memory").rm("/bucket", recursive=True)


def documents(out):
    return [page.document for page in ucr.read_dataset(out) if page.number == 1]


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_tasks_that_are_unfinished_failed_or_changed_run_again(job, tmp_path):
    units = write_units(inputs := tmp_path / "in", "a", "refuse-once", "fail-once", "figure")
    (inputs / "figure").write_text("old")
    with pytest.raises(InputError, match="cannot be loaded"):
        run_job(job, units, work)
    assert [run_job(job, units, work) for _ in range(3)] == [1, 0, 0]
    assert started(inputs) == ["a", "refuse-once", "refuse-once", "fail-once", "figure", "fail-once"]

    before = units[0].path.stat()
    units[0].path.write_text("b")
    os.utime(units[0].path, ns=(before.st_atime_ns, before.st_mtime_ns))
    (inputs / "figure").write_text("new")
    run_job(replace(job, max_pages=7), units, work)
    assert started(inputs)[6:] == ["b", "figure"]
    assert documents(job.out) == ["b", "refuse-once", "fail-once", "new"]
    assert len(list(job.out.glob("pages/*"))) == len(list(job.out.glob(".work/tasks/*"))) == 4

    sound = files(job.out / "pages")
    deleted, damaged, *_ = job.out.glob("pages/*")
    deleted.unlink()
    damaged.write_bytes(bytes(damaged.stat().st_size))
    run_job(job, units, work)
    assert len(started(inputs)) == 10 and files(job.out / "pages") == sound


def test_a_copy_is_dropped_whichever_task_has_it(job, tmp_path):
    units = write_units(tmp_path / "in", "a", "a", "b", "c", "b", "d")
    assert run_job(replace(job, task_pages=40), units, work) == 0
    assert documents(job.out) == ["a", "b", "c", "d"]
    copies = [(x.source, x.detail) for x in read_dropped(job.out / "dropped.jsonl")]
    assert copies == [("1.txt", "the same as 0.txt"), ("4.txt", "the same as 2.txt")]


@pytest.mark.slow
def test_a_killed_task_runs_again_and_gives_the_bytes_of_one_process(job, tmp_path):
    units = write_units(inputs := tmp_path / "in", "a", "kill-once", "b", "kill", "c", "d")
    assert run_job(replace(job, workers=2), units, work, crashed=crashed) == 1
    assert documents(job.out) == ["a", "kill-once", "b", "c", "d"]
    assert [started(inputs).count(text) for text in "abcd"] == [1, 1, 1, 1]
    assert [x.source for x in read_dropped(job.out / "dropped.jsonl")] == ["3.txt"]

    run_job(replace(job, out=tmp_path / "alone"), units[:3] + units[4:], work)
    assert files(tmp_path / "alone/pages") == files(job.out / "pages")


@pytest.mark.parametrize("remote", [False, True])
def test_a_second_launch_is_refused_before_any_work(job, tmp_path, bucket, remote):
    job, units = replace(job, out=bucket / "set") if remote else job, write_units(tmp_path / "in", "a")
    with launch(job) as first:
        with pytest.raises(InputError, match=f"another launch is working in {job.out}"):
            run_job(job, units, work)
        first.make_pages(units, work)
        first.finish({})
    assert started(tmp_path / "in") == ["a"]


def test_a_set_at_a_url_equals_a_local_one_and_keeps_the_users_files(job, tmp_path, bucket):
    units = [unit._replace(path=bucket / unit.path.name) for unit in write_units(tmp_path / "in", "a", "b")]
    remote = build(Job, {"out": "memory://bucket/set", "workers": 0, "task_pages": 1}, "config")
    for text in ("old", "new"):
        units[0].path.write_text(text)
        if text == "old":
            units[1].path.write_text("b")
        run_job(remote, units, work)
    assert started(tmp_path / "in") == ["old", "b", "new"]

    run_job(job, units, work)
    bucket.fs.get("/bucket/set", str(tmp_path / "copy"), recursive=True)
    assert files(tmp_path / "copy/pages") == files(job.out / "pages")
    assert documents(tmp_path / "copy") == ["new", "b"]

    (remote.out / "README.md").write_text("mine")
    run_job(remote, units, work)
    assert (remote.out / "README.md").read_text() == "mine"
    with pytest.raises(InputError, match="is not a data set"):
        run_job(replace(remote, out=bucket), units, work)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"out": "nosuch://bucket"}, "install its driver"),
        ({"out": "ftp://me:secret@127.0.0.1/set"}, "^(?!.*secret).*in the environment"),
        ({"out": f"zip://::{__file__}"}, "not a zip file"),
        ({"slurm": {"cpus": 2}}, "add executor=slurm"),
        ({"executor": "ray"}, "'local' or 'slurm'"),
    ],
)
def test_bad_keys_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        build(Job, keys, "config")


def test_without_sbatch_the_error_says_so(job, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs sbatch"):
        run_job(replace(job, executor="slurm"), write_units(tmp_path / "in", "a"), work)
    assert not job.out.exists()


def test_pickles_go_to_no_folder_that_others_can_write(tmp_path):
    assert private_folder(tmp_path / "own").stat().st_mode & 0o077 == 0
    (tmp_path / "own").chmod(0o777)
    with pytest.raises(InputError, match="other users"):
        private_folder(tmp_path / "own")
