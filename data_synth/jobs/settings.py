"""The keys that say where a job runs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from data_synth.assemble import DatasetJob
from data_synth.locations import Location
from ucr.bounds import NonNegativeInt, PositiveInt
from ucr.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """What each task asks for under `executor=slurm`."""

    partition: str | None = None  # by default the cluster's
    time: str | PositiveInt = "12:00:00"  # in any of Slurm's forms; a number is minutes
    cpus: PositiveInt = 1
    memory_gb: PositiveInt = 4  # for each CPU
    gpus: NonNegativeInt = 0
    at_once: PositiveInt | None = None  # the most tasks that run at a time
    account: str | None = None
    qos: str | None = None
    options: dict[str, str | int] = field(default_factory=dict)  # for sbatch, as +slurm.options.constraint=X


@dataclass(frozen=True, kw_only=True)
class Execution(DatasetJob):
    """None of these keys changes the pages or the samples."""

    executor: Literal["local", "slurm"] = "local"
    task_pages: PositiveInt = 1000  # about so many pages are one task, and one file of the data set
    slurm: Slurm = Slurm()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.executor == "local" and self.slurm != Slurm():
            raise InputError("the keys under slurm have no effect here; add executor=slurm")


@dataclass(frozen=True, kw_only=True)
class Job(Execution):
    """The keys of every recipe that makes new pages."""

    out: Location = Path("outputs/data")
