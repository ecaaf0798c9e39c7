"""Compare two models' scores on the same marathon documents, with intervals from resampling the pages.

    python -m benchmarks.marathon BEFORE AFTER [--json FILE]

Each is the `out` of `python -m eval bench=marathon`. `compare=` resamples whole documents, and so gives no
interval for a single work.
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.retrofit import difference
from eval.scorer import PROFILES
from ucr.store.files import read_json, write_json

METRICS = ("overall", *PROFILES["marathon"].overall, "pages_incomplete", "pages_lost")


class PagePair(NamedTuple):
    place: float  # in its document, from 0 to 1
    before: float  # the text edit distance
    after: float
    is_complete: bool  # neither model was cut off on it


def paired_pages(before: dict[str, Any], after: dict[str, Any]) -> list[PagePair]:
    """Pair the two runs' scores on each page on which a block of text starts."""
    pairs = []
    for a, b in zip(before["documents"], after["documents"], strict=True):
        cut_off = {*(a["incomplete_pages"] or ()), *(b["incomplete_pages"] or ())}
        for index, edits in enumerate(zip(a["page_edits"], b["page_edits"], strict=True)):
            if None not in edits:
                pairs.append(PagePair(index / a["pages_in"], edits[0], edits[1], index + 1 not in cut_off))
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("before", type=Path)
    parser.add_argument("after", type=Path)
    parser.add_argument("--json", type=Path, help="also write each page's scores here")
    args = parser.parse_args()
    runs = before, after = [read_json(folder / "metrics.json") for folder in (args.before, args.after)]
    if before["bench"] != after["bench"] or any(run["missing"]["documents"] for run in runs):
        raise SystemExit("the two runs must have predictions for all documents of the same suite")

    models = f"{before['model']} | {after['model']}"
    print(f"{before['bench']['title']}\n\n| Measure | {models} |\n{'|---' * 3}|")
    for metric in METRICS:
        values = (run["summary"][metric] for run in runs)
        print(f"| {metric} | {' | '.join('absent' if x is None else f'{x:.4g}' for x in values)} |")
    pairs = paired_pages(before, after)
    groups = {
        "All": pairs,
        "Where neither is cut off": [x for x in pairs if x.is_complete],
        "First quarter": [x for x in pairs if x.place < 0.25],
        "Last quarter": [x for x in pairs if x.place >= 0.75],
    }
    print(f"\n| Text edit distance of a page | Pages | {models} | Difference |\n{'|---' * 5}|")
    for title, group in groups.items():
        if group:
            old, new = [x.before for x in group], [x.after for x in group]
            print(
                f"| {title} | {len(group)} | {fmean(old):.4f} | {fmean(new):.4f} | {difference(new, old)} |"
            )
    if args.json:
        kept = ("name", "page_edits", "incomplete_pages", "lost_pages")
        for run in runs:
            run["documents"] = [{key: document[key] for key in kept} for document in run["documents"]]
        keys = ("model", "summary", "documents")
        write_json(args.json, {"bench": before["bench"], "runs": [{k: run[k] for k in keys} for run in runs]})


if __name__ == "__main__":
    main()
