"""The benchmarks. A module here adds some through its `BENCHES`, which maps names to config dataclasses."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from eval.benches.suite import Bench, Case, Occasion, Suite

__all__ = ["BENCHES", "Bench", "Case", "Occasion", "Suite"]

BENCHES: dict[str, Any] = {}
for _module in iter_modules(__path__):
    BENCHES |= getattr(import_module(f"{__name__}.{_module.name}"), "BENCHES", {})
