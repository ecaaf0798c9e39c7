"""The private folder through which a launch hands tasks to other processes, and hears back from them."""

import os
import pickle
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loguru import logger

from data_synth.jobs.tasks import Stage, Task
from ucr.errors import InputError
from ucr.store.files import make_folder, write_text

logger.disable("datatrove")  # ucr reports progress and errors itself

REPORT_SECONDS = 2


@dataclass(frozen=True)
class Board:
    """A folder of tasks and their progress, which is also datatrove's `logging_dir`.

    It holds pickles, so nobody else may write to it.
    """

    folder: Path

    def post(self, stage: Stage, tasks: Sequence[Task]) -> None:
        for name in ("tasks", "progress", "errors", "completions"):
            make_folder(self.folder / name)
        for rank, task in enumerate(tasks):
            (self.folder / "tasks" / str(rank)).write_bytes(pickle.dumps((stage, task)))

    def step(self, processes: int, _data: None, rank: int, _world_size: int) -> None:
        """Run a task that was posted. With `processes` given, this is a step of a datatrove pipeline."""
        stage, task = pickle.loads((self.folder / "tasks" / str(rank)).read_bytes())
        progress, done, reported = self.folder / "progress" / str(rank), 0, time.monotonic()

        def advance(size: int) -> None:
            nonlocal done, reported
            done += size
            if time.monotonic() > reported + REPORT_SECONDS:
                progress.write_text(str(done))
                reported = time.monotonic()

        results = stage.results(task.units, min(processes, len(task.units)))
        try:
            task.run(stage, results, advance)
        except (InputError, OSError) as error:
            write_text(self.folder / "errors" / str(rank), str(error))
            raise SystemExit(2) from None
        finally:
            results.close()
            progress.unlink(missing_ok=True)

    def check(self, tasks: Sequence[Task]) -> int:
        """Raise the error that a task has met, if any has. Return the size of all that is done."""
        if error := next((self.folder / "errors").glob("[0-9]*"), None):
            raise InputError(error.read_text(encoding="utf-8"))
        finished = {int(path.name) for path in (self.folder / "completions").iterdir()}
        done = sum(tasks[rank].size for rank in finished)
        for path in (self.folder / "progress").iterdir():
            with suppress(OSError, ValueError):  # it is being written, or its task has just ended
                done += 0 if int(path.name) in finished else int(path.read_text())
        return done


def private_folder(path: Path) -> Path:
    """Make a folder that only this user can write to, or refuse one that others can."""
    make_folder(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)
    is_owned = all(folder.lstat().st_uid == os.getuid() for folder in (path, path.parent))
    if not is_owned or path.stat().st_mode & 0o022:
        raise InputError(
            f"other users can change {path}, and tasks run what is in it; "
            "remove it, or set XDG_CACHE_HOME to a folder of your own"
        )
    return path
