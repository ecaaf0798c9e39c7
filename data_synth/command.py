"""What the three Hydra commands share. It lives here, in the lowest package that may use Hydra."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import hydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from ucr.console import show_error, show_logs
from ucr.errors import InputError
from ucr.settings import CONFIGS, build

T = TypeVar("T")

BAD_INPUT = (InputError, OSError, HydraException, OmegaConfBaseException, YAMLError)
_TEXT_KEYS = (
    "out|report|data|model|predictions|inputs|images|password|separator|labeller|model_files|checkpoint"
    r"|bench\.(?:ground_truth|images)|eval\.data|(?:trainer\.|decoding\.)?feature_cache"
)


def run(name: str, schema: type[T], job: Callable[[T], int | None]) -> None:
    """Compose `configs/<name>.yaml`, hand it to `job` as a `schema`, and exit with its code."""
    sys.exit(launch(name, sys.argv[1:], lambda config: job(checked(schema, config, name))))


def checked(schema: type[T], config: DictConfig, name: str) -> T:
    if missing := sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"{missing[0]} is not set; see `python -m {name} --help`")
    return build(schema, OmegaConf.to_container(config, resolve=True), "config")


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
            codes.append(2)

    def task(config: DictConfig) -> None:
        with report_errors():  # here too, or Hydra adds a line of its own
            show_logs()
            codes.append(job(config) or 0)

    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints errors itself, and exits with 1
    sys.argv[1:] = map(quote_path, arguments)
    try:
        with report_errors():
            hydra.main(config_path=str(CONFIGS), config_name=config_name or name, version_base="1.3")(task)()
    except KeyboardInterrupt:
        show_error("interrupted")
        return 130
    return max(codes)


def quote_path(argument: str) -> str:
    """Hydra would read `out=2024` as a number and refuse `out=données`. Lists and sweeps stay its own."""
    path = re.fullmatch(rf"({_TEXT_KEYS})=(?!null$)([^,'\"\[{{]+)", argument)
    return f"{path[1]}='{path[2]}'" if path else argument


def one_line(error: Exception, name: str) -> str:
    if isinstance(error, InputError) or (
        isinstance(error, OSError) and not isinstance(error, HydraException)
    ):
        return str(error)
    first = (str(error) or str(error.__cause__)).splitlines()[0].rstrip(".")
    if isinstance(error, MissingConfigException) and error.options:
        return f"no config {error.missing_cfg_file}; choose one of {', '.join(error.options)}"
    if unknown := re.match(r"Could not override '(.+?)'", first):
        if (CONFIGS / unknown[1]).is_dir():
            return f"{unknown[1]} needs a plus sign, as in +{unknown[1]}=NAME"
        first = f"unknown config key '{unknown[1]}'"
    return f"{first}; `python -m {name} --help` lists the keys"
