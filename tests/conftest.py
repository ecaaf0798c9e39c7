import gc
import os
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from outside import pytest_unconfigure, shared_data  # noqa: F401 (a hook and a fixture)

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]  # or a developer's WANDB_MODE=online would upload the tests' runs
# A core for each test process, which the commands that tests launch inherit.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="run only the tests marked `cuda`, on the GPU")


def pytest_configure(config):
    """A process either sees the GPU or not, and Triton either compiles or interprets, so there are two runs.

    Both are chosen through the environment, which the commands that tests launch inherit.
    """
    if config.getoption("cuda"):
        os.environ.pop("TRITON_INTERPRET", None)
        if not torch.cuda.is_available():
            raise pytest.UsageError(f"--cuda needs an NVIDIA GPU; torch {torch.__version__} finds none")
    else:
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports make a million objects that live to the end, which each full collection would visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    marked = [item for item in items if item.get_closest_marker("cuda")]
    if config.getoption("cuda"):
        config.hook.pytest_deselected(items=[item for item in items if not item.get_closest_marker("cuda")])
        items[:] = marked
    else:
        for item in marked:
            item.add_marker(pytest.mark.skip(reason="runs on a GPU, with --cuda"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def triton_device(request):
    """Where Triton's kernels run: in its interpreter, and on a GPU."""
    pytest.importorskip("triton")
    return request.param


@pytest.fixture
def mirror(tmp_path):
    """A web server on loopback, which serves the files in its `folder` at its `url`."""
    (folder := tmp_path / "served").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
