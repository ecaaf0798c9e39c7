"""The mix of a data set, as tables of counts that the page draws as bars."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from data_synth.report.census import Census
from data_synth.report.supervision import Lengths

MAX_ROWS = 24


@dataclass(frozen=True)
class Chart:
    title: str
    rows: dict[str, list[int]]  # a count for each split
    totals: list[int]  # what is 100% in each split
    note: str = ""


def mix(census: Census, lengths: Mapping[str, Lengths]) -> list[Chart]:
    families = {name.partition(":")[0] for kind, name in census.examples if kind == "tag" and ":" in name}
    charts = [
        tally("Blocks by type", census, "block"),
        _histogram("Samples by page count", [split.sizes for split in census.splits.values()]),
        _histogram(
            "Samples by length in tokens, with the prompt",
            [np.array(list(part.total.values()), int) for part in lengths.values()],
            " ".join(filter(None, (part.note(name) for name, part in lengths.items()))),
        ),
        tally("Pages that go on with an item from the page before", census, "cut"),
        tally("Pages by tag", census, "tag"),
        *(tally(f"Pages by {family}", census, "tag", family) for family in sorted(families)),
    ]
    return [chart for chart in charts if chart.rows or chart.note]


def tally(title: str, census: Census, kind: str, family: str = "") -> Chart:
    """Chart the counts of one kind of trait. A tag such as `cluster:3` is of the `family` `cluster`."""
    splits, rows = census.splits.values(), {}
    for trait in census.examples:
        prefix, name = trait[1].split(":", 1) if kind == "tag" and ":" in trait[1] else ("", trait[1])
        if (trait[0], prefix) == (kind, family):
            rows[name] = [split.counts[trait] for split in splits]
    ranked = sorted(rows.items(), key=lambda row: (-sum(row[1]), row[0]))
    if len(rest := ranked[MAX_ROWS - 1 :]) > 1:
        ranked[MAX_ROWS - 1 :] = [(f"{len(rest):,} others", np.sum([n for _, n in rest], axis=0).tolist())]
    totals = [len(split.rows) for split in splits]
    if kind == "block":
        totals = [sum(counts[index] for counts in rows.values()) for index in range(len(splits))]
    return Chart(title, dict(ranked), totals)


def _histogram(title: str, values: list[np.ndarray], note: str = "") -> Chart:
    """Chart values in bins that end at powers of two, as the lengths of packed sequences do."""
    bins = [np.ceil(np.log2(part)).astype(int) for part in values]
    used = np.unique(np.concatenate(bins)).tolist()
    rows = {}
    for power in range(used[0], used[-1] + 1) if used else ():
        low, high = 2**power // 2 + 1, 2**power
        rows[f"{low:,} to {high:,}" if low < high else f"{high}"] = [int((x == power).sum()) for x in bins]
    return Chart(title, rows, [len(part) for part in values], note)
