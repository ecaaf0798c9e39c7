"""Whether a model that a training run wrote is still that run's last state."""

from contextlib import suppress
from pathlib import Path

from ucr.errors import InputError
from ucr.store.files import read_json
from ucr.store.outputs import SUFFIX, Outputs

RUN_RECORD = "run.json"
RUN_RESULTS = ("model", "adapter", "export")


def check_current(folder: Path) -> None:
    """Refuse a run's result if the run has gone on since it was written. Any other folder passes."""
    folder = folder.resolve()
    if not (steps := _steps(folder)):
        return
    step, last_step = steps
    if (folder / SUFFIX).exists():
        # A result without a step, such as one of `ucr export`, claims nothing about the run.
        is_current = (Outputs(folder).origin or {}).get("step", step) == step
    else:
        is_current = step >= last_step and folder.exists()
    if not is_current:
        raise InputError(
            f"{folder} is not of step {step}, where its run now stands; finish the run, or give its command "
            f"trainer.max_steps={step} to write that step. To use older weights, copy them elsewhere"
        )


def is_finished_by_an_earlier_release(folder: Path) -> bool:
    """Whether this is the model of a finished run, from before results had records."""
    steps = _steps(folder)
    is_unrecorded = (folder / "config.json").exists() and not (folder / SUFFIX).exists()
    return is_unrecorded and steps is not None and steps[0] >= steps[1]


def _steps(result: Path) -> tuple[int, int] | None:
    """The step at which a result's run stands, and that at which it was to end. None outside a run."""
    if result.name in RUN_RESULTS:
        with suppress(InputError, KeyError, TypeError):
            record = read_json(result.parent / RUN_RECORD)
            return record["progress"]["step"], record["settings"]["trainer.max_steps"]
    return None
