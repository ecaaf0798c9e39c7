"""Measure the time and memory to render a long scanned PDF and TIFF, against plain use of their libraries."""

import argparse
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pypdfium2 as pdfium
from PIL import Image

from ucr.document import read_pages


def ours(path: Path, pages: int) -> Iterator[Image.Image]:
    return iter(read_pages(path, pages=range(1, pages + 1)))


def one_opening(path: Path, pages: int) -> Iterator[Image.Image]:
    document = pdfium.PdfDocument(path)
    for index in range(pages):
        page = document[index]
        yield page.render(scale=2).to_pil().convert("RGB")
        page.close()


def an_opening_a_frame(path: Path, pages: int) -> Iterator[Image.Image]:
    for index in range(pages):
        with Image.open(path) as image:
            image.seek(index)
            yield image.convert("RGB")


def write(path: Path, side: int, pages: int) -> None:
    scan = Image.frombytes("L", (side, side), Random(0).randbytes(side * side))
    scan.save(path, save_all=True, append_images=[scan] * (pages - 1), resolution=144)


def measure(reader: Callable[[Path, int], Iterator[Image.Image]], path: Path, pages: int) -> str:
    started = time.process_time()
    count = sum(1 for _ in reader(path, pages))
    each, peak = (time.process_time() - started) / count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{path.name:9} {reader.__name__:19} {count:6} x {each * 1000:6.1f} ms {peak / 1024:5.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=1000)
    pages = parser.parse_args().pages
    # A process for each step, so that each has its own peak.
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with TemporaryDirectory() as folder, pool:
        for name, side, peer in [("scan.pdf", 600, one_opening), ("scan.tif", 64, an_opening_a_frame)]:
            pool.submit(write, path := Path(folder) / name, side, pages).result()
            for reader in (ours, peer):
                for count in (pages // 10, pages):
                    print(pool.submit(measure, reader, path, count).result(), flush=True)


if __name__ == "__main__":
    main()
