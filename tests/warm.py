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
from contextlib import ExitStack, contextmanager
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
    """`python -m module`, or `python FILE.py`, with a check of its exit code."""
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


@contextmanager
def running(module, *arguments, cwd, variables=None):
    """Yields a command's process, and the files of its stdout and stderr. It is killed at the end."""
    with NamedTemporaryFile() as stdout, NamedTemporaryFile() as stderr:
        logs = [Path(stdout.name), Path(stderr.name)]
        environment = os.environ | (variables or {})
        process = FORKS.Process(target=_run, args=([module, *map(str, arguments)], cwd, environment, logs))
        process.start()
        try:
            yield process, logs
        finally:
            process.kill()


def _side_by_side(*command, cwd, code=0, variables):
    """A process for each set of environment variables."""
    with ExitStack() as stack:
        started = [stack.enter_context(running(*command, cwd=cwd, variables=own)) for own in variables]
        for process, _ in started:
            process.join(900)
        done = [
            subprocess.CompletedProcess(command, process.exitcode, *(log.read_text() for log in logs))
            for process, logs in started
        ]
    said = "".join(each.stdout + each.stderr for each in done)
    assert all(each.returncode in (code if isinstance(code, tuple) else [code]) for each in done), said
    return done


def _run(arguments, cwd, environment, logs):
    gc.freeze()  # or each collection would touch, and so copy, all that the libraries hold
    sys.dont_write_bytecode = False  # or each command would compile ucr again
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY), descriptor)
    sys.argv[:] = arguments
    try:
        if arguments[0].endswith(".py"):
            runpy.run_path(arguments[0], run_name="__main__")
        else:
            runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)
    finally:
        atexit._run_exitfuncs()  # which multiprocessing would skip
