"""Convert other tools' labels and content to the forms that blocks have."""

import re
from typing import Annotated

from pydantic import StringConstraints

from ucr.document.markdown.showing import plain_html
from ucr.document.maths import bare
from ucr.document.tables import read_table

# A label that is unknown is kept, so it must be one that the dialects can write.
Category = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^\s*[A-Za-z_]+\s*$")
]


def equation(text: str) -> str:
    latex = " ".join(bare(text.strip()).split())
    if re.fullmatch(r"\$[^$]*\$", latex):
        latex = latex[1:-1].strip()
    return latex if not latex or latex.startswith("$") else f"$$ {latex} $$"


def plain_table(html: str) -> str:
    """Reduce a table to its rows, cells, spans and text. Anything that is not HTML is left as it is."""
    table = read_table(html)
    return plain_html(table) if table.rows else html.strip()
