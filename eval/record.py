"""The record stored with a model's predictions. It says what made them, and so which can be reused."""

import logging
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from eval.inputs import Input
from ucr.document.results import has_superseded_markdown, read_result, result_files
from ucr.errors import InputError
from ucr.store.files import make_folder, read_json, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RECORD = "ucr-run.json"
ENDS = (".json", ".md")  # of a prediction's files
# Predictions are kept only while these stay the same.
_IDENTITY = ("model_sha256", "prompt", "decoding", "bench")


class _Record(BaseModel):
    format_version: int
    model: str
    model_sha256: str
    prompt: dict[str, Any]
    decoding: dict[str, Any]
    bench: dict[str, Any]
    inputs: dict[str, str]  # the checksum of each document's files


def read_record(folder: Path) -> dict[str, Any] | None:
    path = folder / RECORD
    if not path.exists():
        return None
    record = read_json(path)
    if record.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{path}: format version {record['format_version']} is unknown here; upgrade ucr")
    try:
        _Record.model_validate(record)
    except ValidationError as error:
        raise InputError(
            f"{path}: {error.errors()[0]['loc'][0]} is damaged; restore or delete the file"
        ) from None
    return record


def resume(folder: Path, run: dict[str, Any], inputs: Sequence[Input]) -> list[Input]:
    """Prepare `folder` for this run's predictions, and return the inputs that have none yet."""
    old = read_record(folder)
    known = old["inputs"] if old else {}
    changed = [key for key in _IDENTITY if old and old[key] != run[key]]
    digests = {source.name: source.digest() for source in inputs}
    to_rewrite = set()  # from their JSON, with no decoding
    for name in digests:
        result = read_result(folder, name)  # this refuses a file that is not from ucr
        if result and has_superseded_markdown(result, folder, name):
            to_rewrite.add(name)

    if old is None:
        generated = (path.stem for path in folder.glob("marathon-[0-9]*.json"))
        stale, reason = {*digests, *generated}, "have no record"
    elif changed:
        stale, reason = {*digests, *known}, f"differ in {' and '.join(changed).replace('_sha256', '')}"
    else:
        stale, reason = {name for name in digests if known.get(name) != digests[name]}, "are of other files"
    _set_aside(folder, stale, reason)
    kept = {name: digest for name, digest in known.items() if name not in stale}
    write_json(folder / RECORD, {"format_version": FORMAT_VERSION} | run | {"inputs": kept | digests})

    complete = {name for name in digests if all((folder / f"{name}{end}").exists() for end in ENDS)}
    return [x for x in inputs if x.name in to_rewrite or x.name not in complete]


def _set_aside(folder: Path, names: set[str], reason: str) -> None:
    """Move predictions that do not fit the run to another folder. They can take days, so none is deleted."""
    with_files = (name for name in sorted(names) if any((folder / f"{name}{end}").exists() for end in ENDS))
    found = [result_files(folder, name) for name in with_files]
    if not found:
        return
    aside = next(path for n in count(1) if not (path := folder.with_name(f"{folder.name}.{n}")).exists())
    make_folder(aside)
    if record := read_record(folder):
        write_json(aside / RECORD, record)
    for result in found:
        result.set_aside(aside)
    log.warning("earlier predictions %s, so they are made again; the old ones are in %s", reason, aside)
