"""How far a labeller's text is from the text layer of a PDF, page by page, and what a page costs.

    python benchmarks/labelling.py paper.pdf --pages 1-4 [--labeller ppocr]

The text layer of a page with formulas, tables or plots is no truth for it, so choose pages of prose.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import pypdfium2 as pdfium

from data_synth.label.labellers import load_labeller
from ucr.document import Block, parse_page_ranges, read_pages
from ucr.document.tables import TAG
from ucr.metrics import edit_distance


def text_layer(path: Path, number: int) -> str:
    """In the order in which it was typeset. PDFium marks a hyphen at the end of a line, which is left out."""
    text = pdfium.PdfDocument(path)[number - 1].get_textpage().get_text_range()
    return text.replace("\ufffe", "").replace("\x02", "")


def label_text(blocks: Sequence[Block]) -> str:
    return " ".join(TAG.sub(" ", block.text) if block.label == "table" else block.text for block in blocks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pdf", type=Path)
    parser.add_argument("--pages", type=parse_page_ranges, help="such as 3,5-9; by default all")
    parser.add_argument("--labeller", default="ppocr")
    arguments = parser.parse_args()

    labeller, pages = load_labeller(arguments.labeller), read_pages(arguments.pdf, pages=arguments.pages)
    print(f"{labeller.name}\n\n| Page | Edit distance | CPU-s |\n|---|---|---|")
    distances, seconds = [], []
    for number, image in zip(pages.numbers, pages, strict=True):
        started = time.process_time()
        blocks = labeller(image)
        seconds.append(time.process_time() - started)
        distances.append(edit_distance(label_text(blocks), text_layer(arguments.pdf, number)))
        print(f"| {number} | {distances[-1]:.4f} | {seconds[-1]:.1f} |", flush=True)
    for name, summary in (("Mean", mean), ("Worst", max)):
        print(f"| {name} | {summary(distances):.4f} | {summary(seconds):.1f} |")


if __name__ == "__main__":
    main()
