"""Measure the engine's tokens per second, with and without CUDA graphs, and without speculative decoding.

Each sequence is a chunk of ten pages, on its second page. The time is that of whole engine steps: planning,
the layers, the output head and the guards.
"""

import gc
from itertools import product, takewhile
from random import Random

import torch

from benchmarks.released.inputs import A4, argument_parser, drawn_model, dtype_for
from benchmarks.reporting import Row, report
from benchmarks.timing import hardware_name, seconds
from ucr.engine.options import CHUNK_PAGES, Decoding
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine
from ucr.model.base import Model
from ucr.model.loading import choose_device
from ucr.nano.tokenizer import SPECIAL_TOKENS
from ucr.store.files import write_json

FIRST_PAGE = 200  # tokens, which fill the sliding window


def request(model: Model, seed: int) -> Request:
    """Build a request whose script ends in a random token, so that sequences use different experts.

    Random weights mostly follow the last token.
    """
    config, weight, rng = model.config.decoder, model.decoder.norm.weight, Random(seed)
    assert config.page_token is not None
    prompt = model.prompt([A4] * CHUNK_PAGES)
    generator = torch.Generator(weight.device).manual_seed(seed)
    features = weight.new_empty(prompt.count(config.image_token), config.hidden_size)
    *text, last = rng.choices(range(len(SPECIAL_TOKENS), config.vocab_size), k=FIRST_PAGE)
    script = [config.page_token, *text, config.page_token, last]
    return Request(
        prompt=prompt, pages=CHUNK_PAGES, features=features.normal_(generator=generator), scripts=[script]
    )


def decode(model: Model, batch: int, graphs: bool, steps: int) -> tuple[Row, list[list[int]]]:
    """Time `steps` decode steps, and return the measurements and each sequence's tokens.

    A quarter as many steps run first, to compile and capture.
    """
    engine = Engine(model, Decoding(batch=batch, branches=batch, graphs=graphs, draft="none", chunk_pages=0))
    generations = [engine.add(request(model, seed)) for seed in range(batch)]
    for _ in generations:
        engine.step()
    if len(engine.running) < batch:
        raise SystemExit(f"only {len(engine.running)} of {batch} sequences fit this device's memory")
    for _ in range(steps // 4):
        engine.step()
    before = sum(generation.tokens for generation in generations)
    replays = engine.graphs.replays
    time = seconds(lambda: [engine.step() for _ in range(steps)], model.decoder.device)
    tokens = sum(generation.tokens for generation in generations) - before
    written = [generation.trunk.tokens[FIRST_PAGE + 2 :] for generation in generations]
    row = {
        "tokens_per_second": tokens / time,
        "step_ms": 1e3 * time / steps,
        # The engine goes on eagerly where it can't trust a graph, which must not pass for the graphs' speed.
        "graph_replays": engine.graphs.replays - replays,
        "still_running": len(engine.running),
        # Sequences that write the same token read the same experts, which would flatter a batch.
        "distinct_last_tokens": len({own[-1] for own in written}),
    }
    return row, written


def share_in_common(sequences: list[list[int]], others: list[list[int]]) -> float:
    """Return the share of tokens before each pair's first difference.

    In bf16, a near tie may make the two diverge for good.
    """
    common = 0
    for own, other in zip(sequences, others, strict=True):
        common += sum(takewhile(bool, map(int.__eq__, own, other)))
    return common / sum(map(len, sequences))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rules", nargs="+", choices=["srswa", "rswa"], default=["srswa", "rswa"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 64])
    parser.add_argument("--steps", type=int, default=256, help="that are timed")
    args = parser.parse_args()
    device, rows = choose_device(None), []
    for rule in args.rules:
        model = drawn_model(args.preset, rule, device, dtype_for(device))
        eager: dict[int, list[list[int]]] = {}
        for graphs, batch in product((False, True), args.batches):
            row, written = decode(model, batch, graphs, args.steps)
            row["share_as_eager"] = share_in_common(written, eager.setdefault(batch, written))
            gc.collect()  # the engine, with its caches and graphs
            torch.cuda.empty_cache()
            rows.append({"rule": rule, "batch": batch, "graphs": graphs} | row)
            if args.json:  # after each row, since the next may fail
                write_json(args.json, rows)
    report(rows, hardware_name(device), args.json)


if __name__ == "__main__":
    main()
