"""The files that `inputs=` names, with names that do not depend on where the folder lies."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from data_synth.locations import is_remote
from ucr.document.readers.images import natural_order
from ucr.errors import InputError


class File(NamedTuple):
    path: Path  # or a remote path with the same methods, which other libraries cannot open by name
    name: str  # from the input's own name on, as in papers/a.pdf
    named: bool  # in inputs=, rather than found in a folder


def find_files(inputs: Path | list[Path], out: Path) -> list[File]:
    """List each file once, in natural order, files before folders. Hidden files and `out` are left out."""
    seen = {_real(out)}
    files: list[File] = []

    def visit(path: Path, name: str, named: bool = False) -> Iterator[File]:
        if (real := _real(path)) in seen:
            return
        seen.add(real)
        try:
            entries = sorted(path.iterdir(), key=lambda entry: (entry.is_dir(), natural_order(entry)))
        except OSError:  # a file, or an unreadable folder, which is reported when it is read
            yield File(path, printable(name), named)
            return
        for entry in entries:
            if not entry.name.startswith(".") and entry.name != "__MACOSX":
                yield from visit(entry, f"{name}/{entry.name}")

    for given in inputs if isinstance(inputs, list) else [inputs]:
        if not (path := given.expanduser()).exists():
            raise InputError(f"inputs={given}: no such file or folder; check the path")
        files += visit(path, Path(os.path.normpath(str(path.absolute()))).name, named=True)
    return files


def _real(path: Path) -> str:
    return str(path).rstrip("/") if is_remote(path) else os.path.realpath(path)


def printable(text: object) -> str:
    """Escape what is not valid Unicode. A file's name may be in any encoding, but a data set's may not."""
    return str(text).encode(errors="backslashreplace").decode()
