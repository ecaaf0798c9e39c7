"""Print a benchmark's rows as a table, and save them in the file from which `plots.py` draws."""

from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from ucr.store.files import write_json

Row = dict[str, Any]


def report(rows: list[Row], hardware: str, path: Path | None) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row))
    table = Table(*names, title=hardware, box=None)
    rounded = [{name: _rounded(value) for name, value in row.items()} for row in rows]
    for row in rounded:
        table.add_row(*(str(row.get(name, "")) for name in names))
    Console(width=200, markup=False).print(table)
    if path:
        write_json(path, [row | {"hardware": hardware} for row in rounded])


def _rounded(value: Any) -> Any:
    return float(f"{value:.4g}") if isinstance(value, float) else value
