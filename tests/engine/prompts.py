"""Short prompts for a random model, which turns pages, forks and ends by chance."""

import torch

from dictation import changed
from support import random_hpd
from ucr.engine.options import Decoding
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine

BOS, EOS, IMAGE, PAGE, FORK, CHILD = 0, 1, 2, 3, 5, 6
PLAIN = Decoding(draft="none")


def chatty(rule, forks=False, depth=0, **attention):
    torch.manual_seed(0)
    model = changed(random_hpd(rule, forks, depth, window=10, block_size=4, **attention), max_page_tokens=70)

    def with_markers(_, __, logits):
        """A share of the vocabulary stands for each marker."""
        for marker, share in ((EOS, slice(10, 26)), (PAGE, slice(30, 42)), (FORK, slice(50, 100))):
            logits[..., marker] = logits[..., share].amax(-1) + 0.01
        logits[..., CHILD] = -9

    model.decoder.lm_head.register_forward_hook(with_markers)
    # Attention must weigh enough that reading a wrong key changes tokens.
    for layer in model.decoder.layers:
        layer.self_attn.o_proj.weight.data *= 15
        layer.self_attn.q_proj.weight.data *= 3
    return model.eval()


def features(count, seed=0):
    return torch.randn(count, 96, generator=torch.Generator().manual_seed(seed))


def page_prompt(sizes):
    return [token for size in sizes for token in (PAGE, *[IMAGE] * size)]


def request(sizes, seed=0, pages=None, **fields):
    prompt = [BOS, *page_prompt(sizes), 9]
    return Request(prompt=prompt, features=features(sum(sizes), seed), pages=pages or len(sizes), **fields)


def decoded(model, sizes, decoding=PLAIN, **fields):
    (generation,) = Engine(model, decoding).generate([request(sizes, **fields)])
    return generation


def output(generation):
    return [(page.raw, page.status, page.forced) for page in generation.pages]
