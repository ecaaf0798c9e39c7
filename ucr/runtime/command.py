"""Launching a Hydra command."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import hydra
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic_core import to_jsonable_python
from yaml import YAMLError

from ucr.attention.rules import load_for_command
from ucr.console import show_error, show_logs
from ucr.errors import InputError
from ucr.runtime import ranks
from ucr.runtime.arguments import as_overrides, check_config_files
from ucr.settings import CONFIGS, build

T = TypeVar("T")

BAD_INPUT = (InputError, OSError, HydraException, OmegaConfBaseException, YAMLError, UnicodeError)


def run(name: str, schema: type[T], job: Callable[[T], int | None]) -> None:
    """Compose `configs/<name>.yaml`, hand it to `job` as a `schema`, and exit with its code."""
    sys.exit(launch(name, sys.argv[1:], lambda config: job(checked(schema, config, name))))


def register_defaults(
    schema: type,
    config_name: str,
    *,
    without: Collection[str] = (),
    group: str | None = None,
    **fixed: Any,
) -> None:
    """Give Hydra a dataclass's defaults as a config, so that no YAML file repeats them."""
    node = {key: value for key, value in default_values(schema).items() if key not in without}
    ConfigStore.instance().store(config_name, node | fixed, group=group)


def default_values(schema: Any) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for field in fields(schema):
        if is_dataclass(field.type):
            defaults[field.name] = default_values(field.type)
        elif field.default_factory is not MISSING:
            defaults[field.name] = to_jsonable_python(field.default_factory())
        else:
            defaults[field.name] = "???" if field.default is MISSING else to_jsonable_python(field.default)
    return defaults


def checked(schema: type[T], config: DictConfig, name: str) -> T:
    if missing := sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"{missing[0]} is not set; see `python -m {name} --help`")
    values: Any = OmegaConf.to_container(config, resolve=True)
    if plugins := values.get("plugins"):  # first, since the other keys may name their rules
        values["plugins"] = [plugins] if isinstance(plugins, str) else plugins
        load_for_command(build(list[Path], values["plugins"], "plugins"))
    return build(schema, values, "config")


def launch(
    name: str, arguments: list[str], job: Callable[[DictConfig], int | None], config_name: str | None = None
) -> int:
    """Have Hydra run `job` as the command `name`, and return the exit code."""
    codes = [0]

    @contextmanager
    def report_errors() -> Iterator[None]:
        try:
            yield
        except BAD_INPUT as error:
            show_error(one_line(error, name))
            if not isinstance(error, ranks.SharedError):
                ranks.abandon(2)
            codes.append(2)

    def task(config: DictConfig) -> None:
        with report_errors():  # here too, or Hydra adds a line of its own
            show_logs()
            codes.append(job(config) or 0)

    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints errors itself, and exits with 1
    # From Python 3.14, argparse checks each help text, and refuses one of Hydra 1.3's that is not a string.
    unchecked_help = patch.object(argparse.ArgumentParser, "_check_help", lambda *_: None, create=True)
    try:
        with report_errors(), unchecked_help:
            check_config_files(arguments)
            sys.argv[1:] = as_overrides(arguments)
            hydra.main(config_path=str(CONFIGS), config_name=config_name or name, version_base="1.3")(task)()
    except KeyboardInterrupt:
        show_error("interrupted")
        ranks.abandon(130)
        return 130
    return max(codes)


def one_line(error: Exception, name: str) -> str:
    if isinstance(error, InputError) or (
        isinstance(error, OSError) and not isinstance(error, HydraException)
    ):
        return str(error)
    if isinstance(error, UnicodeError):
        return f"a file is not in UTF-8 ({error}); save it in that encoding"
    first = (str(error) or str(error.__cause__)).splitlines()[0].rstrip(".")
    if isinstance(error, MissingConfigException) and error.options:
        return f"no config {error.missing_cfg_file}; choose one of {', '.join(error.options)}"
    if unknown := re.match(r"Could not override '(.+?)'", first):
        if (CONFIGS / unknown[1]).is_dir():
            return f"{unknown[1]} needs a plus sign, as in +{unknown[1]}=NAME"
        first = f"unknown config key '{unknown[1]}'"
    return f"{first}; `python -m {name} --help` lists the keys"
