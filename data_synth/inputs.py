"""The files that `inputs=` names."""

import logging
import os
from collections.abc import Collection
from pathlib import Path

from data_synth.dataset import MANIFEST
from ucr.document.pages import natural_order
from ucr.errors import InputError

log = logging.getLogger(__name__)


def find_files(inputs: Path | list[Path], suffixes: Collection[str], kind: str) -> list[tuple[Path, str]]:
    """Each file with its name below its input. Folders are searched in natural order, to any depth."""
    found: dict[Path, tuple[Path, str]] = {}
    others = []
    for root in inputs if isinstance(inputs, list) else [inputs]:
        if not (root := root.expanduser()).exists():
            raise InputError(f"{root}: no such file or folder; check inputs=")
        if root.is_file():
            found.setdefault(root.resolve(), (root, root.name))
        for folder, folders, files in os.walk(root, onerror=None if root.is_file() else _refuse):
            here = Path(folder)
            kept = (here / name for name in folders if not name.startswith("."))
            folders[:] = [p.name for p in sorted(kept, key=natural_order) if not (p / MANIFEST).exists()]
            for path in sorted(
                (here / name for name in files if not name.startswith(".")), key=natural_order
            ):
                # Arrow refuses the surrogates that stand for a name's undecodable bytes.
                name = path.relative_to(root).as_posix().encode(errors="replace").decode()
                if path.suffix.lower() in suffixes:
                    found.setdefault(path.resolve(), (path, name))
                else:
                    others.append(name)
    if not found:
        raise InputError(f"inputs={inputs} holds no {kind}; name a folder that does")
    if others:
        log.info(f"passed over {len(others):,} files that are not {kind}, such as {others[0]}")
    return list(found.values())


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}; make it readable, or move it out of inputs=")
