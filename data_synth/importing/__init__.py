"""Importing labels that exist already: PaddleOCR's, a benchmark's, or Markdown."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """The task is imported on first use, so that a worker process does not wait for `datasets`."""
    if name not in ("Settings", "run"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.task"), name)
