"""Parse files on this device: with the tests' trained models, and with random weights at the released size.

The trained models must write what they write on a CPU. The random one shows the time that a page takes.
"""

import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import torch
from PIL.Image import Image
from rapidfuzz.distance import Levenshtein

import ucr
from benchmarks.released.inputs import argument_parser, drawn_model, dtype_for, page
from benchmarks.reporting import Row, report
from benchmarks.timing import hardware_name
from ucr.engine.options import Decoding
from ucr.model.base import Model
from ucr.model.loading import choose_device
from ucr.nano import pages as nano
from ucr.store.files import write_json

TRAINED = Path(__file__).parents[2] / "tests/data"
# The edit distance from the CPU's text, as a share of its length. In bf16 a near tie may go the other way,
# which on a CPU moves three pages by 0.02.
TOLERANCE = {torch.float32: 0.005, torch.bfloat16: 0.05}


def parse(model: Model, images: list[Image], decoding: Decoding) -> tuple[str, float]:
    """Parse a file of these pages, and return its text and the seconds that it took."""
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "pages.tiff")
        images[0].save(path, save_all=True, append_images=images[1:])
        started = time.perf_counter()
        document = ucr.parse(path, model, decoding=decoding, check=False)
    return "\n".join(own.raw for own in document.pages), time.perf_counter() - started


def beside_cpu(name: str, pages: int, device: torch.device) -> list[Row]:
    compose = nano.compose_notes if name == "nano_hpd" else nano.compose
    images = [nano.render(compose(Random(seed))) for seed in range(pages)]
    decoding = Decoding(chunk_pages=2)
    expected, _ = parse(ucr.load_model(TRAINED / name, device="cpu"), images, decoding)
    rows = []
    for dtype, tolerance in TOLERANCE.items():
        text, seconds = parse(ucr.load_model(TRAINED / name, device=device, dtype=dtype), images, decoding)
        distance = Levenshtein.normalized_distance(text, expected)
        row = {"model": name, "dtype": str(dtype), "pages": pages, "seconds": seconds}
        rows.append(row | {"distance_from_cpu": distance, "agrees": distance <= tolerance})
    return rows


def at_size(preset: str, pages: int, page_tokens: int, device: torch.device) -> list[Row]:
    """Time a single page, which is cut into tiles, and then several.

    Each runs twice, and the second counts.
    """
    model, rows = drawn_model(preset, "srswa", device, dtype_for(device)), []
    decoding = Decoding(max_page_tokens=page_tokens, draft="none")
    for count in (1, pages):
        images = [page(seed)[0] for seed in range(count)]
        _, seconds = [parse(model, images, decoding) for _ in range(2)][1]
        row = {"model": f"random {preset}", "dtype": str(dtype_for(device)), "pages": count}
        rows.append(row | {"seconds": seconds, "page_tokens": page_tokens})
    return rows


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--pages", type=int, default=6, help="of each document")
    parser.add_argument("--page-tokens", type=int, default=128, help="at which random weights are cut off")
    args = parser.parse_args()
    device, rows = choose_device(None), []
    torch.backends.cudnn.allow_tf32 = False  # or the encoder's convolutions would not be in fp32
    for name in ("nano", "nano_hpd"):  # horizon chunks under SR-SWA; forks and P-MTP
        rows += beside_cpu(name, args.pages, device)
        if args.json:
            write_json(args.json, rows)
    differing = [f"{row['model']} in {row['dtype']}" for row in rows if not row["agrees"]]
    rows += at_size(args.preset, args.pages, args.page_tokens, device)
    report(rows, hardware_name(device), args.json)
    if differing:
        raise SystemExit(f"the text differs from the CPU's: {', '.join(differing)}")


if __name__ == "__main__":
    main()
