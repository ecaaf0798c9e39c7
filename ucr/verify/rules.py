"""The equalities that every attention rule must keep, tested on a tiny random decoder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ucr.attention.cache import SPARE_FRAMES
from ucr.attention.config import AttentionConfig
from ucr.attention.layout import Layout
from ucr.attention.positions import SCHEMES
from ucr.attention.ranges import key_ranges
from ucr.attention.rules import RULES, Rule, find_rule
from ucr.errors import InputError
from ucr.model.config import DecoderConfig, ForkConfig
from ucr.model.decoder import Decoder

FORK, CHILD, IMAGE, PAGE = 16, 17, 18, 19  # the tokens below these are text
WIDTH = 16
TOLERANCE = 1e-4
# So small that short samples outgrow the window, and that the sieve drops blocks.
SMALL = {"window": 10, "block_size": 4, "top_k": 2, "router_dim": 6, "scale": 2.0}


class _Sample(NamedTuple):
    prompt: list[int]
    output: list[int]
    features: Tensor  # [image tokens, C]


def check_rule(rule: type[Rule] | str, **settings: Any) -> None:
    """Test an attention rule on a tiny random decoder, and raise `AssertionError` if it fails.

    The rule's key ranges must be causal and disjoint, a packed sequence must equal its samples one by one,
    cached decoding must equal teacher forcing, and the KV cache must stay within `Rule.most_rows`.

    `rule` is a subclass of `Rule`, or the name of a loaded one. `settings` are keys of `attention`, including
    the rule's own. Every scheme of positions that the rule accepts is tested, unless `positions` names one.
    """
    with _known(find_rule(rule) if isinstance(rule, str) else rule) as name, torch.random.fork_rng([]):
        for attention in _configs(name, settings):
            torch.manual_seed(0)
            decoder, samples = _decoder(attention), _samples(attention)
            for check in _CHECKS:
                if problem := check(decoder, samples):
                    raise AssertionError(f"attention {attention}: {problem}")


@contextmanager
def _known(rule: type[Rule]) -> Iterator[str]:
    before = RULES.get(rule.name)
    RULES[rule.name] = rule
    try:
        yield rule.name
    finally:
        if before:
            RULES[rule.name] = before
        else:
            del RULES[rule.name]


def _configs(name: str, settings: dict[str, Any]) -> list[AttentionConfig]:
    configs, refusals = [], []
    for positions in [settings["positions"]] if "positions" in settings else SCHEMES:
        try:
            configs.append(AttentionConfig.of(SMALL | settings | {"rule": name, "positions": positions}))
        except InputError as refusal:
            refusals.append(refusal)
    if not configs:
        raise refusals[0]
    return configs


def _decoder(attention: AttentionConfig) -> Decoder:
    sizes = {"hidden_size": WIDTH, "mlp_size": WIDTH, "layers": 2, "heads": 4, "kv_heads": 2, "head_dim": 8}
    fields: dict[str, Any] = sizes | {"vocab_size": PAGE + 1, "image_token": IMAGE, "page_token": PAGE}
    forks = ForkConfig(fork_token=FORK, child_token=CHILD)
    return Decoder(DecoderConfig(**fields, forks=forks, context=2**20, attention=attention))


def _samples(attention: AttentionConfig) -> list[_Sample]:
    """Build prompts below, at and above the window, with a long output, a forked one and a blank page."""
    window = min(attention.window, 256)

    def text(length: int) -> list[int]:
        return torch.randint(FORK, (length,)).tolist()

    def sample(images: Sequence[int], output: list[int]) -> _Sample:
        if attention.scheme.separates_pages:
            prompt = [token for count in images for token in (PAGE, 0, *[IMAGE] * count, 1)]
        else:
            prompt = [0, *(token for count in images for token in (PAGE, *[IMAGE] * count)), 1]
        return _Sample(prompt, output, torch.randn(sum(images), WIDTH))

    pages = [2 * window + 1, 3 * window]
    trunk = [PAGE, FORK, *text(window + 5), FORK, 3, PAGE, 4, FORK, *text(3)]
    children = [token for length in (2 * window, 0, 5) for token in (CHILD, *text(length))]
    return [
        # An output may name the image token, which is then an ordinary token.
        sample(pages, [PAGE, *text(6 * window), IMAGE, PAGE, *text(2 * window)]),
        sample(pages, trunk + children),
        sample([1], [PAGE, *text(2 * window)]),
        sample([max(window - 3, 1)], [PAGE, *text(window + 2)]),
        sample([max(window - 2, 1)], [PAGE]),
    ]


def _check_ranges(decoder: Decoder, samples: Sequence[_Sample]) -> str | None:
    layout = Layout.pack([decoder.lay_out(sample.prompt, sample.output) for sample in samples])
    ranges, keys = key_ranges(decoder.config.attention, layout), layout.index  # [T, R, 2], [T]
    reads = ((ranges[..., :1] <= keys) & (keys < ranges[..., 1:])).sum(1)  # [queries, keys]
    faults = {
        "ends before it starts": (ranges[..., 1] < ranges[..., 0]).any(1),
        "holds a later token, or one of another sample": (
            (reads > 0) & ((keys > keys[:, None]) | (keys < layout.start[:, None]))
        ).any(1),
        "overlaps another": (reads > 1).any(1),
    }
    for fault, queries in faults.items():
        if queries.any():
            query = int(queries.nonzero()[0])
            return f"in a packed row, a range of token {query} {fault}: {ranges[query].tolist()}"
    return None


def _check_packing(decoder: Decoder, samples: Sequence[_Sample]) -> str | None:
    """Compare a packed sequence in the fast kernels with its single samples in the dense reference."""

    def passed(rows: Sequence[Sequence[_Sample]], backend: str) -> Tensor:
        decoder.backend = backend
        decoder.zero_grad()
        logits = torch.cat([_forward(decoder, row) for row in rows])
        logits.sin().mean().backward()
        gradients = [weight.grad.flatten() for weight in decoder.parameters() if weight.grad is not None]
        return torch.cat([logits.detach().flatten(), *gradients])

    if not _agree(passed([samples], "auto"), passed([[sample] for sample in samples], "reference")):
        return "a packed row differs from its samples one by one; count indices from layout.start"
    return None


def _forward(decoder: Decoder, row: Sequence[_Sample]) -> Tensor:
    layout = Layout.pack([decoder.lay_out(sample.prompt, sample.output) for sample in row])
    ids = torch.tensor([token for sample in row for token in sample.prompt + sample.output])
    is_prompt = torch.cat([torch.arange(len(x.prompt + x.output)) < len(x.prompt) for x in row])
    is_image = is_prompt & (ids == IMAGE)
    x = decoder.embed(ids, is_image, torch.cat([sample.features for sample in row]))
    return decoder.logits(decoder(x, layout))


def _check_decoding(decoder: Decoder, samples: Sequence[_Sample]) -> str | None:
    for prompt, output, features in samples:
        ids, length = prompt + output, len(prompt)
        decoder.backend = "reference"
        forced = decoder.score(ids, prompt_length=length, image_features=features)
        decoder.backend = "auto"
        try:
            cached = decoder.score(ids, prompt_length=length, image_features=features, cached=True)
        except AssertionError as error:  # the cache's own
            return f"cached decoding fails ({error}); a key that has left the ranges must not come back"
        if not _agree(cached, forced):
            return "cached decoding differs from teacher forcing; a range may depend only on its own token"
    return None


def _check_memory(decoder: Decoder, samples: Sequence[_Sample]) -> str | None:
    """Compare the cache's size with the rule's bound. Only the block table is needed, so no layer runs."""
    attention, (prompt, output, _) = decoder.config.attention, samples[0]
    cache, most = decoder.new_cache(prompt), 0
    cache.stays_in_pages = True
    for token in prompt + output + output[-1:] * 4 * len(output):
        cache.make_room([(cache.trunk, 1)])
        cache.trunk.advance(token)
        most = max(most, cache.rows)
    bound = attention.visibility.most_rows(len(prompt), cache.trunk.length)
    if most > bound + (SPARE_FRAMES + 1) * attention.block_size:  # which the engine adds for partial blocks
        return f"the cache holds {most} tokens, but most_rows promises at most {bound}"
    return None


def _agree(ours: Tensor, reference: Tensor) -> bool:
    return torch.allclose(ours, reference, atol=TOLERANCE, rtol=0)


_CHECKS: list[Callable[[Decoder, Sequence[_Sample]], str | None]] = [
    _check_ranges,
    _check_packing,
    _check_decoding,
    _check_memory,
]
