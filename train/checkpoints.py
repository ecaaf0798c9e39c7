"""Resuming: a run's folder remembers its settings and its last complete checkpoint.

A checkpoint has a safetensors file for each trained weight of the plain model, so any layout can load it.
"""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
import torch.distributed as dist
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from data_synth.dataset import MANIFEST
from train import ranks
from train.config import FREE_KEYS, LAYOUT_KEYS, TrainConfig, flatten, former_positions
from train.engines import Engine, engine_name
from train.sieve import SieveState
from train.stream import StreamState
from ucr.errors import InputError
from ucr.files import lock_folder, make_folder, read_json, replace_file, write_json
from ucr.model.base import Model
from ucr.settings import build

FORMAT_VERSION = 3
RECORD = "run.json"
ROUTERS = "routers.safetensors"  # as they were distilled, before the first step
# The values that a run of format 1 had for keys that it did not know.
FORMAT_1_SETTINGS = {"parallel.ep": 1, "trainer.fp32_gradients": False, "lora.rank": 0, "dialect": None}
FORMAT_1_SETTINGS |= {"context": None, "sieve.anneal_from": None, "sieve.controller": False}
# Likewise for the keys that a run of any format may be older than.
LATER_SETTINGS: dict[str, Any] = {"forks": None, "mtp.depth": None, "tags": [], "lora.mlp": True}
LATER_SETTINGS |= {"link_weight": 1}


@dataclass(frozen=True)
class Progress:
    step: int = 0
    stream: StreamState = field(default_factory=StreamState)
    sieve: SieveState = field(default_factory=SieveState)


