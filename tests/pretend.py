"""Runs tests on the pretend GPU, all in one other process, since a device cannot be unregistered."""

import inspect
import runpy
from concurrent.futures import ProcessPoolExecutor
from functools import cache, wraps
from multiprocessing import get_context

import pytest
import torch

from benchmarks import pretend_gpu


def on_pretend_gpu(test):
    """The test's first argument is the device. Its others, such as `tmp_path`, must survive pickling.

    pytest does not explain a failed `assert` in the other process, so give it a message, such as the counts.
    """

    @wraps(test)
    def send(**arguments):
        if failure := _process().submit(_run, inspect.getfile(test), test.__name__, arguments).result():
            pytest.fail(failure)

    send.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return pytest.mark.slow(send)


@cache
def _process():
    return ProcessPoolExecutor(1, get_context("spawn"), initializer=pretend_gpu.install)


_load = cache(runpy.run_path)


def _run(path, name, arguments):
    torch.manual_seed(0)
    try:
        _load(path)[name].__wrapped__(pretend_gpu.install(), **arguments)
    except pytest.fail.Exception as failure:  # as from `pytest.raises`; it cannot be pickled
        return str(failure)
    return None
