"""Compare speculative with plain decoding, page by page: tokens per step, time and equality of output.

python benchmarks/drafts.py paper.pdf --pages 1,3
"""

import argparse
import time
from unittest.mock import patch

import torch

import ucr
from ucr.document import parse_page_ranges
from ucr.engine.options import Draft
from ucr.model.sources import DEFAULT_MODEL


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--pages", type=parse_page_ranges, default=[1])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--drafts", nargs="+", default=["auto"], choices=["auto", "text", "ocr", "mtp"])
    arguments = parser.parse_args()
    drafts: list[Draft] = ["none", *arguments.drafts]
    model = ucr.load_model(arguments.model)
    for number in arguments.pages:
        # Encoded once, since that is the same work for every draft.
        image, started = ucr.read_pages(arguments.file, pages=[number])[0], time.perf_counter()
        features, encoding = model.encode([image], 1), time.perf_counter() - started
        with patch.object(model, "encode", return_value=features):
            runs = {
                draft: ucr.parse(
                    arguments.file, model, pages=[number], decoding=ucr.Decoding(draft=draft), check=False
                )
                for draft in drafts
            }
        plain = runs["none"]
        for draft, run in runs.items():
            tokens, steps, seconds = (run.stats[key] for key in ("tokens", "decode_steps", "seconds"))
            print(
                f"page {number}, {draft:>4}: {tokens} tokens, {tokens / steps:.2f} a step; "
                f"decoder {seconds:.1f} s, {seconds / plain.stats['seconds']:.3f} of none's; "
                f"with the encoder {(encoding + seconds) / (encoding + plain.stats['seconds']):.3f}; "
                f"{'the same' if run.pages == plain.pages else 'ANOTHER'} output",
                flush=True,
            )


if __name__ == "__main__":
    main()
