"""The typesetter's speed and memory as a whole command, and its truth beside what PaddleOCR reads."""

import argparse
import os
import subprocess
import sys
import time
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Literal

from data_synth.label.labellers import load_labeller
from data_synth.typeset import Printing, Volume, volume_of
from data_synth.typeset.content import A4Content, Language
from ucr.document import Block
from ucr.metrics import edit_distance

COLUMNS: tuple[Literal[1, 2, 3], ...] = (1, 2, 3)


def run_command(recipe: str, pages: int) -> tuple[float, float]:
    """Pages a second, and the peak memory of its largest process in MiB."""
    with TemporaryDirectory() as out:
        command = [sys.executable, "-m", "data_synth", f"+recipe={recipe}", f"pages={pages}", f"out={out}"]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
        if status:
            raise SystemExit(f"failed: {' '.join(command)}")
        return pages / (time.perf_counter() - started), usage.ru_maxrss / 1024


def prose_volume(index: int, language: Language) -> Volume:
    """A clean document of titles and paragraphs, in one, two or three columns."""
    columns = COLUMNS[index % 3 :][:1]
    content = A4Content(Random(f"check/{index}"), language, columns[0])
    blocks = (block for block in content if block.label in ("title", "text") and "$" not in block.text)
    return volume_of(f"check/{language}/{index}", blocks, Printing(style="a4", columns=columns))


def disagreement(volume: Volume) -> float:
    """On the first page, in reading order. Chinese has no spaces, so they are left out of it."""

    def text(blocks: tuple[Block, ...]) -> str:
        joined = " ".join(block.text for block in blocks)
        return joined if joined.isascii() else "".join(joined.split())

    sheet = next(iter(volume))
    return edit_distance(text(load_labeller("ppocr")(sheet.render()[0].convert("RGB"))), text(sheet.blocks))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--recipe", default="a4", help="to time")
    parser.add_argument("--pages", type=int, default=100, help="timed, and then ten times as many; 0 skips")
    parser.add_argument("--checked", type=int, default=6, help="pages of each language that PaddleOCR reads")
    args = parser.parse_args()
    for pages in filter(None, (args.pages, 10 * args.pages)):
        speed, memory = run_command(args.recipe, pages)
        print(f"{pages:6} pages: {speed:5.1f} a second, {memory:4.0f} MiB at the peak", flush=True)
    languages: tuple[Language, ...] = ("english", "chinese")
    for language in languages * bool(args.checked):
        edits = [disagreement(prose_volume(index, language)) for index in range(args.checked)]
        print(f"{language}: mean edit distance to PaddleOCR {fmean(edits):.4f}, worst {max(edits):.4f}")


if __name__ == "__main__":
    main()
