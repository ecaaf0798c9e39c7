"""The registry of rules: the built-in ones, those of installed packages, and those in a user's files.

A plugin is code, so only the user's command or an installed entry point loads one. A checkpoint holds just
the name of its rule.
"""

import ast
import os
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib import import_module, metadata
from inspect import get_annotations, getsource, isabstract, isclass
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType

from ucr.attention.rules.base import Rule
from ucr.errors import InputError

ENTRY_POINTS = "ucr.plugins"
INHERITED = "UCR_PLUGINS"  # the variable by which a command passes its plugins on to its worker processes

RULES: dict[str, type[Rule]] = {}
_digests: dict[type[Rule], str] = {}  # a digest of each plugin rule's code
_sources: dict[Path, bytes] = {}  # each plugin file's content when it was last run


def find_rule(name: str) -> type[Rule]:
    if name not in RULES and name not in all_rules():
        raise InputError(
            f"attention.rule={name!r} is unknown; choose one of {', '.join(RULES)}, or load the file that "
            "defines it with --plugin FILE.py or 'plugins=[FILE.py]'"
        )
    return RULES[name]


def all_rules() -> dict[str, type[Rule]]:
    """Return all known rules by name, importing the installed plugins first.

    They are imported only here, so they cannot slow down or break a command that needs none.
    """
    load_plugins(path for path in _inherited() if Path(path) not in _sources)
    _load_installed()
    return RULES


def load_plugins(files: Iterable[str | os.PathLike[str]] | str | os.PathLike[str]) -> list[Path]:
    """Run Python files that define attention rules, and register those rules by name.

    `files` is one path or several. Each file must define a subclass of `Rule` with a `name`, and is run again
    only if it has changed. It runs as ordinary code, so name only files that you trust.

    Returns the absolute paths of the files. Raises `InputError` if a file cannot be read, fails to run or
    defines no valid rule.
    """
    listed = [files] if isinstance(files, str | os.PathLike) else files
    paths = [Path(os.path.expanduser(file)).resolve() for file in listed]  # noqa: PTH111 (~x must not raise)
    for path in paths:
        try:
            source = path.read_bytes()
        except OSError as error:
            raise InputError(f"the plugin {path}: {error.strerror}; name a Python file") from None
        if _sources.get(path) != source:  # it may have been edited, as in a notebook
            _run(path, source)
            _sources[path] = source
    return paths


def load_for_command(files: Iterable[str | os.PathLike[str]]) -> None:
    """Load plugins for this process, and for all those that it starts."""
    if paths := load_plugins(files):
        os.environ[INHERITED] = "\n".join(dict.fromkeys([*_inherited(), *map(str, paths)]))


def code_digest(name: str) -> str | None:
    """Return a digest of a plugin's code, ignoring comments and formatting. A built-in rule has none."""
    return _digests.get(find_rule(name))


def _inherited() -> list[str]:
    """Return the plugins that the parent process passed on, one per line since a path may hold a colon."""
    return os.environ.get(INHERITED, "").splitlines()


def _run(path: Path, source: bytes) -> None:
    module = ModuleType(f"ucr_plugin_{sha256(os.fsencode(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:  # it may raise anything
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        where = f", line {lines[-1]}" if lines else ""
        raise InputError(f"the plugin {path}{where}: {type(error).__name__}: {error}; correct it") from error
    _add_plugin(_rules_in(module), str(path), source)


@cache
def _load_installed() -> None:
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            loaded = entry.load()
        except Exception as error:  # it may raise anything
            cause = f"{type(error).__name__}: {error}"
            raise InputError(
                f"the installed plugin {entry.value}: {cause}; correct or uninstall it"
            ) from error
        source = ""
        with suppress(OSError, TypeError):  # a compiled module has none
            source = getsource(sys.modules[entry.module])
        _add_plugin([loaded] if _is_rule(loaded) else _rules_in(loaded), entry.value, source)


def _is_rule(value: object) -> bool:
    return isclass(value) and issubclass(value, Rule) and "name" in vars(value)


def _rules_in(module: ModuleType) -> list[type[Rule]]:
    """Return the rules in a module, except those that it imports from ucr to extend them."""
    members = getattr(module, "__dict__", {}).values()
    return [x for x in members if _is_rule(x) and not x.__module__.startswith(f"{__package__}.")]


def _add_plugin(rules: list[type[Rule]], origin: str, source: str | bytes) -> None:
    if not rules:
        raise InputError(f"the plugin {origin} defines no rule; give it a subclass of ucr.Rule with a name")
    digest = sha256(ast.dump(ast.parse(source)).encode()).hexdigest()[:8]
    for rule in rules:
        if isabstract(rule):
            missing = ", ".join(sorted(rule.__abstractmethods__))
            raise InputError(f"the plugin {origin}: {rule.__name__} lacks {missing}; define it")
        if get_annotations(rule).keys() - rule.__dataclass_fields__.keys():
            raise InputError(
                f"the plugin {origin}: {rule.__name__} has settings; put @dataclass(frozen=True) above it"
            )
        known = RULES.get(rule.name, rule)
        if known.__module__ != rule.__module__ and _digests.get(known) != digest:
            raise InputError(
                f"the plugin {origin}: there is a rule {rule.name!r} already; choose another name"
            )
        RULES[rule.name], _digests[rule] = rule, digest


for _module in iter_modules([str(Path(__file__).parent)]):
    if _module.name != "registry":
        _members = vars(import_module(f"{__package__}.{_module.name}")).values()
        RULES |= {member.name: member for member in _members if _is_rule(member)}
