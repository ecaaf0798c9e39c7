"""`failing_ranks.py FAULT...`: for each fault, run a command on three ranks, and print how each one ended.

The ranks are forked, to share the imports. They have no launcher to end them, like ranks on different nodes.
Where gloo would notice a dead peer, they hang, as they would under NCCL.
"""

import gc
import json
import os
import signal
import socket
import sys
import time
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from hydra.core.config_store import ConfigStore

from train import ranks
from ucr.errors import InputError
from ucr.runtime.command import launch
from ucr.runtime.ranks import gather

RANKS, PATIENCE = 3, 60


def hang():
    time.sleep(10 * PATIENCE)


def job(fault, _):
    if fault == "in-eval":
        gather(None)
    else:
        ranks.join_ranks()
    dist.barrier()
    is_faulty = ranks.rank() == 2
    if fault == "slow-save":
        if ranks.rank() == 0:
            time.sleep(1)
            Path("saved").touch()
        return 143
    if fault == "shared":
        with ranks.together():
            if is_faulty:
                raise InputError("a damaged page")
    dist.destroy_process_group = hang
    if not is_faulty:
        hang()
    if fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "disk":
        raise OSError("a full disk")
    with ranks.together():
        raise torch.OutOfMemoryError("CUDA out of memory")


def be_rank(fault, rank, port):
    signal.alarm(PATIENCE)
    os.dup2(os.open(f"{fault}.{rank}.log", os.O_WRONLY | os.O_CREAT), 2)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    sys.exit(launch(fault, [], partial(job, fault), "empty"))


if __name__ == "__main__":
    ConfigStore.instance().store("empty", {})
    gc.freeze()  # or every rank would copy all memory to collect it
    found = {}
    for fault in sys.argv[1:]:
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        children = [os.fork() or be_rank(fault, rank, port) for rank in range(RANKS)]
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        found["saved before any exit"] = Path("saved").exists()
        found[fault] = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    print(json.dumps(found))
