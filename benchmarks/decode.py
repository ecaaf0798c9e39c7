"""Time one decode step at the released shape: each rule by page count, and R-SWA against transformers.

python benchmarks/decode.py --pages 1 10 100 --peer-pages 10

Two MoE layers with random weights decode a batch of 3, without the output head. The KV caches hold random
entries, as many as halfway through the document. Planning, routing and the cache's upkeep are timed with the
layers. Full attention at 100 pages needs about 20 GB in float32.
"""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor
from transformers import DynamicCache, StaticCache, UnlimitedOcrTextConfig, UnlimitedOcrTextModel

from benchmarks.limits import bandwidth
from benchmarks.reporting import Row, report
from benchmarks.timing import hardware_name, seconds
from ucr import Decoder
from ucr.attention.cache import Cache
from ucr.attention.config import AttentionConfig
from ucr.attention.plan import Feed
from ucr.model.config import DecoderConfig, ModelConfig
from ucr.model.inference import for_inference
from ucr.model.loading import choose_device
from ucr.model.sources import read_preset
from ucr.settings import build

BATCH, LAYERS, IMAGE_TOKENS, PAGE_TOKENS = 3, 2, 1513, 1024
IMAGE, PAGE, TEXT, VOCABULARY = 2, 3, 4, 1024
RULES = {
    "srswa": AttentionConfig(rule="srswa", positions="page2d"),
    "rswa": AttentionConfig(rule="rswa"),
    "full": AttentionConfig(rule="full"),
}
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 5e-2}  # of the outputs' norm

Step = Callable[[Tensor], Tensor]  # tokens [BATCH, T] -> the last hidden states [BATCH, C]
Name = TypeVar("Name")


def released_config(rule: str) -> DecoderConfig:
    """Return the released decoder's config under a rule, with a small vocabulary."""
    config = build(ModelConfig, read_preset("unlimited"), "preset unlimited").decoder
    return replace(config, vocab_size=VOCABULARY, image_token=IMAGE, page_token=PAGE, attention=RULES[rule])


def released_decoder(rule: str, device: torch.device, dtype: torch.dtype) -> Decoder:
    config = released_config(rule)
    assert config.moe
    config = replace(config, layers=LAYERS, moe=replace(config.moe, dense_layers=0))
    with device:
        return Decoder(config).to(dtype).eval().requires_grad_(False)


def filled_cache(decoder: Decoder, pages: int, written: int) -> Cache:
    """Return a KV cache of random entries, as it is after the prompt and `written` generated tokens."""
    prompt = [0, *[PAGE, *[IMAGE] * IMAGE_TOKENS] * pages, TEXT]
    cache, output = decoder.new_cache(prompt), ([PAGE, *[TEXT] * (PAGE_TOKENS - 1)] * pages)[:written]
    cache.stays_in_pages = True
    cache.reserve()
    size = cache.config.block_size if cache.config.rule != "full" else len(prompt)
    for tokens in (prompt, *(output[at : at + size] for at in range(0, written, size))):
        cache.make_room([(cache.trunk, len(tokens))])
        cache.trunk.skip(tokens)
    noise = torch.randn(
        4093, *cache.keys[0].shape[1:], device=decoder.device
    )  # drawing every row takes minutes
    for x in (*cache.keys, *cache.values):
        for rows in x.split(len(noise)):
            rows.copy_(noise[: len(rows)])
    if cache.router:
        cache.router.summaries.normal_()
        cache.router.keys.normal_()
    return cache


def our_step(decoder: Decoder, caches: list[Cache], tokens: Tensor, *, advance: bool = True) -> Tensor:
    feeds = [Feed(cache, cache.trunk, own) for cache, own in zip(caches, tokens.tolist(), strict=True)]
    hidden = decoder.feed(feeds)
    for feed in feeds * advance:
        for token in feed.tokens:
            feed.branch.advance(token)
    return hidden.unflatten(0, (BATCH, -1))[:, -1]


def transformers_steps(decoder: Decoder, caches: list[Cache]) -> dict[str, Step]:
    """Build transformers' decode step for each kind of cache and experts, with our weights and cache."""
    ours, length = decoder.config, caches[0].trunk.length
    assert ours.moe
    config = UnlimitedOcrTextConfig(
        vocab_size=VOCABULARY,
        hidden_size=ours.hidden_size,
        num_hidden_layers=LAYERS,
        num_attention_heads=ours.heads,
        num_key_value_heads=ours.kv_heads,
        mlp_layer_types=["sparse"] * LAYERS,
        n_routed_experts=ours.moe.experts,
        num_experts_per_tok=ours.moe.experts_per_token,
        n_shared_experts=ours.moe.shared_experts,
        moe_intermediate_size=ours.moe.expert_size,
        sliding_window=ours.attention.window,
        attn_implementation="sdpa",
    )
    with torch.device("meta"):
        model = UnlimitedOcrTextModel(config).eval()
    model.load_state_dict({k: v for k, v in decoder.state_dict().items() if "lm_head" not in k}, assign=True)
    model.rotary_emb = type(model.rotary_emb)(config).to(decoder.device)

    def step(cache: DynamicCache, experts: str, tokens: Tensor) -> Tensor:
        model.config._experts_implementation = experts
        return model(tokens.to(decoder.device), cache=cache, use_cache=True).last_hidden_state[:, -1]

    steps: dict[str, Step] = {}
    for kind, experts in (("dynamic", "grouped_mm"), ("static", "grouped_mm"), ("static", "eager")):
        cache = (
            DynamicCache(config=config)
            if kind == "dynamic"
            else StaticCache(config, length + config.sliding_window)
        )
        for layer in range(LAYERS):
            pairs = [(own.keys[layer][:length], own.values[layer][:length]) for own in caches]
            cache.update(
                *(torch.stack(x).transpose(1, 2).contiguous() for x in zip(*pairs, strict=True)), layer
            )
        steps[f"transformers, {kind} cache, {experts} experts"] = partial(step, cache, experts)
    return steps


