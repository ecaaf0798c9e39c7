"""The check in other processes."""

import json
import os
import shutil
from concurrent.futures import BrokenExecutor
from functools import partial
from pathlib import Path

import pytest

import ucr
from support import NANO, nano_file
from ucr.convert.errands import Errands
from ucr.convert.jobs import Converter, Job
from ucr.runtime.checkers import checkers

CASES = Path(__file__).parents[1] / "data/cases"


def outcome(errand):
    """As `run_tasks` would wait for it."""
    waiting = errand.result()
    try:
        while True:
            next(waiting).exception()
    except StopIteration as end:
        return end.value


@pytest.mark.slow
def test_workers_write_what_the_main_process_would(tmp_path, monkeypatch):
    nano_file(tmp_path / "book.tiff", 2)
    model, decoding = (
        ucr.load_model(NANO),
        ucr.Decoding(chunk_pages=1, part_pages=1, max_page_tokens=60, rereads=1),
    )

    def convert(folder, pool):
        job = Job("book", partial(ucr.read_pages, tmp_path / "book.tiff"), 2, folder, "book")
        Converter(model, "weights", decoding, "clean", check=True).run([job], pool)
        return json.loads((folder / "book.json").read_text())["pages"]

    wanted = convert(tmp_path / "alone", None)
    assert all("ocr" in page["evidence"] for page in wanted)
    monkeypatch.setattr("ucr.convert.surveying.gather", None)  # so that none of it is done here
    monkeypatch.setattr("ucr.convert.surveying.check_page", None)
    with checkers("cpu", 1) as pool:
        assert convert(tmp_path / "workers", pool) == wanted


@pytest.mark.slow
def test_a_worker_reads_the_same_pdf_or_leaves_it_to_the_process_that_has_it_open(tmp_path):
    page = ucr.read_pages(path := shutil.copy(CASES / "lists.pdf", tmp_path)).source(0)
    with checkers("cpu", 1) as pool:
        text = outcome(errand := Errands(pool).start(page.text))
        assert text == page.text() != "" and not errand.future.exception()
        Path(shutil.copy(CASES / "signs.pdf", tmp_path)).replace(path)
        assert outcome(errand := Errands(pool).start(page.text)) == text
        assert errand.future.exception()


def test_the_work_goes_on_when_a_worker_dies(caplog):
    with checkers("cpu", 1) as pool:
        assert isinstance(pool.submit(os._exit, 1).exception(), BrokenExecutor)
        errands = Errands(pool)
        assert [outcome(errands.start(os.getpid)) for _ in range(2)] == [os.getpid()] * 2
    assert caplog.text.count("a worker died") == 1


def test_a_cpu_keeps_its_cores_for_the_model_and_a_gpu_gets_the_spare_ones(monkeypatch):
    monkeypatch.setattr("ucr.runtime.checkers.cores", lambda: 16)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with checkers("cpu") as none, checkers("cuda") as pool:
        assert (none, pool._max_workers) == (None, 3)
