"""The processes that torchrun started: what they tell each other, and how they end together.

A rank that fails leaves at once, and the others follow. Nothing else would end them soon: an NCCL collective
waits for a dead peer until its timeout, and a rank in training takes SIGTERM as a request to save.
"""

import atexit
import os
import sys
from datetime import timedelta
from functools import cache
from threading import Thread
from typing import TYPE_CHECKING, Any, TypeVar

from ucr.console import show_error
from ucr.errors import InputError

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

T = TypeVar("T")

TIMEOUT = timedelta(hours=1)  # in training, a rank may have to wait for another's evaluation or download
FOREVER = timedelta(days=365)


class SharedError(InputError):
    """An error that every rank raises at the same place, so that they can exit in good order."""


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def gather(value: T) -> list[T]:
    """Return every rank's value, once all have arrived."""
    if world_size() == 1:
        return [value]
    import torch.distributed as dist

    values = [value] * world_size()
    dist.all_gather_object(values, value, connect())
    return values


@cache
def connect() -> "ProcessGroup":
    """Open the group for the hosts' messages, which unlike NCCL's never wait for a GPU. All ranks call this.

    From here on the first rank watches all others, and they watch the first.
    """
    import torch.distributed as dist

    timeout = TIMEOUT
    if not dist.is_initialized():  # these ranks share only a list of work, and may finish hours apart
        timeout = FOREVER
        dist.init_process_group("gloo", timeout=timeout)
    group = dist.new_group(backend=dist.get_backend().replace("nccl", "gloo"), timeout=timeout)
    peers = [0] if rank() else range(1, world_size())
    watchers = {peer: Thread(target=_watch, args=(group, peer), daemon=True) for peer in peers}
    for watcher in watchers.values():
        watcher.start()
    show_traceback = sys.excepthook

    def fail(*error: Any) -> None:
        show_traceback(*error)
        abandon(1)

    sys.excepthook = fail
    atexit.register(_part, group, watchers)
    return group


def abandon(code: int) -> None:
    """If there are other ranks, end this process now. Closing NCCL's groups would wait for the others."""
    if world_size() > 1:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(code)


def local_device(name: str | None) -> str | None:
    """Return this rank's device, which is its own GPU unless one is named."""
    import torch

    if world_size() > 1 and name in (None, "cuda") and torch.cuda.is_available():
        return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    return name


def _watch(group: "ProcessGroup", peer: int) -> None:
    """Wait for a peer's goodbye, and exit if its connection closes first, as when it is killed."""
    import torch

    try:
        group.recv([torch.zeros(1, device="cpu")], peer, 0).wait(FOREVER)
    except RuntimeError:
        try:
            if rank() == 0 or os.environ.get("LOCAL_RANK") == "0":  # one line for each node
                show_error(f"rank {peer} has ended early, so rank {rank()} ends too; see the first error")
        finally:
            abandon(1)


def _part(group: "ProcessGroup", watchers: dict[int, Thread]) -> None:
    """Exchange goodbyes at exit.

    No rank exits before the first has finished, or a launcher could end that one while it saves.
    """
    import torch
    import torch.distributed as dist

    for peer in watchers:
        group.send([torch.zeros(1, device="cpu")], peer, 0).wait()
    for watcher in watchers.values():
        watcher.join()
    dist.destroy_process_group()
