"""Time, peak memory and the hardware's name, measured in the same way by every benchmark."""

import os
import platform
import statistics
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

Device = torch.device | str


def seconds(step: Callable[[], object], device: Device = "cpu") -> float:
    """Time one call, including the work that it leaves queued on a GPU."""

    def now() -> float:
        if torch.device(device).type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start = now()
    step()
    return now() - start


def median_seconds(step: Callable[[], object], repeats: int, device: Device = "cpu") -> float:
    """Return the median time of `repeats` calls. All of them count, so warm the step up first."""
    return statistics.median(seconds(step, device) for _ in range(repeats))


def peak_bytes(step: Callable[[], object], device: Device = "cpu") -> int:
    """Return the most that PyTorch's allocator holds during the step, beyond what it held before."""
    if torch.device(device).type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        step()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate((e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())), initial=0))


def hardware_name(device: Device = "cpu") -> str:
    """Return the GPU's name, or the CPU's with the instruction set and thread count that PyTorch uses."""
    if torch.device(device).type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    instructions, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    return f"{next(names, platform.machine())} ({instructions}), {threads} thread{'s' * (threads > 1)}"
