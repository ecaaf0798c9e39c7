"""Time granite-srswa on a PDF's pages, against the original granite-docling in the same run.

    python -m benchmarks.adapter_speed PDF --pages 1-8 --feature-cache DIR

Both have the same encoder, which is timed once on the first page and is otherwise left out.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import torch

import ucr
from benchmarks.timing import hardware_name
from ucr.document import parse_page_ranges
from ucr.engine.encoding import PageEncoder
from ucr.model.inference import for_inference
from ucr.model.sources import DEFAULT_MODEL


@torch.inference_mode()
def encoder_seconds(path: Path, pages: list[int], decoding: ucr.Decoding) -> float:
    """Fill the feature cache for all pages, and return the encoder's seconds for one page."""
    model, images = for_inference(ucr.load_model(DEFAULT_MODEL)), ucr.read_pages(path, pages=pages)
    encode = PageEncoder(model, decoding)
    for image in images:
        encode(image, 1)
    started = time.perf_counter()
    model.encode([images[0]], 1).sum().item()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pdf", type=Path)
    parser.add_argument("--pages", type=parse_page_ranges, default=[1, 2])
    parser.add_argument("--feature-cache", type=Path, required=True)
    args = parser.parse_args()
    decoding = ucr.Decoding(feature_cache=args.feature_cache)
    encoder = encoder_seconds(args.pdf, args.pages, decoding)
    readers = {
        "The original": (DEFAULT_MODEL, decoding),
        "granite-srswa": ("granite-srswa", decoding),
        "granite-srswa, --no-reuse": ("granite-srswa", replace(decoding, reuse=False)),
    }
    print(hardware_name("cuda" if torch.cuda.is_available() else "cpu"))
    print(f"The encoder takes {encoder:.1f} s a page.")
    print(f"| Reader | Decoder, s a page | Ratio | With the encoder | Tokens a step |\n{'|---' * 5}|")
    times = []
    for name, (source, options) in readers.items():
        model, started = ucr.load_model(source), time.perf_counter()
        stats = ucr.parse(args.pdf, model, pages=args.pages, decoding=options, check=False).stats
        times.append((time.perf_counter() - started) / len(args.pages))
        ratios = f"{times[-1] / times[0]:.2f}× | {(times[-1] + encoder) / (times[0] + encoder):.2f}×"
        print(
            f"| {name} | {times[-1]:.1f} | {ratios} | {stats['tokens'] / stats['decode_steps']:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
