"""From plain mappings (YAML, JSON, Hydra) to frozen dataclasses, with errors that name the key."""

import json
import os
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ucr.errors import InputError

if TYPE_CHECKING:
    from pydantic import ValidationError

T = TypeVar("T")

# In the wheel, the configs lie inside this package, so that no user's own `configs` is shadowed.
_PACKAGE = Path(__file__).resolve().parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def build(schema: type[T], values: Any, source: str | Path) -> T:
    """Check `values` against the dataclass `schema`. A `~` in any path is expanded.

    `source` says where the values came from.
    """
    from pydantic import TypeAdapter, ValidationError  # not above, which would slow `ucr --help`

    try:
        return _expanded(TypeAdapter(schema).validate_python(values, extra="forbid"))
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(map(str, error["loc"]))
        if error["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
            problem = f"unknown key '{key}'; remove it or check its spelling"
        elif error["type"] == "missing":
            problem = f"the key '{key}' is missing; add it"
        elif error["type"] == "value_error":
            problem = str(error["ctx"]["error"])
        elif key == "password":
            problem = "password must be text; put it in quotes"
        else:
            problem = f"{key}={error['input']!r}: {error['msg'][0].lower()}{error['msg'][1:]}"
        raise InputError(f"{source}: {problem}") from None


def _expanded(value: Any) -> Any:
    if isinstance(value, Path):
        return Path(os.path.expanduser(value))  # noqa: PTH111 (a file named ~x must not raise)
    if type(value) in (list, tuple):
        return type(value)(map(_expanded, value))
    if is_dataclass(value):
        for field in fields(value):
            object.__setattr__(value, field.name, _expanded(getattr(value, field.name)))
    return value


def field_error(errors: "ValidationError") -> str:
    """Describe what is wrong with a record of a user's JSON file, naming the path of its field."""
    error = errors.errors()[0]
    # A union's error is located in the name of a type, which is no part of the file.
    parts = [
        p
        for p in error["loc"]
        if isinstance(p, int) or (p.isidentifier() and p not in ("int", "str", "float"))
    ]
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")
    if error["type"] == "missing":
        return f"{field} is missing; add it"
    if error["type"] == "value_error":
        return f"{field}{': ' * bool(field)}{error['ctx']['error']}"
    wanted = "should be an object" if error["type"] == "model_type" else error["msg"].partition(" ")[2]
    return (
        f"{field or 'it'} {wanted}, but is {json.dumps(error['input'], ensure_ascii=False, default=repr):.60}"
    )
