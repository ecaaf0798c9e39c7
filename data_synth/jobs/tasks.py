"""Tasks: groups of units of work whose outcome is stored as one. A job resumes and retries by task."""

import hashlib
import io
import json
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache, partial
from pathlib import Path
from typing import Any

import data_synth
import ucr
from data_synth.jobs.settings import Execution
from data_synth.locations import is_remote, refresh, stamp
from ucr.runtime.workers import in_order, listed

Work = Callable[[Any], Iterable[Any]]
Outcome = dict[str, Any]

# The keys that say how the work is run, or that are secret. The units stand for `inputs`.
INCIDENTAL = ("out", "workers", "executor", "task_pages", "slurm", "timeout", "password", "inputs")


@dataclass(frozen=True)
class Stage:
    """What the tasks of one step do. It is sent to other processes and machines, so it holds no secret."""

    title: str  # of the progress bar
    unit_name: str  # what the bar counts
    work: Work
    # Stores the results of a task's units, and describes them in JSON. `failed` says if any was a failure.
    keep: Callable[[Iterator[list[Any]]], Outcome]
    crashed: Work | None = None  # gives the result of a unit that kills its process

    def results(self, units: Iterable[Any], processes: int) -> Generator[list[Any], None, None]:
        crashed = self.crashed and partial(listed, self.crashed)
        return in_order(partial(listed, self.work), units, processes, crashed)


@dataclass(frozen=True)
class Task:
    units: Sequence[Any]
    sizes: Sequence[int]  # of the units, for the progress bar
    record: Path  # the file of its outcome, named by a hash of all that determines it

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def run(self, stage: Stage, results: Iterator[list[Any]], advance: Callable[[int], None]) -> None:
        """Take the results of this task's units from `results`, and store them."""

        def own() -> Iterator[list[Any]]:
            for size in self.sizes:
                yield next(results)
                advance(size)

        self.record.parent.mkdir(parents=True, exist_ok=True)
        outcome = stage.keep(own())
        self.record.write_text(json.dumps(outcome))

    def outcome(self) -> Outcome | None:
        """Return None unless the task has finished. A record that a kill cut short is not valid JSON."""
        refresh(self.record.parent)
        try:
            return json.loads(self.record.read_bytes())
        except (FileNotFoundError, ValueError):
            return None


def plan(
    stage: Stage,
    units: Iterable[Any],
    folder: Path,
    limit: int,
    size: Callable[[Any], int],
    continues: Callable[[Any, Any], bool] | None = None,
) -> list[Task]:
    """Cut the units into tasks of about `limit`, but never where one unit `continues` into the next."""
    groups: list[list[Any]] = []
    total = limit
    for unit in units:
        if total >= limit and not (groups and continues and continues(groups[-1][-1], unit)):
            groups.append([])
            total = 0
        groups[-1].append(unit)
        total += size(unit)
    shared = _code_digest() + fingerprint((stage.work, stage.keep))
    names = [fingerprint((shared, index, group)) for index, group in enumerate(groups)]
    return [
        Task(group, list(map(size, group)), folder / f"{name}.json")
        for group, name in zip(groups, names, strict=True)
    ]


def fingerprint(value: object) -> str:
    """Hash a value together with the state of each file that it names."""
    buffer = io.BytesIO()
    pickler = _Stamper(buffer, protocol=5)
    pickler.fast = True  # or the bytes would depend on which equal objects are the same object
    pickler.state = cache(_state)
    pickler.dump(value)
    return hashlib.sha256(buffer.getvalue()).hexdigest()[:20]


class _Stamper(pickle.Pickler):
    """A pickler that only walks a value for hashing. Nothing that it writes is ever loaded."""

    state: Callable[[Path], list[str]]

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Path) or is_remote(value):
            return list, (self.state(value),)  # type: ignore[arg-type]
        if isinstance(value, Execution):
            return list, ([getattr(value, x.name) for x in fields(value) if x.name not in INCIDENTAL],)
        return NotImplemented


def _state(path: Path) -> list[str]:
    """Return a file's path and stamp. A folder counts only by its name, since it may hold `out`."""
    with suppress(OSError):  # it is unreadable, which is reported when it is read
        if path.is_file():
            return [str(path), stamp(path)]
    return [path.name]


@cache
def _code_digest() -> str:
    """Hash ucr's source. Other code may make other rows, and a checkout changes without a new version."""
    digest = hashlib.sha256()
    for package in (data_synth, ucr):
        for path in sorted(Path(package.__path__[0]).rglob("*")):
            if path.suffix in (".py", ".typ"):
                digest.update(path.read_bytes())
    return digest.hexdigest()
