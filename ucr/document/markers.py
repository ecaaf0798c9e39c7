"""The markers of list items, such as `3.`, `(b)`, `iv)` and `4.1`, and which of them follow each other."""

import re
from dataclasses import dataclass

_MARKER = re.compile(
    r"""
    (?: (?P<parent>\d{1,3}(?:\.\d{1,3}){0,4}) (?:\.(?P<last>\d{1,3}|[a-z])[.)]? | \.?\(?(?P<letter>[a-z])[.)])
      | (?P<opening>[(\[]?) (?P<value>\d{1,9}|[a-zA-Z]|[ivx]{2,6}|[IVX]{2,6}) (?P<closing>[.)\]])
    ) [ ]
    """,
    re.X,
)
_ONES = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
ROMAN = {"x" * (value // 10) + _ONES[value % 10]: value for value in range(1, 40)}


@dataclass(frozen=True)
class Marker:
    name: str  # what counts: "3" in "3.", "b" in "(b)", and "1" in "4.1"
    form: str  # what stands around it: ".", "()", or nothing in a compound marker
    parent: str = ""  # "4" in "4.1"

    @property
    def value(self) -> int:
        """Its place in its list, from 1. A single letter is taken for one of the alphabet."""
        if self.name.isdecimal():
            return int(self.name)
        return ROMAN[self.name.lower()] if len(self.name) > 1 else ord(self.name.lower()) - ord("a") + 1

    @property
    def path(self) -> str:
        return f"{self.parent}.{self.name}" if self.parent else self.name

    @property
    def is_markdown(self) -> bool:
        return self.name.isdecimal() and self.form in (".", ")")

    @property
    def is_first(self) -> bool:
        return self.name.lower() in ("1", "a", "i")

    @property
    def may_be_words(self) -> bool:
        """Whether it could instead be an initial or a decimal number, which look the same."""
        return (self.name.isupper() and self.form == ".") or (bool(self.parent) and self.name.isdecimal())

    @property
    def rank(self) -> int:
        """Its depth in the usual outline: A. 1. (1) a. i."""
        if self.name.isdecimal():
            return 2 if self.form == "()" else 1
        return 0 if self.name.isupper() else 4 if self.name in ROMAN else 3

    def is_like(self, other: "Marker") -> bool:
        """Whether both could stand in one list."""
        if self.is_markdown and other.is_markdown:
            return True
        return self.rank == other.rank and self._shape == other._shape

    def follows(self, other: "Marker") -> bool:
        if self._shape != other._shape or self.parent != other.parent:
            return False
        earlier, later = (ROMAN.get(marker.name.lower()) for marker in (other, self))
        return self.value == other.value + 1 or (earlier is not None and later == earlier + 1)

    @property
    def _shape(self) -> tuple[str, int, bool, bool]:
        return self.form, self.path.count("."), self.name.isdecimal(), self.name.isupper()


def read_marker(text: str) -> Marker | None:
    """Return the marker that `text` starts with, if any.

    In a block's text, a marker that Markdown lacks stands after a bullet.
    """
    if not (match := _MARKER.match(text.removeprefix("- "))):
        return None
    if match["parent"]:
        return Marker(match["last"] or match["letter"], "", match["parent"])
    name = match["value"]
    if name.isalpha() and len(name) > 1 and name.lower() not in ROMAN:
        return None
    return Marker(name, match["opening"] + match["closing"])
