"""Count what a decode step asks of a GPU and of its host, at the released shape. It needs no GPU.

python benchmarks/launches.py --json launches.json

Launches, waits and uploads are counted on the simulated GPU, for an eager step of the engine with its output
head. The experts' bytes follow from routing random tokens. The host's time is the mean of the engine's steps
without the replay and the output head. There each prompt has 10 pages, and the sequences write a fixed
text, in pages of 1,024 tokens of a BPE trained on it, with the default drafts and no text layer.
"""

import argparse
import lzma
import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

if __name__ == "__main__":  # Triton reads this when it is imported, which transformers does
    os.environ["TRITON_INTERPRET"] = "1"

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor

from benchmarks import pretend_gpu
from benchmarks.decode import IMAGE, IMAGE_TOKENS, PAGE, PAGE_TOKENS, RULES, TEXT, VOCABULARY, released_config
from benchmarks.reporting import Row, report
from benchmarks.timing import hardware_name
from ucr.attention.cache import Cache
from ucr.attention.plan import Feed, Plan
from ucr.engine.options import CHUNK_PAGES, Decoding, Draft
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine
from ucr.model.base import Model
from ucr.model.decoder import Decoder
from ucr.model.loading import new_model

# The prose of an early version of ucr's manual. Another text would give other drafts, and so other times.
PROSE = Path(__file__).with_name("launches.txt.xz")


@cache
def prose() -> tuple[Tokenizer, list[int]]:
    """Train a tokenizer on the fixed text, and return it with that text's tokens."""
    text = lzma.decompress(PROSE.read_bytes()).decode()
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    special = ["<bos>", "<eos>", "<image>", "<PAGE>"]
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer, [token for token in tokenizer.encode(text).ids if token >= TEXT]


def random_model(rule: str, device: torch.device, *, is_narrow: bool = False) -> Model:
    """Build the released decoder with a small vocabulary. Its weights are left uninitialised."""
    nano, config = new_model("nano"), released_config(rule)
    assert config.moe
    if is_narrow:
        sizes = {"hidden_size": 16, "mlp_size": 16, "head_dim": 2}
        moe, attention = replace(config.moe, expert_size=16), config.attention.replace(router_dim=2)
        config = replace(config, moe=moe, attention=attention, **sizes)  # type: ignore[arg-type]
    with torch.device("meta"):
        model = type(nano)(replace(nano.config, decoder=config, max_page_tokens=8192), prose()[0], None)
    return model.bfloat16().to_empty(device=device).eval()


def running_engine(model: Model, batch: int, pages: int = 1, draft: Draft = "none") -> Engine:
    """Return an engine with `batch` prompts admitted.

    Their KV entries are not computed, as any cost the same.
    """

    def append(_: Decoder, cache: Cache, tokens: Sequence[int], features: Tensor | None) -> list[Tensor]:
        cache.reserve()
        cache.make_room([(cache.trunk, len(tokens))])
        cache.trunk.skip(tokens)
        return []

    engine = Engine(model, Decoding(draft=draft, batch=batch))
    for _ in range(batch):
        engine.add(Request(prompt=[0, *[PAGE, *[IMAGE] * IMAGE_TOKENS] * pages, TEXT], pages=pages))
    with patch.object(Decoder, "append", append):
        while engine.waiting:
            engine.step()
    return engine


def count_step(engine: Engine) -> pretend_gpu.Counts:
    """Count one engine step. The output head runs, but its logits are replaced so that it writes prose."""
    token, logits = prose()[1][engine.running[0].steps], Decoder.logits

    def dictated(decoder: Decoder, hidden: Tensor) -> Tensor:
        found = logits(decoder, hidden)
        pretend_gpu.on_host(found).zero_()[:, token] = 1
        return found

    with patch.object(Decoder, "logits", dictated), pretend_gpu.counting() as counts:
        engine.step()
    return counts


