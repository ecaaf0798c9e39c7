"""Checking the keys of a vision tower's config, since transformers silently accepts unknown ones."""

from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from transformers import PreTrainedConfig

from ucr.errors import InputError


def check_keys(given: dict[str, Any], config: PreTrainedConfig, where: str) -> None:
    """Raise InputError if `given`, from which `config` was built, has an unknown or misspelt key."""
    known = {field.name for field in fields(config)} | {*config.attribute_map}
    # What transformers wrote has a model_type, and harmless keys of its other versions and of the processor.
    has_leftovers = "model_type" in given
    for key, value in given.items():
        if key not in known:
            if meant := get_close_matches(key, known - given.keys(), n=1, cutoff=0.85):
                raise InputError(f"config.json: unknown key '{where}.{key}'; did you mean {meant[0]}?")
            if not has_leftovers:
                raise InputError(f"config.json: unknown key '{where}.{key}'; remove it or check its spelling")
        if isinstance(value, dict) and isinstance(inner := getattr(config, key, None), PreTrainedConfig):
            check_keys(value, inner, f"{where}.{key}")
