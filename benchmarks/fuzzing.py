"""Fuzz the parsers with garbage and the readers with damaged files, for a set time. Exit 1 on any failure."""

import argparse
import io
import json
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from PIL import Image

from ucr.document import Block, Document, figure_crops, get_dialect, read_pages
from ucr.errors import InputError

DIALECTS = ("unlimited-1", "unlimited-2", "doctags", "doctags-links", "hpd")
FORMATS = ("PDF", "JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
MAX_GROWTH = 3  # in the time per character, when a loop is 8 times as long; a quadratic parser gives 8
BOX = (100, 20, 900, 800)
BLOCKS = (
    Block("title", "1.2 Sets", BOX, level=2),
    Block("text", "A paragraph that is long enough to be hyphen-", BOX, continues=True),
    Block("text", r"ated, $a<b$ km$^{2}$ \(x\) [a](b) 中文", BOX, appends=True, merges=True),
    Block("equation", r"$$ \left( \frac{a}{b} \right) & \\ \begin{x} \end{x} $$", BOX),
    Block(
        "table", '<table><tr><th colspan="2">A</th></tr><tr><td rowspan="2"><b>1</b></td></tr></table>', BOX
    ),
    Block("list_item", "- item", BOX, level=2),
    Block("code", "```", BOX),
    Block("image", box=BOX),
    Block("text", "Page 7", (0, 0, 50, 9)),
)


def convert(raw: str, dialect: str) -> float:
    """Parse and convert a model's output in every way, and return the CPU-seconds that this took."""
    started = time.process_time()
    document = Document.from_raw(raw, dialect)
    for style in ("clean", "official"):
        document.to_markdown(style)
        figure_crops(document, style)
    if Document.from_dict(json.loads(json.dumps(document.to_dict()))) != document:
        raise AssertionError("the JSON is not read back")
    return time.process_time() - started


def output(dialect: str, rng: Random) -> str:
    return get_dialect(dialect).write([rng.sample(BLOCKS, rng.randint(1, 4)) for _ in range(3)])


def spliced(rng: Random) -> None:
    """Convert pieces of several dialects' outputs, cut at random places."""
    dialect = rng.choice(DIALECTS)
    texts = (output(rng.choice([dialect, *DIALECTS]), rng) for _ in range(rng.randint(1, 12)))
    convert("".join(text[rng.randrange(len(text)) :][: rng.choice([3, 30, 300])] for text in texts), dialect)


def looped(rng: Random) -> None:
    """Check that conversion takes linear time on an output that starts to loop, and may recover."""
    raw = output(dialect := rng.choice(DIALECTS), rng)
    at = rng.randrange(1, len(raw))
    unit, end = raw[:at][-rng.choice([1, 2, 3, 5, 9, 20, 60, 200]) :], rng.choice(["", raw[at:]])
    short, long = (raw[:at] + unit * (size // len(unit)) + end for size in (4_000, 32_000))
    if all(convert(long, dialect) > 8 * MAX_GROWTH * convert(short, dialect) for _ in range(3)):
        raise AssertionError(f"{dialect} is slower than linear on {unit!r} after {raw[:at][-80:]!r}")


def damaged(rng: Random) -> None:
    """Read a file that has some bytes changed, and perhaps its end missing."""
    image, kind = Image.frombytes("RGB", (16, 16), rng.randbytes(768)), rng.choice(FORMATS)
    frames = {"save_all": True, "append_images": [image] * 2} if kind in ("PDF", "TIFF") else {}
    image.save(file := io.BytesIO(), kind, **frames)
    data = bytearray(file.getvalue())
    for _ in range(rng.randint(1, 8)):
        data[rng.randrange(rng.choice([100, len(data)]))] = rng.randrange(256)
    with TemporaryDirectory() as folder, suppress(InputError):
        (path := Path(folder) / "damaged").write_bytes(data[: rng.choice([None, rng.randrange(len(data))])])
        for page in read_pages(path):
            if page.mode != "RGB":
                raise AssertionError(f"a page in mode {page.mode}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="of the first case; a failure prints its own")
    arguments = parser.parse_args()
    cases, failures = Counter[str](), 0
    seed, deadline = arguments.seed, time.monotonic() + arguments.seconds
    while time.monotonic() < deadline:
        case = looped if seed % 10 == 0 else damaged if seed % 2 else spliced
        try:
            case(Random(seed))
        except Exception as error:
            failures += 1
            print(f"--seed {seed}, {case.__name__}: {error!r:.300}")
        cases[case.__name__] += 1
        seed += 1
    print(*(f"{count:,} {name}," for name, count in cases.items()), f"{failures} failed")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
