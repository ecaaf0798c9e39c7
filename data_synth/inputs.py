"""The files that `inputs=` names, with names that do not depend on where the folder lies."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ucr.document.readers.images import natural_order
from ucr.errors import InputError


class File(NamedTuple):
    path: Path
    name: str  # from the input's own name on, as in papers/a.pdf
    named: bool  # in inputs=, rather than found in a folder


def find_files(inputs: Path | list[Path], out: Path) -> list[File]:
    """In natural order and each once, files before folders. Hidden files are left out, and so is `out`."""
    seen = {out.resolve()}
    files: list[File] = []

    def visit(path: Path, name: str, named: bool = False) -> Iterator[File]:
        if (real := Path(os.path.realpath(path))) in seen:
            return
        seen.add(real)
        try:
            entries = sorted(path.iterdir(), key=lambda entry: (entry.is_dir(), natural_order(entry)))
        except OSError:  # a file, or a folder that is closed to us, which reading it will report
            yield File(path, printable(name), named)
            return
        for entry in entries:
            if not entry.name.startswith(".") and entry.name != "__MACOSX":
                yield from visit(entry, f"{name}/{entry.name}")

    for given in inputs if isinstance(inputs, list) else [inputs]:
        if not (path := given.expanduser()).exists():
            raise InputError(f"inputs={given}: no such file or folder; check the path")
        files += visit(path, Path(os.path.normpath(path.absolute())).name, named=True)
    return files


def printable(text: object) -> str:
    """A file's name may be in any encoding, and a data set holds only Unicode."""
    return str(text).encode(errors="backslashreplace").decode()
