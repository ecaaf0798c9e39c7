import os
import runpy
import signal
import sys

import pytest
from torch.distributed.elastic.multiprocessing.api import PContext, SubprocessContext


@pytest.fixture
def waits(monkeypatch):
    """The seconds that torchrun gives its ranks, each time that it ends them."""
    found, close = [], SubprocessContext._close

    def noting(context, death_sig, timeout):
        found.append(timeout)
        close(context, death_sig, timeout)

    monkeypatch.setattr(SubprocessContext, "_close", noting)
    monkeypatch.setattr(PContext, "close", PContext.close)  # to be put back
    monkeypatch.setattr(os, "environ", os.environ.copy())
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    yield found
    for number, handler in handlers.items():
        if signal.getsignal(number) is not handler:
            signal.signal(number, handler)


@pytest.mark.slow
def test_after_sigterm_the_ranks_have_minutes_to_save(waits, monkeypatch):
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    rank = ["--no-python", "sh", "-c", f"sleep 0.3; kill -TERM {os.getpid()}; exec sleep 20"]
    monkeypatch.setattr(sys, "argv", ["torchrun", *local, *rank])
    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        runpy.run_module("ucr.runtime.torchrun", run_name="__main__")
    assert waits == [570]
