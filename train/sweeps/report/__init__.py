"""Turn a sweep's folder or result file into tables and plots. This needs neither torch nor a model."""

from pathlib import Path

from eval.report.terminal import draw, output
from train.sweeps.report import tables
from train.sweeps.report.results import RESULTS, collect, read_results, write_results
from ucr.errors import InputError
from ucr.store.files import write_text
from ucr.store.outputs import Outputs

MARKDOWN, PLOT = "results.md", "results.png"


def report(source: Path, out: Path) -> int:
    """Write and print a sweep's report. Return the exit code, which is 1 if an evaluation is missing."""
    from train.sweeps.report.plots import plot  # here, because matplotlib is slow to import

    results = collect(source) if source.is_dir() else read_results(source)
    outputs = Outputs(out, "results")
    outputs.check()
    if (out / RESULTS).exists():
        read_results(out / RESULTS)  # this refuses another program's file
    elif taken := [name for name in (MARKDOWN, PLOT) if (out / name).exists() and not outputs.digests]:
        raise InputError(f"{out / taken[0]} is not from a sweep; move it, or choose another out=")
    sections, notes = tables.sections(results), tables.notes(results)
    with outputs.write() as staging:
        write_results(staging / RESULTS, results)
        write_text(staging / MARKDOWN, tables.markdown(results, sections, notes, PLOT))
        plot(results, staging / PLOT)

    console = output()
    console.print(f"{results.name}: {results.about}", style="bold", soft_wrap=True)
    for title, table in sections.items():
        console.print(title, *map(draw, tables.fitted(table, console.width, results.factors)), sep="\n")
    files = [f"Tables:  {out / MARKDOWN}", f"Plots:   {out / PLOT}", f"Results: {out / RESULTS}"]
    console.print("\n".join([*notes, *files]), soft_wrap=True)
    return int(bool(results.missing))
