"""Bounds on the work for one unit. They depend on the input alone, so no score depends on the machine."""

from collections import Counter
from typing import TypeVar

T = TypeVar("T", str, list)

# docs/scoring.md says what happens past each.
LIMITS = {
    "prediction_characters": 4_000_000,
    "prediction_lines": 20_000,
    "prediction_tables": 5_000,
    "table_tags": 60_000,  # of one table, where a malformed tag counts a hundred times
    "inline_maths": 2_000_000,  # tokens read and nodes written, in converting LaTeX to text
    "formula_characters": 20_000,  # of one formula that is converted to text
    "formula_depth": 40,  # of braces; well within the recursion limit, wherever the scorer is called from
    "outline_pairs": 1_000_000,  # of headings, which take the apted package about 20 s
    "outline_depth": 12,
    "run_search": 4_000_000,  # steps, each of about a microsecond
    "containment": 4_000_000,  # steps, as above
    "local_repair": 4_000_000,  # steps, as above
    "formula_search": 4_000_000,  # steps, as above
}


class Limits:
    def __init__(self) -> None:
        self.reached: Counter[str] = Counter()
        self._spent: Counter[str] = Counter()

    def allow(self, name: str, size: int) -> bool:
        """Return whether one item is within the limit, and count it if it is not."""
        if size > LIMITS[name]:
            self.reached[name] += 1
        return size <= LIMITS[name]

    def clip(self, name: str, items: T) -> T:
        """Return as many leading items as the limit allows, and count the rest."""
        if len(items) > LIMITS[name]:
            self.reached[name] += len(items) - LIMITS[name]
        return items[: LIMITS[name]]

    def spend(self, name: str, cost: int) -> None:
        self._spent[name] += cost

    def grant(self, name: str, steps: int) -> None:
        self._spent[name] -= steps

    def afford(self, name: str, cost: int = 0) -> bool:
        """Spend `cost` if the unit's budget covers it, and return whether it did."""
        if not self.allow(name, self._spent[name] + cost):
            return False
        self.spend(name, cost)
        return True


def comparison_cost(a: int, b: int) -> int:
    """Return the steps charged for the edit distance between two strings of these lengths."""
    return 2 + a * b // 30_000
