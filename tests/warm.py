"""Commands in processes of their own, forked from one that has already imported the large libraries.

Those imports take a fresh Python eight seconds. ucr itself is imported anew each time. A test of what a
command imports, of how it is installed or launched, or of a variable that those libraries read on import,
takes `support.python` instead.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile

LIBRARIES = [
    "transformers.models.unlimited_ocr.modeling_unlimited_ocr",
    "accelerate",
    "datasets",
    "hydra",
    "matplotlib.figure",
]
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(LIBRARIES)


def command(module, *arguments, cwd, code=0):
    """`python -m module`, with a check of its exit code."""
    return _side_by_side(module, *arguments, cwd=cwd, code=code, variables=[{}])[0]


def ranks(count, module, *arguments, cwd):
    """The same on so many ranks, with the variables that torchrun sets."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    variables = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]
    return _side_by_side(module, *arguments, cwd=cwd, variables=variables)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _side_by_side(module, *arguments, cwd, code=0, variables):
    """A process for each set of environment variables."""
    arguments, started = [module, *map(str, arguments)], []
    with ExitStack() as stack:
        for own in variables:
            logs = [stack.enter_context(NamedTemporaryFile()).name for _ in ("stdout", "stderr")]
            process = FORKS.Process(target=_run, args=(arguments, cwd, os.environ | own, logs))
            process.start()
            stack.callback(process.kill)
            started.append((process, logs))
        for process, _ in started:
            process.join(900)
        done = [
            subprocess.CompletedProcess(arguments, process.exitcode, *(Path(x).read_text() for x in logs))
            for process, logs in started
        ]
    said = "".join(each.stdout + each.stderr for each in done)
    assert all(each.returncode in (code if isinstance(code, tuple) else [code]) for each in done), said
    return done


def _run(arguments, cwd, environment, logs):
    gc.freeze()  # or each collection would touch, and so copy, all that the libraries hold
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY), descriptor)
    sys.argv[:] = arguments
    try:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)
    finally:
        atexit._run_exitfuncs()  # which multiprocessing would skip
