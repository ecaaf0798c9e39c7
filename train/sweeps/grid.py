"""A sweep's factors: the keys that take several values, and the cells that crossing them gives."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from math import pi
from typing import Any, Literal

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, ValueType

from ucr.bounds import PositiveFloat
from ucr.errors import InputError
from ucr.runtime.arguments import quote_path
from ucr.settings import build

MOST_CELLS = 1000
LONGEST_NAME = 150  # of a cell, which names folders
BASE = "base"  # the one variant of a sweep that names none

Point = dict[str, Any]  # a value for each factor


@dataclass(frozen=True, kw_only=True)
class Range:
    """A range for W&B to draw values from, with W&B's own field names."""

    # The lowest value that may be drawn.
    min: int | float
    # The highest value that may be drawn.
    max: int | float
    # The distribution to draw from, by its name in W&B. With null, it is `int_uniform` if both ends are
    # integers, and `uniform` otherwise.
    distribution: (
        Literal["uniform", "int_uniform", "log_uniform_values", "q_uniform", "q_log_uniform_values"] | None
    ) = None
    # The step of a distribution whose name starts with `q_`, which draws only multiples of it.
    q: PositiveFloat | None = None

    def __post_init__(self) -> None:
        kind = self.distribution or ""
        if not self.min < self.max:
            raise InputError(f"min={self.min} must be below max={self.max}")
        if "log" in kind and self.min <= 0:
            raise InputError(f"{kind} needs a min above 0")
        if self.q and not kind.startswith("q_"):
            raise InputError("q needs the distribution q_uniform or q_log_uniform_values")

    def examples(self) -> list[float]:
        """Return both ends and, for a continuous range, a fraction that an integer key will refuse."""
        if self.distribution is None:
            is_whole = isinstance(self.min, int) and isinstance(self.max, int)
        else:
            is_whole = self.distribution == "int_uniform" or self.distribution.startswith("q_")
        return [self.min, self.max] + ([] if is_whole else [self.min + (self.max - self.min) / pi])


Factors = dict[str, list[Any] | Range]


@dataclass(frozen=True)
class Cell:
    """A variant at one point of the grid, which is one row of the report."""

    variant: str
    point: Point

    def overrides(self) -> list[str]:
        return [f"{key}={_as_text(value)}" for key, value in self.point.items()]

    def name(self, keys: Sequence[str] | None = None) -> str:
        """Return a name such as `srswa-top_k_4-window_32`, from the factors in `keys` or from all of them."""
        ends = {key: key.lstrip("+").rpartition(".")[2] for key in self.point}
        words = [] if self.variant == BASE else [self.variant]
        for key in sorted(self.point if keys is None else keys):
            is_ambiguous = list(ends.values()).count(ends[key]) > 1
            word = key.lstrip("+") if is_ambiguous else ends[key]
            words.append(f"{word}_{_shortened(_as_text(self.point[key]), 24)}")
        return _shortened("-".join(words), LONGEST_NAME) if self.point and words else self.variant


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_override(argument: str) -> bool:
    return argument.startswith("~") or ("=" in argument and not argument.startswith("-"))


def parse(override: str) -> Override:
    return OverridesParser.create().parse_overrides([quote_path(override, sweeps=True)])[0]


def values_of(override: str) -> list[Any] | dict[str, Any] | None:
    """Return the values of `a,b,c`, `range(...)` or `interval(...)` in a sweep file's form.

    A single value gives None.
    """
    parsed = parse(override)
    if not parsed.is_sweep_override():
        return None
    if parsed.is_interval_sweep():
        span: Any = parsed.value()
        ends = {"min": span.start, "max": span.end}
        if "log" not in span.tags:
            return ends
        is_whole = isinstance(span.start, int)
        return ends | {"distribution": "q_log_uniform_values" if is_whole else "log_uniform_values"}
    if parsed.value_type == ValueType.GLOB_CHOICE_SWEEP:
        raise InputError(f"{override}: list the values, with commas between")
    return _plain(list(islice(parsed.sweep_iterator(), MOST_CELLS + 1)))


def read_factors(grid: Mapping[str, Any]) -> Factors:
    factors: Factors = {}
    for key, values in grid.items():
        if isinstance(values, dict) and values.keys() & {"min", "max"}:
            factors[key] = build(Range, values, key)
        elif not isinstance(values, list) or not values:
            raise InputError(
                f"sweep.grid: {key} needs a list of values, or a min and a max, as in "
                "`attention.window: [32, 64]`"
            )
        elif len({_as_text(value) for value in values}) < len(values):
            raise InputError(f"{key} has a value twice; give each once")
        else:
            factors[key] = values
    return factors


def probes(factors: Factors) -> list[Point]:
    """Return points that cover each listed value and a few from each range, to check a search in advance."""
    values = {key: x.examples() if isinstance(x, Range) else x for key, x in factors.items()}
    first = {key: x[0] for key, x in values.items()}
    return [first, *(first | {key: value} for key, x in values.items() for value in x[1:])]


def refuse_shared_folder(arguments: Sequence[str]) -> None:
    """Refuse a plain --multirun whose runs would share a folder, which is named by experiment and rule."""
    overrides = list(filter(is_override, arguments))
    varied = [key_of(x) for x in overrides if "," in x and values_of(x)]
    # Each of these lets the user give the runs folders of their own, or needs no folder.
    ways_out = ("${", "--config-", "-cd", "-cp", "dry_run=")
    if "out" in varied or any(way in argument for way in ways_out for argument in arguments):
        return
    naming = () if "out" in map(key_of, overrides) else ("attention", "exp", "name")
    if keys := [key for key in varied if key not in naming]:
        raise InputError(
            f"the runs for each {keys[0]} would share a folder; give the same keys to `ucr sweep`, "
            "which trains, evaluates and plots a grid"
        )


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(x) for x in value]
    if isinstance(value, dict):
        return {key: _plain(x) for key, x in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def _as_text(value: Any) -> str:
    """Write a value in Hydra's grammar. 2.0 is written as 2, since W&B may return either for the other."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, list):
        return f"[{','.join(map(_as_text, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_text(x)}" for key, x in sorted(value.items())) + "}"
    if not isinstance(value, str):
        return repr(value).removesuffix(".0")
    is_word = re.fullmatch(r"(?!(true|false|null|inf|nan)$)[a-z][\w-]*", value, re.IGNORECASE | re.ASCII)
    return value if is_word else QuotedString(value, Quote.single).with_quotes()


def _shortened(text: str, length: int) -> str:
    """Make text safe for a path and an override. If it had to change, append a digest to keep it distinct."""
    safe = re.sub(r"[^\w.-]+", "_", text, flags=re.ASCII)
    if safe == text and len(text) <= length:
        return text
    return f"{safe.strip('_.-')[7 - length :]}_{sha256(text.encode()).hexdigest()[:6]}"
