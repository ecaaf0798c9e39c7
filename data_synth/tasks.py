"""The tasks of `python -m data_synth`. Each is a module with a dataclass `Settings` and a function `run`."""

from typing import Any

from data_synth import curate, marathon, merge, pack, synthesis
from data_synth.importing import task as importing
from data_synth.label import task as label
from data_synth.render import task as render
from ucr.errors import InputError
from ucr.runtime.command import register_defaults
from ucr.settings import build

TASKS: dict[str, Any] = {
    "typeset": synthesis,
    "render": render,
    "marathon": marathon,
    "label": label,
    "import": importing,
    "join": merge,
    "curate": curate,
    "pack": pack,
}

for name, module in TASKS.items():
    register_defaults(module.Settings, name, group="task", package="_global_", task=name)


def run_task(config: dict[str, Any]) -> int:
    config.pop("plugins", None)  # they are loaded by now
    if (name := config.pop("task")) not in TASKS:
        raise InputError(f"unknown task {name!r}; choose one of {', '.join(TASKS)}")
    return TASKS[name].run(build(TASKS[name].Settings, config, "config"))
