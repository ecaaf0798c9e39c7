"""Fetch the real works of `works.yaml`, and cut their runs of pages into OUT/train/ and OUT/held_out/.

    python -m benchmarks.works --out DIR [--whole] [--root DIR]

It takes the PDFs from Debian's packages, on any system, and installs nothing. Without a network, unpack the
packages into one folder and give that as --root.
"""

import argparse
import gzip
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pypdfium2 as pdfium
import yaml

from data_synth.debian import Package
from ucr.document import parse_page_ranges
from ucr.settings import build
from ucr.store.files import replace_file

LIST = Path(__file__).with_suffix(".yaml")


@dataclass(frozen=True)
class Work:
    package: Package
    path: str
    runs: tuple[str, ...]
    cuts: tuple[int, ...] = ()


def read_works() -> dict[str, dict[str, Work]]:
    """Read the works of `works.yaml`, keyed by split and then by name."""
    return build(dict[str, dict[str, Work]], yaml.safe_load(LIST.read_text(encoding="utf-8")), LIST)


def fetch(work: Work, root: Path) -> bytes:
    if not (path := root / work.path).exists():
        work.package.unpack([work.path], root)
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def write_excerpt(source: pdfium.PdfDocument, pages: Iterable[int], path: Path) -> None:
    """Write the given pages, counted from 1, as a PDF.

    PDFium dates each file, so callers keep one that exists: written again, it would look like a new document.
    """
    excerpt = pdfium.PdfDocument.new()
    excerpt.import_pages(source, [page - 1 for page in pages if page <= len(source)])
    with replace_file(path) as partial:
        excerpt.save(partial)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--whole", action="store_true", help="take every page of the works for training")
    parser.add_argument("--root", type=Path, help="where the packages are unpacked; by default OUT/packages")
    args = parser.parse_args()
    for split, works in read_works().items():
        for name, work in works.items():
            for run in ("whole",) if args.whole and split == "train" else work.runs:
                if (path := args.out / split / f"{name}_{run}.pdf").exists():
                    continue
                source = pdfium.PdfDocument(fetch(work, args.root or args.out / "packages"))
                pages = range(1, len(source) + 1) if run == "whole" else parse_page_ranges(run)
                write_excerpt(source, pages, path)
                print(path)


if __name__ == "__main__":
    main()
