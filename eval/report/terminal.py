"""Print results to standard output."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from eval.report import tables

WORST_DOCUMENTS = 10


def print_summary(metrics: dict[str, Any], out: Path) -> None:
    console = output()
    console.print(metrics["bench"]["title"], style="bold", soft_wrap=True)
    console.print(draw(tables.scores(metrics, models=1)))
    console.print(draw(tables.long_outputs(metrics)))
    if metrics["summary"]["pages_in"] > metrics["summary"]["documents"]:
        console.print(draw(tables.records(metrics["by_length"])))
    lines = [*tables.notes(metrics), f"Scores: {out / 'metrics.json'}", f"Report: {out / 'report.html'}"]
    console.print("\n".join(lines), soft_wrap=True)


def print_comparison(comparison: dict[str, Any], out: Path) -> None:
    console, worse = output(), tables.worse(comparison, metrics=1)
    bench = comparison["bench"]["title"]
    runs = f"before: {comparison['before']['path']}\nafter:  {comparison['after']['path']}"
    console.print(f"{bench}, {comparison['documents']:,} documents in both runs\n{runs}", soft_wrap=True)
    console.print(draw(tables.differences(comparison)))
    console.print(f"Documents that got worse: {len(worse.rows):,}")
    if worse.rows:
        console.print(draw(worse._replace(rows=worse.rows[:WORST_DOCUMENTS])))
    console.print(f"Results: {out / 'comparison.json'}\nReport:  {out / 'comparison.html'}", soft_wrap=True)


def output() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:  # a log file has room, and a wrapped number cannot be searched for
        console.width = 140
    return console


def draw(table: tables.ReportTable) -> Table:
    columns = (
        Column(name, justify="right" if n else "left", overflow="fold")
        for n, name in enumerate(table.columns)
    )
    drawn = Table(*columns, box=box.ROUNDED)
    for row in table.rows:
        drawn.add_row(*row)
    return drawn
