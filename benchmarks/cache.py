"""Measure the KV cache's peak in a middle chunk at Unlimited-OCR-2's shape in bf16, with and without freeing.

The engine runs on a random decoder whose attention has the released shape. Its width is small, which changes
nothing in the cache. Its output is dictated, so that every page has the same length.
"""

import argparse
import gc
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from ucr.attention.cache import Cache
from ucr.attention.config import AttentionConfig
from ucr.engine.branches import Branch
from ucr.engine.options import Decoding
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine
from ucr.model.base import Model
from ucr.model.loading import new_model

IMAGE_TOKENS, PAGE_TOKENS, CHUNK_PAGES = 1513, 1200, 10
LINE = "0123456789abcdefghijklmnopqrstuvwxyz"
DRAFT_TOKENS = 31  # drafts shorten the run


def released_shape() -> Model:
    nano = new_model("nano")
    attention = AttentionConfig(rule="srswa", positions="page2d")
    shape: dict[str, Any] = {"layers": 12, "heads": 10, "kv_heads": 10, "head_dim": 128, "moe": None}
    decoder = replace(nano.config.decoder, attention=attention, **shape)
    config = replace(nano.config, decoder=decoder, max_page_tokens=20_000)
    return type(nano)(config, nano.tokenizer, None).bfloat16()


def live_bytes() -> int:
    """Return the bytes of all tensors in the process, as a check on the cache's own count."""
    storages = (x.untyped_storage() for x in gc.get_objects() if issubclass(type(x), Tensor))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def middle_chunk(model: Model) -> tuple[int, int]:
    """Decode a middle chunk, and return the cache's peak and the most bytes in tensors other than weights.

    The tensors are counted after the first step of each page.
    """
    config, decoding, weights, live = model.config.decoder, Decoding(), live_bytes(), {}
    assert config.page_token is not None
    page = [config.page_token] + [config.image_token] * IMAGE_TOKENS

    def features(pages: int) -> Tensor:
        return torch.randn(pages * IMAGE_TOKENS, config.hidden_size)

    def dictated(branch: Branch, logits: Tensor) -> Tensor:
        guard = branch.guard
        turns = not guard.opened or guard.length == PAGE_TOKENS
        wished = torch.zeros_like(logits)
        wished[config.page_token if turns else line[guard.length % len(line)]] = 1
        return wished

    def drafter(branch: Branch) -> list[int]:
        return [line[(branch.guard.length + ahead) % len(line)] for ahead in range(DRAFT_TOKENS)]

    engine, line = Engine(model, decoding), model.tokenize(LINE)
    request = partial(Request, logits_hook=dictated, drafter=drafter)
    (first,) = engine.generate([request(prompt=[0, *page * 2, 9], features=features(2))])
    assert first.carry
    prompt = first.carry.prompt(page * CHUNK_PAGES)
    middle = engine.add(
        request(prompt=prompt, features=features(CHUNK_PAGES), pages=CHUNK_PAGES, carry=first.carry)
    )
    first.carry = None
    while engine.step():
        if middle.steps and len(middle.pages) not in live:
            live[len(middle.pages)] = live_bytes() - weights
    assert [x.tokens for x in middle.pages[1:-1]] == [PAGE_TOKENS + 1] * (CHUNK_PAGES - 2)
    return middle.peak_bytes, max(live.values())


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    model = released_shape()
    with patch("ucr.engine.generation.is_looping", lambda *_: False):  # the dictated line is a loop
        peak, live = middle_chunk(model)
        print(f"freeing rows: {peak:,} bytes at the peak; {live:,} in all tensors between steps", flush=True)
        with patch.object(Cache, "_release", lambda _: None):
            kept, _ = middle_chunk(model)
        print(f"keeping them: {kept:,} bytes, {kept / peak:.2f} times as much")


if __name__ == "__main__":
    main()
