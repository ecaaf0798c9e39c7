"""Turns arguments as users type them into Hydra's overrides, whose grammar would misread many paths."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf

from ucr.attention.config import AttentionConfig
from ucr.errors import InputError
from ucr.settings import CONFIGS

_TEXT_KEYS = (
    "out|name|report|compare|data|model|predictions|inputs|images|fonts|separator|labeller|labellers|relabellers"
    r"|plugins|model_files|checkpoint|bench\.(?:ground_truth|images)|eval\.data|wandb\.(?:project|group)"
    r"|(?:trainer\.|decoding\.)?feature_cache"
)
_QUOTED = re.compile(r"""'.*'|".*\"""", re.S)
_ITEM = re.compile(r"""\s*('(?:\\.|[^'])*'|"(?:\\.|[^"])*"|\{[^}]*\}|[^,]*?)\s*(?:,|\Z)""")
_BARE_PATH = re.compile(r"""path\s*:\s*([^\s'"][^,}]*)""")

# A password goes past Hydra, which prints overrides in its errors, its help and its logs.
_passwords: list[str] = []
OmegaConf.register_new_resolver("password", _passwords.__getitem__, replace=True)


def as_overrides(arguments: Sequence[str]) -> list[str]:
    """Convert arguments to Hydra's overrides. Under --multirun, a comma still separates several runs."""
    is_multirun = "-m" in arguments or "--multirun" in arguments
    return [as_override(_hide_password(argument), sweeps=is_multirun) for argument in arguments]


def as_override(argument: str, *, sweeps: bool = False) -> str:
    """Convert one argument to an override.

    No config lists a plugin's settings or a recipe's `plugins`, so these get the plus signs that Hydra would
    ask for.
    """
    key = re.match(r"attention\.(\w+)=", argument)
    is_added = argument.startswith("plugins=") or (key and key[1] not in AttentionConfig.__dataclass_fields__)
    return quote_path(f"++{argument}" if is_added else argument, sweeps=sweeps)


def quote_path(argument: str, *, sweeps: bool = False) -> str:
    """Quote the value of a key that takes text, or each item of its list, unless the user has done so."""
    if not (match := re.fullmatch(rf"(\+{{0,2}}(?:{_TEXT_KEYS}))=(.+)", argument, re.S)):
        return argument
    key, value = match.groups()
    if not _exists(value):
        if value == "null" or _QUOTED.fullmatch(value):
            return argument
        if value.startswith("[") and value.endswith("]"):
            return argument if "${" in value else f"{key}=[{_quoted_items(value[1:-1])}]"
        if sweeps and "," in value:
            return f"{key}={_quoted_items(value)}"
    return f"{key}={_quoted(value)}"


def check_config_files(arguments: Sequence[str]) -> None:
    """Refuse config files that Hydra would misread.

    It reads only plain UTF-8, and overlooks a `# @package` line behind a byte order mark.
    """
    words = [word for argument in arguments for word in argument.split("=", 1)]
    flags = ("--config-dir", "-cd", "--config-path", "-cp")
    folders = [CONFIGS, *(Path(folder) for flag, folder in pairwise(words) if flag in flags)]
    choices = (re.fullmatch(r"\+?(\w+)=([\w.-]{1,200})", argument) for argument in arguments)
    for path in (folder / x[1] / f"{x[2]}.yaml" for x in filter(None, choices) for folder in folders):
        try:
            text = path.read_text(encoding="utf-8") if path.is_file() else ""
        except UnicodeError:
            raise InputError(f"{path}: not UTF-8; save it in that encoding") from None
        if text.startswith("\ufeff") and "@package" in text:
            raise InputError(f"{path}: it starts with a byte order mark; save it as UTF-8 without one")


def _hide_password(argument: str) -> str:
    key, _, value = argument.partition("=")
    if key.lstrip("+") != "password" or value == "null" or re.fullmatch(r"\$\{oc\.env:.*\}", value):
        return argument
    _passwords.append(value[1:-1] if _QUOTED.fullmatch(value) else value)
    return f"{key}=${{password:{len(_passwords) - 1}}}"


def _quoted_items(items: str) -> str:
    quoted = []
    for item in filter(None, _ITEM.findall(items)):
        if item.startswith("{"):  # as in {path:A,weight:3}
            quoted.append(_BARE_PATH.sub(lambda path: f"path:{_quoted(path[1].strip())}", item))
        else:
            quoted.append(item if _QUOTED.fullmatch(item) else _quoted(item))
    return ",".join(quoted)


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (these never raise)
