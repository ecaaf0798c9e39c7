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

    # The partition to submit to. With null, it is the cluster's default.
    partition: str | None = None
    # The time limit of a task, in any of Slurm's formats. A plain number means minutes.
    time: str | PositiveInt = "12:00:00"
    # The number of CPUs for each task.
    cpus: PositiveInt = 1
    # The memory for each CPU, in GB.
    memory_gb: PositiveInt = 4
    # The number of GPUs for each task.
    gpus: NonNegativeInt = 0
    # The maximum number of tasks that run at the same time. With null, there is no limit.
    at_once: PositiveInt | None = None
    # The account to charge. With null, it is the cluster's default.
    account: str | None = None
    # The quality of service to request. With null, it is the cluster's default.
    qos: str | None = None
    # Further options for `sbatch`, each added as in `+slurm.options.constraint=a800`.
    options: dict[str, str | int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Execution(DatasetJob):
    """None of these keys changes the pages or the samples."""

    # Whether the tasks run on this machine or as Slurm jobs. The result is the same.
    executor: Literal["local", "slurm"] = "local"
    # The approximate number of pages in one task, and so in one file of the data set.
    task_pages: PositiveInt = 1000
    # These keys set the resources that each task requests under `executor=slurm`.
    slurm: Slurm = Slurm()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.executor == "local" and self.slurm != Slurm():
            raise InputError("the keys under slurm have no effect here; add executor=slurm")


@dataclass(frozen=True, kw_only=True)
class Job(Execution):
    """The keys of every recipe that makes new pages."""

    # The folder to write the data set to, or the URL of an object store such as `s3://bucket/name`.
    out: Location = Path("outputs/data")
