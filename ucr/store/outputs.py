"""The files of one result, and the one rule by which ucr replaces them.

Beside a result lies a hidden record: its origin (whatever it was made from), and the SHA-256 of each file as
it was written. A file is removed or replaced only if the record has its digest. Any other file is the user's.
"""

import logging
import shutil
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from ucr.errors import InputError
from ucr.settings import build
from ucr.store.files import (
    digest_files,
    lock_folder,
    make_folder,
    read_json,
    remove_if_empty,
    write_json,
    writing,
)

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SUFFIX = ".ucr"  # the suffix of a record; its lock and staging folder add one character

Origin = dict[str, Any]


class Outputs:
    """The files of one result. Results that share a folder each have a `name`.

    A result that an earlier release wrote has no record, so none of its files is known to be unchanged.
    `unrecorded` are their glob patterns. They are moved aside when the result is replaced.
    """

    def __init__(self, folder: Path, name: str = "", *, unrecorded: Iterable[str] = ()) -> None:
        self.folder, self._unrecorded = folder, tuple(unrecorded)
        self._record = folder / (f".{name}{SUFFIX}" if name else SUFFIX)
        self._read_record()

    @property
    def has_record(self) -> bool:
        return self._record.exists()

    def edited(self, trusted: Container[str] = ()) -> list[str]:
        """List the files that are no longer as they were written. Those that are `trusted` are not read."""
        vouched_for = (name for name, digests in self.digests.items() if digests and name not in trusted)
        return [name for name in vouched_for if self._exists(name) and not self._is_unchanged(name)]

    def is_current(self, origin: Origin) -> bool:
        """Whether the result was made from `origin`, and still has all its files."""
        return self.origin == origin and all(map(self._exists, self.digests))

    def check(self, origin: Origin | None = None, trusted: Container[str] = ()) -> None:
        """Refuse a new result where the user has edited the old one. Call this before any long work."""
        if not self._has_origin(origin) and (edited := self.edited(trusted)):
            raise InputError(
                f"{self.folder / edited[0]} was changed after ucr wrote it, and would be replaced; "
                "move or delete it, or choose another folder"
            )

    def check_folder(self, marker: str, kind: str, allowed: Iterable[str] = ()) -> None:
        """Refuse a folder that holds anything but such a result, for results that need their own.

        `marker` is a file that every such result has.
        """
        if not self.folder.exists() or (self.folder / marker).is_file() or marker in self.digests:
            return
        if self.has_record and not self.digests:  # the result was removed, and the user's files were left
            return
        own = {f"{self._record.name}{end}" for end in ("", "~", "!")} | {*allowed}
        if not self.folder.is_dir() or any(entry.name not in own for entry in self.folder.iterdir()):
            raise InputError(f"{self.folder} exists and is not {kind}; name a new or empty folder")

    @contextmanager
    def write(
        self,
        origin: Origin | None = None,
        keep: Callable[[str], bool] = lambda _: False,
        placed: Mapping[str, str] | None = None,
    ) -> Iterator[Path]:
        """Yield an empty folder, whose files become the result if the block ends without an error.

        Files that `keep` chooses stay as they are. So do edited ones, if the origin is the same.
        `placed` has the digests of files that the block has put in the folder itself, to spare reading them.
        """
        is_new, staging = not self.folder.exists(), self.folder / f"{self._record.name}~"
        try:
            with lock_folder(self.folder, f"{self._record.name}!"), writing(self.folder):
                shutil.rmtree(staging, ignore_errors=True)  # of a launch that was killed
                try:
                    yield make_folder(staging)
                    self._commit(staging, origin, keep, placed or {})
                finally:
                    shutil.rmtree(staging, ignore_errors=True)
        finally:
            if is_new:
                remove_if_empty(self.folder)

    def remove(self) -> None:
        if self.folder.is_dir():
            with self.write():
                pass
            if list(self.folder.iterdir()) == [self._record]:
                self._record.unlink()
                self.folder.rmdir()

    def date(self, origin: Origin) -> None:
        """Give a result that has no record an origin. Nothing vouches for its files, as before."""
        if not self.has_record and (names := self._recorded_or_not()):
            self._write_record(origin, {name: [] for name in names})

    def set_aside(self, target: Path | None = None) -> Path:
        """Move the whole result, with its record, by default into a new folder inside its own."""
        target = self._move([*self._recorded_or_not(), self._record.name], target)
        self._read_record()
        return target

    def _read_record(self) -> None:
        self.origin: Origin | None = None
        self.digests: dict[str, list[str]] = {}  # none if it is unknown, and two while it is being replaced
        with suppress(InputError):  # without a sound record, every file counts as the user's
            record = read_json(self._record)
            if record.get("format_version") == FORMAT_VERSION:
                files = build(dict[str, list[str]], record.get("files"), self._record)
                # A folder may come from someone else, so its record must not reach outside it.
                self.digests = {name: x for name, x in files.items() if _is_inside(name)}
                self.origin = record["origin"] if isinstance(record.get("origin"), dict) else None

    def _write_record(self, origin: Origin | None, digests: dict[str, list[str]]) -> None:
        files = dict(sorted(digests.items()))
        write_json(self._record, {"format_version": FORMAT_VERSION, "origin": origin, "files": files})
        self.origin, self.digests = origin, files

    def _commit(
        self, staging: Path, origin: Origin | None, keep: Callable[[str], bool], placed: Mapping[str, str]
    ) -> None:
        """Replace the old files with the staged ones.

        All old files go before any new one comes, so a kill leaves part of a result and never a mix.
        """
        if self.has_record:
            self._read_record()  # another launch may have written it before this one got the lock
        new = {path.relative_to(staging).as_posix(): digest_files([path]) for path in _files_in(staging)}
        kept, outdated, in_the_way = set(), [], []
        for name in filter(self._exists, dict.fromkeys([*self._recorded_or_not(), *new])):
            if name not in new and (name in placed or keep(name)):
                kept.add(name)
            elif (digest := self._digest(name)) == new.get(name):
                (staging / name).unlink()
            elif keep(name):
                kept.add(name)
            elif digest in self.digests.get(name, ()):
                outdated.append(name)
            elif self._has_origin(origin):
                kept.add(name)
                log.info("%s is not as ucr wrote it, and is kept as it is", self.folder / name)
            else:
                in_the_way.append(name)

        final = {name: [digest] for name, digest in new.items() if name not in kept}
        final |= {name: self.digests.get(name, []) for name in kept}
        final |= {name: [digest] for name, digest in placed.items()}
        if in_the_way:
            target = self._move(in_the_way)
            log.warning("%s may not be as ucr wrote it, so the old files are in %s", in_the_way[0], target)
        both = {name: [*self.digests.get(name, []), *final.get(name, [])] for name in [*outdated, *final]}
        self._write_record(None, both)
        for name in outdated:
            (self.folder / name).unlink()
            self._remove_empty_parents(name)
        for name in new.keys() - kept:
            if (staging / name).exists():
                shutil.move(staging / name, make_folder((self.folder / name).parent))
        self._write_record(origin, final)

    def _move(self, names: list[str], target: Path | None = None) -> Path:
        numbered = (self.folder / f"replaced-{number}" for number in count(1))
        target = target or next(path for path in numbered if not path.exists())
        for name in filter(self._exists, names):
            shutil.move(self.folder / name, make_folder((target / name).parent))
            self._remove_empty_parents(name)
        return target

    def _remove_empty_parents(self, name: str) -> None:
        for parent in Path(name).parents[:-1]:
            remove_if_empty(self.folder / parent)

    def _recorded_or_not(self) -> list[str]:
        if self.has_record:
            return list(self.digests)
        found = (path for pattern in self._unrecorded for path in self.folder.glob(pattern))
        return [*self.digests, *(path.relative_to(self.folder).as_posix() for path in found)]

    def _has_origin(self, origin: Origin | None) -> bool:
        return origin is not None and origin == self.origin

    def _exists(self, name: str) -> bool:
        return (self.folder / name).exists() or (self.folder / name).is_symlink()

    def _is_unchanged(self, name: str) -> bool:
        return self._digest(name) in self.digests[name]

    def _digest(self, name: str) -> str:
        """Return a file's digest, or "" for a link or a folder, which ucr never writes in its place."""
        path = self.folder / name
        return digest_files([path]) if path.is_file() and not path.is_symlink() else ""


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _is_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts
