"""How tests get the outside test files, and what happens when one is absent (docs/development.md)."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pytest

SKIPPED = "needs the outside test file "


@dataclass(frozen=True)
class CompleteFolder:
    """The folder UCR_TEST_DATA. It is meant to hold every file, so a missing one is a failure."""

    folder: Path

    def __truediv__(self, name):
        if not (self.folder / name).exists():
            pytest.fail(f"UCR_TEST_DATA={self.folder} lacks {name}; unset it to use `make test-data`'s files")
        return self.folder / name


@dataclass(frozen=True)
class FetchedFolder:
    """The folder that `make test-data` fills. A test skips unless all that it asks for is there."""

    folder: Path
    fetchable: list[str]
    no_source: dict[str, str]

    def __truediv__(self, name):
        wanted = PurePosixPath(name)
        for path, reason in self.no_source.items():
            if wanted.is_relative_to(path) or PurePosixPath(path).is_relative_to(wanted):
                pytest.skip(f"{SKIPPED}{path}: no public source, because {reason}")
        files = [path for path in self.fetchable if PurePosixPath(path).is_relative_to(wanted)]
        if not files:
            pytest.fail(f"{name} is not in tests/data/outside.yaml; list it there")
        if not all((self.folder / path).is_file() for path in files):
            pytest.skip(f"{SKIPPED}{name}: not fetched; run `make test-data`")
        return self.folder / name


@pytest.fixture(scope="session")
def shared_data():
    """`shared_data / NAME` is the path of an outside test file, or of a folder that the test needs whole."""
    if folder := os.environ.get("UCR_TEST_DATA"):
        return CompleteFolder(Path(folder).resolve())
    from fetch_test_data import FOLDER, read_listing

    sources, no_source = read_listing()
    return FetchedFolder(FOLDER, list(sources), no_source)


def pytest_unconfigure(config):
    """Say below pytest's own summary which tests lacked their files, since a green run would hide it."""
    if not (terminal := config.pluginmanager.get_plugin("terminalreporter")):
        return
    reasons = [report.longrepr[2] for report in terminal.stats.get("skipped", [])]
    counts = Counter(reason.partition(SKIPPED)[2] for reason in reasons if SKIPPED in reason)
    if counts:
        terminal.write_line(f"Tests that were skipped for lack of outside test files: {counts.total()}")
        for reason, count in sorted(counts.items()):
            terminal.write_line(f"{count:5} for {reason}")
