"""Save and resume a run. Its folder records its settings and its last complete checkpoint.

A checkpoint has one safetensors file for each trained weight of the unsharded model, so it loads under any
parallel layout.
"""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import nn

from train import ranks
from train.config import FREE_KEYS, LAYOUT_KEYS, TrainConfig, flatten, former_positions
from train.engines import TrainEngine, engine_name
from train.inputs import SHOWN, input_digests, rule_digest
from train.sieve import SieveState
from train.stream import StreamState
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.weights import save_tensors
from ucr.settings import build
from ucr.store.files import lock_folder, make_folder, read_json, remove_if_empty, replace_file, write_json
from ucr.store.runs import RUN_RECORD as RECORD

FORMAT_VERSION = 3
ROUTERS = "routers.safetensors"  # the distilled routers, saved before the first step
# The values that a format 2 run implicitly had for keys that were added later.
FORMAT_2_SETTINGS = {"lora.mlp": True, "link_weight": 1, "mtp.weights": "progressive"}


@dataclass(frozen=True)
class Progress:
    step: int = 0
    stream: StreamState = field(default_factory=StreamState)
    sieve: SieveState = field(default_factory=SieveState)


def fingerprints(model: Model, source: str, data: Sequence[Path]) -> dict[str, str]:
    """Return digests of the initial weights, the model's files, the data and the attention rule's code.

    A few values are sampled from each tensor to cover weights that no file holds, such as a preset's.
    """
    values = torch.cat([x.detach().flatten()[:: x.numel() // 16 + 1].float() for x in model.parameters()])
    with ranks.together():
        files = input_digests(source, data) if ranks.rank() == 0 else {}
    files |= rule_digest(model.config.decoder.attention.rule)
    return {"initial weights": sha256(values.cpu().numpy().tobytes()).hexdigest()[:SHOWN]} | ranks.gather(
        files
    )[0]


@contextmanager
def claim(out: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with ranks.together():
            if ranks.rank() == 0:
                stack.enter_context(lock_folder(out))
        yield


def began_in(out: Path) -> int:
    """Return the format version in which the run in `out` began."""
    record = read_json(out / RECORD) if (out / RECORD).exists() else {}
    version = record.get("began_in", record.get("format_version"))
    return 2 if version in (1, 2) else FORMAT_VERSION


def is_recent(out: Path) -> bool:
    """Return whether the run is new or began in the current format."""
    return began_in(out) == FORMAT_VERSION


def as_begun(config: TrainConfig) -> TrainConfig:
    """Restore the old defaults for a run that began before format 3, so that its checkpoints still fit."""
    if is_recent(config.out):
        return config
    attention = dict(config.attention)
    if attention.get("positions") == "auto":
        attention["positions"] = former_positions(attention.get("rule"))
    sieve = replace(config.sieve, distil_steps=0, bias_steps=0)
    return replace(config, attention=attention, sieve=sieve, lora=replace(config.lora, new_tokens="all"))


def read_progress(config: TrainConfig, settings: dict[str, Any]) -> Progress:
    """Read the progress of the run in `config.out`, and refuse a run whose `settings` differ."""
    out, path = config.out, config.out / RECORD
    if not path.exists():
        for name in ("model", "adapter", "checkpoints", "metrics.jsonl", "eval.jsonl", "loss.png"):
            if (out / name).exists():
                raise InputError(f"{out / name} is not from a run of ucr; move it, or choose another out=")
        return Progress()
    record = read_json(path)
    if record.get("format_version") not in (2, FORMAT_VERSION):
        raise InputError(f"{path}: not a run that this ucr reads; upgrade ucr or choose another out=")
    progress = build(Progress, record.get("progress"), path)
    changed = [
        f"{key} (was {was}, now {settings[key]})"
        for key, was in (FORMAT_2_SETTINGS | record.get("settings", {})).items()
        if settings.get(key, was) != was and not key.startswith(FREE_KEYS + LAYOUT_KEYS)
    ]
    if changed and (progress.step or (out / "metrics.jsonl").exists()):
        raise InputError(
            f"{out} holds a run that differs in {', '.join(changed)}; choose another out=, or delete that run"
        )
    if config.trainer.max_steps < progress.step:
        raise InputError(
            f"{out} has trained {progress.step} steps, so it has no model of trainer.max_steps="
            f"{config.trainer.max_steps}; choose another out="
        )
    return progress


class Checkpoints:
    """Saves, prunes and loads a run's checkpoints.

    `run.json` is replaced only once a checkpoint is complete, so a kill at any moment leaves a usable one.
    """

    def __init__(self, config: TrainConfig, inputs: dict[str, str]) -> None:
        """Refuse a folder that holds another run, or claim it for a new one."""
        self._out, self._keep = config.out, config.trainer.keep_checkpoints
        self._began_in = began_in(config.out)
        self._settings = flatten(config) | inputs
        self._settings |= {"trainer.engine": engine_name(config), "ranks": dist.get_world_size()}
        with ranks.together():
            self.done = read_progress(config, self._settings)
        if not self.done.step:
            self._write_record(self.done)

    def distilled(self, model: Model, distil: Callable[[], None]) -> None:
        """Load the routers that this run distilled earlier, or else call `distil` and save them."""
        path = self._out / "checkpoints" / ROUTERS
        deciding = {k: v for k, v in self._settings.items() if not k.startswith(FREE_KEYS + LAYOUT_KEYS)}
        run, saved = {"run": sha256(repr(sorted(deciding.items())).encode()).hexdigest()}, None
        with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
            # Until its first checkpoint, a run may be launched again with other settings.
            saved = load_file(path) if self.done.step or file.metadata() == run else None
        if all(ranks.gather(saved is not None)) and saved:
            nn.ModuleList(model.decoder.routers).load_state_dict(saved)
            return
        distil()
        with ranks.together():
            if ranks.rank() == 0:
                with replace_file(path) as partial:
                    _write(nn.ModuleList(model.decoder.routers).state_dict(), partial, **run)

    def resume(self, engine: TrainEngine) -> Progress:
        """Load the last checkpoint, if there is one."""
        progress = self.done
        if not progress.step:
            return progress
        folder = self._folder(progress.step)
        with ranks.together():
            try:
                _load(engine, folder)
            except (OSError, KeyError, RuntimeError, SafetensorError) as error:
                raise InputError(
                    f"{folder}: missing or damaged ({type(error).__name__}); restore it, copy the "
                    f"{RECORD} of an earlier checkpoint to {self._out}, or choose another out="
                ) from None
        return progress

    def save(self, engine: TrainEngine, progress: Progress) -> None:
        folder, mine = self._folder(progress.step), {}
        for index, name in enumerate(engine.shapes):
            state = engine.state(name)
            if not state["weight"].isfinite().all():  # all ranks see the whole weight, so all stop
                raise InputError(
                    f"{name} is not finite after step {progress.step}, so it was not saved; "
                    "lower optimizer.lr, in a new out="
                )
            if index % ranks.world_size() == ranks.rank():
                mine[name] = {key: value.cpu().contiguous() for key, value in state.items()}
            if (index + 1) % ranks.world_size() == 0 or index + 1 == len(engine.shapes):
                with ranks.together():  # each rank writes one file while the others write theirs
                    for name, state in mine.items():
                        _write(state, make_folder(folder) / f"{name}.safetensors")
                mine.clear()
        self._write_record(progress)
        if ranks.rank() == 0:
            self._prune(progress.step, engine.shapes)

    def _prune(self, last: int, weights: Collection[str]) -> None:
        """Keep the newest complete checkpoints up to step `last`. Later ones belong to abandoned steps."""
        names = (path.name.removeprefix("step-") for path in self._folder(last).parent.glob("step-*"))
        steps = sorted(int(name) for name in names if name.isdigit())
        whole = [step for step in steps if step <= last and (self._folder(step) / RECORD).exists()]
        for step in set(steps) - set(whole[-self._keep :]):
            for name in (RECORD, *(f"{weight}.safetensors" for weight in weights)):
                (self._folder(step) / name).unlink(missing_ok=True)
            remove_if_empty(self._folder(step))  # the user may have put files there

    def _folder(self, step: int) -> Path:
        return self._out / "checkpoints" / f"step-{step}"

    def _write_record(self, progress: Progress) -> None:
        record = {"format_version": FORMAT_VERSION, "began_in": self._began_in, "settings": self._settings}
        with ranks.together():
            if ranks.rank() == 0:
                folders = [self._folder(progress.step), self._out] if progress.step else [self._out]
                for folder in folders:
                    write_json(folder / RECORD, record | {"progress": asdict(progress)})
                    _sync(folder / RECORD, folder)


def _load(engine: TrainEngine, folder: Path) -> None:
    for name, shape in engine.shapes.items():
        state = load_file(folder / f"{name}.safetensors")
        if state["weight"].shape != shape:
            raise InputError(f"{folder}: {name} has another shape than the model's; choose another out=")
        engine.restore(name, state)  # the file is memory-mapped, so a rank reads only its own shards


def _write(state: dict[str, torch.Tensor], path: Path, **metadata: str) -> None:
    save_tensors(state, path, **metadata)
    _sync(path)


def _sync(*paths: Path) -> None:
    """Flush the paths to disk, so that a node crash cannot lose both the old and the new checkpoint."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        with suppress(OSError):  # some file systems cannot sync a folder
            os.fsync(descriptor)
        os.close(descriptor)