def random_tokens(count: int = 1) -> Tensor:
    return torch.randint(TEXT, VOCABULARY, (BATCH, count))


def check(name: str, found: Tensor, expected: Tensor) -> None:
    error = float((found - expected).float().norm() / expected.float().norm())
    if not error <= TOLERANCE[found.dtype]:
        raise SystemExit(f"{name}: the outputs differ by {error:.1e}")


def take_turns(steps: dict[Name, Step], count: int, device: torch.device) -> dict[Name, float]:
    """Run the steps in turn on the same tokens, and return the median seconds of each."""
    times = [
        {k: seconds(partial(step, x), device) for k, step in steps.items()}
        for x in random_tokens(count).split(1, 1)
    ]
    return {name: statistics.median(turn[name] for turn in times) for name in steps}


def bytes_read(decoder: Decoder, cache: Cache) -> float:
    """Estimate the bytes that a step reads, with the expected number of distinct experts."""
    config, attention, trunk = decoder.config, cache.config, cache.trunk
    assert config.moe
    share = 1 - (1 - config.moe.experts_per_token / config.moe.experts) ** BATCH
    weights = sum(x.nbytes * (share if ".experts." in k else 1) for k, x in decoder.layers.named_parameters())
    remote = {"srswa": attention.top_k * attention.block_size, "rswa": trunk.prompt_length}
    rows = trunk.length if attention.rule == "full" else remote[attention.rule] + attention.window
    return weights + BATCH * LAYERS * rows * 2 * cache.keys[0][0].nbytes


def checked_step(reference: Decoder, packed: Decoder, pages: int) -> tuple[Step, float]:
    """Return a step halfway through a document and the bytes it reads, once it equals the dense reference."""
    caches = [filled_cache(reference, pages, (pages // 2 * 2 + 1) * PAGE_TOKENS // 2) for _ in range(BATCH)]
    tokens = random_tokens()
    expected = our_step(reference, caches, tokens, advance=False)
    step = partial(our_step, packed, caches)
    check(f"{pages} pages beside the dense reference", step(tokens), expected)
    return step, bytes_read(reference, caches[0])


def compare(
    rules: list[str], counts: list[int], repeats: int, device: torch.device, dtype: torch.dtype
) -> dict[tuple[str, int], tuple[float, float]]:
    """Return a step's seconds and bytes for each rule and page count.

    They all take turns, so that a change in the machine's load affects all alike.
    """
    steps, sizes = {}, {}
    for rule in rules:
        decoder = released_decoder(rule, device, dtype)
        packed = for_inference(decoder)
        decoder.backend = "reference"  # only now, so that the twin keeps its kernels
        for pages in counts:
            steps[rule, pages], sizes[rule, pages] = checked_step(decoder, packed, pages)
    times = take_turns(steps, repeats, device)
    return {case: (times[case], sizes[case]) for case in steps}


def beside_transformers(decoder: Decoder, pages: int, repeats: int) -> tuple[dict[str, float], float]:
    caches = [filled_cache(decoder, pages, 0) for _ in range(BATCH)]
    steps: dict[str, Step] = {
        "ucr": partial(our_step, for_inference(decoder), caches),
        **transformers_steps(decoder, caches),
    }
    for tokens in (random_tokens(decoder.config.attention.window), random_tokens(), random_tokens()):
        outputs = {name: step(tokens) for name, step in steps.items()}
        for name, output in outputs.items():
            check(name, output, outputs["ucr"])
    return take_turns(steps, repeats, decoder.device), bytes_read(decoder, caches[0])


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--rules", nargs="*", choices=RULES, default=list(RULES), help="the first is the yardstick"
    )
    parser.add_argument("--pages", nargs="+", type=int, default=[1, 10, 100])
    parser.add_argument("--peer-pages", type=int, default=10, help="beside transformers; 0 leaves it out")
    parser.add_argument("--repeats", type=int, default=33)
    parser.add_argument("--device", help="by default a GPU if any, in bfloat16")
    parser.add_argument("--json", type=Path, help="save the rows here")
    args = parser.parse_args()
    device = choose_device(args.device)
    dtype, limit = torch.bfloat16 if device.type == "cuda" else torch.float32, bandwidth(device)
    torch.manual_seed(0)

    def row(name: str, pages: int, time: float, size: float, yardstick: float) -> Row:
        ratios = {"beside the first": time / yardstick, "of the bandwidth": size / time / limit}
        return {"step": name, "pages": pages, "ms": 1e3 * time, "GB read": size / 1e9} | ratios

    # The rules' longest caches do not fit in memory together, so the rules take turns only on the shortest.
    timed = partial(compare, repeats=args.repeats, device=device, dtype=dtype)
    found = {case: x for rule in args.rules for case, x in timed([rule], args.pages).items()}
    rows = [row(rule, n, *x, found[args.rules[0], n][0]) for (rule, n), x in found.items()]
    if len(args.rules) > 1:
        found = timed(args.rules, [min(args.pages)])
        rows += [
            row(f"in turns, {rule}", n, *x, found[args.rules[0], n][0]) for (rule, n), x in found.items()
        ]
    if args.peer_pages:
        times, size = beside_transformers(
            released_decoder("rswa", device, dtype), args.peer_pages, args.repeats
        )
        rows += [row(f"rswa, {x}", args.peer_pages, time, size, times["ucr"]) for x, time in times.items()]
    report(rows, f"{hardware_name(device)}, {limit / 1e9:.0f} GB/s", args.json)


if __name__ == "__main__":
    main()
