"""Whether a model that a training run wrote is still that run's last state."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ucr.errors import InputError
from ucr.store.files import read_json
from ucr.store.outputs import Outputs

RUN_RECORD = "run.json"
RUN_RESULTS = ("model", "adapter", "export")


def check_current(folder: Path) -> None:
    """Refuse a run's result if the run has gone on since it was written. Any other folder passes."""
    folder = folder.resolve()
    if (steps := _steps(folder)) and step_of(folder) != (step := steps[0]):
        raise InputError(
            f"{folder} is not of step {step}, where its run now stands; finish the run, or give its command "
            f"trainer.max_steps={step} to write that step. To use older weights, copy them elsewhere"
        )


def step_of(result: Path) -> int | None:
    """Return the training step of a run's result, if that can be told."""
    step, last_step = _steps(result) or (None, None)
    outputs = Outputs(result)
    if not outputs.has_record:  # an earlier release wrote it when the run ended
        return step if result.exists() and step is not None and step >= last_step else None
    # `ucr export` may have put another model there, which claims nothing about the run.
    return (outputs.origin or {}).get("step", step if result.name == "export" else None)


def _steps(result: Path) -> tuple[Any, Any] | None:
    """Return the current and the final step of a result's run, or None outside a run."""
    if result.name in RUN_RESULTS:
        with suppress(InputError, KeyError, TypeError):
            record = read_json(result.parent / RUN_RECORD)
            return record["progress"]["step"], record["settings"]["trainer.max_steps"]
    return None
