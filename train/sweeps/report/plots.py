"""A sweep's plots: a panel for each metric, against a grid's factors, the page count or the variants."""

from collections.abc import Sequence
from itertools import product
from math import isfinite, prod
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from eval.compare import CONFIDENCE
from eval.report.tables import label
from train.sweeps.report.intervals import Estimate, estimate
from train.sweeps.report.results import COSTS, VARIANT, Results, Scores
from train.sweeps.report.tables import level, title
from ucr.store.files import replace_file

MARKERS = "osD^vP*X"  # so that lines which coincide can be told apart
WIDE = 30  # the ratio of the largest value to the smallest from which an axis is logarithmic
FLOOR = 0.01  # below which such an axis is linear, so that it can show a score of 0
PAGES = "pages in a document"  # as a factor
MOST_ROWS, MOST_TICKS = 8, 8


class Dot(NamedTuple):
    point: dict[str, Any]  # its value of each factor
    seeds: list[Scores]


class PanelRow(NamedTuple):
    """One row of the plot, which has a panel for each metric."""

    across: str  # the factor on the x axis
    series: str | None  # the factor that has a colour for each value
    fixed: dict[str, Any]  # the values of the others, where the row shows only those
    is_joined: bool = True


def plot(results: Results, path: Path) -> None:
    has_lengths = len(results.lengths) > 1
    dots = [
        Dot(results.points.get(name, {VARIANT: name}) | {PAGES: pages}, results.of(name, pages))
        for name, pages in product(results.variants, results.lengths)
    ]
    if results.points and len(dots) > 1:
        canvas = _by_factors(results, dots, arrange(dots))
    elif has_lengths:
        canvas = _by_factors(results, dots, [PanelRow(PAGES, VARIANT, {})])
    else:
        canvas, panels = _canvas(results, 1, 1.2 + 0.3 * len(results.variants))
        for axes, metric in zip(panels[0], results.figures, strict=True):
            _by_variant(axes, results, metric)
            axes.tick_params(labelleft=axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    benches = dict.fromkeys(scores.bench for scores in results.scores)
    about = [*list(benches)[:2], *[title(results, results.lengths[0])] * (not has_lengths)]
    heading = f"{results.name}: {', '.join(about)}, with {CONFIDENCE:.0%} intervals"
    canvas.suptitle(heading, parse_math=False, wrap=True)
    with replace_file(path) as partial:
        canvas.savefig(partial, dpi=110)


def arrange(dots: Sequence[Dot]) -> list[PanelRow]:
    """Arrange the factors in rows of panels.

    The numeric factor with the most values goes on the x axis, the next gets a line for each value, and the
    rest get rows. The draws of a search form no lines, so each factor gets a row of scattered dots.
    """
    values = {key: found for key in dots[0].point if len(found := _values(dots, key)) > 1}
    keys = sorted(values, key=lambda key: (key == PAGES, -len(values[key])))
    across = next((key for key in keys if _is_numeric(values[key])), keys[0])
    others = [key for key in keys if key != across]
    rows = prod(len(values[key]) for key in others[1:])
    if len(dots) == prod(map(len, values.values())) and rows <= MOST_ROWS:
        combinations = product(*(values[key] for key in others[1:]))
        series = others[0] if others else None
        return [PanelRow(across, series, dict(zip(others[1:], x, strict=True))) for x in combinations]
    series = next((key for key in (PAGES, VARIANT) if key in values), None)
    return [PanelRow(key, series, {}, is_joined=False) for key in keys if key != series]


def _canvas(results: Results, count: int, height: float) -> tuple[Figure, list[list[Axes]]]:
    """Create a canvas with `count` sets of panels. A single long set wraps onto several rows."""
    width = len(results.figures)
    columns = width if width <= 3 or count > 1 else 2 if width == 4 else 3
    rows = count * -(-width // columns)
    canvas = Figure(figsize=(max(4.4 * columns, 8), height * rows + 0.8), layout="constrained")
    panels = []
    for index, metric in enumerate(results.figures * count):
        panels.append(axes := canvas.add_subplot(rows, columns, index + 1, title=label(metric)))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if not any(below for scores in results.scores for _, below in scores.totals[metric]):
            axes.text(0.5, 0.5, "no document has this metric", ha="center", transform=axes.transAxes)
    return canvas, [panels[start : start + width] for start in range(0, len(panels), width)]


def _by_factors(results: Results, dots: Sequence[Dot], rows: Sequence[PanelRow]) -> Figure:
    canvas, panels = _canvas(results, len(rows), 3.3)
    for row, its_panels in zip(rows, panels, strict=True):
        shown = [dot for dot in dots if all(dot.point[key] == x for key, x in row.fixed.items())]
        for axes, metric in zip(its_panels, results.figures, strict=True):
            _draw_series(axes, shown, row, metric)
        fixed = "\n".join(f"{key}: {_text(value)}" for key, value in row.fixed.items())
        its_panels[0].set_ylabel(fixed)
    for column in zip(*panels, strict=True):  # rows are compared by eye, so they share a scale
        for axes in column[1:]:
            axes.sharey(column[0])
    for axes, metric in zip(panels[0], results.figures, strict=True):
        _scale_y(axes, [x for dot in dots if (x := estimate(dot.seeds, metric))], metric)
    if rows[0].series:
        handles, names = panels[0][0].get_legend_handles_labels()
        canvas.legend(
            handles, names, title=rows[0].series, loc="outside lower center", ncols=6, frameon=False
        )
    return canvas


def _draw_series(axes: Axes, dots: Sequence[Dot], row: PanelRow, metric: str) -> None:
    ticks = _values(dots, row.across)
    is_numeric = _is_numeric(ticks)
    series = _values(dots, row.series) if row.series else [None]
    for index, value in enumerate(series):
        found = sorted(
            (ticks.index(dot.point[row.across]), x.value, *_ends(x))
            for dot in dots
            if dot.point.get(row.series or "") == value and (x := estimate(dot.seeds, metric))
        )
        places, middles, lows, highs = ([x[part] for x in found] for part in range(4))
        # Categories are set a little apart, so that one's interval does not hide another's.
        shift = 0.3 * (index - (len(series) - 1) / 2) / len(series)
        across = [ticks[int(place)] if is_numeric else place + shift for place in places]
        colour, is_line = f"C{index}", row.is_joined and is_numeric
        style = {"marker": MARKERS[index % len(MARKERS)], "linestyle": "-" if is_line else "none"}
        axes.plot(across, middles, **style, fillstyle="none", color=colour, label=_text(value))  # type: ignore[arg-type]
        axes.vlines(across, lows, highs, color=colour, alpha=0.5, linewidth=1)
        if is_line:
            axes.fill_between(across, lows, highs, color=colour, alpha=0.12, lw=0)
    axes.set_xlabel(row.across, parse_math=False)
    if not is_numeric:
        names = [_text(tick) for tick in ticks]
        is_crowded = sum(map(len, names)) > 36
        axes.set_xticks(
            range(len(ticks)), names, rotation=30 * is_crowded, ha="right" if is_crowded else "center"
        )
        axes.set_xlim(-0.5, len(ticks) - 0.5)
        return
    if ticks[0] > 0 and ticks[-1] >= (4 if row.is_joined else WIDE) * ticks[0]:
        axes.set_xscale("log")
    if row.is_joined and len(ticks) <= MOST_TICKS:
        axes.set_xticks(ticks, map(level, ticks))
        axes.xaxis.set_minor_locator(NullLocator())


def _scale_y(axes: Axes, estimates: Sequence[Estimate], metric: str) -> None:
    values = [x.value for x in estimates]
    top = max((_ends(x)[1] for x in estimates), default=0) or 1
    if _is_wide(values):
        if metric in COSTS and min(values):
            axes.set_yscale("log")
            axes.set_ylim(min(values) / 2, 1.5 * top)
        else:
            axes.set_yscale("symlog", linthresh=FLOOR, linscale=0.5)
        axes.yaxis.set_major_formatter("{x:g}")
    if axes.get_yscale() != "log":
        axes.set_ylim(0, 1.1 * top)


def _values(dots: Sequence[Dot], key: str) -> list[Any]:
    """Return a factor's distinct values, sorted if they are numbers and otherwise in order of appearance."""
    values: list[Any] = []
    for dot in dots:
        if dot.point[key] not in values:
            values.append(dot.point[key])
    return sorted(values) if _is_numeric(values) else values


def _is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) and isfinite(value) for value in values)


def _text(value: Any) -> str:
    return level(value).replace("$", r"\$")  # matplotlib would start maths at a bare $


def _by_variant(axes: Axes, results: Results, metric: str) -> None:
    values = []
    for index, variant in enumerate(results.variants):
        if found := estimate(results.of(variant, results.lengths[0]), metric):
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
