"""The attention rules, by name. Each file here defines one, and a user's plugin may define more."""

from ucr.attention.rules.base import Rule
from ucr.attention.rules.registry import (
    RULES,
    all_rules,
    code_digest,
    find_rule,
    load_for_command,
    load_plugins,
)

__all__ = ["RULES", "Rule", "all_rules", "code_digest", "find_rule", "load_for_command", "load_plugins"]
