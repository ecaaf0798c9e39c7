"""Show where a serial or forked model of the hpd dialect goes wrong, on unseen nano pages of prose.

A serial model can find a block from the end of the one before. A child has only its header's box.
"""

import argparse
from collections import defaultdict
from random import Random
from statistics import fmean

import torch

import ucr
from train.batches import IGNORE, Row, Sample
from train.loss import Passes
from ucr.convert.parse import Reader
from ucr.document import Block, Pages
from ucr.engine.options import Decoding
from ucr.metrics import edit_distance
from ucr.model.base import Model
from ucr.nano import pages as nano

OPENING = 2  # characters of a block, before its own text can show the place


def roles(model: Model, target: list[int]) -> list[str]:
    """Name the part of the output that each token of a target belongs to."""
    block, child = model.tokenize("<BLOCK><CHILD>")
    found, since_child = [], None
    for token in target:
        if since_child is None:
            found.append("header")
        elif token in (block, model.config.eos_token):
            found.append("end of a block")
        else:
            found.append("first characters" if since_child < OPENING else "other characters")
        if token in (block, child):
            since_child = 0 if token == child else None
        elif since_child is not None:
            since_child += 1
    return found


@torch.no_grad()
def forced_errors(model: Model, truth: list[Block]) -> list[tuple[str, float]]:
    """Return each token's role, and whether it is mispredicted under teacher forcing."""
    image = nano.render(truth).convert("RGB")
    sample = Sample.of(model, [0], [truth], [image.size])
    row = Row.pack(model, [sample], [[image]])
    best = model.decoder.logits(Passes(model).hidden(row)).argmax(-1)[len(sample.prompt) - 1 : -1].tolist()
    tokens = zip(roles(model, sample.target), sample.labels, best, strict=True)
    return [(f"forced: {role}", label != chosen) for role, label, chosen in tokens if label != IGNORE]


def decoded_errors(read: tuple[Block, ...], truth: list[Block]) -> list[tuple[str, float]]:
    """Return the page's edit distance, also filed under whether the model wrote a wrong box."""
    distance = edit_distance(*(" ".join(block.text for block in side) for side in (read, truth)))
    has_wrong_box = [block.box for block in read] != [block.box for block in truth]
    kind = "a wrong box" if has_wrong_box else "right boxes"
    return [
        ("pages with a wrong box", has_wrong_box),
        ("edit distance", distance),
        (f"edit, {kind}", distance),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("models", nargs="+", help="their figures are pooled, as for the seeds of one variant")
    parser.add_argument("--pages", type=int, default=48, help="for each model")
    args = parser.parse_args()
    rng = Random("benchmarks/fork_errors")
    truths = [list(nano.compose(rng)) for _ in range(args.pages)]
    found = defaultdict(list)
    for source in args.models:
        model = ucr.load_model(source)
        reader = Reader(model, decoding=Decoding(draft="none", page_by_page=True))
        pages = reader.read(Pages.of([nano.render(truth).convert("RGB") for truth in truths])).pages
        for page, truth in zip(pages, truths, strict=True):
            for name, error in forced_errors(model, truth) + decoded_errors(page.blocks, truth):
                found[name].append(error)
    print(f"{'':<28}{'error':>8}{'of':>8}")
    for name, errors in sorted(found.items()):
        print(f"{name:<28}{fmean(errors):8.4f}{len(errors):8}")


if __name__ == "__main__":
    main()
