"""Training runs on the pretend GPU."""

from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

from benchmarks.pretend_gpu import counting
from train import loop, ranks


@cache
def tell_deepspeed(device):
    """Its accelerator is the CPU's, with no streams and with gloo, but it keeps tensors on the device."""
    from deepspeed.accelerator import set_accelerator
    from deepspeed.accelerator.cpu_accelerator import CPU_Accelerator

    class Accelerator(CPU_Accelerator):
        def device_name(self, device_index=None):
            return device.type if device_index is None else str(device)

        def current_device_name(self):
            return str(device)

        def on_accelerator(self, tensor):
            return not tensor.is_cpu

    set_accelerator(Accelerator())


@contextmanager
def training_on(device):
    """Yields a list that gets the counts of each step."""
    steps, take_step = [], loop.take_step

    def counted(*arguments):
        with counting() as counts:
            steps.append(counts)
            return take_step(*arguments)

    ranks.join_ranks()
    state = SimpleNamespace(device=device)
    with patch.object(ranks, "join_ranks", lambda: state), patch.object(loop, "take_step", counted):
        yield steps
