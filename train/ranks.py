"""The processes of a run: those that torchrun started, or this one alone."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
import torch.distributed as dist
from accelerate import PartialState

from ucr.errors import InputError
from ucr.runtime.ranks import TIMEOUT, SharedError, connect, gather, rank, world_size

__all__ = ["gather", "join_ranks", "rank", "sequence_group", "together", "world_size"]


@cache
def join_ranks() -> PartialState:
    """Open the process group. A lone process gets a group of one, so that it runs the same code.

    The group lasts as long as the process, because DeepSpeed keeps it from one run of a sweep to the next.
    """
    on_gpu = torch.cuda.is_available()
    backend = "nccl" if on_gpu else "gloo"
    if "RANK" in os.environ:
        if on_gpu:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group(backend, timeout=TIMEOUT)
        state = PartialState(cpu=not on_gpu)
    else:
        os.environ.pop("LOCAL_RANK", None)  # left by a parent's DeepSpeed, it would start a rendezvous
        state = PartialState(cpu=not on_gpu)
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    if world_size() > 1:
        connect()
    else:
        atexit.register(dist.destroy_process_group)
    return state


@cache
def sequence_group(size: int) -> dist.ProcessGroup | None:
    """Return the group of neighbouring ranks that share rows with this one, or None if `size` is 1.

    We create the groups ourselves, so DeepSpeed treats every rank as data-parallel. Given its own Ulysses
    groups, it mistakes them for tensor parallelism and refuses AutoEP.
    """
    return dist.new_subgroups(size, timeout=TIMEOUT)[0] if size > 1 else None


@contextmanager
def together() -> Iterator[None]:
    """Raise any rank's input error on all ranks, so that none is left waiting. Every rank must enter.

    Any other error, such as a GPU running out of memory, may occur between collectives, and ends the job.
    """
    problem = None
    try:
        yield
    except (InputError, OSError) as error:
        problem = str(error)
    if problems := list(filter(None, gather(problem))):
        raise SharedError(problems[0])
