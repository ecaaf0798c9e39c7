"""Other tools' boxes and content, in the forms that blocks have."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import StringConstraints

from ucr.document.blocks import GRID, Box
from ucr.document.maths import bare
from ucr.document.tables import read_table, write_table

# A label that is unknown is kept, so it must be one that the dialects can write.
Category = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^\s*[A-Za-z_]+\s*$")
]

_SECTION = re.compile(r"(?:\d{1,2}|[A-Z](?=\.))((?:\.\d{1,2})*+)\.?(?:\s++|(?=[\u4e00-\u9fff]))[^\W\d]")


def to_grid(numbers: Sequence[float], size: tuple[float, float]) -> Box:
    """The box around the points x, y, x, y, ... on an image of this size."""
    xs, ys = ([min(max(round(n * GRID / size[axis]), 0), GRID) for n in numbers[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)


def title_level(text: str) -> int | None:
    """From a section's number. Level 1 is the document's title, so "2.1 Data" has level 3."""
    match = _SECTION.match(text)
    return min(2 + match[1].count("."), 6) if match else None


def equation(text: str) -> str:
    latex = " ".join(bare(text.strip()).split())
    if re.fullmatch(r"\$[^$]*\$", latex):
        latex = latex[1:-1].strip()
    return latex if not latex or latex.startswith("$") else f"$$ {latex} $$"


def plain_table(html: str) -> str:
    """Rows, cells and spans, without wrappers, styles or line breaks. What is not HTML stays as it is."""
    table = read_table(html)
    for cell in (cell for row in table.rows for cell in row.cells):
        cell.html = " ".join(cell.html.split())
    return write_table(row.cells for row in table.rows) if table.rows else html.strip()
