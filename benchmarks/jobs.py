"""Measure what labelling costs a page apart from the labeller itself, by the length of the file.

The pages are tiny and their labels are blank, so the time is that of finding, planning, caching and storing
them. It should not grow with the length.
"""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from PIL import Image

from data_synth.label import task, worker
from data_synth.label.labellers import Labeller, one_by_one
from data_synth.label.results import Labels
from ucr.console import console

LENGTHS = (200, 600, 1800)


def milliseconds_a_page(suffix: str, pages: int) -> float:
    with TemporaryDirectory() as scratch:
        first, *rest = (Image.new("RGB", (16, 16), (page % 256, page // 256, 0)) for page in range(pages))
        first.save(path := Path(scratch, f"book{suffix}"), save_all=True, append_images=rest)
        started = time.process_time()
        task.run(task.Settings(inputs=path, out=Path(scratch, "out"), labeller="text", workers=0))
        return (time.process_time() - started) / pages * 1000


def main() -> None:
    console.quiet = True
    blank = Labeller("blank", partial(one_by_one, lambda _: Labels(())))
    with patch.object(worker, "load_labeller", lambda *_: blank):
        milliseconds_a_page(".tif", 2)  # loads what the report needs
        for suffix in (".tif", ".pdf"):
            figures = (f"{milliseconds_a_page(suffix, pages):.1f} at {pages:,} pages" for pages in LENGTHS)
            print(f"{suffix}, CPU-milliseconds a page: {', '.join(figures)}")


if __name__ == "__main__":
    main()
