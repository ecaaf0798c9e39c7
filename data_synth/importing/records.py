"""Read the records of a JSON or JSONL file, with errors that name the file, the record and the field."""

import json
from collections.abc import Iterator
from functools import lru_cache
from io import TextIOWrapper
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from data_synth.inputs import File, printable
from data_synth.locations import stamp
from data_synth.rows import Dropped
from ucr.errors import InputError
from ucr.settings import field_error

M = TypeVar("M", bound=BaseModel)

UNREADABLE = "unreadable file"


class Address(NamedTuple):
    """Where a record can be read again."""

    file: File
    line: int | None = None  # from 1, in JSONL
    offset: int = 0  # of that line, for `seek`
    member: int | None = None  # from 1, in a list

    @property
    def place(self) -> str:
        line = f": line {self.line}" if self.line else ""
        return self.file.name + line + (f": record {self.member}" if self.member else "")


class Record(NamedTuple):
    address: Address
    value: Any
    images: Path | None  # the folder that the user named

    def locate(self, field: str, written: str, keep: int | None = None) -> Path:
        """Find the file that `field` names. If it has moved, its last `keep` path parts must agree."""
        parts = PurePosixPath(written.strip().replace("\\", "/")).parts
        home = self.address.file.path.parent
        roots = [self.images] if self.images else [home, home / "images"]
        starts = range(max(len(parts) - keep, 0) + 1) if keep else [0]
        tried = [root.joinpath(*parts[start:]) for start in starts for root in roots]
        for path in [*tried, Path(*parts)] if keep else tried:
            try:
                if path.is_file():
                    return path
            except OSError:  # such as a name that is too long
                continue
        raise InputError(
            f"{field}: no file {written!r:.200} in {roots[0]}; correct it, or name its folder in images="
        )


def refuse(place: str, problem: object, reason: str = "invalid record") -> Dropped:
    return Dropped(place, reason, printable(f"{place}: {problem}"), failed=True)


def read_records(file: File, images: Path | None) -> Iterator[Record | Dropped]:
    """Yield a file's records. JSONL is read line by line, and JSON holds one record or a list of them."""
    empty = True
    try:
        for address, text in _texts(file):
            empty = False
            try:
                value = json.loads(text)
            except (ValueError, RecursionError) as error:
                yield refuse(
                    address.place, f"not valid JSON ({_syntax(error, not address.line)}); correct it"
                )
                continue
            if not isinstance(value, list):
                yield Record(address, value, images)
                continue
            empty = not value
            for number, member in enumerate(value, start=1):
                yield Record(address._replace(member=number), member, images)
    except OSError as error:
        yield refuse(file.name, f"{error.strerror or error}; check the path and its permissions", UNREADABLE)
    except UnicodeError:
        yield refuse(file.name, "its text is damaged; save it as UTF-8", UNREADABLE)
    else:
        if empty:
            yield refuse(file.name, "it holds no record; copy or write it again", UNREADABLE)


def read_again(address: Address, images: Path | None) -> Record:
    try:
        value = _value_at(address._replace(member=None), stamp(address.file.path))
        return Record(address, value[address.member - 1] if address.member else value, images)
    except (OSError, ValueError, LookupError):
        raise InputError("the file has changed since it was checked; import it again") from None


@lru_cache(maxsize=1)  # the many records of a JSON file are parsed at once
def _value_at(address: Address, _stamp: str) -> Any:
    with _open_text(address.file.path) as text:
        if not address.line:
            return json.loads(text.read())
        text.seek(address.offset)
        return json.loads(_bare(text.readline()))


def _syntax(error: Exception, with_line: bool) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "it nests too deeply, or a number is too long"
    return (
        f"{error.msg.removesuffix(' at')} at "
        + f"line {error.lineno}, " * with_line
        + f"column {error.colno}"
    )


def _texts(file: File) -> Iterator[tuple[Address, str]]:
    with _open_text(file.path) as text:
        lines = _lines(file, text)
        head = [found for found in (next(lines, None), next(lines, None)) if found]
        if not head:
            return
        first = head[0][1]
        is_named = file.path.suffix.lower() in (".jsonl", ".ndjson")
        has_lines = is_named or (len(head) > 1 and first.endswith("}"))
        if has_lines and not first.startswith("[") and first != "{":
            yield from chain(head, lines)
        else:
            text.seek(0)
            yield Address(file), text.read()


def _lines(file: File, text: TextIOWrapper) -> Iterator[tuple[Address, str]]:
    for number in count(1):
        offset = text.tell()
        if not (line := text.readline()):
            return
        if line := _bare(line):
            yield Address(file, number, offset), line


def _bare(line: str) -> str:
    """Strip a line of white space and byte order marks, which files joined with `cat` have in the middle."""
    return line.lstrip("\ufeff").strip()


def _open_text(path: Path) -> TextIOWrapper:
    raw = path.open("rb")
    encoding = json.detect_encoding(raw.read(4))
    raw.seek(0)
    return TextIOWrapper(raw, encoding, errors="surrogateescape")


def check(schema: type[M], value: Any) -> M:
    if field := _undecodable(value):
        raise InputError(f"{field.lstrip('.')} is not UTF-8; save the file as UTF-8")
    try:
        return schema.model_validate(value)
    except ValidationError as errors:
        raise InputError(field_error(errors)) from None


def _undecodable(value: Any) -> str | None:
    """Return the name of the first field that holds bytes of another encoding."""
    pending = [("", value)]
    while pending:
        field, value = pending.pop()
        if isinstance(value, str) and printable(value) != value:
            return field
        if isinstance(value, dict):
            pending += ((f"{field}.{key}", member) for key, member in reversed(value.items()))
        elif isinstance(value, list):
            pending += ((f"{field}[{i}]", m) for i, m in enumerate(value) if not isinstance(m, int | float))
    return None