def fingerprints(model: Model, data: Sequence[Path]) -> dict[str, str]:
    """What tells a model or a data set from another at the same path. A few values of each tensor do."""
    values = torch.cat([x.detach().flatten()[:: x.numel() // 16 + 1].float() for x in model.parameters()])
    contents = {
        "initial weights": values.cpu().numpy().tobytes(),
        "data set": b"".join((folder / MANIFEST).read_bytes() for folder in data),
    }
    return {name: sha256(content).hexdigest()[:8] for name, content in contents.items()}


@contextmanager
def claim(out: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with ranks.together():
            if ranks.rank() == 0:
                stack.enter_context(lock_folder(out))
        yield


def began_in(out: Path) -> int:
    """A run's first format. One of format 1 keeps its packing, and loads its base model in fp32."""
    record = read_json(out / RECORD) if (out / RECORD).exists() else {}
    version = record.get("began_in", record.get("format_version"))
    return version if version in (1, 2) else FORMAT_VERSION


def as_begun(config: TrainConfig) -> TrainConfig:
    """A run that began before format 3 keeps the defaults that it had, so that its checkpoints still fit."""
    if began_in(config.out) == FORMAT_VERSION:
        return config
    attention = dict(config.attention)
    if attention.get("positions") == "auto":
        attention["positions"] = former_positions(attention.get("rule"))
    sieve = replace(config.sieve, distil_steps=0, bias_steps=0)
    return replace(config, attention=attention, sieve=sieve, lora=replace(config.lora, new_tokens="all"))


class Checkpoints:
    """`run.json` is replaced only once a checkpoint is whole, so a kill at any moment leaves a usable one."""

    def __init__(self, config: TrainConfig, inputs: dict[str, str]) -> None:
        """Refuse a folder that holds another run, or claim it for a new one."""
        self._out, self._keep = config.out, config.trainer.keep_checkpoints
        self._began_in = began_in(config.out)
        self._settings = flatten(config) | inputs
        self._settings |= {"trainer.engine": engine_name(config), "ranks": dist.get_world_size()}
        with ranks.together():
            self._version, self._done = self._read_record(self._out / RECORD)
        if not self._done.step:
            self._write_record(self._done)

    def distilled(self, model: Model, distil: Callable[[], None]) -> None:
        """Give the model the routers that this run distilled earlier, or else `distil` and keep them."""
        path = self._out / "checkpoints" / ROUTERS
        deciding = {k: v for k, v in self._settings.items() if not k.startswith(FREE_KEYS + LAYOUT_KEYS)}
        run, saved = {"run": sha256(repr(sorted(deciding.items())).encode()).hexdigest()}, None
        with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
            # Until its first checkpoint, a run may be launched again with other settings.
            saved = load_file(path) if self._done.step or file.metadata() == run else None
        if all(ranks.gather(saved is not None)) and saved:
            nn.ModuleList(model.decoder.routers).load_state_dict(saved)
            return
        distil()
        with ranks.together():
            if ranks.rank() == 0:
                with replace_file(path) as partial:
                    _write(nn.ModuleList(model.decoder.routers).state_dict(), partial, run)

    def resume(self, engine: Engine) -> Progress:
        """Load the last checkpoint, if there is one."""
        version, progress = self._version, self._done
        if not progress.step:
            return progress
        folder = self._folder(progress.step)
        with ranks.together():
            try:
                if version == 1:
                    engine.load_format_1(folder)
                else:
                    _load(engine, folder)
            except (OSError, EOFError, KeyError, RuntimeError, SafetensorError, UnpicklingError) as error:
                raise InputError(
                    f"{folder}: missing or damaged ({type(error).__name__}); restore it, copy the "
                    f"{RECORD} of an earlier checkpoint to {self._out}, or choose another out="
                ) from None
        return progress

    def save(self, engine: Engine, progress: Progress) -> None:
        folder, mine = self._folder(progress.step), {}
        for index, name in enumerate(engine.shapes):
            state = engine.state(name)
            if index % ranks.world_size() == ranks.rank():
                mine[name] = {key: value.cpu().contiguous() for key, value in state.items()}
            if (index + 1) % ranks.world_size() == 0 or index + 1 == len(engine.shapes):
                with ranks.together():  # each rank writes one file while the others write theirs
                    for name, state in mine.items():
                        _write(state, make_folder(folder) / f"{name}.safetensors")
                mine.clear()
        self._write_record(progress)
        if ranks.rank() == 0:
            self._prune(progress.step)

    def _prune(self, last: int) -> None:
        """Keep the newest whole checkpoints up to `last`. Later ones are of steps that were given up."""
        names = (path.name.removeprefix("step-") for path in self._folder(last).parent.glob("step-*"))
        steps = sorted(int(name) for name in names if name.isdigit())
        whole = [step for step in steps if step <= last and (self._folder(step) / RECORD).exists()]
        for step in set(steps) - set(whole[-self._keep :]):
            shutil.rmtree(self._folder(step))

    def _folder(self, step: int) -> Path:
        return self._out / "checkpoints" / f"step-{step}"

    def _read_record(self, path: Path) -> tuple[int, Progress]:
        if not path.exists():
            for name in ("model", "adapter", "checkpoints", "metrics.jsonl", "eval.jsonl"):
                if (taken := self._out / name).exists():
                    raise InputError(f"{taken} is not from a run of ucr; move it, or choose another out=")
            return FORMAT_VERSION, Progress()
        record = read_json(path)
        version, settings = record.get("format_version"), record.get("settings", {})
        free: tuple[str, ...] = FREE_KEYS
        if version == 1:
            old = build(dict[str, int], record.get("progress"), path)
            stream = StreamState((old.get("position", 0),), (), old.get("skipped", 0))
            progress, settings = Progress(old.get("step", 0), stream), FORMAT_1_SETTINGS | settings
        elif version in (2, FORMAT_VERSION):
            progress, free = build(Progress, record.get("progress"), path), FREE_KEYS + LAYOUT_KEYS
        else:
            raise InputError(f"{path}: not a run that this ucr reads; upgrade ucr or choose another out=")
        changed = [
            f"{key} (was {was}, now {self._settings.get(key)})"
            for key, was in (LATER_SETTINGS | settings).items()
            if was != self._settings.get(key) and not key.startswith(free)
        ]
        if changed and (progress.step or (self._out / "metrics.jsonl").exists()):
            raise InputError(
                f"{self._out} holds a run that differs in {', '.join(changed)}; "
                "choose another out=, or delete that run"
            )
        return version, progress

    def _write_record(self, progress: Progress) -> None:
        record = {"format_version": FORMAT_VERSION, "began_in": self._began_in, "settings": self._settings}
        with ranks.together():
            if ranks.rank() == 0:
                for folder in [self._folder(progress.step)] * bool(progress.step) + [self._out]:
                    write_json(folder / RECORD, record | {"progress": asdict(progress)})
                    _sync(folder / RECORD, folder)


def _load(engine: Engine, folder: Path) -> None:
    for name, shape in engine.shapes.items():
        state = load_file(folder / f"{name}.safetensors")
        if state["weight"].shape != shape:
            raise InputError(f"{folder}: {name} has another shape than the model's; choose another out=")
        engine.restore(name, state)  # mapped, so a rank reads only the parts that it holds


def _write(state: dict[str, torch.Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    try:
        save_file(state, path, metadata)
    except SafetensorError as error:
        raise InputError(f"{path}: {error}; free some space, and run the same command again") from None
    _sync(path)


def _sync(*paths: Path) -> None:
    """Onto the disk before the last checkpoint is removed, in case the node goes down."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        with suppress(OSError):  # some file systems cannot sync a folder
            os.fsync(descriptor)
        os.close(descriptor)
