"""The tasks of `python -m data_synth`. Each is a module with a dataclass `Settings` and a function `run`."""

from functools import cached_property
from importlib import import_module
from typing import Any

from hydra.core.config_store import ConfigNode, ConfigStore
from omegaconf import DictConfig

from ucr.errors import InputError
from ucr.runtime.command import default_values
from ucr.settings import build

TASKS = {
    "typeset": "synthesis",
    "render": "render.task",
    "marathon": "marathon",
    "label": "label.task",
    "import": "importing.task",
    "join": "merge",
    "curate": "curate",
    "pack": "pack",
}


def load_task(name: str) -> Any:
    if name not in TASKS:
        raise InputError(f"unknown task {name!r}; choose one of {', '.join(TASKS)}")
    return import_module(f"data_synth.{TASKS[name]}")


def run_task(config: dict[str, Any]) -> int:
    config.pop("plugins", None)  # they are loaded by now
    task = load_task(config.pop("task"))
    return task.run(build(task.Settings, config, "config"))


class _Defaults(ConfigNode):
    """A task's defaults for Hydra. Only the chosen task is imported, which saves a second at each start."""

    def __init__(self, task: str) -> None:
        self.name, self.group, self.package, self.provider = task, "task", "_global_", None

    @cached_property
    def node(self) -> DictConfig:  # type: ignore[override]
        return DictConfig(default_values(load_task(self.name).Settings) | {"task": self.name})


ConfigStore.instance().repo["task"] = {f"{name}.yaml": _Defaults(name) for name in TASKS}
