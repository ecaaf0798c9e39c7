"""Decode a generated book as one chain of chunks and in parallel parts, and compare batch, text and joins.

python benchmarks/parts.py --pages 160

A join is the mark that a page's first paragraph or table goes on from the page before. Those are counted at
the borders of the parts. Without reuse, a part does not first read the page before it.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import ucr
from benchmarks.batches import CountingEngine
from benchmarks.reporting import Row, report
from benchmarks.timing import hardware_name
from data_synth.marathon import Marathon
from eval.scoring import page_text
from ucr.convert.chunks import Planner
from ucr.convert.reading import Reading
from ucr.engine.tasks import run_tasks
from ucr.metrics import edit_distance


def joins(document: ucr.Document, borders: list[int]) -> set[int]:
    return {index for index in borders if any(block.appends for block in document.pages[index].blocks)}


def distance(a: ucr.Document, b: ucr.Document) -> float:
    return fmean(edit_distance(*map(page_text, pair)) for pair in zip(a.pages, b.pages, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="tests/data/nano")
    parser.add_argument("--pages", type=int, default=160)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--chunk-pages", type=int)
    parser.add_argument("--part-pages", type=int)
    parser.add_argument("--device", help="by default a GPU if any")
    parser.add_argument("--json", type=Path, help="save the rows here")
    args = parser.parse_args()
    model = ucr.load_model(args.model, device=args.device)
    suite = Marathon(seed=args.seed, documents=1, min_pages=args.pages, max_pages=args.pages, style="nano")
    ((book, truth),) = suite.ground_truth().items()
    in_parts = ucr.Decoding(chunk_pages=args.chunk_pages, part_pages=args.part_pages, draft="none")
    variants = {
        "one chain": replace(in_parts, part_pages=0),
        "parts": in_parts,
        "parts, no reuse": replace(in_parts, reuse=False),
    }
    borders = [part.start for part in Planner(model, in_parts, args.pages).parts[1:]]
    cuts, rows, documents = joins(truth, borders), list[Row](), []
    with TemporaryDirectory() as folder:
        suite.write(Path(folder))
        pages = ucr.read_pages(Path(folder, "images", book))
        for name, decoding in variants.items():
            engine, started = CountingEngine(model, decoding), time.perf_counter()
            reading = Reading(engine.model, pages, decoding, check=False)
            for _ in run_tasks(engine, reading.tasks()):
                pass
            documents.append(document := reading.document())
            rows.append(
                {
                    "decoding": name,
                    "seconds": time.perf_counter() - started,
                    "steps": engine.decode_steps,
                    "mean batch": engine.mean_batch,
                    "edit distance to the truth": distance(document, truth),
                    "to the first": distance(document, documents[0]),
                    f"joins, of {len(cuts)}": len(joins(document, borders) & cuts),
                    "false joins": len(joins(document, borders) - cuts),
                }
            )
    title = f"{hardware_name(model.decoder.device)}, {args.pages} pages, {len(borders)} borders"
    report(rows, title, args.json)


if __name__ == "__main__":
    main()
