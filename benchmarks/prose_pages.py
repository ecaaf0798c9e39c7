"""Gather pages of prose from born-digital PDFs, each as an image beside its text layer as the reference.

    python -m benchmarks.prose_pages A.pdf B.pdf --pages 16 --out DIR [--excerpts DIR]

`+recipe=label` and `bench=folder` both read DIR. The documents take turns in giving a page. With
--excerpts, each document that gave several pages is also written as a PDF of those pages.
"""

import argparse
import re
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path

import pypdfium2 as pdfium

from benchmarks.works import write_excerpt
from ucr import read_pages
from ucr.store.files import replace_file, write_text

WORD = re.compile(r"\W?[A-Za-z][a-z\u2019-]*\W{0,2}")
FEWEST_WORDS = 250
PROSE = 0.88  # share of plain words; a text layer garbles formulas, code and tables


def text_layer(path: Path, number: int) -> str:
    """In the order in which it was typeset. PDFium marks a hyphen at the end of a line, which is left out."""
    text = pdfium.PdfDocument(path)[number - 1].get_textpage().get_text_range()
    return text.replace("\ufffe", "").replace("\x02", "")


def prose_pages(pdf: Path) -> Iterator[tuple[Path, int, str]]:
    for number in range(1, len(read_pages(pdf)) + 1):
        words = text_layer(pdf, number).split()
        if len(words) >= FEWEST_WORDS and sum(bool(WORD.fullmatch(x)) for x in words) >= PROSE * len(words):
            yield pdf, number, " ".join(words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pdfs", type=Path, nargs="+")
    parser.add_argument("--pages", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--excerpts", type=Path)
    args = parser.parse_args()
    turns = chain.from_iterable(zip_longest(*map(prose_pages, args.pdfs)))
    pages = list(islice(filter(None, turns), args.pages))
    if len(pages) < args.pages:
        raise SystemExit(f"these files have only {len(pages)} pages of prose; add files, or lower --pages")
    for pdf, number, text in pages:
        name = f"{pdf.stem}-{number}"
        with replace_file(args.out / f"{name}.png") as path:
            read_pages(pdf, pages=[number])[0].save(path, format="png")
        write_text(args.out / f"{name}.md", text + "\n")
        print(name)
    for pdf in args.pdfs:
        numbers = [number for source, number, _ in pages if source == pdf]
        if args.excerpts and len(numbers) > 1:
            name = "_".join([pdf.stem, *map(str, numbers)])
            if not (path := args.excerpts / f"{name}.pdf").exists():
                write_excerpt(pdfium.PdfDocument(pdf), numbers, path)


if __name__ == "__main__":
    main()
