"""Measure what it costs to join large data sets and to start training on them, by their size.

The sets repeat the first pages of a PDF, each copy with its own name, hash and label. A join reads no
image, so `--thumbnails` can show its growth at sizes whose real images would not fit the disk, and
`--copies` reaches millions of pages by linking the same files of labels into many sets.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pypdfium2 as pdfium

from benchmarks.reporting import Row, report
from data_synth.assemble import assemble
from data_synth.join import Joining
from data_synth.rows import PageRow, page_row
from ucr import Block, read_pages
from ucr.dataset.format import INDEX, hash_bytes
from ucr.dataset.stored import open_dataset

DISTINCT_PAGES = 16
DOCUMENT_PAGES = 20
BLOCK_LENGTH = 200  # characters
READS = 500
TRAINING = "+exp=smoke split=pages trainer.max_steps=1 trainer.rows_per_step=1 trainer.row_tokens=8192"
TRAINING += " trainer.engine=torch attention=rswa wandb.mode=disabled"


def rows(pdf: Path, numbers: range, thumbnails: bool) -> Iterator[PageRow]:
    real = []
    for image, page in zip(islice(read_pages(pdf), DISTINCT_PAGES), pdfium.PdfDocument(pdf), strict=False):
        text = " ".join(page.get_textpage().get_text_range().split())
        pieces = [text[at : at + BLOCK_LENGTH] for at in range(0, len(text), BLOCK_LENGTH)]
        blocks = [Block("text", piece, (100, 100, 900, 900)) for piece in pieces]
        real.append(page_row(image.resize((12, 16)) if thumbnails else image, blocks, "", "text layer"))
    for n in numbers:
        row, (document, number) = real[n % len(real)], divmod(n, DOCUMENT_PAGES)
        yield row | {
            "blocks": [*row["blocks"], Block("page_number", str(n)).to_dict()],
            "source": f"corpus/{document:07}.pdf#page={number + 1}",
            "document": f"{hash_bytes(b'%d' % document) % 2**64:016x}",
            "number": number + 1,
            "image_hash": hash_bytes(b"page %d" % n),
        }


def write_set(pdf: Path, numbers: range, thumbnails: bool, out: Path) -> float:
    started = time.process_time()
    assemble(rows(pdf, numbers, thumbnails), Joining(consecutive_share=1, eval_share=0.05), out)
    return time.process_time() - started


def copy_set(source: Path, copy: Path, number: int) -> None:
    """Hard-link a copy of a set, whose index says that it has other documents and images."""
    pages = open_dataset(source).pages
    shutil.copytree(source, copy, copy_function=os.link, ignore=shutil.ignore_patterns(INDEX))
    names = pc.binary_join_element_wise(pages.index["document"], str(number), "")
    pq.write_table(
        pages.with_columns(document=names, image_hash=pages.column("image_hash") + number).index, copy / INDEX
    )


def read_pages_at_random(folder: Path) -> float:
    """Return the CPU milliseconds to read a random page's label and image file."""
    pages, started = open_dataset(folder).pages, time.process_time()
    for page in Random(0).choices(range(len(pages)), k=READS):
        pages.row(page, image=True)
    return (time.process_time() - started) / READS * 1000


def command(arguments: str, folder: Path) -> Row:
    """Run a module as a command, and return its CPU-seconds and its peak memory in MB."""
    process = subprocess.Popen(
        [sys.executable, "-m", *arguments.split()], cwd=folder, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: python -m {arguments}")
    return {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss // 1000}


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def measure(args: argparse.Namespace, pages: int, folder: Path) -> Iterator[Row]:
    half = pages // args.copies // 2
    halves = {"a": range(half), "b": range(half, 2 * half)}
    copies = [(name, f"{name}{number}", number) for name in halves for number in range(1, args.copies)]
    sets = f"[{','.join([*halves, *(copy for _, copy, _ in copies)])}]"
    # In another process, since a command's peak memory starts from that of the process that launches it.
    with ProcessPoolExecutor(1) as pool:
        seconds = [
            pool.submit(write_set, args.pdf, x, args.thumbnails, folder / name) for name, x in halves.items()
        ]
        stored = {"cpu_seconds": sum(x.result() for x in seconds)}
        image_bytes = args.copies * sum(
            pool.submit(bytes_of_images, folder / name).result() for name in halves
        )
        for name, copy, number in copies:
            pool.submit(copy_set, folder / name, folder / copy, number).result()
    yield {"step": "store", **stored, "written_mb": size_of(folder) / 1e6, "images_mb": image_bytes / 1e6}
    joins = {"join": f"+recipe=join inputs={sets}"}
    if args.model:
        joins["long"] = f"+recipe=long inputs=join model={args.model} workers=0"
        joins["long again"] = f"+recipe=long inputs=long model={args.model} workers=0 max_tokens=131072"
    for step, keys in joins.items():
        figures = command(f"data_synth {keys} out={step.split()[-1]}", folder)
        written = size_of(folder / step.split()[-1])
        yield {
            "step": step,
            **figures,
            "written_mb": written / 1e6,
            "percent_of_images": 100 * written / image_bytes,
        }
    yield {"step": "train one step", **command(f"train {TRAINING} data=join out=run", folder)}
    yield {"step": "the same on its inputs", **command(f"train {TRAINING} data={sets} out=mixed", folder)}
    with ProcessPoolExecutor(1) as pool:
        yield {"step": "read a page", "cpu_ms": pool.submit(read_pages_at_random, folder / "join").result()}


def bytes_of_images(folder: Path) -> int:
    return sum(
        int(x["image_bytes"].to_numpy().sum()) for _, x in open_dataset(folder).pages.scan(["image_bytes"])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdf", type=Path)
    parser.add_argument("--pages", type=int, nargs="+", default=[2000, 20_000])
    parser.add_argument("--thumbnails", action="store_true", help="store tiny images with the real labels")
    parser.add_argument("--copies", type=int, default=1, help="store only one in so many of the pages")
    parser.add_argument("--model", help="also fill samples by this model's tokens, as +recipe=long does")
    parser.add_argument("--scratch", type=Path, help="a folder with room for the largest set")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    found: list[Row] = []
    for pages in args.pages:
        with TemporaryDirectory(dir=args.scratch) as folder:
            found += ({"pages": pages} | row for row in measure(args, pages, Path(folder)))
    import torch  # only now, as it would raise the memory from which each command starts

    from benchmarks.timing import hardware_name

    report(found, hardware_name(torch.device("cpu")), args.json)


if __name__ == "__main__":
    main()
