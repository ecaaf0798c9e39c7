"""The attention rules. Each file here defines one, as a subclass of `Rule`, which is found by its `name`."""

from importlib import import_module
from inspect import getmembers, isabstract, isclass
from pkgutil import iter_modules

from ucr.attention.rules.base import Rule

__all__ = ["RULES", "Rule"]

RULES: dict[str, type[Rule]] = {
    member.name: member
    for module in iter_modules(__path__)
    for _, member in getmembers(import_module(f"{__name__}.{module.name}"), isclass)
    if issubclass(member, Rule) and not isabstract(member)
}
