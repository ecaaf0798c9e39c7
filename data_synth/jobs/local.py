"""datatrove's local executor, made to survive the death of a process."""

import multiprocessing
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory

from datatrove.executor.local import LocalPipelineExecutor

from data_synth.jobs.board import Board
from data_synth.jobs.tasks import Stage, Task
from ucr.runtime.workers import follow_parent

ROUNDS = 3  # with fewer tasks than this for each worker, some cores would be idle for much of the job


def run_here(stage: Stage, tasks: Sequence[Task], workers: int, show: Callable[[int], None]) -> None:
    """Run the tasks on this machine, and call `show` with the size of all that is done.

    Where tasks are many, each worker takes whole tasks. The others run in turn, each on all workers. So does
    a task whose process has died, and then only the unit that kills a worker is lost.
    """
    if workers > 1 and len(tasks) >= ROUNDS * workers:
        whole_rounds = tasks[: len(tasks) // workers * workers]
        with TemporaryDirectory(prefix="ucr-") as folder:
            board = Board(Path(folder))
            board.post(stage, whole_rounds)
            executor = Executor([partial(board.step, 0)], len(whole_rounds), workers, folder)
            executor.run(lambda: show(board.check(whole_rounds)))
    left = [task for task in tasks if task.outcome() is None]
    done = sum(task.size for task in tasks) - sum(task.size for task in left)

    def advance(size: int) -> None:
        nonlocal done
        done += size
        show(done)

    units = [unit for task in left for unit in task.units]
    is_trivial = len(units) == 1 and not stage.crashed  # starting a process would take longer than the work
    # One stream for all tasks keeps the workers busy, and their models loaded, from one task to the next.
    results = stage.results(units, 0 if is_trivial else min(workers, len(units)))

    def step(_data: None, rank: int, _world_size: int) -> None:
        left[rank].run(stage, results, advance)

    with closing(results), TemporaryDirectory(prefix="ucr-") as folder:
        Executor([step], len(left), 1, folder).run()


class Executor(LocalPipelineExecutor):
    """A local executor that replaces a killed worker, for which the base class would wait forever."""

    def run(self, watch: Callable[[], None] = lambda: None) -> None:
        """Run the tasks, in this process if there is one worker, and otherwise calling `watch` regularly.

        `watch` is called twice a second. A task whose process dies stays incomplete.
        """
        if self.workers == 1:
            self._take_tasks()
            return
        context, spare = multiprocessing.get_context("spawn"), self.tasks
        running = [context.Process(target=self._work) for _ in range(self.workers)]
        try:
            for process in running:
                process.start()
            while running:
                wait([process.sentinel for process in running], timeout=0.5)
                ended = [process for process in running if process.exitcode is not None]
                watch()
                for process in ended:
                    running.remove(process)
                    if process.exitcode and spare:
                        spare -= 1
                        running.append(context.Process(target=self._work))
                        running[-1].start()
        finally:
            for process in running:
                if process.is_alive():
                    process.terminate()
                    process.join()

    def _work(self) -> None:
        follow_parent()
        self._take_tasks()

    def _take_tasks(self) -> None:
        """Claim and run tasks. Creating a task's file claims it, so a killed worker holds no lock."""
        for rank in self.get_incomplete_ranks():
            try:
                Path(self.logging_dir.path, f"taken-{rank}").touch(exist_ok=False)
            except FileExistsError:
                continue
            self._run_for_rank(rank)
