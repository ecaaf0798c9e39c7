"""Reading, locking and writing files. Writes are atomic: a reader or a killed run never sees a part."""

import errno
import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from ucr.errors import InputError

log = logging.getLogger(__name__)


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot create this folder ({error.strerror}); choose another") from None
    return path


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the place when a write fails for lack of room, since the system's error does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise no_room(path, os.strerror(error.errno)) from None


def no_room(path: Path, cause: object) -> InputError:
    return InputError(f"{path}: cannot be written ({cause}); make room there, and run the same command again")


@contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a file name that takes the place of `path` if the block ends without an error."""
    partial = make_folder(path.parent) / f".{uuid4().hex}.partial{path.suffix}"
    try:
        with writing(path):
            yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def lock_folder(path: Path, name: str = ".lock", shown: Path | None = None) -> Iterator[None]:
    """Keep a second launch out of a folder. The lock ends with the process, however that ends."""
    from filelock import FileLock, Timeout  # not above, which would slow `ucr --help`

    lock = FileLock(make_folder(path) / name, timeout=0, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another launch is working in {shown or path}; stop it, or choose another folder"
        ) from None
    except OSError as error:
        log.warning("%s cannot be locked (%s), so launch only one run in it", path, error)
    try:
        yield
    finally:
        with suppress(OSError):
            (path / name).unlink()
        lock.release()


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def digest_files(paths: Iterable[Path]) -> str:
    """Return the SHA-256 of the files' bytes, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def write_text(path: Path, text: str) -> None:
    with replace_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    write_text(path, text.encode(errors="backslashreplace").decode())  # a file's name need not be Unicode


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}); restore the file") from None
    if not isinstance(value, dict):
        raise InputError(f"{path}: expected a JSON object; restore the file")
    return value
