"""Describe each field of a config dataclass as a key, with its type, default and explanation."""

import json
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, fields, is_dataclass
from math import inf
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic_core import to_jsonable_python

from manual.comments import explanations

TYPE_NAMES = {int: "integer", float: "number", bool: "boolean", str: "string", Path: "path", NoneType: "null"}
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


@dataclass(frozen=True)
class Key:
    name: str  # with the names of its groups, as in trainer.max_steps
    explanation: str
    type: str = ""  # empty for a group, whose own keys follow it
    default: str | None = None  # None if the key is required

    def markdown(self) -> str:
        default = "required" if self.default is None else f"default `{self.default}`"
        return f"- **`{self.name}`** ({self.type}; {default})<br>{self.explanation}"


def keys_of(schema: type, prefix: str = "", **groups: type) -> Iterator[Key]:
    """Yield the keys of `schema`, and then each nested group. `groups` gives schemas for untyped fields."""
    hints, texts = get_type_hints(schema, include_extras=True), explanations(schema)
    nested: list[Key] = []
    for field in fields(schema):
        name, text = prefix + field.name, texts.get(field.name, "")
        hint: Any = groups.get(field.name, hints[field.name])
        if is_dataclass(hint) and isinstance(hint, type):
            nested += [Key(name, text), *keys_of(hint, f"{name}.")]
            continue
        default = field.default if field.default_factory is MISSING else field.default_factory()
        yield Key(name, text, describe(hint), None if default is MISSING else as_typed(default))
    yield from nested


def as_typed(value: Any) -> str:
    """Write a value as it is typed on the command line."""
    value = to_jsonable_python(value)
    if isinstance(value, list):
        return f"[{','.join(map(as_typed, value))}]"
    return value if isinstance(value, str) and value else json.dumps(value)


def describe(hint: Any, plural: bool = False) -> str:
    """Name a type in words, with its bounds."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return f"{describe(arguments[0], plural)} {' and '.join(_bounds(arguments[1:]))}".strip()
    if origin in (Literal, Union, UnionType):
        *others, last = _choices(hint, plural)
        return f"{', '.join(others)} or {last}" if others else last
    if origin is tuple and arguments[-1] is not ...:
        return f"list of {len(arguments)} {describe(arguments[0], plural=True)}"
    if origin in (tuple, list):
        return f"list of {describe(arguments[0], plural=True)}"
    name = "mapping" if origin is dict or is_dataclass(hint) else TYPE_NAMES.get(hint, "name")
    return f"{name}s" if plural else name


def _choices(hint: Any, plural: bool) -> list[str]:
    if get_origin(hint) is Literal:
        return [f"`{value}`" for value in get_args(hint)]
    if get_origin(hint) in (Union, UnionType):
        return [choice for member in get_args(hint) for choice in _choices(member, plural)]
    return [describe(hint, plural)]


def _bounds(constraints: Any) -> Iterator[str]:
    for constraint in constraints:
        yield from _bounds(getattr(constraint, "metadata", ()))  # pydantic's Field wraps its constraints
        for name, sign in BOUNDS.items():
            if (bound := getattr(constraint, name, inf)) != inf:
                yield f"{sign} {bound:g}"
