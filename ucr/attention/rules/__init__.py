"""The attention rules, by name. They import no torch, so that a config is checked at once."""

from ucr.attention.rules.base import Rule
from ucr.attention.rules.full import Full
from ucr.attention.rules.rswa import Rswa
from ucr.attention.rules.srswa import Srswa
from ucr.attention.rules.swa import Swa

__all__ = ["RULES", "Rule"]

RULES: dict[str, type[Rule]] = {rule.name: rule for rule in (Full, Swa, Rswa, Srswa)}