def expert_bytes(logits: Tensor, top_k: int, gate_up: Tensor, down: Tensor) -> int:
    """Return the bytes of the expert weights that the kernel loads for tokens with these logits [T, E]."""
    from ucr_kernels import triton_experts  # Triton is optional

    _, counts, _ = triton_experts.route(logits, top_k)
    tiling, _ = triton_experts.tiling_for(len(logits), down.dtype)
    return int((counts / tiling.tile).ceil().sum()) * (gate_up[0].nbytes + down[0].nbytes)


def step_expert_bytes(model: Model, batch: int) -> int:
    """Return the expert bytes that a step loads if tokens are routed at random, which spreads them most."""
    blocks: list[Any] = [layer.mlp for layer in model.decoder.layers if layer.is_sparse]
    return sum(
        expert_bytes(torch.randn(batch, len(x.gate.weight)), x.gate.top_k, *x.experts.parameters())
        for x in blocks
    )


def host_seconds(rule: str, batch: int) -> list[float]:
    """Time the host's share of each step while the batch writes its pages, each from a different place."""
    engine = running_engine(
        random_model(rule, torch.device("cpu"), is_narrow=True), batch, CHUNK_PAGES, "auto"
    )
    text, scripts, lengths, left_out = prose()[1], {}, list[int](), 0.0
    for number, generation in enumerate(engine.running):
        own = text[number * PAGE_TOKENS % (len(text) - 3 * PAGE_TOKENS) :]
        first = PAGE_TOKENS - 37 * number % 512
        scripts[generation.cache] = [PAGE, *own[:first], PAGE, *own[first : first + 2 * PAGE_TOKENS]]
    hidden, wanted = torch.zeros(4096, 16), list[int]()

    def planned(config: Any, feeds: list[Feed], *, bucketed: bool) -> Plan:
        nonlocal left_out
        started = time.perf_counter()
        wanted.clear()
        for feed in feeds:
            at = feed.branch.length + 1 - feed.branch.prompt_length
            wanted.extend(scripts[feed.cache][at : at + len(feed.tokens)])
        left_out += time.perf_counter() - started
        return Plan(config, feeds, bucketed=True)

    def dictated(_: Tensor) -> Tensor:
        nonlocal left_out
        started = time.perf_counter()
        logits = torch.nn.functional.one_hot(torch.tensor(wanted), VOCABULARY).float()
        left_out += time.perf_counter() - started
        return logits

    vars(engine.decoder).update(follow=lambda *_: hidden, logits=dictated)
    times = []
    with patch("ucr.engine.scheduler.Plan", planned):
        for _ in range(PAGE_TOKENS):
            left_out, started = 0.0, time.perf_counter()
            lengths.append(len(engine.step()))
            times.append(time.perf_counter() - started - left_out)
    assert set(lengths) == {batch}, "a sequence ended early"
    return times


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--lines", action="store_true", help="print the counts by source line")
    parser.add_argument("--json", type=Path, help="save the rows here")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    hardware, times = hardware_name(), {rule: host_seconds(rule, args.batch) for rule in args.rules}
    device, rows = pretend_gpu.install(), list[Row]()
    for rule in args.rules:
        model = random_model(rule, device)
        engine = running_engine(model, args.batch)
        with pretend_gpu.skipping_triton():
            counts = [count_step(engine) for _ in range(3)][-1]  # the first joins weights
        if args.lines:
            print(rule, counts, sep="\n")
        row: Row = {name: getattr(counts, name).total() for name in ("launches", "waits", "uploads")}
        row["expert GB"] = step_expert_bytes(model, args.batch) / 1e9
        row["host ms"], row["median"] = (1e3 * f(times[rule]) for f in (statistics.mean, statistics.median))
        rows.append({"rule": rule, "batch": args.batch} | row)
        del engine, model
    report(rows, hardware, args.json)


if __name__ == "__main__":
    main()
