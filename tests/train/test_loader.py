"""Rows that workers prepare are those that the main thread would."""

import multiprocessing
import os
from contextlib import contextmanager

import pytest
import torch

from benchmarks import pretend_gpu
from data_synth.dataset import save_rows
from data_synth.rows import page_row
from pretend import on_pretend_gpu
from runs import SMALL, assert_same_run, configure, interrupted, train
from support import TINY, nano_pages, random_nano
from train import loader as loader_module
from train.features import Features
from train.loader import default_workers, open_loader
from train.samples import Samples
from train.stream import StreamState
from ucr import InputError
from ucr.model.processor import Processor
from ucr.nano import pages as nano

STEPS = 5
QUICK = (f"model={TINY}", "synthetic_pages=5", "trainer.engine=torch", "attention=rswa")


def save_pages(folder, change=lambda rows: None):
    rows = [page_row(nano.render(x.blocks), x.blocks, "book", "x", number=x.number) for x in nano_pages(9)]
    change(rows)
    save_rows(folder, rows, {"train": [[0, 1], [2], [3, 4, 5], [6], [7], [8]]})
    return folder


@contextmanager
def loader_of(model, data, workers, *overrides, state=StreamState(), steps=STEPS, cache=None):  # noqa: B008
    config = configure(*SMALL, "out=.", "trainer.lookahead=2", f"trainer.workers={workers}", *overrides)
    sets = [(Samples.open(model, data, "train"), 1)]
    with open_loader(config, model, sets, Features(model, cache), state, steps) as loader:
        yield loader


def tensors_of(row):
    found = []
    row.map(lambda x: found.append(x.clone()) or x)
    return found


def take(loader, steps=STEPS):
    """For each step, its rows' tensors and the state after it."""
    return [
        ([tensors_of(loader.load(x)) for x in loader.next_step().rows], loader.state) for _ in range(steps)
    ]


def assert_same_steps(found, wanted):
    assert [state for _, state in found] == [state for _, state in wanted]
    torch.testing.assert_close([x for x, _ in found], [x for x, _ in wanted], atol=0, rtol=0)


@pytest.mark.slow
def test_the_steps_depend_neither_on_the_workers_nor_on_a_resume(tmp_path):
    model, data = random_nano("srswa"), save_pages(tmp_path)
    with loader_of(model, data, 0) as loader:
        wanted = take(loader)
    with loader_of(model, data, 3) as loader:
        found = take(loader, 2)
    with loader_of(model, data, 1, state=loader.state, steps=STEPS - 2) as loader:
        assert_same_steps(found + take(loader, STEPS - 2), wanted)
    assert wanted[1][1].waiting


def test_without_shared_memory_the_rows_come_through_the_pipe(tmp_path, monkeypatch):
    def no_room(_):
        raise RuntimeError("unable to allocate shared memory")

    model, data = random_nano("srswa"), save_pages(tmp_path)
    with loader_of(model, data, 0) as loader:
        wanted = take(loader, 2)
    monkeypatch.setattr(torch.Tensor, "share_memory_", no_room)
    with loader_of(model, data, 1) as loader:
        assert_same_steps(take(loader, 2), wanted)


def test_a_sample_is_tokenised_once_and_the_main_thread_does_none_of_the_work(tmp_path, monkeypatch):
    def note(owner, name):
        method = getattr(owner, name)

        def noted(*arguments, **options):
            with (tmp_path / name).open("a") as file:
                file.write(f"{os.getpid()}\n")
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, noted)

    model, data = random_nano("srswa"), save_pages(tmp_path / "data")
    monkeypatch.setattr("train.stream.MEASURED_AT_ONCE", 1)
    work = {"target": Processor, "lay_out": type(model.decoder), "views_of": type(model)}
    for name, owner in work.items():
        note(owner, name)
    with loader_of(model, data, 0, steps=1) as loader:
        take(loader, 1)
    assert len((tmp_path / "target").read_text().split()) == loader.state.positions[0]
    for name in work:
        (tmp_path / name).unlink()
    with loader_of(model, data, 1) as loader:
        take(loader)
    assert not any(str(os.getpid()) in (tmp_path / name).read_text().split() for name in work)


