"""A sweep's plots: a panel for each figure, against the page count if there are several."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from eval.compare import CONFIDENCE
from eval.report.tables import label
from train.sweeps.report.intervals import Estimate, estimate
from train.sweeps.report.results import COSTS, Results
from train.sweeps.report.tables import title
from ucr.store.files import replace_file

MARKERS = "osD^vP*X"  # so that lines which coincide can be told apart
WIDE = 30  # the ratio of the largest value to the smallest from which an axis is logarithmic
FLOOR = 0.01  # below which such an axis is linear, so that it can show a score of 0


def plot(results: Results, path: Path) -> None:
    count, has_lengths = len(results.figures), len(results.lengths) > 1
    columns = count if count <= 3 else 2 if count == 4 else 3
    rows, height = -(-count // columns), 3.3 if has_lengths else 1.2 + 0.3 * len(results.variants)
    canvas = Figure(figsize=(max(4.4 * columns, 8), height * rows + 0.8), layout="constrained")
    for index, figure in enumerate(results.figures):
        axes = canvas.add_subplot(rows, columns, index + 1, title=label(figure))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if has_lengths:
            _against_length(axes, results, figure)
        else:
            _by_variant(axes, results, figure)
            axes.tick_params(labelleft=index % columns == 0)
        if not any(below for scores in results.scores for _, below in scores.totals[figure]):
            axes.text(0.5, 0.5, "no document has this figure", ha="center", transform=axes.transAxes)
    if has_lengths:
        canvas.legend(
            *canvas.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
        )
    about = [results.scores[0].bench, *[title(results, results.lengths[0])] * (not has_lengths)]
    canvas.suptitle(f"{results.name}: {', '.join(about)}, with {CONFIDENCE:.0%} intervals", parse_math=False)
    with replace_file(path) as partial:
        canvas.savefig(partial, dpi=110)


def _against_length(axes: Axes, results: Results, figure: str) -> None:
    lengths, values = [pages for pages in results.lengths if pages], []
    for index, variant in enumerate(results.variants):
        found = {pages: x for pages in lengths if (x := estimate(results.of(variant, pages), figure))}
        line, ends = [x.value for x in found.values()], [_ends(x) for x in found.values()]
        colour = f"C{index}"
        axes.plot(
            list(found),
            line,
            marker=MARKERS[index % len(MARKERS)],
            fillstyle="none",
            color=colour,
            label=variant,
        )
        axes.fill_between(
            list(found), [x[0] for x in ends], [x[1] for x in ends], color=colour, alpha=0.15, lw=0
        )
        values += line
    axes.set_xscale("log")
    axes.set_xticks(lengths, map(str, lengths))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("pages in a document")
    if _is_wide(values):
        if figure in COSTS and min(values):
            axes.set_yscale("log")
        else:
            axes.set_yscale("symlog", linthresh=FLOOR, linscale=0.5)
        axes.yaxis.set_major_formatter("{x:g}")
    if axes.get_yscale() != "log":
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])


def _by_variant(axes: Axes, results: Results, figure: str) -> None:
    values = []
    for index, variant in enumerate(results.variants):
        if found := estimate(results.of(variant, results.lengths[0]), figure):
            axes.plot(_ends(found), [index] * 2, color=f"C{index}", linewidth=2)
            axes.plot(found.value, index, "o", color=f"C{index}", clip_on=False)
            values.append(found.value)
    if _is_wide(values):
        axes.set_xscale("symlog", linthresh=FLOOR, linscale=0.5)
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(results.variants)), list(results.variants))
    axes.set_ylim(len(results.variants) - 0.5, -0.5)
    axes.set_xlim(0, 1.05 * axes.get_xlim()[1])


def _ends(found: Estimate) -> list[float]:
    return found.interval or [found.value] * 2


def _is_wide(values: list[float]) -> bool:
    return bool(values) and max(values) > WIDE * max(min(values), FLOOR)
