"""Runs, edits, kills and changed inputs in any order: nothing of the user's is lost, and nothing is stale."""

import json
import shutil
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from PIL import Image

from ucr import Block, Document, InputError, Page
from ucr.document import Pages
from ucr.document.results import write_document
from ucr.store.files import write_text
from ucr.store.outputs import Outputs

NAMES = ("a.txt", "b/c.txt", "b/d.txt")


class Killed(BaseException):
    pass


@contextmanager
def killed_at(moment):
    """The process dies before its so-manyth change to a folder, and cleans nothing up."""
    changes = count()

    def mortal(function):
        def call(*arguments, **options):
            if moment is not None and next(changes) >= moment:
                raise Killed
            return function(*arguments, **options)

        return call

    with (
        suppress(Killed),
        patch("shutil.move", mortal(shutil.move)),
        patch.object(Path, "replace", mortal(Path.replace)),
        patch.object(Path, "unlink", mortal(Path.unlink)),
        patch("ucr.store.outputs.lock_folder", unlocked),  # the system frees a dead process's lock
    ):
        yield


@contextmanager
def unlocked(folder, _):
    folder.mkdir(parents=True, exist_ok=True)
    yield


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(mkdtemp())
        self.folder, self.mine, self.serial = self.root / "out", {}, count()

    def teardown(self):
        shutil.rmtree(self.root)

    def contents(self):
        return [path.read_bytes() for path in self.folder.rglob("*") if path.is_file()]

    def edit(self, name):
        """The user's own words replace any that they wrote there before."""
        path = self.folder / name
        if path.exists():
            self.mine.pop(path.read_bytes(), None)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(words := f"mine {next(self.serial)}".encode())
        self.mine[words] = name

    @invariant()
    def nothing_of_the_users_is_lost(self):
        assert set(self.mine) <= set(self.contents())


class AnyResult(Machine):
    @rule(version=st.integers(0, 2), kill=st.none() | st.integers(0, 12), checks=st.booleans())
    def run(self, version, kill, checks):
        outputs, origin = Outputs(self.folder), {"version": version}
        with suppress(InputError), killed_at(kill):
            if checks:
                outputs.check(origin)
            with outputs.write(origin) as staging:
                for name in NAMES[: version + 1]:
                    write_text(staging / name, f"{name} of {version}")
            assert Outputs(self.folder).is_current(origin)

    @rule(name=st.sampled_from([*NAMES, "b/notes.txt"]))
    def user_writes(self, name):
        self.edit(name)

    @rule(name=st.sampled_from(NAMES))
    def user_deletes(self, name):
        if (path := self.folder / name).exists():
            self.mine.pop(path.read_bytes(), None)
            path.unlink()

    @invariant()
    def versions_never_mix_and_only_a_whole_result_is_current(self):
        texts = [(self.folder / name).read_text() for name in NAMES if (self.folder / name).exists()]
        versions = {int(text[-1]) for text in texts if not text.startswith("mine")}
        assert len(versions) <= 1
        for version in range(3):
            if Outputs(self.folder).is_current({"version": version}):
                assert versions <= {version} and all((self.folder / x).exists() for x in NAMES[: version + 1])


class ParseResult(Machine):
    def __init__(self):
        super().__init__()
        self.finished = {}  # the most pages that have been read of each content

    @rule(
        source=st.sampled_from(["2023/report", "2024/report"]),
        content=st.integers(0, 2),
        pages=st.integers(1, 2),
        model=st.integers(0, 1),
        boxes=st.booleans(),
    )
    def run(self, source, content, pages, model, boxes):
        text = f"content {content} by model {model}"
        read = tuple(Page(number + 1, (Block("text", text),)) for number in range(pages))
        document = Document(read, job=f"{text} {pages}", source=source, source_sha256=str(content))
        images = Pages.of([Image.new("RGB", (8, 8))] * pages)
        with suppress(InputError):
            markdown = write_document(document, images, self.folder, "report", "clean", boxes=boxes)
            self.finished[content] = max(pages, self.finished.get(content, 0))
            assert text in markdown.read_text() or markdown.read_bytes() in self.mine
            assert json.loads(markdown.with_suffix(".json").read_text())["job"] == document.job

    @rule(name=st.sampled_from(["report.md", "report_pages/page0001.jpg", "report_pages/page001.jpg"]))
    def user_writes(self, name):
        self.edit(name)

    @invariant()
    def no_source_loses_a_page(self):
        stored = [json.loads(path.read_text()) for path in self.folder.rglob("report.json")]
        for content, pages in self.finished.items():
            assert any(x["source_sha256"] == str(content) and len(x["pages"]) >= pages for x in stored)


TestAnyResult, TestParseResult = AnyResult.TestCase, ParseResult.TestCase
TestAnyResult.settings = TestParseResult.settings = settings(max_examples=40, stateful_step_count=15)


def test_a_second_writer_is_refused_at_once(tmp_path):
    with (
        Outputs(tmp_path).write(),
        pytest.raises(InputError, match="another launch"),
        Outputs(tmp_path).write(),
    ):
        pass


def test_a_record_cannot_reach_outside_its_folder(tmp_path):
    with Outputs(tmp_path / "out").write() as staging:
        write_text(staging / "file", "the same")
    write_text(tmp_path / "file", "the same")
    record = tmp_path / "out/.ucr"
    record.write_text(record.read_text().replace('"file"', '"../file"'))
    Outputs(tmp_path / "out").remove()
    assert (tmp_path / "file").exists()
