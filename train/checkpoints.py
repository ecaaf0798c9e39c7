"""Resuming: a run's folder remembers its settings and its last complete checkpoint."""

import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import torch.distributed as dist
from pydantic_core import to_jsonable_python

from train.config import TrainConfig
from train.engines import Engine
from ucr.errors import InputError
from ucr.files import make_folder, read_json, write_json

FORMAT_VERSION = 1
# A run may go on with other values of these.
FREE_KEYS = ("out", "name", "wandb.", "trainer.max_steps", "trainer.save_every", "trainer.kernels")


@dataclass(frozen=True)
class Progress:
    step: int = 0
    position: int = 0  # of the sample stream
    skipped: int = 0


class Checkpoints:
    """`run.json` is replaced only once a checkpoint is whole, so a kill at any moment leaves a usable one."""

    def __init__(self, config: TrainConfig, engine: Engine) -> None:
        self._engine = engine
        self._record = config.out / "run.json"
        self._folder = config.out / "checkpoints"
        self._settings = dict(_flatten(to_jsonable_python(config)))
        self._settings |= {"trainer.engine": engine.name, "ranks": dist.get_world_size()}

    def resume(self) -> Progress:
        if not self._record.exists():
            return Progress()
        record = read_json(self._record)
        if record.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self._record}: not a run that this ucr reads; upgrade ucr or choose another out="
            )
        changed = [
            f"{key} (was {old}, now {self._settings.get(key)})"
            for key, old in record["settings"].items()
            if old != self._settings.get(key) and not key.startswith(FREE_KEYS)
        ]
        if changed:
            raise InputError(
                f"{self._record.parent} holds a run with another {', '.join(changed)}; choose another out="
            )
        progress = Progress(**record["progress"])
        try:
            self._engine.load(self._folder / f"step-{progress.step}")
        except OSError as error:
            raise InputError(f"cannot resume ({error}); restore it or choose another out=") from None
        return progress

    def save(self, progress: Progress) -> None:
        folder = make_folder(self._folder / f"step-{progress.step}")
        self._engine.save(folder)
        dist.barrier()
        if dist.get_rank() == 0:
            record = {
                "format_version": FORMAT_VERSION,
                "progress": asdict(progress),
                "settings": self._settings,
            }
            write_json(self._record, record)
            for old in set(self._folder.glob("step-*")) - {folder}:
                shutil.rmtree(old)
        dist.barrier()


def _flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
