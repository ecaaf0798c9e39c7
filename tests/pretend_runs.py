"""Training runs on the pretend GPU."""

import os
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

from benchmarks.pretend_gpu import counting
from support import TINY
from train import loop, ranks
from ucr.model.loading import load_model, save_model


def tiny_model(folder, moe=None, **decoder):
    """The tiny model under SR-SWA, with new weights and some changes to its decoder. Returns the override."""
    old = load_model(TINY)
    attention = old.config.decoder.attention.replace(rule="srswa", positions="page2d", top_k=2)
    moe = replace(old.config.decoder.moe, **moe or {})
    changed = replace(old.config.decoder, attention=attention, moe=moe, **decoder)
    save_model(type(old)(replace(old.config, decoder=changed), old.tokenizer, None), folder)
    return f"model={folder}"


@cache
def tell_deepspeed(device):
    """Its accelerator is the CPU's, with gloo and no streams, but it keeps its tensors on the device."""
    os.environ["DS_ACCELERATOR"] = "cpu"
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
    steps, take_step, join_ranks = [], loop.take_step, ranks.join_ranks

    def counted(*arguments):
        with counting() as counts:
            steps.append(counts)
            return take_step(*arguments)

    def join():
        join_ranks()
        return SimpleNamespace(device=device)

    with patch.object(ranks, "join_ranks", join), patch.object(loop, "take_step", counted):
        yield steps
