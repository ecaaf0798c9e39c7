"""The peak of the KV cache in a middle chunk at Unlimited-OCR-2's shape in bf16, with and without freeing.

The engine runs on a random decoder whose attention has the released shape. Its width is small, which changes
nothing in the cache, and it is told what to write, so that every page has the same length.
"""

import argparse
import gc
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from ucr.attention.cache import Cache
from ucr.attention.config import AttentionConfig
from ucr.engine.generation import Generation
from ucr.engine.guard import PageGuard
from ucr.engine.options import Decoding
from ucr.engine.scheduler import Engine
from ucr.model.base import Model
from ucr.model.loading import new_model

IMAGE_TOKENS, PAGE_TOKENS, CHUNK_PAGES = 1513, 1200, 10
LINE = "0123456789abcdefghijklmnopqrstuvwxyz"  # repeated, so that drafts shorten the run


def released_shape() -> Model:
    nano = new_model("nano")
    attention = AttentionConfig(rule="srswa", positions="page2d")
    shape: dict[str, Any] = {"layers": 12, "heads": 10, "kv_heads": 10, "head_dim": 128, "moe": None}
    decoder = replace(nano.config.decoder, attention=attention, **shape)
    config = replace(nano.config, decoder=decoder, max_page_tokens=20_000)
    return type(nano)(config, nano.tokenizer, None).bfloat16()


def live_bytes() -> int:
    """Of all tensors in the process. It checks the cache's own account."""
    storages = (x.untyped_storage() for x in gc.get_objects() if issubclass(type(x), Tensor))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def middle_chunk(model: Model) -> tuple[int, int]:
    """The cache's peak, and the most bytes in tensors beside the weights after the first step of any page."""
    config, decoding, weights, live = model.config.decoder, Decoding(), live_bytes(), {}
    assert config.page_token is not None
    page = [config.page_token] + [config.image_token] * IMAGE_TOKENS

    def features(pages: int) -> Tensor:
        return torch.randn(pages * IMAGE_TOKENS, config.hidden_size)

    def watch(generation: Generation) -> None:
        if len(generation.pages) not in live:
            live[len(generation.pages)] = live_bytes() - weights

    first = Generation(model, decoding, [0, *page * 2, 9], features(2), 1)
    Engine(model, decoding).decode([first])
    assert first.carry
    prompt = first.carry.prompt(page * CHUNK_PAGES)
    middle = Generation(model, decoding, prompt, features(CHUNK_PAGES), CHUNK_PAGES, carry=first.carry)
    first.carry, middle.on_step = None, watch
    Engine(model, decoding).decode([middle])
    assert [x.tokens for x in middle.pages[1:-1]] == [PAGE_TOKENS + 1] * (CHUNK_PAGES - 2)
    return middle.peak_bytes, max(live.values())


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    model, choose = released_shape(), PageGuard.choose
    line = model.tokenize(LINE)

    def dictated(guard: PageGuard, logits: Tensor, _: int) -> int:
        turns = not guard.opened or guard.length == PAGE_TOKENS
        return choose(guard, logits, guard.page_token if turns else line[guard.length % len(line)])

    with (
        patch.object(PageGuard, "choose", dictated),
        patch.object(Generation, "_loops", lambda *_: False),
        patch("ucr.engine.drafts.WORTHWHILE", 0),
    ):
        peak, live = middle_chunk(model)
        print(f"freeing rows: {peak:,} bytes at the peak; {live:,} in all tensors between steps", flush=True)
        with patch.object(Cache, "_release", lambda _: None):
            kept, _ = middle_chunk(model)
        print(f"keeping them: {kept:,} bytes, {kept / peak:.2f} times as much")


if __name__ == "__main__":
    main()
