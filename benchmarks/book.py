"""Test whether `ucr parse` needs more memory or is less accurate on a long generated book than a short one.

python benchmarks/book.py --pages 1000 --short 100
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

from eval.scoring import page_text
from ucr import Document, Page
from ucr.metrics import edit_distance
from ucr.nano import pages as nano
from ucr.store.files import read_json


def parse(book: Path, pages: int, model: str, part_pages: int | None) -> tuple[Document, int]:
    """Run `ucr parse`, and return its result and its process's peak resident memory in bytes."""
    out = book.with_name(f"out-{pages}")
    options = ["--model", model, "--pages", f"1-{pages}", "--out", str(out)]
    if part_pages is not None:
        options += ["--part-pages", str(part_pages)]
    process = subprocess.Popen([sys.executable, "-m", "ucr", "parse", str(book), "--no-check", *options])
    _, _, usage = os.wait4(process.pid, 0)
    resident = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Document.from_dict(read_json(out / "book.json")), resident


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="tests/data/nano")
    parser.add_argument("--pages", type=int, default=1000)
    parser.add_argument("--short", type=int, default=100)
    parser.add_argument("--part-pages", type=int, help="0 reads the book as one chain of chunks")
    arguments = parser.parse_args()
    short, rng = arguments.short, Random("book")
    truth = [Page(number + 1, nano.compose(rng)) for number in range(arguments.pages)]
    with TemporaryDirectory() as folder:
        (book := Path(folder, "book")).mkdir()
        for page in truth:
            nano.render(page.blocks).save(book / f"{page.number}.png")
        lengths = short, arguments.pages
        runs = [parse(book, pages, arguments.model, arguments.part_pages) for pages in lengths]

    for document, resident in runs:
        distances = [
            edit_distance(*map(page_text, pair)) for pair in zip(document.pages, truth, strict=False)
        ]
        print(
            f"{len(document.pages)} pages, {sum(page.status == 'ok' for page in document.pages)} ok; "
            f"edit distance {fmean(distances[:short]):.4f} on the first {short}, "
            f"{fmean(distances[-short:]):.4f} on the last, {fmean(distances):.4f} on all; "
            f"peak KV {document.stats['peak_kv_bytes']:,} B; resident {resident / 1e6:.0f} MB"
        )
    (few, few_resident), (many, many_resident) = runs
    kv = many.stats["peak_kv_bytes"] / few.stats["peak_kv_bytes"]
    print(f"long / short: peak KV {kv:.3f}, resident memory {many_resident / few_resident:.3f}")


if __name__ == "__main__":
    main()
