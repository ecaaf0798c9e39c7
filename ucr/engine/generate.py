"""Greedy decoding of one prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ucr.engine.guard import PageGuard
from ucr.model.decoder import Decoder


@dataclass(frozen=True)
class Generation:
    tokens: list[int]  # without the end token
    ended: bool  # False if it was stopped, or the context ran out
    peak_kv_bytes: int

    @property
    def steps(self) -> int:
        """Passes of the decoder, of which the prefill is the first."""
        return len(self.tokens) + self.ended


@torch.inference_mode()
def generate(
    decoder: Decoder,
    prompt: list[int],
    image_features: Tensor,
    guard: PageGuard,
    should_stop: Callable[[Sequence[int]], bool] = lambda _: False,
) -> Generation:
    """`should_stop` sees the output after each new token."""
    hidden, cache = decoder.prefill(prompt, image_features)
    tokens: list[int] = []
    while (token := guard.choose(decoder.logits(hidden[-1]))) != guard.eos_token:
        tokens.append(token)
        if should_stop(tokens) or len(prompt) + len(tokens) >= decoder.config.context:
            break
        hidden = decoder.step(token, cache)
    return Generation(tokens, token == guard.eos_token, cache.nbytes)  # a cache never shrinks
