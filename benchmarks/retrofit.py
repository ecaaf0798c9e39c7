"""Score parses of the held-out works against their PDFs' text layers, and compare each with the first parse.

    python -m benchmarks.retrofit HELD_OUT ORIGINAL TUNED [OTHERS...] [--json FILE]

HELD_OUT is the folder that `benchmarks.works` wrote, and each other folder is the output of `ucr parse` on
some of its PDFs. A parse is compared with the first on the pages that both have.
"""

import argparse
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.works import Work, read_works
from ucr.document import Block, Document, parse_page_ranges, read_pages
from ucr.document.markdown.inference import find_structure
from ucr.document.tables import TAG
from ucr.metrics import edit_distance
from ucr.store.files import read_json, write_json

BOOK = 100  # pages, from which a work is also scored by quarters
RESAMPLES = 10_000
COSTS = ("tokens", "blocks_offered", "blocks_selected", "peak_kv_bytes")


@dataclass(frozen=True)
class Scored:
    """One work, as one model read it. Pages are numbered as in the whole work."""

    edits: dict[int, float]
    cut_off: list[int]  # the pages on which the model looped or reached its cap
    own_joins: list[int]  # the pages whose last paragraph it linked to the next page
    rule_joins: list[int]  # likewise by ucr's rules alone, on the same output
    cuts: list[int]  # the true ones
    stats: dict[str, float]


def page_text(blocks: Sequence[Block]) -> str:
    return " ".join(TAG.sub(" ", block.text) if block.label == "table" else block.text for block in blocks)


def joins(document: Document, *, by_rules: bool) -> list[int]:
    """Return the indices of the pages from which a paragraph is joined to the next page."""
    if not by_rules:
        return [
            index - 1
            for index, page in enumerate(document.pages)
            if any(x.appends and x.label == "text" for x in page.blocks)
            and index
            and any(x.continues for x in document.pages[index - 1].blocks)
        ]
    pages = [
        replace(page, blocks=tuple(replace(x, continues=False, appends=False) for x in page.blocks))
        for page in document.pages
    ]
    found = find_structure(pages, "doctags")
    on_page = [index for index, page in enumerate(pages) for _ in page.blocks]
    paragraphs = (group for group in found.groups if group.first.label != "table")
    return [page for x in paragraphs for page in range(on_page[x.members[0]], on_page[x.members[-1]])]


def score(pdf: Path, result: Path, work: Work) -> Scored:
    document, layer = Document.from_dict(read_json(result)), read_pages(pdf)
    numbers = parse_page_ranges(work.runs[0])
    pages = {numbers[page.number - 1]: page for page in document.pages}
    order = list(pages)
    return Scored(
        {n: round(edit_distance(page_text(x.blocks), layer.text(x.number - 1)), 5) for n, x in pages.items()},
        [number for number, page in pages.items() if page.status == "truncated"],
        [order[index] for index in joins(document, by_rules=False)],
        [order[index] for index in joins(document, by_rules=True)],
        [number for number in work.cuts if number in order[:-1]],
        {key: value for key, value in document.stats.items() if key in COSTS},
    )


def difference(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Format the mean of the paired differences, with a 95% interval from resampling the pages."""
    differences = np.subtract(ours, theirs)
    means = np.random.default_rng(0).choice(differences, (RESAMPLES, len(differences))).mean(1)
    low, high = np.quantile(means, [0.025, 0.975])
    return f"{differences.mean():+.4f} ({low:+.4f} to {high:+.4f})"


def compare(
    title: str, ours: dict[str, Scored], base: dict[str, Scored], pages: list[tuple[str, int]]
) -> None:
    edits, cut_off = (
        [[measure(run[work], page) for work, page in pages] for run in (ours, base)]
        for measure in (lambda x, page: x.edits[page], lambda x, page: page in x.cut_off)
    )
    means = " | ".join(f"{fmean(x):.4f}" for x in edits)
    print(
        f"| {title} | {len(pages)} | {means} | {difference(*edits)} | {sum(cut_off[0])} | {sum(cut_off[1])} |"
    )


def print_accuracy(name: str, run: dict[str, Scored], base: dict[str, Scored]) -> None:
    by_work = {w: [(w, n) for n in x.edits if n in base[w].edits] for w, x in run.items() if w in base}
    compare(name, run, base, [page for pages in by_work.values() for page in pages])
    for work, pages in by_work.items():
        compare(f"  {work}", run, base, pages)
        if len(pages) >= BOOK:
            compare("    first quarter", run, base, pages[: len(pages) // 4])
            compare("    last quarter", run, base, pages[-(len(pages) // 4) :])


def print_costs(name: str, run: dict[str, Scored]) -> None:
    works = run.values()
    tokens = sum(x.stats["tokens"] for x in works)
    offered, selected = (
        sum(x.stats.get(key, 0) * x.stats["tokens"] for x in works) / tokens
        for key in ("blocks_offered", "blocks_selected")
    )
    cells = [f"{selected:.1f} of {offered:.1f}" if offered else ""]
    cells.append(f"{max(x.stats['peak_kv_bytes'] for x in works) / 1e6:.1f}")
    for found in ([(x.own_joins, x.cuts) for x in works], [(x.rule_joins, x.cuts) for x in works]):
        true = sum(page in cuts for pages, cuts in found for page in pages)
        cells.append(f"{true}, {sum(len(pages) for pages, _ in found) - true}")
    print(f"| {name} | {' | '.join(cells)} | {sum(len(x.cuts) for x in works)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("held_out", type=Path)
    parser.add_argument("parses", type=Path, nargs="+")
    parser.add_argument("--json", type=Path, help="also write each page's scores here")
    args = parser.parse_args()
    runs: dict[str, dict[str, Scored]] = {folder.name: {} for folder in args.parses}
    for name, work in read_works()["held_out"].items():
        pdf = args.held_out / f"{name}_{work.runs[0]}.pdf"
        for folder in args.parses:
            if (result := folder / f"{pdf.stem}.json").exists():
                runs[folder.name][name] = score(pdf, result, work)
    if empty := [name for name, run in runs.items() if not run]:
        raise SystemExit(f"{empty[0]} holds no parse of a PDF in {args.held_out}; run `ucr parse` first")

    (first, base), *others = runs.items()
    print(
        f"| Parse | Pages | Edit distance | Of {first} | Difference | Cut off | Of {first} |\n{'|---' * 7}|"
    )
    for name, run in others:
        print_accuracy(name, run, base)
    print("\n| Parse | Blocks | Peak KV, MB | Own joins: true, false | By the rules | Cuts |")
    print(f"{'|---' * 6}|")
    for name, run in runs.items():
        print_costs(name, run)
    if args.json:
        figures: dict[str, Any] = {k: {w: asdict(x) for w, x in run.items()} for k, run in runs.items()}
        write_json(args.json, figures)


if __name__ == "__main__":
    main()