@pytest.mark.slow
def test_workers_read_the_feature_cache_and_a_damaged_entry_is_made_again(tmp_path):
    model, data, cache = (
        random_nano("srswa").requires_grad_(False),
        save_pages(tmp_path / "data"),
        tmp_path / "c",
    )

    def first_row():
        with loader_of(model, data, 1, cache=cache, steps=1) as loader:
            row = loader.load(loader.next_step().rows[0])
        return Features(model, cache)(row), sum(x.views is not None for pages in row.images for x in pages)

    wanted, encoded = first_row()
    next(cache.rglob("*.safetensors")).write_bytes(b"cut")
    for still_to_encode in (1, 0):
        found, encoded_now = first_row()
        torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-5)
        assert encoded_now == still_to_encode < encoded


def damage_image(rows):
    rows[8]["image"]["bytes"] = rows[8]["image"]["bytes"][:200]


def damage_label(rows):
    rows[8]["width"] = 0


@pytest.mark.parametrize(
    ("damage", "message"), [(damage_image, "row 8 of pages"), (damage_label, "sample 5")]
)
def test_a_bad_record_stops_the_same_step_with_the_same_message(tmp_path, monkeypatch, damage, message):
    monkeypatch.setattr("train.stream.MEASURED_AT_ONCE", 1)
    model, data, outcomes = random_nano("srswa"), save_pages(tmp_path, damage), []
    settings = ("trainer.rows_per_step=1", "trainer.lookahead=1", "trainer.row_tokens=2048")
    for workers in (0, 3):
        steps = []
        with (
            loader_of(model, data, workers, *settings) as loader,
            pytest.raises(InputError, match=message) as error,
        ):
            while True:
                steps += take(loader, 1)
        outcomes.append((len(steps), str(error.value)))
    assert outcomes[0] == outcomes[1] and outcomes[0][0] > 0


def test_a_worker_that_dies_is_reported_and_none_is_left(tmp_path):
    before = set(multiprocessing.active_children())
    with loader_of(random_nano("srswa"), save_pages(tmp_path), 2) as loader:
        take(loader, 1)
        workers = set(multiprocessing.active_children()) - before
        next(iter(workers)).kill()
        with pytest.raises(InputError, match=r"a worker that prepares rows died.*lower trainer\.workers"):
            take(loader, STEPS - 1)
    assert len(workers) == 2 and not any(worker.is_alive() for worker in workers)


@pytest.mark.parametrize(("cores", "ranks", "workers"), [(2, 1, 1), (8, 8, 1), (32, 8, 3), (128, 8, 6)])
def test_ranks_share_the_spare_cores_of_a_node(monkeypatch, cores, ranks, workers):
    monkeypatch.setattr(loader_module, "cores", lambda: cores)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert [default_workers(torch.device(name)) for name in ("cpu", "cuda")] == [0, workers]


@on_pretend_gpu
def test_a_row_reaches_the_device_and_is_encoded_without_a_wait(device, tmp_path):
    model, data = random_nano("srswa").to(device), save_pages(tmp_path)
    with loader_of(model, data, "null") as loader, pretend_gpu.counting() as counts:
        row = loader.load(loader.next_step().rows[0])
        Features(model)(row)
    assert row.ids.device == row.layout.page.device == device and not counts.waits, counts
    assert all(view.pixels.is_pinned() for pages in row.images for x in pages for view in x.views.views)


@pytest.mark.cuda
def test_on_cuda_a_row_from_workers_has_the_features_of_the_cpu_without_a_wait(tmp_path):
    model, data = random_nano("srswa").requires_grad_(False), save_pages(tmp_path)
    with loader_of(model, data, 0) as loader:
        wanted = Features(model)(loader.load(loader.next_step().rows[0]))
    with loader_of(model.cuda(), data, "null") as loader, torch.backends.cudnn.flags(True, allow_tf32=False):
        torch.cuda.set_sync_debug_mode("error")
        try:
            found = Features(model)(loader.load(loader.next_step().rows[0]))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(found.cpu(), wanted, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_a_run_resumes_exactly_with_another_number_of_workers(tmp_path):
    settings = (*QUICK, "trainer.max_steps=4", "trainer.save_every=2")
    wanted = train(tmp_path / "unbroken", *settings)
    interrupted(tmp_path / "resumed", *settings, "trainer.workers=3", at_step=4)
    assert_same_run(train(tmp_path / "resumed", *settings, "trainer.workers=1"), wanted, 0)
    assert all(0 < line["data_seconds"] < line["seconds"] for line in wanted)
