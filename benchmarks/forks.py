"""Compare serial decoding with forks, P-MTP and both, on unseen nano pages of six or seven blocks."""

import argparse
import time
from random import Random
from statistics import fmean

import torch

import ucr
from ucr.console import progress_bar
from ucr.convert.parse import Reader
from ucr.document import Pages
from ucr.engine.options import Decoding
from ucr.metrics import edit_distance
from ucr.nano import pages as nano


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--serial", default="outputs/hpd/serial/model", help="the first stage's model")
    parser.add_argument("--forked", default="outputs/hpd/settle/model", help="the second or third stage's")
    parser.add_argument("--peer", help="a further model to read them, such as tests/data/nano")
    parser.add_argument("--documents", type=int, default=20, help="read one at a time")
    parser.add_argument("--pages", type=int, default=4, help="in each document")
    parser.add_argument("--seed", type=int, default=0, help="of the pages; none is a training set's")
    parser.add_argument("--threads", type=int, default=1, help="of PyTorch")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    serial, forked = ucr.load_model(args.serial), ucr.load_model(args.forked)
    modes = {
        "serial": (serial, Decoding(draft="none")),
        "P-MTP": (serial, Decoding(draft="mtp")),
        "forks": (forked, Decoding(draft="none")),
        "both": (forked, Decoding(draft="mtp")),
    }
    if args.peer:
        modes["peer"] = (ucr.load_model(args.peer), Decoding(draft="none"))
    rng = Random(f"benchmarks/forks/{args.seed}")
    found: dict[str, list[tuple[float, ...]]] = {name: [] for name in modes}
    with progress_bar() as bar:
        for _ in bar.track(range(1 + args.documents), task_id=bar.add_task("reading", note="documents")):
            truth = [nano.compose_notes(rng) for _ in range(args.pages)]
            images = Pages.of([nano.render(blocks).convert("RGB") for blocks in truth])
            for name, (model, decoding) in modes.items():  # in turn, so that all meet the same load
                started = time.perf_counter()
                read = Reader(model, decoding=decoding).read(images)
                seconds = time.perf_counter() - started
                sides = ([page.blocks for page in read.pages], truth)
                texts = ([" ".join(block.text for block in page) for page in side] for side in sides)
                distance = sum(map(edit_distance, *texts))
                found[name].append((read.stats["tokens"], read.stats["decode_steps"], seconds, distance))

    # The first document only warms up.
    means = {
        name: [fmean(x) / args.pages for x in zip(*rows[1:], strict=True)] for name, rows in found.items()
    }
    print(f"serial: {serial.decoder.describe()}\nforked: {forked.decoder.describe()}")
    print(f"Means a page, of {args.documents} documents of {args.pages} pages")
    print("".join(f"{x:>15}" for x in ("", "tokens", "steps", "fewer", "seconds", "faster", "edit distance")))
    _, serial_steps, serial_seconds, _ = means["serial"]
    for name, (tokens, steps, seconds, distance) in means.items():
        print(
            f"{name:>15}{tokens:15.1f}{steps:15.1f}{serial_steps / steps:14.2f}x{seconds:15.3f}"
            f"{serial_seconds / seconds:14.2f}x{distance:15.4f}"
        )


if __name__ == "__main__":
    main()
