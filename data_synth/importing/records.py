"""The records of a JSON or JSONL file, and errors that name the file, the record and the field."""

import json
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from PIL.Image import Image
from pydantic import BaseModel, ValidationError

from data_synth.inputs import File, printable
from data_synth.label.files import content_id, file_row
from data_synth.label.results import Labels
from data_synth.rows import Dropped, PageRow
from ucr.document import read_pages
from ucr.errors import InputError
from ucr.settings import field_error

M = TypeVar("M", bound=BaseModel)


class Record(NamedTuple):
    file: File
    place: str  # the file's name, with "line 3" or "record 3"
    value: Any
    images: Path | None  # the folder that the user named

    def locate(self, field: str, written: str, keep: int | None = None) -> Path:
        """The file that `field` names. If it has moved, `keep` is how many of its last parts must agree."""
        parts = PurePosixPath(written.strip().replace("\\", "/")).parts
        home = self.file.path.parent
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


class Draft(NamedTuple):
    """A page that has been checked, and waits for a worker to decode its image."""

    place: str
    path: Path
    page: int | None  # of that file; None if it must have only one
    labels: Callable[[Image], Labels]
    source: str
    labeller: str
    document: str | None = None  # by default the content of the file
    number: int = 1


def finish(draft: Draft | Dropped) -> PageRow | Dropped:
    if isinstance(draft, Dropped):
        return draft
    try:
        pages = read_pages(draft.path, pages=[draft.page] if draft.page else None)
        if len(pages) > 1:
            raise InputError(f"{draft.path} has {len(pages)} pages; add the field that says which one it is")
        image, document = pages[0], draft.document or content_id(draft.path)
        return file_row(
            draft.path, image, draft.labels(image), draft.source, draft.labeller, document, draft.number
        )
    except InputError as error:
        return refuse(draft.place, error, "page not imported")


def crashed(draft: Draft | Dropped) -> Dropped:
    if isinstance(draft, Dropped):
        return draft
    return refuse(
        draft.place, f"the process that read {draft.path} died; check the file", "page not imported"
    )


def refuse(place: str, problem: object, reason: str = "invalid record") -> Dropped:
    return Dropped(place, reason, printable(f"{place}: {problem}"), failed=True)


def read_records(file: File, images: Path | None) -> Iterator[Record | Dropped]:
    """JSONL is read a line at a time. A JSON file is one record, or a list of them."""
    empty = True
    try:
        for place, text in _texts(file):
            empty = False
            try:
                value = json.loads(text)
            except (ValueError, RecursionError) as error:
                yield refuse(place, f"not valid JSON ({_syntax(error, place == file.name)}); correct it")
                continue
            if not isinstance(value, list):
                yield Record(file, place, value, images)
                continue
            empty = not value
            for number, member in enumerate(value, start=1):
                yield Record(file, f"{place}: record {number}", member, images)
    except OSError as error:
        yield refuse(file.name, f"{error.strerror}; check the path and its permissions", "unreadable file")
    except UnicodeError:
        yield refuse(file.name, "its text is damaged; save it as UTF-8", "unreadable file")
    else:
        if empty:
            yield refuse(file.name, "it holds no record; copy or write it again", "unreadable file")


def _syntax(error: Exception, with_line: bool) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "it nests too deeply, or a number is too long"
    return (
        f"{error.msg.removesuffix(' at')} at "
        + f"line {error.lineno}, " * with_line
        + f"column {error.colno}"
    )


def _texts(file: File) -> Iterator[tuple[str, str]]:
    with file.path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    with file.path.open(encoding=encoding, errors="surrogateescape") as text:
        lines = ((number, line) for number, line in enumerate(text, start=1) if line.strip())
        head = [found for found in (next(lines, None), next(lines, None)) if found]
        if not head:
            return
        first = head[0][1].strip()
        is_named = file.path.suffix.lower() in (".jsonl", ".ndjson")
        if (
            not first.startswith("[")
            and first != "{"
            and (is_named or (len(head) > 1 and first.endswith("}")))
        ):
            # Files that were joined with `cat` have a byte order mark wherever one began.
            yield from (
                (f"{file.name}: line {n}", line.lstrip("\ufeff").strip()) for n, line in chain(head, lines)
            )
        else:
            text.seek(0)
            yield file.name, text.read()


def check(schema: type[M], value: Any) -> M:
    if field := _undecodable(value):
        raise InputError(f"{field.lstrip('.')} is not UTF-8; save the file as UTF-8")
    try:
        return schema.model_validate(value)
    except ValidationError as errors:
        raise InputError(field_error(errors)) from None


def _undecodable(value: Any) -> str | None:
    """The first field that holds bytes of another encoding."""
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
