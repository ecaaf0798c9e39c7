"""Draw docs/performance/speed.png from the rows that the benchmarks saved beside it with --json.

python benchmarks/plots.py
"""

import argparse
import json
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.reporting import Row
from ucr.files import replace_file

OURS, OTHERS = "#1f77b4", "#b0b0b0"
RULES = {"full": "full attention", "rswa": "R-SWA", "srswa": "SR-SWA"}


def bars(axes: Axes, title: str, values: dict[str, float]) -> None:
    colours = [OURS if "ucr" in name else OTHERS for name in values]
    axes.bar_label(axes.barh(list(values), list(values.values()), color=colours), fmt="%.3g", padding=3)
    axes.set_title(title, loc="left", fontsize=10)
    axes.invert_yaxis()
    axes.margins(x=0.15)


def steps(axes: Axes, rows: list[Row]) -> None:
    for rule, label in RULES.items():
        own = [row for row in rows if row["step"] == rule]
        axes.loglog([row["pages"] for row in own], [row["ms"] for row in own], "o-", label=label)
    axes.set_title("A decode step at the released shape, ms", loc="left", fontsize=10)
    axes.set_xlabel("pages")
    axes.legend(frameon=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")


def attention_times(rows: list[Row]) -> dict[str, float]:
    sides = {"ours": "ucr", "sdpa": "SDPA", "flex": "FlexAttention"}
    return {f"{RULES[x['rule']]} {x['passes']}: {sides[x['side']]}": x["ms"] / 1e3 for x in rows if x["ms"]}


def page_times(rows: list[Row]) -> dict[str, float]:
    def short(name: str) -> str:
        """llama.cpp is named by its decoder's file."""
        words = name.split()
        return f"llama.cpp, {Path(words[2]).stem.removeprefix('model-')}" if words[0] == "llama.cpp" else name

    return {short(row["reader"]): row["seconds"] / row["pages"] for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("docs/performance"))
    folder = parser.parse_args().folder

    def rows(name: str) -> list[Row]:
        return json.loads((folder / f"{name}.json").read_bytes())

    figure = Figure(figsize=(11, 6.5), layout="constrained")
    (first, second), (third, fourth) = figure.subplots(2, 2)
    steps(first, rows("decode"))
    bars(second, "Attention over 16K tokens, seconds", attention_times(rows("attention")))
    bars(third, "granite-docling, one page, seconds", page_times(rows("granite_1")))
    bars(fourth, "granite-docling, 8 pages, seconds a page", page_times(rows("granite_8")))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(rows("granite_1")[0]["hardware"], fontsize=10)
    with replace_file(folder / "speed.png") as path:
        figure.savefig(path, format="png", dpi=90)


if __name__ == "__main__":
    main()
