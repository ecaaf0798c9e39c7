"""datatrove's Slurm executor, watched by the launch until every task has finished."""

import getpass
import logging
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from datatrove.executor.slurm import SlurmPipelineExecutor

from data_synth.jobs.board import Board
from data_synth.jobs.settings import Slurm
from data_synth.jobs.tasks import Stage, Task
from ucr.errors import InputError

log = logging.getLogger(__name__)

ATTEMPTS = 3
POLL_SECONDS = 20  # at most, so that the controller is not kept busy
JOB_IDS = "job_ids"
LOGS = "slurm_logs"


def run_on_slurm(
    stage: Stage, tasks: Sequence[Task], slurm: Slurm, workers: int, folder: Path, show: Callable[[int], None]
) -> None:
    """Submit the tasks as job arrays, and again if they die. `folder` is private, and on all nodes."""
    shutil.rmtree(folder, ignore_errors=True)
    board = Board(folder)
    board.post(stage, tasks)
    for attempt in range(1, ATTEMPTS + 1):
        executor = Executor(board, len(tasks), slurm, workers)
        try:
            executor.submit()
            log.info(
                f"{stage.title}: Slurm job {', '.join(_submitted(folder)[-1:])}; logs in {folder / LOGS}"
            )
            _wait(folder, lambda: show(board.check(tasks)))
        except BaseException:
            if alive := running_jobs(folder):
                subprocess.run(["scancel", *alive], check=False)
            raise
        if not (dead := executor.get_incomplete_ranks()):
            shutil.rmtree(folder, ignore_errors=True)
            return
        if attempt < ATTEMPTS:
            log.warning(f"{len(dead):,} of {len(tasks):,} tasks did not finish, and are submitted again")
    raise InputError(
        f"{len(dead):,} of {len(tasks):,} tasks did not finish in {ATTEMPTS} attempts; see {folder / LOGS}, "
        "raise slurm.time or slurm.memory_gb if they ran out, and run the command again"
    )


def running_jobs(folder: Path) -> list[str]:
    """Return this folder's queued or running jobs. If Slurm does not answer, return all of its jobs."""
    if not (submitted := _submitted(folder)) or not shutil.which("squeue"):
        return []
    command = ["squeue", "--noheader", "--all", "--format=%F", f"--user={getpass.getuser()}"]
    queue = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    return submitted if queue.returncode else [job for job in submitted if job in queue.stdout.split()]


def _wait(folder: Path, watch: Callable[[], None]) -> None:
    pause = 0.2
    while running_jobs(folder):
        watch()
        time.sleep(pause := min(pause * 1.2, POLL_SECONDS))
    watch()


def _submitted(folder: Path) -> list[str]:
    path = folder / JOB_IDS
    return path.read_text().split() if path.exists() else []


def _note_job(folder: Path, sbatch_output: str) -> str:
    """Record and return a job's id, so that a later launch sees jobs that have outlived this one."""
    job = next(word for word in sbatch_output.splitlines()[-1].split() if word.isdigit())
    with (folder / JOB_IDS).open("a") as file:
        print(job, file=file)
    return job


class Executor(SlurmPipelineExecutor):
    def __init__(self, board: Board, tasks: int, slurm: Slurm, workers: int) -> None:
        super().__init__(
            [partial(board.step, workers)],
            tasks,
            time=str(slurm.time),
            partition=slurm.partition,
            cpus_per_task=slurm.cpus,
            mem_per_cpu_gb=slurm.memory_gb,
            gpus_per_task=slurm.gpus,
            workers=slurm.at_once or -1,
            qos=slurm.qos,
            sbatch_args={"account": slurm.account, **slurm.options},
            job_name="ucr-data",
            job_id_retriever=partial(_note_job, board.folder),
            logging_dir=str(board.folder),
            slurm_logs_folder=str(board.folder / LOGS),
            with_srun=False,
        )

    def submit(self) -> None:
        """Submit the job array. Unlike `run`, this also works from inside a job array."""
        try:
            self.launch_job()
        except FileNotFoundError:
            raise InputError("executor=slurm needs sbatch; run this on a node of a Slurm cluster") from None
        except subprocess.CalledProcessError:
            raise InputError("sbatch refused the job, as it says above; check the keys under slurm") from None

    def get_launch_file_contents(self, sbatch_args: dict[str, Any], run_script: str) -> str:
        """Write the batch script, which runs the launch's own Python whether or not that is activated."""
        given = {
            key: value and shlex.quote(str(value)) for key, value in sbatch_args.items() if value is not None
        }
        pickled = self.logging_dir.resolve_paths("executor.pik")
        command = [sys.executable, "-P", "-m", "datatrove.tools.launch_pickled_pipeline", pickled]
        return super().get_launch_file_contents(given, shlex.join(command))

    def launch_merge_stats(self) -> None:
        """Do nothing, since the tasks keep no statistics to merge."""
