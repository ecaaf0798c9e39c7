"""Resuming: a run's folder remembers its settings and its last complete checkpoint."""

import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
import torch.distributed as dist
from pydantic_core import to_jsonable_python
from safetensors import SafetensorError

from data_synth.dataset import MANIFEST
from train.config import TrainConfig
from train.engines import Engine
from ucr.errors import InputError
from ucr.files import make_folder, read_json, write_json
from ucr.model.base import Model
from ucr.settings import build

FORMAT_VERSION = 1
# A run may go on with other values of these.
FREE_KEYS = ("out", "name", "wandb.", "trainer.max_steps", "trainer.save_every", "trainer.kernels")


@dataclass(frozen=True)
class Progress:
    step: int = 0
    position: int = 0  # of the sample stream
    skipped: int = 0


def fingerprints(model: Model, data: Path) -> dict[str, str]:
    """What tells a model or a data set from another at the same path. A few values of each tensor do."""
    values = torch.cat(
        [weight.detach().flatten()[:: weight.numel() // 16 + 1] for weight in model.parameters()]
    )
    contents = {"initial weights": values.cpu().numpy().tobytes(), "data set": (data / MANIFEST).read_bytes()}
    return {name: sha256(content).hexdigest()[:8] for name, content in contents.items()}


class Checkpoints:
    """`run.json` is replaced only once a checkpoint is whole, so a kill at any moment leaves a usable one."""

    def __init__(self, config: TrainConfig, engine: Engine, inputs: dict[str, str]) -> None:
        self._engine = engine
        self._out = config.out
        self._record = config.out / "run.json"
        self._folder = config.out / "checkpoints"
        self._settings = dict(_flatten(to_jsonable_python(config))) | inputs
        self._settings |= {"trainer.engine": engine.name, "ranks": dist.get_world_size()}

    def resume(self) -> Progress:
        """Load the last checkpoint, or claim the folder for a new run."""
        progress = self._read_record()
        if not progress.step:
            self._write_record(progress)
            return progress
        folder = self._folder / f"step-{progress.step}"
        try:
            self._engine.load(folder)
        except (OSError, EOFError, RuntimeError, SafetensorError, UnpicklingError) as error:
            raise InputError(
                f"{folder}: missing or damaged ({type(error).__name__}); restore it or choose another out="
            ) from None
        return progress

    def save(self, progress: Progress) -> None:
        folder = make_folder(self._folder / f"step-{progress.step}")
        self._engine.save(folder)
        self._write_record(progress)
        if dist.get_rank() == 0:
            for old in set(self._folder.glob("step-*")) - {folder}:
                shutil.rmtree(old)

    def _read_record(self) -> Progress:
        if not self._record.exists():
            for path in (self._out / name for name in ("model", "checkpoints", "metrics.jsonl")):
                if path.exists():
                    raise InputError(f"{path} is not from a run of ucr; move it, or choose another out=")
            return Progress()
        record = read_json(self._record)
        if record.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self._record}: not a run that this ucr reads; upgrade ucr or choose another out="
            )
        progress = build(Progress, record.get("progress"), self._record)
        changed = [
            f"{key} (was {old}, now {self._settings.get(key)})"
            for key, old in record.get("settings", {}).items()
            if old != self._settings.get(key) and not key.startswith(FREE_KEYS)
        ]
        if changed and progress.step:
            raise InputError(
                f"{self._out} holds a run that differs in {', '.join(changed)}; "
                "choose another out=, or delete that run"
            )
        return progress

    def _write_record(self, progress: Progress) -> None:
        dist.barrier()  # every rank has read the old record, and written its part of the checkpoint
        if dist.get_rank() == 0:
            record = {"progress": asdict(progress), "settings": self._settings}
            write_json(self._record, {"format_version": FORMAT_VERSION, **record})
        dist.barrier()


def _flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
