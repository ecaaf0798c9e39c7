"""Greedy decoding of one prompt."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ucr.engine.guard import PageGuard
from ucr.model.decoder import Decoder


@dataclass(frozen=True)
class Generation:
    tokens: list[int]  # without the end token
    ended: bool  # False if the context ran out first
    peak_kv_bytes: int


@torch.inference_mode()
def generate(
    decoder: Decoder,
    prompt: list[int],
    image_features: Tensor,
    guard: PageGuard,
    on_token: Callable[[], None] = lambda: None,
) -> Generation:
    hidden, cache = decoder.prefill(prompt, image_features)
    tokens: list[int] = []
    while (token := guard.choose(decoder.logits(hidden[-1]))) != guard.eos_token:
        if len(prompt) + len(tokens) >= decoder.config.context:
            return Generation(tokens, False, cache.nbytes)
        tokens.append(token)
        on_token()
        hidden = decoder.step(token, cache)
    return Generation(tokens, True, cache.nbytes)  # a cache never shrinks, so its last size is its peak
