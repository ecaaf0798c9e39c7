"""From a sweep's folder, or its result file, to tables and plots. It needs no torch and no model."""

from pathlib import Path

from eval.report.terminal import draw, output
from eval.sweeps import tables
from eval.sweeps.results import RESULTS, collect, read_results, write_results
from ucr.errors import InputError
from ucr.files import write_text

MARKDOWN, PLOT = "results.md", "results.png"


def report(source: Path, out: Path) -> int:
    """Returns the exit code: 1 if some evaluation of the sweep is missing."""
    from eval.sweeps.plots import plot  # here, because matplotlib is slow to import

    results = collect(source) if source.is_dir() else read_results(source)
    if not (out / RESULTS).exists() and (taken := [x for x in (MARKDOWN, PLOT) if (out / x).exists()]):
        raise InputError(f"{out / taken[0]} is not from a sweep; move it, or choose another out=")
    write_results(out / RESULTS, results)
    sections, notes = tables.sections(results), tables.notes(results)
    write_text(out / MARKDOWN, tables.markdown(results, sections, notes, PLOT))
    plot(results, out / PLOT)

    console = output()
    console.print(f"{results.name}: {results.about}", style="bold", soft_wrap=True)
    for title, table in sections.items():
        console.print(title, *map(draw, tables.fitted(table, console.width)), sep="\n")
    files = [f"Tables:  {out / MARKDOWN}", f"Plots:   {out / PLOT}", f"Figures: {out / RESULTS}"]
    console.print("\n".join([*notes, *files]), soft_wrap=True)
    return int(bool(results.missing))
