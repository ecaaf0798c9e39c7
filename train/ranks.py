"""The processes of a run: those that torchrun started, or this one alone."""

import atexit
import os
import sys
from functools import cache

import torch
import torch.distributed as dist
from accelerate import PartialState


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
        dist.init_process_group(backend)
        state = PartialState(cpu=not on_gpu)
    else:
        state = PartialState(cpu=not on_gpu)
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    atexit.register(dist.destroy_process_group)
    return state
