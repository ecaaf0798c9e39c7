"""Reading, locking and writing files. Writes are atomic: a reader or a killed run never sees a part."""

import hashlib
import json
import logging
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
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
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a file name that takes the place of `path` if the block ends without an error."""
    partial = make_folder(path.parent) / f".{uuid4().hex}.partial{path.suffix}"
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def lock_folder(path: Path) -> Iterator[None]:
    """Keep a second launch out of a folder. The lock ends with the process, however that ends."""
    with (make_folder(path) / ".lock").open("w") as file, ExitStack() as held:
        try:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a forked child may keep the file open
        except BlockingIOError:
            raise InputError(
                f"another launch is working in {path}; stop it, or choose another folder"
            ) from None
        except (ImportError, OSError) as error:
            log.warning("%s cannot be locked (%s), so launch only one run in it", path, error)
        yield


def digest_files(paths: Iterable[Path]) -> str:
    """SHA-256 of the files' bytes, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def write_text(path: Path, text: str) -> None:
    with replace_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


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


@contextmanager
def replace_folder(path: Path, stale: str = "") -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if the block ends without an error.

    What else the old folder holds is the user's and is carried over, unless its name matches `stale`.
    """
    path = path.resolve()
    if Path.cwd().is_relative_to(path):
        raise InputError(f"{path} holds the working directory, and cannot be replaced; name another folder")
    partial, old = (path.with_name(f".{path.name}.{end}") for end in ("partial", f"{uuid4().hex}.old"))
    shutil.rmtree(partial, ignore_errors=True)
    try:
        yield make_folder(partial)
        make_folder(path).rename(old)
        partial.rename(path)
        for entry in list(old.iterdir()):
            if not (path / entry.name).exists() and not re.fullmatch(stale, entry.name):
                entry.rename(path / entry.name)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
