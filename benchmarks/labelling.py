"""Measure how good a labeller's labels are, what they cost, and how often their check is right.

    python -m benchmarks.labelling facts FOLDER                  # five hard pages, against what they show
    python -m benchmarks.labelling pdfs A.pdf --labellers text ppocr --every 6   # speed, and pages tagged
    python -m benchmarks.labelling typeset A.html B.md --seeds 3  # against the typesetter's exact labels

Times are CPU-seconds a page on one core, with rendering and the check, and without loading the OCR models.
FOLDER holds paper_en_36p.pdf and manual_zh_251p.pdf of the outside test files.
"""

import argparse
import io
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

import pypdfium2 as pdfium
import yaml

from benchmarks.faults import scanned
from benchmarks.reporting import Row, report
from data_synth.label.checking import checked
from data_synth.label.labellers import load_labeller
from data_synth.label.page import InputPage, witness
from data_synth.label.results import Labels
from data_synth.render import render_work
from ucr.dataset.format import DISAGREES
from ucr.document import Block, Pages, read_pages
from ucr.document.tables import TAG, count_columns
from ucr.metrics import edit_distance

FACTS = Path(__file__).with_name("labelling.yaml")


def label_text(blocks: Sequence[Block]) -> str:
    return " ".join(TAG.sub(" ", block.text) if block.label == "table" else block.text for block in blocks)


def labelled(name: str, pages: Pages, indices: Sequence[int]) -> Iterator[tuple[Labels, float]]:
    """Yield each page's checked labels, and the CPU-seconds that they took."""
    labeller, _ = load_labeller(name), witness()
    for index in indices:
        started, page = time.process_time(), InputPage(pages, index)
        ((_, labels),) = labeller.read([page])
        yield checked(labels, page, name), time.process_time() - started


def facts(folder: Path, names: Sequence[str]) -> Iterator[Row]:
    files = yaml.safe_load(FACTS.read_text(encoding="utf-8"))
    for name in names:
        right, total, tagged = Counter[str](), Counter[str](), 0
        for file, pages in files.items():
            results = labelled(name, read_pages(folder / file), [number - 1 for number in pages])
            for (labels, _), shown in zip(results, pages.values(), strict=True):
                tagged += DISAGREES in labels.tags
                for kind, wanted in shown.items():
                    right[kind] += (
                        Counter(_found(kind, labels.blocks)) & Counter(map(_plain, wanted))
                    ).total()
                    total[kind] += len(wanted)
        yield {"labeller": name} | {x: f"{right[x]} of {total[x]}" for x in total} | {"pages tagged": tagged}


def _found(kind: str, blocks: Sequence[Block]) -> list[str]:
    if kind in ("numbers", "names"):
        return re.findall(r"[A-Za-z\d_]++(?:\.\d++)*+", label_text(blocks))
    found: dict[str, Sequence[object]] = {
        "headings": [x.text for x in blocks if x.label == "title"],
        "levels": [f"{x.level}: {x.text}" for x in blocks if x.label == "title"],
        "columns": [count_columns(x.text) for x in blocks if x.label == "table"],
        "code": [line[:12] for x in blocks if x.label == "code" for line in x.text.split("\n")],
        "items": [_plain(x.text)[1:5] for x in blocks if x.label == "list_item"],
    }
    return [_plain(value) for value in found[kind]]


def _plain(value: object) -> str:
    """Remove what is not compared: spacing, and whether a cell is marked as a header."""
    return "".join(re.sub(r"(</?t)h\b", r"\1d", str(value)).split())


def pdfs(paths: Sequence[Path], names: Sequence[str], every: int) -> Iterator[Row]:
    for path in paths:
        for name in names:
            pages = read_pages(path)
            indices = range(0, len(pages), 1 if name == "text" else every)
            results = list(labelled(name, pages, indices))
            tags = Counter(tag for labels, _ in results for tag in labels.tags)
            yield {
                "file": path.name,
                "labeller": name,
                "pages": len(results),
                "CPU-s a page": mean(seconds for _, seconds in results),
                "refused": sum(bool(labels.error) for labels, _ in results),
                "tagged": tags[DISAGREES],
                "for formulas": tags["formulas as text"],
            }


def typeset(paths: Sequence[Path], seeds: int) -> Iterator[Row]:
    """Typeset the sources in several designs, and label them with and without the PDF's structure tree."""
    results: dict[str, list[tuple[Labels, Sequence[Block]]]] = defaultdict(list)
    for path, seed in ((path, seed) for path in paths for seed in range(seeds)):
        volume = render_work([path], f"{path.name}/{seed}")
        truths = {index: sheet.blocks for index, sheet in enumerate(volume) if not sheet.problem}
        pdf = volume.pdf()
        for kind, pages in (("tagged", read_pages(pdf)), ("untagged", read_pages(without_tags(pdf)))):
            made = (labels for labels, _ in labelled("text", pages, list(truths)))
            results[kind] += zip(made, truths.values(), strict=True)
        for index, truth in truths.items():  # whatever the check tags here is a false alarm
            page = InputPage(pages, index)
            results["exact"].append((checked(Labels(truth), page), truth))
            scan = InputPage(Pages.of([scanned(page.image)]), 0)
            results["exact, on a scan"].append((checked(Labels(truth), scan, ocr=False), truth))
    for kind, pairs in results.items():
        kept = [(labels.blocks, x) for labels, x in pairs if not (labels.error or DISAGREES in labels.tags)]
        row: Row = {"labels": kind, "pages": len(pairs), "kept": len(kept)}
        row["text edit"] = mean(edit_distance(label_text(own), label_text(truth)) for own, truth in kept)
        for label in ("text", "title", "list_item", "code", "table"):
            counts = [
                [Counter(_plain(x.text) for x in side if x.label == label) for side in pair] for pair in kept
            ]
            row[label] = f"{sum((a & b).total() for a, b in counts)} of {sum(b.total() for _, b in counts)}"
        yield row


def without_tags(pdf: bytes) -> bytes:
    """Remove a PDF's structure tree by copying its pages with PDFium."""
    copy, file = pdfium.PdfDocument.new(), io.BytesIO()
    copy.import_pages(pdfium.PdfDocument(pdf))
    copy.save(file)
    return file.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["facts", "pdfs", "typeset"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--labellers", nargs="+", default=["text", "ppocr"])
    parser.add_argument(
        "--every", type=int, default=1, help="all labellers but text read only every Nth page"
    )
    parser.add_argument("--seeds", type=int, default=1, help="designs for each source")
    parser.add_argument("--json", type=Path)
    asked = parser.parse_args()
    if asked.measure == "facts":
        rows = facts(asked.paths[0], asked.labellers)
    elif asked.measure == "pdfs":
        rows = pdfs(asked.paths, asked.labellers, asked.every)
    else:
        rows = typeset(asked.paths, asked.seeds)
    report(list(rows), "one CPU core", asked.json)


if __name__ == "__main__":
    main()
