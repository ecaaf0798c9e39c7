"""Draw docs/performance/speed.png from the rows that the benchmarks saved beside it with --json.

python benchmarks/plots.py
"""

import argparse
import json
import re
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.reporting import Row
from ucr.store.files import replace_file

OURS, OTHERS = "#1f77b4", "#b0b0b0"
RULES = {"full": "full attention", "rswa": "R-SWA", "srswa": "SR-SWA"}
READERS = {"ucr, drafts": "ucr", "ucr, plain": "ucr, no drafts", "ucr, unchecked": "ucr, no check"}


def bars(axes: Axes, values: dict[str, float]) -> None:
    colours = [OURS if "ucr" in name else OTHERS for name in values]
    drawn = axes.barh(list(values), list(values.values()), color=colours)
    axes.bar_label(drawn, fmt=lambda x: f"{float(f'{x:.3g}'):g}", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.15)


def steps(axes: Axes, rows: list[Row]) -> None:
    for rule, label in RULES.items():
        own = [row for row in rows if row["step"] == rule]
        axes.loglog([row["pages"] for row in own], [row["ms"] for row in own], "o-", label=label)
    axes.set_xlabel("pages")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.minorticks_off()
    axes.legend(frameon=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")


def throughputs(axes: Axes, rows: list[Row]) -> None:
    bars(axes, {f"ucr, {row['decoding']}": row["tokens/s"] for row in rows})


def attention_times(axes: Axes, rows: list[Row]) -> None:
    sides = {"ours": "ucr", "sdpa": "SDPA", "flex": "FlexAttention"}
    timed = [row for row in rows if row["ms"]]
    bars(axes, {f"{RULES[x['rule']]} {x['passes']}: {sides[x['side']]}": x["ms"] / 1e3 for x in timed})


def page_times(axes: Axes, rows: list[Row]) -> None:
    def short(name: str) -> str:
        """Shorten a reader's name. llama.cpp is named by the types of its decoder's and encoder's files."""
        types = re.findall(r"-(\w+)\.gguf", name)
        return f"llama.cpp, {' + '.join(types)}" if types else READERS.get(name, name)

    readers = (row for row in rows if "tokens" in row)
    bars(axes, {short(row["reader"]): row["seconds"] / row["pages"] for row in readers})


PANELS = [
    ("decode", "A decode step at the released shape, ms", steps),
    ("horizon", "nano on 3 long documents, tokens/s", throughputs),
    ("attention", "Attention over 16K tokens, seconds", attention_times),
    ("granite_1", "granite-docling, one page, seconds", page_times),
    ("granite_8", "granite-docling, 8 pages, seconds a page", page_times),
    ("granite_scan", "granite-docling, one scanned page, seconds", page_times),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("docs/performance"))
    folder = parser.parse_args().folder
    figure = Figure(figsize=(12, 9), layout="constrained")
    for axes, (name, title, draw) in zip(figure.subplots(3, 2).flat, PANELS, strict=True):
        rows = json.loads((folder / f"{name}.json").read_bytes())
        draw(axes, rows)
        hardware = ",".join(rows[0]["hardware"].split(",")[:2])  # the processor and its threads
        axes.set_title(f"{title}\n{hardware}", loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    with replace_file(folder / "speed.png") as path:
        figure.savefig(path, format="png", dpi=80)


if __name__ == "__main__":
    main()
