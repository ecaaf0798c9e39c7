from importlib import import_module
from typing import Any

from ucr.errors import InputError
from ucr.settings import build

# Each has a dataclass `Settings` and a function `run(settings)` that returns the exit code. They are
# imported on demand, because every worker process imports this module again.
TASKS = {
    "typeset": "data_synth.synthesis",
    "marathon": "data_synth.marathon",
    "label": "data_synth.label.task",
    "import": "data_synth.importing.task",
    "join": "data_synth.merge",
    "curate": "data_synth.curate",
}


def main(config: dict[str, Any]) -> int:
    if (name := config.pop("task")) not in TASKS:
        raise InputError(f"unknown task {name!r}; choose one of {', '.join(TASKS)}")
    task = import_module(TASKS[name])
    return task.run(build(task.Settings, config, "config"))


if __name__ == "__main__":
    from data_synth.command import run

    run("data_synth", dict, main)
