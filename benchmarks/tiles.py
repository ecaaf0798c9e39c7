"""Count the query-key pairs that the Triton kernels visit, against those that the rule reads.

It needs no GPU. The backend runs on heads of 128 in bf16, and each launch is replaced by a count of the tiles
in the plan that it was given. Each result is the number of pairs in those tiles divided by the pairs that the
rule reads. Token layouts and the page gate are the real ones. SR-SWA selects at random among the gate's
candidates, so neighbouring queries agree only by chance.
"""

import argparse
from collections import Counter
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.attention import BASE_PAGE, lay_out, pairs_read, sample
from ucr.attention.config import AttentionConfig
from ucr.attention.gate import block_starts, page_gate
from ucr.attention.layout import Layout
from ucr.attention.ranges import key_ranges
from ucr_kernels import Ranges, Selection, triton_backend, triton_launch

TILED_PAGE, PAGE_TEXT = 1513, 1024  # tokens of an A4 page
PASSES = ("forward", "dq", "dk, dv")


def base_pages(tokens: int) -> Layout:
    """Lay out the sequence that `attention.py` times."""
    return lay_out(*sample(tokens, 8, BASE_PAGE))


def tiled_pages(tokens: int) -> Layout:
    return lay_out(*sample(tokens, round(tokens / (TILED_PAGE + PAGE_TEXT)), TILED_PAGE))


def single_pages(tokens: int, image: int = BASE_PAGE) -> Layout:
    """Lay out a packed sequence of short samples, in which the edges of the ranges weigh most."""
    page = lay_out(*sample(image + PAGE_TEXT, 1, image))
    return Layout.pack([page] * -(-tokens // len(page)))[:tokens]


ROWS = {"8 base pages": base_pages, "tiled A4 pages": tiled_pages, "packed base pages": single_pages}


def random_selection(config: AttentionConfig, layout: Layout) -> Selection:
    gate, generator = (
        page_gate(config, layout, block_starts(config, layout)),
        torch.Generator().manual_seed(0),
    )
    chunks = []
    for first, count in zip(gate.first.split(256), (gate.end - gate.first).split(256), strict=True):
        scores = torch.rand(len(first), int(count.max()), generator=generator)
        scores[torch.arange(scores.shape[1]) >= count[:, None]] = -1
        best, column = F.pad(scores, (0, config.top_k), value=-1).topk(config.top_k)
        chunks.append((first[:, None] + column).where(best >= 0, -1))
    index = torch.cat(chunks)
    return Selection(gate.starts, config.block_size, index, torch.zeros(index.shape))


def visited(bounds: Tensor, selection: Selection | None, capability: int = 80) -> Counter[str]:
    """Count the pairs in one head's tiles for each of PASSES, and under "whole" the unmasked forward ones."""
    pairs = Counter[str]()

    def count(
        kernel: Any, grid: tuple[int, ...], arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        given = dict(zip(kernel.arg_names, arguments, strict=False))

        def area(lengths: Tensor) -> int:
            return int((-(-lengths // options["STEP"])).sum()) * options["STEP"] * options["TILE"]

        if "PairOffsets" in given:
            for name in PASSES[1:] if "DK" in given else PASSES[:1]:
                pairs[name] += area(given["PairOffsets"].diff()) * options["PARTS"]
        for name, spans in zip(PASSES, ("Spans", "QuerySpans", "KeySpans"), strict=True):
            if spans in given:
                pairs[name] += area(given[spans].diff())
        if "Jobs" in given:
            pairs["whole"] += area(given["Spans"][given["Jobs"][:, 3].min() :].diff())

    x = torch.empty(len(bounds), 1, 128, dtype=torch.bfloat16, requires_grad=True)
    gpu = triton_launch.Gpu(capability, 1)
    with patch.object(triton_launch, "run", count), patch.object(triton_launch, "gpu", lambda device: gpu):
        triton_backend.attention(x, x, x, Ranges(bounds), selection).backward(x)
    return pairs


def ratios(config: AttentionConfig, layout: Layout, capability: int = 80) -> dict[str, float]:
    """Return visited over read pairs for each of PASSES, the unmasked share, and the keys a query reads."""
    bounds = key_ranges(config, layout)
    selection = random_selection(config, layout) if config.visibility.selects else None
    pairs, read = visited(bounds, selection, capability), pairs_read(bounds, selection)
    others = {"whole": pairs["whole"] / pairs["forward"], "keys": read / len(layout)}
    return {name: pairs[name] / read for name in PASSES} | others


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--tokens", nargs="+", type=int, default=[32_768, 131_072], help="lengths of the row")
    parser.add_argument("--capability", type=int, default=80, help="80 for an A800, 90 for an H100")
    args = parser.parse_args()
    if min(args.tokens) < TILED_PAGE + PAGE_TEXT:
        parser.error(f"--tokens must be at least a tiled page's {TILED_PAGE + PAGE_TEXT}")
    print(
        f"{'rule':7}{'row':18}"
        + "".join(f"{name:>10}" for name in ("tokens", "keys read", *PASSES, "no mask"))
    )
    for config in (AttentionConfig(rule="rswa"), AttentionConfig(rule="srswa")):
        for name, row in ROWS.items():
            for tokens in args.tokens:
                found = ratios(config, row(tokens), args.capability)
                cells = "".join(f"{found[name]:10.3f}" for name in PASSES)
                print(
                    f"{config.rule:7}{name:18}{tokens:10}{found['keys']:10.0f}{cells}{found['whole']:10.0%}"
                )


if __name__ == "__main__":
    main()
