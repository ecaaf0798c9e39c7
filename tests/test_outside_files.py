"""Fetching the outside test files from a local mirror, and testing without them."""

import os
from hashlib import sha256

import pytest

import fetch_test_data
from debs import write_package
from fetch_test_data import Source, fetch_all, read_listing
from outside import CompleteFolder, FetchedFolder
from support import ROOT, python

RIGHT = sha256(b"right").hexdigest()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_right_files_are_kept_and_a_second_run_fetches_the_rest(mirror, tmp_path, monkeypatch, capsys):
    sources = dict.fromkeys(["a/good 1.pdf", "wrong", "missing"], Source(RIGHT))
    monkeypatch.setattr(fetch_test_data, "read_listing", lambda: (sources, {"scores": "they were computed"}))
    monkeypatch.setattr(fetch_test_data, "FOLDER", out := tmp_path / "out")
    monkeypatch.setattr("sys.argv", ["fetch_test_data.py", "--mirror", mirror.url])
    (mirror.folder / "a").mkdir()
    (mirror.folder / "a/good 1.pdf").write_bytes(b"right")
    (mirror.folder / "wrong").write_bytes(b"other")

    assert fetch_test_data.main() == 1
    assert contents(out) == {"a/good 1.pdf": b"right"}
    printed = capsys.readouterr()
    assert "1 of the other 3" in printed.out and "scores: they were computed" in printed.out
    errors = [line for line in printed.err.splitlines() if line.startswith("error: ")]
    assert len(errors) == 2 and "SHA-256" in errors[0] and "404" in errors[1]

    (mirror.folder / "a/good 1.pdf").unlink()  # so fetching it again would fail
    (out / "wrong").write_bytes(b"damaged")
    for name in ("wrong", "missing"):
        (mirror.folder / name).write_bytes(b"right")
    assert fetch_test_data.main() == 0
    assert contents(out) == dict.fromkeys(sources, b"right")


def test_a_file_in_a_debian_package_is_checked_too(tmp_path, monkeypatch):
    monkeypatch.setattr("data_synth.debian.user_cache_path", lambda name: tmp_path)
    (tmp_path / "packages").mkdir()
    package = write_package(tmp_path / "packages", "manual", {"doc/good": b"right", "doc/wrong": b"other"})
    sources = {x: Source(RIGHT, package=vars(package), path=f"doc/{x}") for x in ("good", "wrong", "missing")}
    assert list(fetch_all(sources, tmp_path / "out")) == ["wrong", "missing"]
    assert contents(tmp_path / "out") == {"good": b"right"}


@pytest.mark.skipif(not os.environ.get("UCR_TEST_DATA"), reason="UCR_TEST_DATA names no complete folder")
def test_the_listing_describes_the_complete_folder(shared_data):
    sources, no_source = read_listing()
    assert [name for name, source in sources.items() if not source.is_at(shared_data / name)] == []
    assert all((shared_data / name).exists() for name in no_source)


@pytest.mark.parametrize(
    ("name", "outcome", "message"),
    [
        ("pages/2", pytest.skip.Exception, "pages/2: not fetched"),
        ("pages", pytest.skip.Exception, "pages: not fetched"),
        ("bench", pytest.skip.Exception, "bench/scores: no public source, because computed"),
        ("bench/scores/a", pytest.skip.Exception, "bench/scores: no public source"),
        ("pages/3", pytest.fail.Exception, "not in tests/data/outside.yaml"),
    ],
)
def test_an_absent_file_skips_only_the_tests_that_need_it(tmp_path, name, outcome, message):
    (tmp_path / "pages").mkdir()
    (tmp_path / "pages/1").touch()
    fetched = FetchedFolder(tmp_path, ["pages/1", "pages/2"], {"bench/scores": "computed"})
    # Both outcomes are caught, or a wrong skip would skip this test.
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match=message) as raised:
        assert fetched / "pages/1" == tmp_path / "pages/1"
        fetched / name
    assert raised.type is outcome


def test_a_file_that_the_complete_folder_lacks_is_a_failure(tmp_path):
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="lacks pages/1") as raised:
        CompleteFolder(tmp_path) / "pages/1"
    assert raised.type is pytest.fail.Exception


@pytest.mark.slow
def test_a_run_without_the_files_passes_and_ends_by_saying_so(tmp_path):
    (tmp_path / "conftest.py").write_text("from outside import pytest_unconfigure, shared_data")
    (tmp_path / "test_it.py").write_text("def test_it(shared_data): shared_data / 'models/v1'")
    paths = os.pathsep.join(str(ROOT / folder) for folder in ("", "tests", "scripts"))
    done = python("-m", "pytest", cwd=tmp_path, PYTHONPATH=paths, UCR_TEST_DATA="")
    heading, reason = done.stdout.splitlines()[-2:]
    assert heading.endswith("outside test files: 1") and "1 for models: no public source" in reason
