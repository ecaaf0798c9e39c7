"""The processes that torchrun started. They share only a list of work, so gloo serves on any device."""

import atexit
import os
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def gather(value: T) -> list[T]:
    """Each rank's value, once all have arrived."""
    if world_size() == 1:
        return [value]
    import torch.distributed as dist

    if not dist.is_initialized():
        # Ranks finish hours apart, and torchrun ends the others if one dies.
        dist.init_process_group("gloo", timeout=timedelta(days=30))
        atexit.register(dist.destroy_process_group)
    values = [value] * world_size()
    dist.all_gather_object(values, value)
    return values


def local_device(name: str | None) -> str | None:
    """Each rank takes its own GPU, unless one is named."""
    import torch

    if world_size() > 1 and name in (None, "cuda") and torch.cuda.is_available():
        return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    return name
